"""Generates the figure of docs/diagnostics.md, which has the commands that train its runs in MODEL_DIR.

python assets/make_diagnostics.py MODEL_DIR
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

# By run name: the column's title and color.
RUNS = {
    "healthy": ("Healthy: CartPole", "tab:blue"),
    "collapsed": ("Collapsed: Breakout", "tab:orange"),
    "diverged": ("Diverged: Acrobot", "tab:red"),
}
METRICS = ("ep_mean_reward", "average_q", "td_error", "gradient_norm", "q_spread", "action_gap", "dormant_fraction")


def plot_diagnostics(model_directory: Path) -> Figure:
    figure = Figure((9, 9.5), layout="constrained")
    grid = figure.subplots(len(METRICS), len(RUNS), sharex="col")
    for column, (name, (title, color)) in zip(grid.T, RUNS.items(), strict=True):
        summaries = np.genfromtxt(model_directory / name / "summaries.csv", delimiter=",", names=True)
        for axes, metric in zip(column, METRICS, strict=True):
            rows = summaries[np.isfinite(summaries[metric])]
            axes.plot(rows["steps"], rows[metric], ".-", color=color, markersize=3)
            axes.grid(alpha=0.3)
            axes.yaxis.set_major_locator(MaxNLocator(3))
            axes.yaxis.set_major_formatter(EngFormatter(sep="") if rows[metric].max() > 1000 else "{x:g}")
        column[0].set_title(title)
        column[-1].set(xlabel="Steps", xlim=(0, None), ylim=(0, 1))
        column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes, metric in zip(grid[:, 0], METRICS, strict=True):
        axes.set_ylabel(metric, fontsize=9)
    figure.align_ylabels()
    return figure


if __name__ == "__main__":
    plot_diagnostics(Path(sys.argv[1])).savefig(Path(__file__).with_name("diagnostics.png"), dpi=100)

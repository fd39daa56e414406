"""Generates the docs' images: a GIF of the pretrained Pong agent, and learning curves of the runs in MODEL_DIR.

python assets/make.py MODEL_DIR

docs/results.md has the commands that train those runs.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import drqn
from drqn.scores import RECENT_EPISODE_COUNT

ASSETS_DIRECTORY = Path(__file__).resolve().parent
# By image file name: the title, and the legend label of each run.
CURVES = {
    "flicker.png": (
        "Pong, with half the frames blank",
        {"pong-flicker-drqn": "DRQN on single frames", "pong-flicker-dqn": "DQN on four frames"},
    ),
    "sticky.png": (
        "Pong, with half the frames blank and sticky actions",
        {"pong-sticky-drqn": "DRQN on single frames", "pong-sticky-dqn": "DQN on four frames"},
    ),
    "breakout.png": ("Breakout, from the second stage on", {"breakout-drqn": "DRQN", "breakout-dqn": "DQN"}),
    "ppo.png": ("Pong", {"pong-ppo": "PPO"}),
    "faithful.png": ("Breakout", {"faithful": "DQN with the original's settings"}),
}


def plot_learning_curves(title: str, labels: dict[Path, str]) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.add_subplot(
        title=title, xlabel="Thousands of steps", ylabel=f"Mean of {RECENT_EPISODE_COUNT} training episodes"
    )
    for run_directory, label in labels.items():
        episodes = np.genfromtxt(run_directory / "games.csv", delimiter=",", names=True)
        moving_average = np.convolve(episodes["score"], np.ones(RECENT_EPISODE_COUNT) / RECENT_EPISODE_COUNT, "valid")
        axes.plot(episodes["steps"][RECENT_EPISODE_COUNT - 1 :] / 1000, moving_average, label=label)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


if __name__ == "__main__":
    model_path = ASSETS_DIRECTORY.parent / "pretrained_models" / "pong-dqn.keras"
    drqn.play(model_path, episodes=1, max_steps=160, seed=1, panel=True, video=ASSETS_DIRECTORY / "pong.gif")
    for file_name, (title, labels) in CURVES.items():
        labels_by_directory = {Path(sys.argv[1], name): label for name, label in labels.items()}
        if all(run_directory.is_dir() for run_directory in labels_by_directory):
            plot_learning_curves(title, labels_by_directory).savefig(ASSETS_DIRECTORY / file_name, dpi=110)

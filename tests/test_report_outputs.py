"""The options of `drqn report`, its statistics, and its figures and tables."""

import csv
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from test_report import FIXTURES, create_log, create_run

import drqn
from drqn.cli.report import main
from drqn.reports import curves
from drqn.reports.content import build_report
from drqn.reports.figure import draw_figure
from drqn.reports.latex import escape_text
from drqn.reports.options import ReportOptions
from drqn.reports.runs import STEPS_COLUMN

SPECIAL_LABELS = [
    "_a & b, 50% of $x$",
    r"[\input{x}] #1 ~^",
    '=1+1 <|> "q" `t\' --',
    "*ε-greedy λ=0.9 é ą 日本",
]
# Computed by rliable 1.2.0: aggregate_iqm, aggregate_mean, and get_interval_estimates with 10,000 or more samples.
RLIABLE_RESULTS = [
    (
        [
            [1.0, 0.63, 0.61, 1.11, 0.26],
            [1.35, 0.37, 0.54, 0.39, 0.63],
            [0.76, 1.06, 1.63, 0.97, 0.15],
            [0.41, 3.82, 1.43, 2.0, 0.28],
        ],
        {"iqm": 0.772, "mean": 0.97},
        (0.531, 1.066),
    ),
    ([[0.16, 0.79, 0.28]], {"iqm": 0.41, "mean": 0.41}, (0.16, 0.79)),
    (
        [[1.31, 1.17, 0.83, 0.08, 0.58, 0.95, 1.12, 0.22, 0.62, 0.38]],
        {"iqm": 0.746667, "mean": 0.726},
        (0.4117, 1.0433),
    ),
]


def read_csv_report(runs="runs", **options):
    with drqn.report(runs, "table.csv", **options).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def draw_runs(**options):
    return draw_figure(build_report([Path("runs")], ReportOptions(**options)))


def create_labeled_runs():
    for index in range(len(SPECIAL_LABELS)):
        for seed in range(2):
            create_run(f"{index}/{seed}", [seed, -index], env_name="My_env&$1%-v0", seed=seed, n_step=index + 1)
    return dict(enumerate(SPECIAL_LABELS, start=1))


@pytest.mark.parametrize(("scores_by_env", "expected", "expected_interval"), RLIABLE_RESULTS)
def test_estimates_match_rliable(scores_by_env, expected, expected_interval):
    for env_index, scores in enumerate(scores_by_env):
        for seed, score in enumerate(scores):
            create_run(f"{env_index}-{seed}", [score], env_name=f"Env{env_index}-v0", seed=seed)
    row = read_csv_report(normalization="none")[-1]
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-6)
    # The bounds of two bootstraps differ by their Monte Carlo error.
    assert (float(row["iqm_low"]), float(row["iqm_high"])) == pytest.approx(expected_interval, abs=0.015)


def test_aggregate_matches_variants_across_envs_with_different_defaults():
    scores = {("A-v0", 1): 10, ("A-v0", 3): 30, ("A-v0", 5): 15, ("B-v0", 1): -500, ("B-v0", 3): -100}
    for (env_name, n_step), score in scores.items():
        create_run(
            f"{env_name}{n_step}", [score], env_name=env_name, n_step=n_step, batch_size=8 if env_name == "A-v0" else 16
        )
    aggregates = [row for row in read_csv_report() if row["environment"] == "all"]
    assert [(row["label"], row["normalization"], row["iqm"]) for row in aggregates] == [
        ("n_step=1", "min_max", "0.0"),
        ("n_step=3", "min_max", "1.0"),
    ]


def test_aggregate_of_atari_games_is_human_normalized():
    create_run("a", [14.6])
    create_run("b", [1.7], env_name="Breakout")
    row = read_csv_report()[-1]
    assert (row["normalization"], float(row["iqm"])) == ("human", 0.5)


def test_band_is_the_t_interval_over_runs():
    scores = [1.0, 2.0, 6.0]
    band = curves.compute_band([create_log([0, 100], [score] * 2) for score in scores], STEPS_COLUMN)
    expected = stats.t.interval(0.95, 2, np.mean(scores), stats.sem(scores))
    assert np.column_stack([band.mean - band.half_width, band.mean + band.half_width]) == pytest.approx(
        np.tile(expected, (len(band.x), 1))
    )
    assert np.isnan(curves.compute_band([create_log([0, 100], [1, 2])], STEPS_COLUMN).half_width).all()


def test_band_ends_where_only_two_of_its_runs_have_data():
    logs = [create_log([0, end], [score] * 2) for end, score in ((50, 1), (100, 2), (100, 3))]
    band = curves.compute_band(logs, STEPS_COLUMN)
    assert np.array_equal(np.isfinite(band.half_width), band.x <= 50)


def test_band_trims_the_ragged_ends_of_runs_of_equal_length():
    band = curves.compute_band([create_log([10, 990], [1, 1]), create_log([20, 1000], [3, 3])], STEPS_COLUMN)
    assert (band.x[0], band.x[-1], band.has_all_runs.all()) == (20, 990, True)


def test_figure_draws_the_interval_and_scales_to_the_runs():
    create_run("a", [100, 100], seed=1)
    create_run("b", [102, 102], seed=2)
    (axes,) = draw_runs().axes
    band_y = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band_y.min(), band_y.max()) == pytest.approx((101 - 12.706, 101 + 12.706), abs=1e-3)
    assert axes.get_ylim() == pytest.approx((99.35, 102.65))


@pytest.mark.parametrize(
    ("options", "expected_x", "expected_y", "expected_labels"),
    [
        ({}, [100, 200, 300], [0, 3, 5], ("Steps", "Score")),
        ({"smoothing": 1, "y_label": "Return"}, [100, 200, 300], [0, 6, 9], ("Steps", "Return")),
        ({"smoothing": 2, "x_axis": "time"}, [1, 2, 3], [0, 3, 7.5], ("Seconds of training", "Score")),
        ({"metric": "length"}, [100, 200, 300], [9, 9, 9], ("Steps", "length")),
        ({"metric": "New/Column"}, [50, 250], [4, 8], ("Steps", "new/column")),
        ({"metric": "eval/score"}, [150], [7], ("Steps", "Evaluation score")),
    ],
)
def test_options_select_the_curve(options, expected_x, expected_y, expected_labels):
    run = create_run("a", [0, 6, 9])
    (run / "summaries.csv").write_text("steps,seconds,new/column,other\n50,1,4,0\n150,2,,0\n250,3,8,0\n")
    (run / "evaluations.csv").write_text("steps,seconds,score,held_out_q\n150,2,7,0\n")
    (axes,) = draw_runs(**options).axes
    assert [values.tolist() for values in axes.lines[-1].get_data()] == [expected_x, expected_y]
    assert (axes.get_xlabel(), axes.get_ylabel()) == expected_labels


def test_table_has_the_last_value_of_the_runs_that_log_the_metric():
    (create_run("a", [1]) / "summaries.csv").write_text("steps,seconds,average_q\n50,1,4\n150,2,8\n")
    create_run("b", [1])
    (row,) = read_csv_report(metric="average_q")
    assert (row["metric"], row["runs"], row["iqm"], row["iqm_low"]) == ("average_q", "1", "8.0", "")


def test_group_by_pools_other_settings_and_says_so(capsys):
    for n_step in (10, 2):
        for gamma in (0.5, 0.75):
            create_run(f"{n_step}-{gamma}", [n_step * gamma], n_step=n_step, gamma=gamma, seed=1)
    assert len(read_csv_report()) == 4
    assert "pools" not in capsys.readouterr().out
    rows = read_csv_report(group_by="n_step")
    assert [(row["label"], row["runs"], row["iqm"]) for row in rows] == [
        ("n_step=2", "2", "1.25"),
        ("n_step=10", "2", "6.25"),
    ]
    assert "pools runs that differ in gamma" in capsys.readouterr().out
    rows = read_csv_report(group_by=["n_step", "gamma"], labels={(10, 0.5): "first"})
    assert (rows[0]["label"], rows[0]["iqm"]) == ("first", "5.0")


def test_default_label_names_the_setting_that_was_varied_and_not_a_derived_one():
    for gamma in (0.9, 0.99):
        create_run(str(gamma), [1], gamma=gamma, value_bins=51, value_limit=1 / (1 - gamma))
    assert [row["label"] for row in read_csv_report()] == ["gamma=0.9", "gamma=0.99"]


def test_labels_match_by_value_and_set_the_order():
    create_run("a", [1], learning_rate=0.001)
    create_run("b", [2], learning_rate=0.002)
    main(["runs", "--label", "2e-3=lr=high, fast", "--label=1e-3=low", "--output=t.csv", "--output=f.svg"], "drqn")
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [(row["label"], row["iqm"]) for row in rows] == [("lr=high, fast", "2.0"), ("low", "1.0")]
    assert re.findall(r">(low|lr=high, fast)<", Path("f.svg").read_text("utf-8")) == ["lr=high, fast", "low"]


def test_labels_stay_text_in_every_format():
    labels = create_labeled_runs()
    outputs = ["r.svg", "r.html", "r.pdf", "r.tex"]
    svg, page, pdf, latex = drqn.report("runs", outputs, labels=labels, title="$T_1$ & co")
    svg_texts = set(ElementTree.parse(svg).getroot().itertext())
    assert {*SPECIAL_LABELS, "My_env&$1%-v0", "$T_1$ & co"} <= svg_texts
    assert "_a &amp; b, 50% of $x$</td>" in page.read_text("utf-8")
    assert pdf.read_bytes().startswith(b"%PDF") and b"/Type3" not in pdf.read_bytes()
    assert r"\_a \& b, 50\% of \$x\$ & 0.250 [0.00, 0.500] \\" in latex.read_text("utf-8")
    assert [row["label"] for row in read_csv_report(labels=labels)] == [
        "'" * label.startswith("=") + label for label in SPECIAL_LABELS
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"[\a{b}]", r"{[}\textbackslash{}a\{b\}{]}"),
        ("a--b", "a-{}-b"),
        ("γ é", r"$\gamma$ \'{e}"),
        ("日", r"\ifdefined\Umathchar 日\else(U+65E5)\fi{}"),
    ],
)
def test_escape_text(text, expected):
    assert escape_text(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("document", ["table.tex", "paper.tex"])
def test_latex_table_compiles_alone_and_in_a_paper(document):
    drqn.report("runs", "table.tex", labels=create_labeled_runs())
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\begin{table}\input{table}\caption{A}\end{table}\end{document}"
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", document], capture_output=True, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stdout.decode(errors="replace")
    assert Path(document).with_suffix(".pdf").stat().st_size


def test_every_format_reports_format_1_runs_and_runs_without_episodes():
    create_run("empty")
    for runs, expected_text in ((FIXTURES, "network_type=drqn"), ("runs", "Pong")):
        paths = drqn.report(runs, [f"r.{suffix}" for suffix in ("html", "pdf", "csv", "tex")])
        assert escape_text(expected_text) in paths[-1].read_text("utf-8")
    assert sum(int(row["runs"]) for row in read_csv_report(FIXTURES) if row["environment"] != "all") == len(
        list(FIXTURES.rglob("settings.json"))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooting": 3}, "Did you mean smoothing"),
        ({"labels": ["A", "B"]}, "labels must map"),
        ({"labels": {1: "A", 2: "A"}}, "its own label"),
    ],
)
def test_invalid_keywords_are_rejected(options, message):
    create_labeled_runs()
    with pytest.raises(drqn.BadInput, match=message):
        drqn.report("runs", **options)

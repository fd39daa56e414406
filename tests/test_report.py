"""Tests `drqn report` on synthetic run directories and on format version 1 fixtures."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from drqn.cli.report import main
from drqn.commands.report import report
from drqn.config import Config
from drqn.errors import BadInput
from drqn.reports import curves
from drqn.reports.aggregation import compute_aggregates
from drqn.reports.groups import compare_runs
from drqn.reports.labels import format_legend_label
from drqn.reports.logs import read_log
from drqn.reports.runs import LOG_COLUMNS, STEPS_COLUMN, read_runs
from drqn.reports.tables import build_comparison_tables

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
HEADER = "steps,seconds,score,length,truncated\n"
EPISODES_CSV = HEADER + "10,0.5,1,9,0\n20,1.5,-2,9,0\n"
SPECIAL_CHARACTER_NAMES = ["=1+1<b>", "$x^$", "_a", "{{ 1 }} &amp; 日本"]


def create_run(directory_name, scores=(), run_name=None, **settings):
    run = Path("runs", directory_name)
    run.mkdir(parents=True)
    (run / "settings.json").write_text(json.dumps({"env_name": "Pong"} | settings))
    if run_name:
        (run / "name.txt").write_text(run_name, "utf-8", "replace")
    if len(scores):
        rows = (f"{100 * number},{number},{score},9,0\n" for number, score in enumerate(scores, start=1))
        (run / "games.csv").write_text(HEADER + "".join(rows))
    return run


def load_comparisons():
    return compare_runs(read_runs([Path("runs")]))


def table_to_dict(table):
    return {row.cells[0]: dict(zip(table.header[1:], row.cells[1:], strict=True)) for row in table.rows}


def create_log(steps, scores):
    return np.column_stack([steps, steps, scores]).astype(float)


@pytest.mark.parametrize(
    "text",
    [
        EPISODES_CSV,
        EPISODES_CSV + "30,2.5,1",
        EPISODES_CSV + "\0\0\0",
        EPISODES_CSV + "30,2.5,nan,9,0\n40,3,,9,0\n,,,,\n\n",
        EPISODES_CSV.rstrip(),
        "\ufeff" + EPISODES_CSV.replace("\n", "\r\n"),
        EPISODES_CSV.replace(",", ";").replace(".", ","),
        '"score","steps","seconds","note"\n"-2","2.00E+01","1.5","a, b"\n"1","10","0.5",""\n',
    ],
)
def test_read_log_accepts_partial_rows_and_spreadsheet_dialects(text):
    Path("games.csv").write_bytes(text.encode())
    assert read_log(Path("games.csv"), LOG_COLUMNS).tolist() == [[10, 0.5, 1], [20, 1.5, -2]]


@pytest.mark.parametrize("text", ["", "steps,sec", HEADER, HEADER + "10,0.5,1"])
def test_read_log_returns_no_rows_without_a_complete_row(text):
    Path("games.csv").write_text(text)
    assert read_log(Path("games.csv"), LOG_COLUMNS).shape == (0, 3)


def test_only_settings_that_affect_learning_split_groups():
    create_run("a", seed=1, steps=10, test_step=5)
    create_run("b", seed=2, steps=20, eval_freq=7, env_name="PongNoFrameskip-v4", head_layers=[], gamma=0.99)
    create_run("c", seed=1, gamma=0.9)
    create_run("d", seed=1, unknown_setting={"x": [1]})
    create_run("e", env_name="CartPole-v1")
    pong, cart_pole = load_comparisons()
    assert [[run.name for run in group.runs] for group in pong.groups] == [["a", "b"], ["c"], ["d"]]
    assert table_to_dict(build_comparison_tables(pong)[1]) == {
        "1. a and 1 more": {"gamma": "0.99", "unknown_setting": "–"},
        "2. c": {"gamma": "0.9", "unknown_setting": "–"},
        "3. d": {"gamma": "0.99", "unknown_setting": "{'x': [1]}"},
    }
    assert [table.title for table in build_comparison_tables(cart_pole)] == ["Final scores"]


def test_score_table_shows_group_and_run_statistics():
    evaluated_run = create_run("a", [-21] * 5 + [13.6] * 20)
    (evaluated_run / "evaluations.csv").write_text("steps,seconds,score,held_out_q\n1000,9,18,1\n2000,19,16,1\n")
    create_run("b", [15.6])
    (create_run("c") / "summaries.csv").write_text("steps,seconds,epsilon\n5000,3725,1\n")
    rows = table_to_dict(build_comparison_tables(load_comparisons()[0])[0])
    assert {name: row["Final score"] for name, row in rows.items()} == {
        "1. a and 2 more": "14.60 ± 1.41 (2 of 3 runs)",
        "a": "13.60",
        "b": "15.60",
        "c": "no finished episode",
    }
    assert rows["1. a and 2 more"]["Human-normalized"] == "100%"  # The human tester's Pong score is 14.6.
    assert (rows["a"]["Last evaluation"], rows["a"]["Best evaluation"]) == ("16.00", "18.00")
    assert (rows["c"]["Steps"], rows["c"]["Time"]) == ("5,000", "1:02:05")


def test_score_table_shows_recent_info_means_and_small_scores():
    rows = [f"{index},{index},0.00123,9,0,{'' if index == 29 else int(index >= 25)}\n" for index in range(30)]
    (create_run("a") / "games.csv").write_text(HEADER.strip() + ",info/is_success\n" + "".join(rows))
    create_run("b", [1], gamma=0.5)
    table = table_to_dict(build_comparison_tables(*load_comparisons())[0])
    assert (table["1. a"]["Final score"], table["1. a"]["info/is_success"]) == ("0.00123", f"{4 / 19:.3f}")
    assert table["2. b"]["info/is_success"] == "–"


def test_read_runs_deduplicates_paths_and_qualifies_duplicate_names():
    first, second = create_run("x/a", run_name=None), create_run("y/a")
    create_run("x/.vscode")
    assert [run.name for run in read_runs([first, first.parent, second])] == [str(first), str(second)]


def test_smooth_scores_averages_recent_episodes():
    x, y = curves.smooth_scores(create_log(np.arange(30), np.arange(30)), STEPS_COLUMN)
    assert x.tolist() == list(range(30))
    assert y[[0, 19, 29]].tolist() == [0, 9.5, 19.5]


def test_smooth_scores_downsamples_without_dropping_episodes():
    scores = np.zeros(100_000)
    scores[12_345] = 1
    x, y = curves.smooth_scores(create_log(np.arange(100_000), scores), STEPS_COLUMN)
    assert len(x) <= curves.MAX_CURVE_POINTS
    assert np.count_nonzero(y) == 1


def test_compute_band_neither_extrapolates_nor_truncates_runs():
    band = curves.compute_band([create_log([0, 100], [1, 1]), create_log([0, 50], [3, 3])], STEPS_COLUMN)
    points = np.column_stack([band.mean, band.minimum, band.maximum, band.has_all_runs])
    assert (points[band.x <= 50] == [2, 1, 3, True]).all()
    assert (points[band.x > 50] == [1, 1, 1, False]).all()
    assert band.x[-1] == 100


def test_evaluations_are_averaged_by_step():
    assert curves.average_evaluations([create_log([10, 20], [1, 5]), create_log([10], [3])]).tolist() == [
        [10, 10, 2],
        [20, 20, 5],
    ]
    assert len(curves.average_evaluations([create_log(np.arange(999), np.ones(999))])) == curves.MAX_EVALUATION_POINTS


def test_html_report_is_self_contained_and_escapes_names(capsys):
    for number, name in enumerate([*SPECIAL_CHARACTER_NAMES, "bell\a\udcff"]):
        create_run(str(number), range(number), run_name=name, env_name="<i>$", note=f"<u>{number}")
    assert main(["runs"], "drqn") == 0
    assert capsys.readouterr().out == "Report: report.html\n"
    page = Path("report.html").read_text("utf-8")
    assert not re.search(r'<[biu]>|<script|(src|href)="(?!#|data:)', page)
    chart = re.search(r"(?s)<svg.*</svg>", page)[0]
    legend = "".join(ElementTree.fromstring(chart).itertext())
    for name in SPECIAL_CHARACTER_NAMES:
        assert name in legend
        assert name in html.unescape(page.replace(chart, ""))


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_figure_has_axis_labels_and_curves():
    create_run("new", run_name=SPECIAL_CHARACTER_NAMES[1])
    create_run("seed-1", [1, 2], env_name="Breakout", run_name=SPECIAL_CHARACTER_NAMES[3])
    create_run("seed-2", [3], env_name="Breakout")
    text = "".join(ElementTree.parse(report([FIXTURES, "runs"], "new/r.svg")).getroot().itertext())
    for expected in ("Steps", "Score", "Breakout", "network_type=drqn"):
        assert expected in text
    image = cv2.imread(str(report(FIXTURES / "dqn", "r.PNG")))
    assert (image == (180, 119, 31)).all(axis=-1).sum() > 500  # The first group's color, in BGR.


@pytest.mark.parametrize(
    ("arguments", "file", "content", "message"),
    [
        ([], None, None, "at least one path"),
        (["runs", "--outptu=a.html"], None, None, "Did you mean --output"),
        (["runs", "--output"], None, None, "expected one argument"),
        (["runs", "--output="], None, None, "must be a path"),
        (["runs", "--output=a.png", "--output=a.jpg"], None, None, r"\.html, \.pdf, \.svg, \.png, \.csv, \.tex"),
        (["runs", "--output=runs/pong/games.csv"], None, None, "would replace a run's log"),
        (["runs", "--group_by=gama"], None, None, "Did you mean gamma"),
        (["runs", "--group_by=env_name"], None, None, "always separate"),
        (["runs", "--metric=lenght"], None, None, "Did you mean length"),
        (["runs", "--metric=length", "--scores=training"], None, None, "Remove one"),
        (["runs", "--metric=length", "--reference"], None, None, "Remove one"),
        (["runs", "--x_axis=frames"], None, None, "one of steps, time"),
        (["runs", "--smoothing=0.9"], None, None, "must be an integer"),
        (["runs", "--scores=evaluation"], None, None, "pong has no stored score"),
        (["runs", "--label=DQN"], None, None, "must be VALUE=TEXT"),
        (["runs", "--group_by=gamma", "--label=0.9=A"], None, None, "values of gamma are: 0.99"),
        (["runs", "--output=runs/pong/games.csv/a.png"], None, None, "Cannot write"),
        (["runs/pnog"], None, None, "Did you mean pong"),
        (["x" * 5000], None, None, "Directory x+ does not exist"),
        (["runs/pong/games.csv"], None, None, "not a directory"),
        (["runs/pong/checkpoint"], None, None, "No run found in"),
        (["runs"], "settings.json", b"{", "not JSON"),
        (["runs"], "settings.json", b"[]", "no env_name"),
        (["runs"], "games.csv", b"a,b\n1,2\n", "no header with a steps column"),
        (["runs"], "games.csv", b"steps,score\n1,2\n", "no seconds column"),
        (["runs"], "games.csv", b"\xff\xfe", "not a CSV file"),
        (["runs", "--output=new/a.html"], "games.csv", f"{EPISODES_CSV}1,2,x,4,5\n".encode(), r"games\.csv: Line 4"),
    ],
)
def test_bad_input_writes_nothing(arguments, file, content, message):
    run = create_run("pong", [1])
    (run / "checkpoint").mkdir()
    if file:
        (run / file).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        main(arguments, "drqn")
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.mark.parametrize("runs", [None, [], [3]])
def test_report_rejects_runs_that_are_not_paths(runs):
    with pytest.raises(BadInput, match="run"):
        report(runs)


def test_help_does_not_import_numpy_and_report_does_not_import_tensorflow():
    script = """
import contextlib, sys
from drqn.cli.report import main
with contextlib.suppress(SystemExit):
    main(["-h"], "drqn")
assert not {"numpy", "matplotlib"} & set(sys.modules)
main(sys.argv[1:], "drqn")
assert "tensorflow" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", script, FIXTURES], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("usage: drqn report RUN...")


def write_episodes(run, *rows):
    (run / "games.csv").write_text(HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows))


def list_run_names_by_group():
    return [[run.name for run in group.runs] for comparison in load_comparisons() for group in comparison.groups]


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nPong, seed 1\n\nSteps;Seconds;Score\n1.000;0,5;-1.200\n",
        'steps,seconds,score\n"1,000",0.5,"-1,200"\n',
        '"score", "steps", "seconds"\n-1200, 1000, 0.5\n',
        "steps,1000,\nsteps,seconds,score\n1000,0.5,-1200\n",
        '"Pong\nsteps,seconds,score\n1000,0.5,-1200\n',
        '"Pong\nseed 1",,\nsteps,seconds,score\n1000,0.5,-1200\n',
        "steps\tseconds\tscore\t\r\n1 000\t0,5\t\N{MINUS SIGN}1 200\t",
    ],
)
def test_log_with_title_rows_or_thousands_separators_is_parsed(text):
    Path("games.csv").write_bytes(text.encode())
    assert read_log(Path("games.csv"), LOG_COLUMNS).tolist() == [[1000, 0.5, -1200]]


@pytest.mark.parametrize(
    ("settings", "length", "truncated", "is_normalized"),
    [
        ({"max_steps": 100}, 100, 1, False),
        ({"max_steps": 100}, 99, 0, True),
        ({}, 27_000, 1, True),
        ({"frame_skip": 1}, 27_000, 1, False),
        ({"max_steps": 50_000}, 40_000, 0, False),
        ({"gym": "retro"}, 99, 0, False),
    ],
)
def test_normalized_score_requires_the_standard_cap(settings, length, truncated, is_normalized):
    write_episodes(create_run("a", **settings), (10, 1, 14.6, 9, 0), (20, 2, 14.6, length, truncated))
    (row,) = table_to_dict(build_comparison_tables(load_comparisons()[0])[0]).values()
    assert row.get("Human-normalized") == ("100%" if is_normalized else None)
    assert [aggregate.median for aggregate in compute_aggregates(load_comparisons())] == [1.0] * is_normalized


def test_duplicate_runs_are_reduced_to_the_one_with_the_most_steps(capsys):
    original = shutil.copytree(FIXTURES / "dqn", Path("runs/a"), ignore=shutil.ignore_patterns("name.txt"))
    for name in ("b", "longer", "repeat"):
        shutil.copytree(original, f"runs/{name}")
    with Path("runs/longer/games.csv").open("a") as file:
        file.write("156,2.5,3,25,1\n")
    write_episodes(Path("runs/repeat"), (52, 0.61, 0, 25, 1))
    Path("runs/repeat/summaries.csv").unlink()
    assert list_run_names_by_group() == [["longer", "repeat"]]
    report("runs")
    assert re.findall(r"Skipped runs.(\w+)", capsys.readouterr().out) == ["a", "b"]


def test_format_1_run_groups_with_an_equivalent_new_run():
    saved_settings = json.loads((FIXTURES / "dqn" / "settings.json").read_text())
    create_run("released", **saved_settings | {"lstm_size": 7})  # A DQN does not use it.
    create_run("new", **Config(**saved_settings | {"seed": 2}).get_model_settings())
    create_run("other", **Config(**saved_settings | {"momentum": 0.5}).get_model_settings())
    assert list_run_names_by_group() == [["new", "released"], ["other"]]


@pytest.mark.parametrize(
    ("name", "env_settings"),
    [
        ("env_digest", {"env_name": "function/lambda"}),
        ("encoder_digest", {}),
        ("retro_integration_digest", {"gym": "retro", "env_name": "Airstriker-Genesis"}),
    ],
)
def test_digests_split_and_label_groups(name, env_settings):
    for seed, digest in enumerate(["aaa", "aaa", "bbb"]):
        create_run(str(seed), [1], seed=seed, **env_settings, **{name: digest})
    (comparison,) = load_comparisons()
    expected = [f"1. 0 and 1 more ({name}=aaa)", f"2. 2 ({name}=bbb)"]
    assert [format_legend_label(comparison, group) for group in comparison.groups] == expected


def test_run_without_env_digest_joins_a_group_only_if_the_name_is_unambiguous():
    create_run("a", env_name="Maze-v0")
    create_run("b", env_name="Maze-v0", env_digest="aaa")
    assert list_run_names_by_group() == [["a", "b"]]
    create_run("c", env_name="Maze-v0", env_digest="bbb")
    assert list_run_names_by_group() == [["a"], ["b"], ["c"]]


def test_different_demonstrations_split_groups():
    for name, action in (("a", 0), ("b", 0), ("c", 1)):
        np.savez(create_run(name) / "demonstrations.npz", action=[action])
    assert list_run_names_by_group() == [["a", "b"], ["c"]]


def test_evaluation_protocol_splits_groups_that_have_evaluations():
    run = create_run("a", play_epsilon=0.05)
    create_run("b")
    assert list_run_names_by_group() == [["a", "b"]]
    (run / "evaluations.csv").write_text("steps,seconds,score\n10,1,3\n")
    assert list_run_names_by_group() == [["a"], ["b"]]


def test_legend_shows_the_settings_that_distinguish_groups():
    create_run("a", [1], batch_size=8, gamma=0.9, n_step=1)
    create_run("b", [1], batch_size=8, gamma=0.9, n_step=3)
    create_run("c", [1], batch_size=16, gamma=0.99, n_step=1)
    (comparison,) = load_comparisons()
    assert [format_legend_label(comparison, group) for group in comparison.groups] == [
        "1. a (batch_size=8, n_step=1, …)",
        "2. b (batch_size=8, n_step=3, …)",
        "3. c (batch_size=16, …)",
    ]


def test_group_settings_omit_settings_unused_by_the_agent():
    create_run("a", [1], mem_size=500)
    create_run("b", [1], agent="ppo")
    (comparison,) = load_comparisons()
    assert {group.settings["agent"]: group.settings.get("mem_size") for group in comparison.groups} == {
        "q": 500,
        "ppo": None,
    }

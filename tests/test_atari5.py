"""The Atari-5 score, the published scores in reports, and benchmarks/atari5.py."""

import importlib
import json
from pathlib import Path

import pytest
from test_report import create_run, load_comparisons, table_to_dict

import drqn
from drqn.cli.report import main
from drqn.errors import BadInput
from drqn.reports import charts
from drqn.reports.content import Report
from drqn.reports.groups import add_reference_scores
from drqn.reports.tables import build_overview_tables
from drqn.scores import ATARI_5_WEIGHTS, compute_atari_5, load_published_scores, normalize_score

TEST_ROMS, VALIDATION_ROMS = list(ATARI_5_WEIGHTS["test"]), list(ATARI_5_WEIGHTS["validation"])


@pytest.fixture
def atari5(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("atari5")


def create_published_runs(roms, agent, seed=1, **settings):
    for rom in roms:
        create_run(f"{rom}-{agent}-{seed}", [load_published_scores()[rom][agent]], env_name=rom, seed=seed, **settings)


@pytest.mark.parametrize(
    ("agent", "expected"),
    [("Rainbow 2M", 32), ("Rainbow 10M", 98), ("Rainbow 50M", 118), ("DQN 50M", 62), ("Impala Rainbow 4M", 99)],
)
def test_atari_5_matches_published_values(agent, expected):
    scores = {rom: normalize_score(rom, load_published_scores()[rom][agent]) for rom in TEST_ROMS}
    assert 100 * compute_atari_5("test", scores) == pytest.approx(expected, abs=0.7)


def test_atari_5_clips_scores_below_random():
    assert compute_atari_5("validation", dict.fromkeys(VALIDATION_ROMS, -0.5)) == 0
    scores = dict.fromkeys(VALIDATION_ROMS, -0.5) | {"ms_pacman": 0.99}
    assert compute_atari_5("validation", scores) == pytest.approx((100**0.2943 - 1) / 100)


def test_report_shows_atari_5_only_for_complete_subsets():
    create_published_runs([*TEST_ROMS, "pong"], "Rainbow 50M", gamma=0.9)
    create_published_runs(TEST_ROMS[1:] + VALIDATION_ROMS, "DQN 50M", gamma=0.8)
    rows = table_to_dict(*build_overview_tables(load_comparisons()))
    assert float(rows["gamma=0.9"]["Atari-5"].rstrip("%")) == pytest.approx(118, abs=0.7)
    assert rows["gamma=0.9"]["Atari-5 validation"] == rows["gamma=0.8"]["Atari-5"] == "–"
    assert rows["gamma=0.8"]["Atari-5 validation"].endswith("%")


def test_report_omits_atari_5_if_a_game_has_a_nonstandard_cap():
    create_published_runs(TEST_ROMS, "Rainbow 50M")
    log_path = next(Path("runs").glob("qbert*/games.csv"))
    log_path.write_text(log_path.read_text().replace(",9,0", ",9,1"))
    assert "Atari-5" not in build_overview_tables(load_comparisons())[0].header


def test_reference_lines_are_drawn_within_the_axes():
    create_run("a", [1, 2, 3], env_name="Breakout-v5")
    create_run("b", [1, 2, 3], env_name="Alien")
    for comparison, expected in zip(add_reference_scores(load_comparisons()), ([120, 47.7, 96.2], []), strict=True):
        for axes in charts.draw_page_chart(Report([comparison]), comparison).axes:
            assert [line.get_ydata()[0] for line in axes.lines[1:]] == expected
            assert all(axes.get_ylim()[0] < score < axes.get_ylim()[1] for score in expected)


@pytest.mark.parametrize(("flag", "expected"), [("--reference", True), ("--reference=False", False)])
def test_reference_flag_may_precede_the_runs(flag, expected):
    create_run("a", [1, 2])
    main([flag, "runs"], "drqn")
    page = Path("report.html").read_text("utf-8")
    assert ("Rainbow 50M steps: 20.2" in page, "Dopamine" in page) == (expected, expected)


@pytest.mark.parametrize(("reference", "message"), [(True, "published scores: Assault"), ("maybe", "True or False")])
def test_invalid_reference_writes_no_report(reference, message):
    create_run("a", [1, 2], env_name="CartPole-v1")
    with pytest.raises(BadInput, match=message):
        drqn.report("runs", reference=reference)
    assert not Path("report.html").exists()


def test_benchmark_table_averages_seeds(atari5):
    results = {
        rom: [atari5.TrialResult([load_published_scores()[rom]["Rainbow 10M"] + offset], 100, 60) for offset in (-1, 1)]
        for rom in TEST_ROMS
    }
    results["pong"] = [atari5.TrialResult([1, 3], 100, 60)]
    lines = (line.strip("| ").split(" | ") for line in atari5.format_results(results).splitlines())
    rows = {name: cells for name, *cells in lines}
    assert rows["DoubleDunk"][:3] == ["14.8", "2.1 to 27.5", "2"]  # The t quantile is 12.7.
    assert rows["Pong"][:3] == ["2.0", "-10.7 to 14.7 (episodes)", "1"]
    assert rows["**Atari-5**"][0].strip("*") == rows["**Atari-5**"][-4]
    assert "**Atari-5 validation**" not in rows


def test_benchmark_rejects_flags_that_change_the_protocol_or_an_existing_run(atari5):
    with pytest.raises(BadInput, match="--sticky_actions is set by this benchmark"):
        atari5.create_trial("pong", 1, {"sticky_actions": "0"}, Path())
    trial = atari5.create_trial("pong", 1, {"preset": "fast"}, Path())
    assert (trial.config.sticky_actions, trial.config.auto_fire) == (0.25, False)
    trial.run_directory.mkdir(parents=True)
    (trial.run_directory / "settings.json").write_text(json.dumps(trial.config.get_model_settings()))
    assert atari5.create_trial("pong", 1, {"preset": "fast", "steps": "9999999"}, Path()).config.steps == 9_999_999
    with pytest.raises(BadInput, match=r"learning_rate=0\.01\. Repeat"):
        atari5.create_trial("pong", 1, {"preset": "fast", "learning_rate": "0.01"}, Path())

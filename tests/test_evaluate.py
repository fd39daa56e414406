"""`drqn evaluate` and `drqn list`, and how reports use the stored scores."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from run_helpers import run_training
from test_report import FIXTURES, create_run
from test_report_outputs import read_csv_report

import drqn
from drqn.cli.main import main
from drqn.commands import evaluate
from drqn.storage.run_directories import lock_run
from drqn.storage.run_search import find_runs
from drqn.storage.stored_scores import StoredScore, read_scores, write_score

CART_POLE = {"env_name": "CartPole-v1", "steps": 60, "train_start": 100, "test_step": 20, "play_epsilon": 0.5}

pytestmark = pytest.mark.usefixtures("eager_execution")


@pytest.fixture(scope="module")
def trained_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    for name, seed in (("a", 1), ("b", 2)):
        run_training(
            **CART_POLE, seed=seed, run_name=name, model_dir=directory / "runs/deep", log_dir=directory / "logs"
        )
    return directory / "runs"


@pytest.fixture
def runs(trained_runs):
    shutil.copytree(trained_runs, "runs")
    return Path("runs/deep/a"), Path("runs/deep/b")


def store_score(run, score, overridden_settings=("episodes",), steps=100, save_time=0, **protocol):
    protocol = {"episodes": 10} | protocol
    write_score(run, StoredScore(steps, 0, protocol, list(overridden_settings), [score], 0, None, save_time))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_stored_score_is_what_play_measures_and_reaches_list_and_report(runs, capsys):
    assert main(["evaluate", "--json", "runs", "--episodes=3"]) == 0
    evaluated = json.loads(capsys.readouterr().out)["evaluated"]
    means = []
    for run in runs:
        (stored,) = read_scores(run)
        played = drqn.play(run, **stored.protocol, render=False)
        assert stored.scores == played.scores == evaluated[str(run)]["scores"]
        assert (stored.model_steps, stored.protocol["episodes"]) == (60, 3)
        means.append(played.mean)
    assert [run.evaluation_score for run in drqn.list_runs("runs")] == means
    (row,) = read_csv_report()
    assert (row["source"], row["max_steps"], float(row["iqm"])) == ("evaluation", "60", pytest.approx(sum(means) / 2))
    assert "episodes=3" in row["protocol"]
    assert read_csv_report(scores="training")[0]["source"] == "training"


def test_resume_outdates_the_stored_score(runs, capsys):
    drqn.evaluate("runs", episodes=1)
    drqn.train(restore=runs[0], steps=80)
    assert [(run.has_outdated_score, run.evaluation_score is None) for run in drqn.list_runs("runs")] == [
        (True, True),
        (False, False),
    ]
    assert read_csv_report()[0]["source"] == "training"
    assert "a has a newer model than its stored score" in capsys.readouterr().out
    with pytest.raises(drqn.BadInput, match="newer model"):
        drqn.report("runs", scores="evaluation")
    drqn.evaluate(runs[0], episodes=1)
    (row,) = read_csv_report()
    assert (row["source"], row["min_steps"], row["max_steps"]) == ("evaluation", "60", "80")


def test_other_weights_at_the_same_step_outdate_the_stored_score(runs):
    drqn.evaluate(runs[0], episodes=1)
    shutil.copy(runs[1] / "model.keras", runs[0])
    assert drqn.list_runs(runs[0])[0].has_outdated_score


def test_evaluation_beside_training_changes_no_file_and_keeps_the_played_model(runs, monkeypatch):
    def replace_model_and_play(*arguments, play=evaluate.play):
        shutil.copy(runs[1] / "model.keras", runs[0])
        return play(*arguments)

    with lock_run(runs[0]):
        files_before = read_files("runs")
        expected = drqn.evaluate(runs[0], episodes=2).evaluated[str(runs[0])].scores
        assert drqn.list_runs(runs[0])[0].status == "training"
        assert files_before.items() < read_files("runs").items()
        monkeypatch.setattr(evaluate, "play", replace_model_and_play)
        assert drqn.evaluate(runs[0], episodes=2).evaluated[str(runs[0])].scores == expected
    assert drqn.list_runs(runs[0])[0].has_outdated_score


def test_broken_runs_do_not_affect_the_others(runs, monkeypatch, capsys):
    (shutil.copytree(runs[0], Path("runs/damaged")) / "model.keras").write_bytes(b"PK")
    create_run("starting", [1])

    def crash_first_run(request, model, encoder, play=evaluate.play):
        if model.path.parent == runs[0]:
            raise ZeroDivisionError("in the env")
        return play(request, model, encoder)

    monkeypatch.setattr(evaluate, "play", crash_first_run)
    assert main(["evaluate", "runs", "--episodes=1"]) == 1
    errors = capsys.readouterr().err
    assert "starting was not evaluated. It has no model.keras" in errors
    assert "model.keras is damaged" in errors and "ZeroDivisionError: in the env" in errors
    assert [len(read_scores(run)) for run in runs] == [0, 1]


def test_interruption_stores_only_complete_evaluations(runs, monkeypatch):
    def interrupt_second_run(request, model, encoder, play=evaluate.play):
        result = play(request, model, encoder)
        if model.path.parent == runs[1]:
            raise drqn.Interrupted(signal.SIGTERM, result)
        return result

    monkeypatch.setattr(evaluate, "play", interrupt_second_run)
    assert main(["evaluate", "runs", "--episodes=1"]) == 128 + signal.SIGTERM
    assert [len(read_scores(run)) for run in runs] == [1, 0]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--episodes=0", "must be an integer"),
        ("--epsiodes=3", "Did you mean --episodes"),
        ("--learning_rate=0.1", "needs --train=True"),
        ("--sticky_actions=0.25", "needs an Atari"),
        ("--policy=random", "does not take --policy"),
        ("--flicker=0,0.5", "one value"),
        ("--env_name=Acrobot-v1", "trained on CartPole-v1"),
        ("--device=gpu:99", "GPUs"),
        ("missing", "does not exist"),
    ],
)
def test_bad_input_stores_nothing(runs, argument, message, capsys):
    assert main(["evaluate", "runs", argument]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path("runs").rglob("scores"))


def test_format_1_runs_are_evaluated_with_the_settings_that_apply():
    for name in ("dqn", "features/ppo-continuous"):
        shutil.copytree(FIXTURES / name, Path("runs", name))
    result = drqn.evaluate("runs", episodes=2, max_steps=5, sticky_actions=0.5)
    assert [played.protocol.get("sticky_actions") for played in result.evaluated.values()] == [0.5, None]
    assert {row["source"] for row in read_csv_report()} == {"evaluation"}


def test_report_does_not_mix_the_sticky_actions_of_two_aliases():
    for name, overrides in (("a", {}), ("b", {"env_name": "Breakout-v4"})):
        run = shutil.copytree(FIXTURES / "dqn", Path("runs", name))
        settings = json.loads((run / "settings.json").read_text())
        (run / "settings.json").write_text(json.dumps(settings | {"seed": ord(name)}))
        drqn.evaluate(run, episodes=1, max_steps=2, **overrides)
    with pytest.raises(drqn.BadInput, match="different values of sticky_actions"):
        drqn.report("runs", "table.csv", scores="evaluation")


def test_env_factory_must_be_passed_again():
    def create_env():
        return gymnasium.make("CartPole-v1")

    run = run_training(**CART_POLE | {"env_name": create_env, "steps": 4}).run
    with pytest.raises(drqn.BadInput, match="requires importing code"):
        drqn.evaluate(run)
    assert list(drqn.evaluate(run, env_name=create_env, episodes=1).evaluated) == [run]


def test_report_does_not_mix_requested_protocols(capsys):
    first, second = create_run("a", [1], seed=1), create_run("b", [1], seed=2)
    store_score(first, 10, ["episodes", "play_epsilon"], play_epsilon=0.05)
    store_score(second, 20, play_epsilon=0.01)
    assert read_csv_report()[0]["iqm"] == "1.0"
    assert "different values of play_epsilon: 0.01, 0.05" in capsys.readouterr().out
    store_score(first, 30, save_time=1, play_epsilon=0.01)
    assert read_csv_report()[0]["iqm"] == "25.0"
    assert len(read_scores(first)) == 2


def test_report_states_the_protocol_values_that_runs_took_from_training():
    store_score(create_run("a", [1], flicker=0.0), 10, flicker=0.0)
    store_score(create_run("b", [1], flicker=0.5), 20, flicker=0.5)
    assert [row["iqm"] for row in read_csv_report()] == ["10.0", "20.0"]
    for path in drqn.report("runs", ["r.tex", "r.html"]):
        assert "flicker=0.0 or 0.5" in path.read_text("utf-8").replace("\n% ", " ")


def test_logs_outdate_a_stored_score_if_the_model_is_missing():
    store_score(create_run("a", [1]), 10, steps=100)
    store_score(create_run("b", [1, 1]), 10, steps=100)
    assert [run.evaluation_score for run in drqn.list_runs("runs")] == [10, None]


def test_damaged_score_file_is_named():
    store_score(run := create_run("a", [1]), 10)
    next(run.glob("scores/*")).write_text("{}")
    with pytest.raises(drqn.BadInput, match=r"scores.000000100-\w+\.json is damaged"):
        drqn.report("runs")


def test_list_shows_every_status(capsys):
    create_run("finished", [1, 2], steps=200)
    create_run("stopped", [1], steps=200, agent="ppo")
    create_run("target", [5] * 20, steps=9000, target_score=5)
    (create_run("x/damaged", [1]) / "settings.json").write_text("{")
    with lock_run(create_run("y/training", steps=200)):
        assert main(["list"]) == 0
    output = capsys.readouterr()
    assert [line.split()[1:] for line in output.out.splitlines()[1:]] == [
        ["Pong", "DQN", "finished", "200", "1.5", "–"],
        ["Pong", "PPO", "stopped", "100", "of", "200", "1.0", "–"],
        ["Pong", "DQN", "finished", "2,000", "of", "9,000", "5.0", "–"],
        ["–", "–", "damaged", "–", "–", "–"],
        ["Pong", "DQN", "training", "0", "of", "200", "–", "–"],
    ]
    assert "settings.json is damaged" in output.err


def test_search_finds_each_run_once_and_skips_other_settings_files():
    expected = [create_run("a/b/c", [1]), create_run("a/b/c/nested", [1])]
    create_run(".hidden", [1])
    Path("runs/a/settings.json").write_text('{"env_name": "Pong"}')  # A --config file above the runs.
    (create_run("editor") / "settings.json").write_text('{"font": 12}')
    if sys.platform != "win32":
        Path("runs/a/loop").symlink_to(Path("runs").resolve())
    assert find_runs([Path("runs"), expected[0]]) == expected
    assert drqn.list_runs("runs/editor") == []


def test_list_reads_format_1_runs_without_tensorflow_or_matplotlib():
    script = """
import sys
from drqn.cli.main import main
assert main(["list", "--json", sys.argv[1]]) == 0
assert not {"tensorflow", "keras", "matplotlib"} & set(sys.modules)
"""
    files_before = read_files(FIXTURES)
    process = subprocess.run([sys.executable, "-c", script, FIXTURES], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    statuses = [run["status"] for run in json.loads(process.stdout)["runs"]]
    assert statuses == ["finished"] * len(list(FIXTURES.rglob("settings.json")))
    assert read_files(FIXTURES) == files_before


def test_list_names_the_core():
    create_run("a", agent="ppo", network_type="drqn", core="gru")
    create_run("b", network_type="drqn", core="lru")
    assert [run.agent for run in drqn.list_runs()] == ["PPO-GRU", "DRQN-LRU"]

"""Tests grid expansion, resource requests, fault recovery in a sweep, and score aggregation."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from ray_helpers import filter_running, get_socket_addresses, get_subprocess_environment, wait_until
from run_helpers import FIXTURES, MAIN, ROOT, TINY_SETTINGS, format_flags, read_column
from scipy.stats import trim_mean
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.main import main
from drqn.config import Config
from drqn.config.declaration import Scope
from drqn.reports.aggregation import aggregate_scores
from drqn.runtime.ray_cluster.connection import connect_ray
from drqn.runtime.ray_cluster.nodes import Node, list_worker_nodes
from drqn.specs import EnvSpec
from drqn.storage.checkpoint import read_saved_steps
from drqn.sweeps.gpus import remove_unusable_gpus
from drqn.sweeps.grid import expand_grid
from drqn.sweeps.identity import compute_digest
from drqn.sweeps.options import Options
from drqn.sweeps.resources import compute_requests
from drqn.sweeps.trials import TrialPlanner

CARTPOLE = {"env_name": "CartPole-v1"}


def plan_trials(**overrides):
    return TrialPlanner().plan_trials(expand_grid(overrides))


def get_settings(trials, *names):
    return [tuple(getattr(trial.config, name) for name in names) for trial in trials]


def test_comma_separated_values_expand_except_in_list_settings():
    trials = plan_trials(
        env_name="Pong,Breakout", network_type="dqn,drqn", seed="1,2,3", preset="fast", head_layers="8,4"
    )
    assert len({trial.directory for trial in trials}) == 12
    assert get_settings(trials, "env_name", "network_type", "seed")[4] == ("Pong", "drqn", 2)
    assert set(get_settings(trials, "network_type", "batch_size", "head_layers")) == {
        ("dqn", 64, (8, 4)),
        ("drqn", 16, (8, 4)),
    }
    assert re.fullmatch(r"Pong-drqn-seed2-[0-9a-f]{9}", trials[4].name)
    assert get_settings(plan_trials(**CARTPOLE, batch_size="64,128"), "batch_size") == [(64,), (128,)]


def test_atari_suites_expand_to_game_titles():
    titles = [trial.config.env_name for trial in plan_trials(env_name="atari57")]
    assert (len(titles), titles[0], titles[-1]) == (57, "Alien", "Zaxxon")
    atari_5_titles = ["BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert"]
    assert [trial.config.env_name for trial in plan_trials(env_name="Atari5,qbert")] == atari_5_titles
    assert set(get_settings(plan_trials(env_name="atari5-v5"), "sticky_actions")) == {(0.25,)}


def test_settings_file_defines_axes_and_flags_override_them():
    Path("grid.toml").write_text("""
env_name = "CartPole-v1"
network_type = ["dqn", "drqn"]
seed = [1, 2, 3]
dense_layers = [[8], [8, 4]]
head_layers = [5, 6]
[drqn]
lstm_size = [16, 32]
""")
    trials = plan_trials(config="grid.toml", seed=7)
    assert set(get_settings(trials, "seed", "head_layers")) == {(7, (5, 6))}
    assert sorted(get_settings(trials, "network_type", "lstm_size", "dense_layers")) == [
        (network, size, layers)
        for network, size in (("dqn", 512), ("drqn", 16), ("drqn", 32))
        for layers in ((8,), (8, 4))
    ]


def test_documented_grid_has_the_documented_trial_count():
    text, count = re.search(
        r"(?s)```toml(.*?)```\s+That is (\d+)", (ROOT / "docs/scaling.md").read_text("utf-8")
    ).groups()
    Path("grid.toml").write_text(text)
    assert len(plan_trials(config="grid.toml")) == int(count)


def test_network_table_nested_in_agent_table_defines_an_axis():
    Path("grid.toml").write_text('agent = ["q", "ppo"]\n[ppo.drqn]\nepochs = [2, 3]')
    trials = plan_trials(**CARTPOLE, config="grid.toml", network_type="drqn")
    assert [pair for pair in get_settings(trials, "agent", "epochs") if pair[0] == "ppo"] == [("ppo", 2), ("ppo", 3)]
    assert len(trials) == 3


def test_trial_directory_is_identified_by_learning_settings():
    (first,) = plan_trials(**CARTPOLE, seed=1, gamma=0.9)
    first.directory.mkdir(parents=True)
    assert (
        plan_trials(**CARTPOLE, seed="1,2", gamma="0.9,0.8", steps=10, test_step=7, threads=1)[0].directory
        == first.directory
    )
    assert plan_trials(**CARTPOLE, seed=1, gamma=0.9, learning_rate=0.1)[0].directory != first.directory
    assert plan_trials(**CARTPOLE)[0].directory == plan_trials(**CARTPOLE)[0].directory
    assert len(plan_trials(**CARTPOLE, steps="10,20")) == 2


def test_digest_covers_default_values(monkeypatch):
    spec = EnvSpec((84, 84), ("NOOP", "FIRE"))
    before = compute_digest(Config(), spec, ())
    defaults = tuple("normal" if value == "he" else value for value in Config.__init__.__defaults__)
    monkeypatch.setattr(Config.__init__, "__defaults__", defaults)
    assert compute_digest(Config(), spec, ()) != before
    assert compute_digest(Config(initializer="he"), spec, ()) == before


@pytest.mark.parametrize("is_seeded", [True, False])
def test_version_1_trial_is_found_by_its_saved_settings(is_seeded):
    saved_settings = json.loads((FIXTURES / "format-1/dqn/settings.json").read_text())
    directory = Path("runs", f"Breakout{'-seed1' * is_seeded}-012345678").absolute()
    shutil.copytree(FIXTURES / "format-1/dqn", directory)
    defaults = json.loads(json.dumps(Config(initializer="normal", lr_method="rmsprop").values(*Scope)))
    overrides = {name: value for name, value in saved_settings.items() if value != defaults[name]}
    overrides |= {"model_dir": "runs", "seed": saved_settings["seed"] if is_seeded else None}
    for name in ("lstm_size", "min_history", "states_to_update"):  # Saved, but unused by a DQN.
        overrides.pop(name, None)
    (trial,) = plan_trials(**overrides, preset="original")
    assert (trial.directory, trial.saved_steps) == (directory, read_saved_steps(directory))
    for change in ({}, {"preset": "original", "gamma": 0.5}, {"preset": "original", "seed": 12345}):
        assert plan_trials(**overrides | change)[0].directory != directory


def test_setting_is_applied_to_the_trials_that_use_it():
    trials = plan_trials(**CARTPOLE, network_type="dqn,drqn", lstm_size="16,32", history_len=2)
    assert get_settings(trials, "network_type", "lstm_size", "history_len") == [
        ("dqn", 512, 2),
        ("drqn", 16, 4),
        ("drqn", 32, 4),
    ]
    assert "lstm_size" not in trials[0].point.flags
    assert get_settings(
        plan_trials(env_name="Pong,CartPole-v1", screen_width=50, frame_skip=2), "screen_width", "frame_skip"
    ) == [
        (50, 2),
        (84, 4),
    ]


def test_gpu_that_tensorflow_cannot_use_is_not_scheduled(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with connect_ray(None):
        nodes = remove_unusable_gpus([node._replace(cores=8, gpus=1) for node in list_worker_nodes()])
    (request,) = set(compute_requests(plan_trials(**CARTPOLE) * 8, nodes, Options()))
    assert (request.cpu_count, request.gpu_fraction) == (1, 0)


def test_dry_run_lists_trials_and_writes_nothing(capsys):
    assert main(["sweep", "--dry-run", "--env_name=CartPole-v1", "--seed=1,2", "--gamma=0.5,0.9", "--steps=100"]) == 0
    *rows, total = capsys.readouterr().out.splitlines()
    assert re.search(r"new .* seed=2 gamma=0.5$", rows[2])
    assert (len(rows), total) == (4, "4 runs, of which 4 to train, for 400 steps in total.")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ("--env_name=Pong,Brekout", "env_name=Brekout.*Did you mean Breakout"),
        ("--agent=q,ppo --stored_state", "--stored_state needs --network_type=drqn"),
        ("--env_name=CartPole-v1,Acrobot-v1 --screen_width=50,60", "--screen_width needs image observations"),
        ("--seed=1,,2", "--seed must be"),
        ("--steps=1,000,000", "comma separates values"),
        ("--threads=1,2", "the same for all runs"),
        ("--restore=True", "for a single run"),
        ("--env_workers=2", "for a single run"),
        ("--train=False", "for a single run"),
        ("--device=gpu:1", "Ray assigns"),
        ("--device=cpu --gpus_per_run=0.5", "contradicts"),
        ("--retries=-1", "--retries must be"),
        ("--dryrun", "Did you mean --dry_run"),
        ("--report=scores.txt", "--report must name"),
        ("--ray_address=head", "HOST:PORT"),
        ("--config=absent.toml", "no such file"),
        ("--env_name=atari57 --seed=" + ",".join(map(str, range(200))), "over 10,000 runs"),
    ],
)
def test_invalid_grid_is_rejected_before_training(arguments, match):
    assert_usage_error("sweep", *arguments.split(), match=match)


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("seed = []", "grid.toml.*empty list"),
        ("gamma = [0.5, 2]", "grid.toml.*--gamma must be"),
        ("sead = [1, 2]", "grid.toml.*Did you mean --seed"),
        ('env_name = ["CartPole-v1", "two\\nlines"]', "no Atari game"),
        ("seed = [1, 2", "grid.toml.*valid TOML"),
        ("seed = 1\n[grid]\ngamma = [0.5, 0.9]", "--config=grid.toml.*A table must name"),
        ('env_name = ["CartPole-v1", "absent_module:Task-v0"]', "requires importing code, which a file cannot request"),
    ],
)
def test_invalid_grid_file_is_rejected(text, match):
    Path("grid.toml").write_text(text)
    assert_usage_error("sweep", "--config=grid.toml", match=match)


@pytest.mark.parametrize(
    ("trial_count", "overrides", "gpus", "expected"),
    [
        (2, {}, 0, (8, 0)),
        (3, {}, 0, (4, 0)),  # Not 5, at which only two trials would fit.
        (40, {}, 0, (1, 0)),
        (40, {"threads": 2}, 0, (2, 0)),
        (2, {}, 1, (8, 1)),
        (6, {}, 1, (2, 0.33)),
        (40, {}, 1, (2, 0.25)),
        (40, {"device": "cpu"}, 1, (1, 0)),
    ],
)
def test_compute_requests_divides_cpus_and_gpus_equally(trial_count, overrides, gpus, expected):
    nodes = [Node("", "", cores=8, memory=10**11, gpus=gpus)] * 2
    (request,) = set(compute_requests(plan_trials(**CARTPOLE, **overrides) * trial_count, nodes, Options()))
    assert (request.cpu_count, request.gpu_fraction) == expected


def test_memory_request_scales_with_replay_capacity_and_fits_a_node():
    small, large = (plan_trials(env_name="Pong", mem_size=size) for size in (1000, 101_000))
    nodes = [Node("", "", 8, 10**10, 0)]
    low, high = (request.memory_bytes for request in compute_requests(small + large, nodes, Options()))
    assert high - low == pytest.approx(100_000 * 84 * 84, rel=0.01)
    assert compute_requests(large, [Node("", "", 8, 10**9, 0)], Options())[0].memory_bytes == 10**9
    for options, match in ((Options(gb_per_run=11), "no node has over 10"), (Options(gpus_per_run=1), "has a GPU")):
        with pytest.raises(drqn.BadInput, match=match):
            compute_requests(small, nodes, options)


def test_sweep_recovers_from_killed_worker_failed_trial_and_sigint(capsys):
    env_names = "ray_helpers:Counting-v0,ray_helpers:Unlicensed-v0"
    settings = {
        name: TINY_SETTINGS[name] for name in ("dense_layers", "num_envs", "mem_size", "batch_size", "seed", "device")
    }
    settings |= {"env_name": env_names, "steps": 2000, "train_start": 1980, "checkpoint_freq": 200, "threads": 1}
    arguments = ["sweep", *format_flags(**settings, test_step=20, model_dir="runs"), "--json"]
    run, failing_run = map(Path, drqn.sweep(**settings, model_dir="runs", dry_run=True).runs)

    def read_checkpoint_steps():
        return (run / "checkpoints.csv").exists() and read_saved_steps(run)

    Path("slow").touch()
    popen_options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": get_subprocess_environment(),
    }
    with subprocess.Popen([*MAIN, *arguments, "--retries=0"], **popen_options, start_new_session=True) as sweep:
        try:
            wait_until(read_checkpoint_steps)
            worker_pid = wait_until(Path("pid").read_text)
            os.kill(int(worker_pid), signal.SIGKILL)  # It has saved a checkpoint, so this does not count as a failure.
            wait_until(lambda: Path("pid").read_text() not in ("", worker_pid))
            steps_at_kill = read_checkpoint_steps()
            processes = psutil.Process(sweep.pid).children(recursive=True)
            assert get_socket_addresses(processes) == ({"127.0.0.1"}, {"127.0.0.1"})
            home = Path(next(process for process in processes if process.name() == "raylet").environ()["HOME"])
            os.killpg(sweep.pid, signal.SIGINT)
            output, errors = sweep.communicate(timeout=60)
        finally:
            sweep.kill()
    assert (sweep.returncode, json.loads(output)["finished"]) == (130, []), errors
    assert f"Retrying {run.name} from step {steps_at_kill}." in errors
    wait_until(lambda: not filter_running(processes), timeout_seconds=2)
    assert not home.exists()
    log = Path("runs", "sweep_logs", f"{run.name}.txt")
    assert log.read_text().endswith("Stopped.\n")

    Path("slow").unlink()
    steps_at_interrupt = read_checkpoint_steps()
    assert steps_at_interrupt > steps_at_kill
    capsys.readouterr()
    assert main([*arguments, "--retries=1"]) == 1
    output, errors = capsys.readouterr()
    result = json.loads(output)
    assert errors.count(f"Retrying {failing_run.name} from") == 1
    assert result["finished"] == [str(run)]
    assert "no license on this node" in result["failed"][str(failing_run)]
    assert f"Resuming at step {steps_at_interrupt:,}." in log.read_text()
    assert read_column(run, "summaries.csv", "steps") == list(range(20, 2001, 20))
    assert "Counting" in Path(result["report"]).read_text()

    before = log.read_text()
    repeated_result = drqn.sweep(**settings | {"env_name": env_names.partition(",")[0]}, model_dir="runs")
    assert (repeated_result.finished, repeated_result.failed, log.read_text()) == ([str(run)], {}, before)


def test_median_is_over_games_and_interquartile_mean_is_over_runs():
    scores_by_game = [np.array(scores) for scores in ([0.0, 0.2], [0.4, 0.8], [1.0, 1.2], [1.4, 90.0])]
    aggregate = aggregate_scores({}, scores_by_game)
    assert (aggregate.to_dict()["games"], aggregate.to_dict()["runs"]) == (4, 8)
    statistic_keys = ["median", "median_interval", "interquartile_mean", "interquartile_mean_interval"]
    assert list(aggregate.to_dict()) == ["settings", "games", "runs", *statistic_keys]
    assert (aggregate.median, aggregate.interquartile_mean) == pytest.approx(
        ((0.6 + 1.1) / 2, (0.4 + 0.8 + 1 + 1.2) / 4)
    )
    assert aggregate.median_interval == pytest.approx((0.7, 1.0))  # Each bound has probability 1/16.
    random_scores = list(np.random.default_rng(0).normal(size=(5, 3)))
    assert aggregate_scores({}, random_scores).interquartile_mean == pytest.approx(
        trim_mean(np.ravel(random_scores), 0.25)
    )


def test_bootstrap_is_stratified_by_game():
    assert aggregate_scores({}, [np.full(3, 0.0), np.full(3, 1.0)]).interquartile_mean_interval == (0.5, 0.5)
    assert aggregate_scores({}, [np.array([0.0, 1.0]), np.array([1.0])]).median_interval is None


def test_report_on_several_games_contains_aggregate_scores():
    # The (random, human) scores are (-20.7, 14.6) for Pong and (1.7, 30.5) for Breakout.
    scores = {("Pong", "dqn"): 14.6, ("Breakout", "dqn"): 1.7, ("Pong", "drqn"): 14.6, ("Breakout", "drqn"): 59.3}
    for (game, network), score in scores.items():
        (run := Path("runs", game + network)).mkdir(parents=True)
        extra_settings = {"mem_size": 800_000} if game == "Pong" else {}  # A resumed run saves the default explicitly.
        (run / "settings.json").write_text(json.dumps({"env_name": game, "network_type": network} | extra_settings))
        (run / "games.csv").write_text(f"steps,seconds,score\n10,1,{score}\n")
    text = " ".join(re.sub("<[^>]*>", " ", drqn.report("runs").read_text("utf-8")).split())
    assert "network_type=dqn 50.0% 50.0% 2 2 network_type=drqn 150.0% 150.0% 2 2" in text

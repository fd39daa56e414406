"""Runs the manual's commands and Python blocks, each page in order in an empty directory, with shortened jobs."""

import itertools
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import pytest
from run_helpers import call_with_applicable

import drqn
import drqn.envs.factory  # Before the registry is copied: ale-py registers its games only once.
from drqn import api
from drqn.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = (
    "getting-started",
    "play",
    "tasks",
    "demonstrations",
    "python",
    "retro",
    "report",
    "agents",
    "extending",
    "export",
    "tutorial-custom-environment",
)
SKIPPED_COMMANDS = {
    "keyboard input": r"^drqn record(?!.*--net_path)",
    "a commercial ROM": r"--env_name=(Sonic|MyGame)|stable_retro\.import",
    "a benchmark": r"^python benchmarks/",
    "an installer": r"pip install|bin/activate",
}
SMALL_PLAY = {"episodes": 2, "max_steps": 8}
SMALL_TRAINING = {
    "num_envs": 1,
    "mem_size": 200,
    "batch_size": 4,
    "train_start": 12,
    "train_freq": 4,
    "test_step": 20,
    "max_steps": 8,
    "eval_episodes": 1,
    # These shorten compilation, which takes most of the time.
    "layer_norm": False,
    "lr_method": "sgd",
}
SMALL = {
    "q": SMALL_TRAINING | {"target_network": False, "pretrain_updates": 2},
    "ddpg": SMALL_TRAINING,
    "ppo": {"num_envs": 1, "rollout_steps": 8, "epochs": 1},
}
STEPS = 20


def iterate_examples(page):
    """Each Python block and each line of a shell block, with its language. A directory listing is neither."""
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if language == "python":
            yield language, block
        elif not block.partition("\n")[0].endswith("/"):
            yield from (("shell", line) for line in block.replace("\\\n", " ").splitlines())


@pytest.fixture
def shorten_jobs(monkeypatch):
    train, play = api.train, api.play
    totals = itertools.count(STEPS, 4)  # So that a resumed run has steps left.

    def train_with_step_limit(**settings):
        evaluation = {"eval_freq": STEPS} if "eval_freq" in settings else {}
        small = SMALL[settings.get("agent", "q")]
        documented = {name: value for name, value in settings.items() if name not in small}
        result = call_with_applicable(train, small, **documented | evaluation | {"steps": next(totals)})
        assert result.updates
        return result

    def play_with_step_limit(path=None, **settings):
        return play(path, **settings | SMALL_PLAY)

    monkeypatch.setattr(drqn, "train", train_with_step_limit)
    monkeypatch.setattr(drqn, "play", play_with_step_limit)
    monkeypatch.setattr("drqn.cli.main.run_training", lambda request, _: train_with_step_limit(**request.overrides))
    monkeypatch.setattr(
        "drqn.cli.main.run_play",
        lambda request: play_with_step_limit(request.values.get("net_path"), **request.overrides),
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Copies the files that the examples need, and restores Gymnasium's registry afterwards."""
    for directory in ("examples", "pretrained_models"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with mock.patch.dict(gymnasium.registry):
        yield


@pytest.mark.filterwarnings("ignore:.*Overriding environment")  # The adapter is both shown and imported.
@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, shorten_jobs, checkout):
    namespace, run_count = {}, 0
    for language, code in iterate_examples(page):
        if language == "python":
            exec(compile(code, f"{page}.md", "exec"), namespace)
        elif any(re.search(pattern, code) for pattern in SKIPPED_COMMANDS.values()):
            continue
        else:
            program, *arguments = shlex.split(code)
            assert program == "drqn", code
            assert main(arguments) == 0, code
        run_count += 1
        for file in re.findall(r'(?:video|output)="?([\w.]+)', code):
            assert Path(file).stat().st_size, code
    assert run_count


@pytest.mark.parametrize(
    ("page", "file_name"), [("tasks", "corridor.py"), ("tutorial-custom-environment", "warehouse.py")]
)
def test_block_equals_its_example_file(page, file_name):
    assert ("python", (ROOT / "examples" / file_name).read_text("utf-8")) in iterate_examples(page)

"""Runs written by commit b1328f4 load with the same values, play and resume. See make_format_1_fixtures.py."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from format_1_helpers import (
    FORMAT_1,
    build_torso_argument,
    compute_state_digests,
    compute_weight_digests,
    create_fixed_inputs,
    restore_agent,
)
from numpy.testing import assert_allclose
from run_helpers import read_column

import drqn
from drqn.commands import updaters
from drqn.commands.env_options import create_env_options
from drqn.commands.model import Model
from drqn.storage.demonstration_file import read_demonstrations

REFERENCES = json.loads((FORMAT_1 / "references.json").read_text())
pytestmark = [pytest.mark.parametrize("name", REFERENCES), pytest.mark.usefixtures("eager_execution")]


@pytest.fixture
def run_directory(name):
    return shutil.copytree(FORMAT_1 / name, Path(Path(name).name))


def compute_outputs(model):
    return model._compute_values(*create_fixed_inputs(model), rewards=None)


def compute_agent_digests(agent):
    learner, optimizer_states = agent.learner, []
    for optimizer in learner.optimizers.values():
        slots = optimizer.get_named_weights()
        for key, weight in agent.network.get_named_weights().items():
            if weight_slots := [slot for slot_key, slot in slots.items() if slot_key.rpartition("/")[0] == key]:
                optimizer_states.append((weight, weight_slots, optimizer.count))
    target_network = learner.target_network or agent.network
    return compute_state_digests(agent, target_network, agent.updater.update_count, optimizer_states)


def test_models_load_with_the_released_weights_and_outputs(name, run_directory):
    for file_name, expected in REFERENCES[name]["models"].items():
        model = drqn.load(run_directory / file_name, **build_torso_argument(run_directory))
        assert compute_weight_digests(model.network) == expected["weights"]
        assert_allclose(compute_outputs(model), expected["outputs"], rtol=1e-4, atol=1e-5)


def test_checkpoint_restores_weights_targets_slots_replay_and_settings(name, run_directory):
    released_settings = json.loads((run_directory / "settings.json").read_text())
    with mock.patch.object(updaters, "build_agent", wraps=updaters.build_agent) as build_agent:
        agent = restore_agent(run_directory)
    builder = build_agent.call_args.args[0]
    assert compute_agent_digests(agent) == REFERENCES[name]["state"]
    constants = dict(zip(("momentum", "square_decay", "optimizer_epsilon"), REFERENCES[name]["constants"], strict=True))
    assert builder.config.optimizer_constants.items() <= constants.items()
    for setting, value in released_settings.items():
        if value is not None and setting not in ("steps", "demonstrations"):
            assert getattr(builder.config, setting) == (tuple(value) if isinstance(value, list) else value), setting
    # Outputs detect a weight restored into another layer of the same shape.
    expected_outputs = REFERENCES[name]["models"]["model.keras"]["outputs"]
    outputs = compute_outputs(Model(agent.network, builder))
    assert_allclose(outputs, expected_outputs, rtol=1e-4, atol=1e-5)
    if "demonstrations" in released_settings:
        recording = read_demonstrations(
            run_directory / "demonstrations.npz", create_env_options(builder.config), builder.spec
        )
        assert recording["first"].sum() == 2

    # The resume has rewritten the checkpoint in the current format.
    assert compute_agent_digests(restore_agent(run_directory)) == REFERENCES[name]["state"]


def test_run_plays_and_resumes(name, run_directory):
    torso, state = build_torso_argument(run_directory), REFERENCES[name]["state"]
    assert len(drqn.play(run_directory, episodes=1, max_steps=3, **torso).scores) == 1
    released_steps = read_column(run_directory, "games.csv", "steps")
    result = drqn.train(restore=run_directory, steps=state["steps"] + 24, **torso)
    assert result.updates > state["updates"]
    assert read_column(run_directory, "games.csv", "steps")[: len(released_steps)] == released_steps

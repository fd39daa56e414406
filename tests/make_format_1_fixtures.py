"""Writes fixtures/format-1/features and references.json. Run it with commit b1328f4's src/ on PYTHONPATH."""

import contextlib
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import keras
from format_1_helpers import (
    FORMAT_1,
    build_torso_argument,
    compute_state_digests,
    compute_weight_digests,
    create_fixed_inputs,
    restore_agent,
)

import drqn
from drqn.storage.files import FORMAT_VERSION

COMMON = {"num_envs": 2, "steps": 64, "seed": 1, "device": "cpu", "max_steps": 20, "test_step": 32, "threads": 1}
ATARI = {"env_name": "Breakout", "screen_height": 8, "screen_width": 8, "conv_layers": "3x4x2,2x2x1"}
CARTPOLE, PENDULUM = {"env_name": "CartPole-v1"}, {"env_name": "Pendulum-v1"}
# The last target update is at step 48, so the target weights differ from both the initial and the online weights.
REPLAY = {"dense_layers": "6", "mem_size": 50, "batch_size": 4, "train_start": 24, "train_freq": 4, "update_freq": 48}
ROLLOUT = {"preset": "control", "dense_layers": "6,6", "rollout_steps": 8, "batch_size": 4, "epochs": 2}
FAST = ATARI | REPLAY | {"preset": "fast", "value_bins": 11, "n_step": 2, "epsilon_hold": 3}
LSTM = {"network_type": "drqn", "lstm_size": 4, "states_to_update": 2}
RUNS = {
    "fast-dqn": FAST | {"eval_freq": 40, "eval_episodes": 1},
    "fast-drqn": FAST | LSTM | {"num_lstm_layers": 2, "head_layers": "5"},
    "noisy-demonstrations": CARTPOLE
    | REPLAY
    | {"noisy": True, "priority_exponent": 0.6, "double_q": True, "centered_rmsprop": True}
    | {"demonstrations": "demonstrations.npz", "pretrain_updates": 3},
    "no-target-network": CARTPOLE | REPLAY | {"target_network": False, "lr_method": "adadelta", "learning_rate": 0.1},
    "custom-torso": CARTPOLE | REPLAY | {"lr_method": "sgd", "learning_rate": 0.01},
    "ppo-lstm": ATARI | ROLLOUT | LSTM | {"agent": "ppo", "dense_layers": "6", "head_layers": "5"},
    "ppo-continuous": PENDULUM | ROLLOUT | {"agent": "ppo", "separate_critic": True},
    "trpo": CARTPOLE | ROLLOUT | {"agent": "trpo", "cg_iterations": 2},
    "ddpg-twin-critics": PENDULUM
    | REPLAY
    | {"preset": "control", "agent": "ddpg", "head_layers": "6", "twin_critics": True, "policy_delay": 2},
}


def remove_absolute_paths(state_path):
    with zipfile.ZipFile(state_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["state.json"])
    header["logs"] |= {"run": "moved", "board": "gone", "events": {}}
    with zipfile.ZipFile(state_path, "w") as archive:
        for name, data in (members | {"state.json": json.dumps(header)}).items():
            archive.writestr(name, data)


def compute_references(fixture_directory):
    run_directory = shutil.copytree(fixture_directory, Path("copies", fixture_directory.name))
    models = {}
    for path in sorted(run_directory.glob("*.keras")):
        model = drqn.load(path, **build_torso_argument(run_directory))
        models[path.name] = {
            "outputs": model._values(*create_fixed_inputs(model)).tolist(),
            "weights": compute_weight_digests(model.network),
        }
    agent = restore_agent(run_directory)
    optimizer_states = [
        (weight, slots, optimizer.count)
        for optimizer in agent.learner._optimizers
        for weight, slots in zip(optimizer._weights, optimizer._slots, strict=True)
    ]
    state = compute_state_digests(agent, agent.learner.target, agent.updater.updates, optimizer_states)
    return {"models": models, "state": state, "constants": agent.config.optimizer_constants}


def main():
    assert FORMAT_VERSION == 1, "PYTHONPATH must point to the source of commit b1328f4."
    shutil.rmtree(FORMAT_1 / "features", ignore_errors=True)
    keras.utils.set_random_seed(1)
    drqn.play(policy="random", episodes=2, seed=1, device="cpu", threads=1, output="demonstrations.npz", **CARTPOLE)
    for name, settings in RUNS.items():
        run_directory = Path(drqn.train(run_name=name, **COMMON | settings, **build_torso_argument(Path(name))).run)
        (run_directory / "lock").unlink(missing_ok=True)
        remove_absolute_paths(run_directory / "checkpoint" / "state.npz")
        shutil.copytree(run_directory, FORMAT_1 / "features" / name)
    names = ["dqn", "drqn", *(f"features/{name}" for name in RUNS)]
    references = {name: compute_references(FORMAT_1 / name) for name in names}
    (FORMAT_1 / "references.json").write_text(json.dumps(references, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main()

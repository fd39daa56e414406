"""Exports select the same actions as `predict`, and those that would not are rejected."""

import errno
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from custom_components import ElmanCore
from export_helpers import SUFFIXES, cast_inputs, record_episode, write_random_model
from export_runner import load_export, select_actions
from format_1_helpers import FORMAT_1, build_torso_argument
from gymnasium import spaces
from gymnasium_envs import SampledEnv
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import ROOT
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.main import main
from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.exports import formats, outputs
from drqn.exports.inputs import describe_legacy_space, name_inputs
from drqn.exports.observations import LegacyObservationGraph
from drqn.raw_spaces import ObservationLeaf
from drqn.specs import EnvSpec

CARTPOLE_MODEL = str(FORMAT_1 / "features" / "trpo")
BREAKOUT_MODEL = str(FORMAT_1 / "dqn")


class LongSampledEnv(SampledEnv):
    """Has 30 steps. With `has_info_mask`, each element of a MultiDiscrete action has two allowed values."""

    def __init__(self, observation_space, action_space, has_info_mask=False):
        super().__init__(observation_space, action_space)
        self.has_info_mask = has_info_mask

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.create_info()

    def step(self, action):
        return super().step(action)[0], self.np_random.normal(), self.step_count == 30, False, self.create_info()

    def create_info(self):
        if not self.has_info_mask:
            return {}
        masks = [self.np_random.permutation(count) < 2 for count in self.action_space.nvec]
        return {"action_mask": np.concatenate(masks)}


def create_camera_env():
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (50, 35, 3), np.uint8),
        depth=spaces.Box(-1, 1, (1, 32, 40)),
        mission=spaces.Text(5),
        arm=spaces.Tuple([spaces.Box(-2, 2, (2, 2)), spaces.Discrete(3, start=-1)]),
    )
    return LongSampledEnv(observation_space, spaces.MultiDiscrete([3, 4], start=[-1, 5]), has_info_mask=True)


def create_grid_env():
    observation_space = spaces.Dict(
        board=spaces.Box(np.zeros((5, 6, 2)), np.broadcast_to([4, 40], (5, 6, 2)), dtype=np.uint8),
        view=spaces.Box(-1, 1, (3, 4), np.int8),
        action_mask=spaces.MultiBinary(5),
    )
    return LongSampledEnv(observation_space, spaces.Discrete(5, start=2))


def create_continuous_env():
    action_space = spaces.Box(np.array([[-0.1], [1]]), np.array([[0.1], [5.3]]), dtype=np.float64)
    return LongSampledEnv(spaces.Box(-3, 3, (5,), np.float64), action_space)


CASES = {
    "dqn": (create_camera_env, {"history_len": 3, "center_input": True, "frame_differences": True, "dueling": True}),
    "drqn": (
        create_grid_env,
        {"network_type": "drqn", "action_input": True, "value_bins": 11, "value_limit": 10, "layer_norm": True},
    ),
    "ppo": (create_continuous_env, {"agent": "ppo", "history_len": 2, "separate_critic": True}),
}


def assert_equal_actions(actual, expected):
    assert len(np.unique(expected, axis=0)) > 1, "a constant action would not detect a wrong input"
    assert_allclose(actual, expected, atol=1e-4)


def assert_export_equals_predict(path, output, env, **keywords):
    episode, expected = record_episode(drqn.load(path, **keywords), env)
    result = drqn.export(path, output, **keywords)
    assert_equal_actions(select_actions(output, cast_inputs(episode, result)), expected)


def test_every_format_equals_predict_in_a_process_without_drqn(tmp_path):
    arguments, expected = [], {}
    for name, (create_env, settings) in CASES.items():
        write_random_model(path := tmp_path / f"{name}.keras", create_env, **settings)
        episode, actions = record_episode(drqn.load(path), create_env())
        for output in (name + suffix for suffix in SUFFIXES):
            np.savez(f"{output}.npz", **cast_inputs(episode, drqn.export(path, output)))
            arguments += [output, f"{output}.npz"]
            expected[output] = actions, create_env().action_space
    process = subprocess.run([sys.executable, ROOT / "tests" / "export_runner.py", *arguments], capture_output=True)
    assert process.returncode == 0, process.stderr
    actual = json.loads(process.stdout)
    for output, (actions, action_space) in expected.items():
        assert_equal_actions(actual[output], actions)
        assert all(np.array(action, action_space.dtype) in action_space for action in actual[output])


@pytest.mark.parametrize(
    ("settings", "output"),
    [({"core": "gru", "agent": "ppo"}, "model.onnx"), ({"core": "lru", "num_lstm_layers": 2}, "model.tflite")],
)
def test_other_cores_with_a_reward_input(settings, output, tmp_path):
    def create_env():
        return LongSampledEnv(spaces.Box(-10, 10, (8,)), spaces.MultiBinary(3))

    write_random_model(tmp_path / "m.keras", create_env, network_type="drqn", reward_input=True, **settings)
    assert_export_equals_predict("m.keras", output, create_env())


def test_released_drqn_takes_the_games_rgb_screen():
    env = gymnasium.make("ALE/Breakout-v5", max_episode_steps=60)
    assert_export_equals_predict(ROOT / "pretrained_models" / "breakout-drqn.keras", "breakout.tflite", env)


def test_released_model_with_a_torso_takes_its_environments_observation():
    path = FORMAT_1 / "features" / "custom-torso"
    torso = build_torso_argument(path)
    drqn.export(path, "model.onnx", **torso)
    vectors = np.float32(np.random.default_rng(0).normal(size=(6, 4)))
    run, state_size = load_export("model.onnx")
    values = run(observation=vectors, state=np.zeros((6, state_size), np.float32))["values"]
    assert_allclose(values, drqn.load(path, **torso).q_values(vectors=vectors[:, None]), atol=1e-5)


def test_legacy_graph_equals_the_legacy_adapter():
    space = spaces.Dict(
        rgb=spaces.Box(0, 255, (3, 20, 30), np.uint8),
        unit=spaces.Box(0, 1, (9, 7)),
        other=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, 1]), spaces.MultiBinary(2), spaces.Discrete(3)]),
        seed=0,
    )
    adapter, observation = LegacyObservationAdapter(space, (8, 11)), space.sample()
    graph = LegacyObservationGraph(EnvSpec((8, 11), ("0",), adapter.vector_size), describe_legacy_space(space))
    actual = graph.convert({name: tf.constant([leaf.get_value(observation)]) for name, leaf in graph.inputs.items()})
    frames, vectors = adapter.convert([observation])
    assert_array_equal(actual["frame"], frames.reshape(1, -1))
    assert_array_equal(actual["vector"], vectors)


def test_input_names_are_unique_identifiers():
    leaves = [ObservationLeaf(path, "flat") for path in [("a b",), ("A", "b"), ("é", 0)]]
    assert list(name_inputs(leaves)) == ["observation_a_b", "observation_a_b_", "observation___0"]


def test_command_prints_the_signature_for_the_requested_shape(capsys):
    assert main(["export", BREAKOUT_MODEL, "--output=new/model.onnx", "--observation_shape=84,84"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == ["ONNX model: new/model.onnx", "Input observation uint8 [batch, 84, 84]"]
    assert "Output action int64 [batch]" in lines
    assert lines[-1].endswith("NOOP FIRE RIGHT LEFT")


class PythonCore(ElmanCore):
    def step(self, inputs, state):
        output, state = super().step(inputs, state)
        return tf.ensure_shape(tf.numpy_function(np.tanh, [output], tf.float32), output.shape), state


class BesselCore(ElmanCore):
    """Neither LiteRT nor ONNX has this operation."""

    def step(self, inputs, state):
        output, state = super().step(inputs, state)
        return tf.math.bessel_i0e(output), state


@pytest.mark.parametrize(
    ("core", "output", "reason"),
    [
        (PythonCore, "model", "py_function"),
        (BesselCore, "model.tflite", "BesselI0e"),
        (BesselCore, "model.onnx", "BesselI0e"),
    ],
)
def test_unsupported_operation_is_rejected(core, output, reason, tmp_path):
    name = f"{__name__}:{core.__name__}"
    write_random_model(tmp_path / "m.keras", SampledEnv, network_type="drqn", core=name)
    assert_usage_error("export", "m.keras", f"--output={output}", match=f"Pass --core={name} explicitly")
    assert_usage_error("export", "m.keras", f"--output={output}", f"--core={name}", match=f"exported as .*{reason}")


@pytest.mark.parametrize(
    ("name", "corrupt", "reason"),
    [
        ("values", lambda values: values * 1.1, "its values differ"),
        ("action", lambda action: 1 - action, "it selects the action"),
        ("next_state", np.zeros_like, "its values differ"),
    ],
)
def test_export_that_differs_from_predict_is_rejected(name, corrupt, reason, tmp_path, monkeypatch):
    def load(path):
        policy = written_policies.pop()
        return lambda inputs: {
            key: corrupt(tensor.numpy()) if key == name else tensor.numpy()
            for key, tensor in policy.step({key: tf.constant(array) for key, array in inputs.items()}).items()
        }

    written_policies = []
    monkeypatch.setitem(formats.FORMATS, "ONNX", formats.Format(lambda *args: written_policies.append(args[0]), load))
    write_random_model(tmp_path / "m.keras", SampledEnv, history_len=2)
    Path("earlier.onnx").write_text("earlier")
    assert_usage_error("export", "m.keras", "--output=earlier.onnx", match=reason)


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ([], "takes one model file or run directory, not 0"),
        ([CARTPOLE_MODEL], "needs --output"),
        ([CARTPOLE_MODEL, "--output=m.onx"], "Did you mean .onnx"),
        ([CARTPOLE_MODEL, "--output=m.keras"], "must end in .tflite or .onnx"),
        ([CARTPOLE_MODEL, "--output=notes"], "contains a.txt, which drqn export did not write"),
        ([CARTPOLE_MODEL, f"--output={CARTPOLE_MODEL}"], "which drqn export did not write"),
        ([CARTPOLE_MODEL, "--output=."], "contains the working directory"),
        ([CARTPOLE_MODEL, "--output=file"], "is not a directory"),
        ([CARTPOLE_MODEL, "--output=file/m.onnx"], "Cannot write to"),
        ([CARTPOLE_MODEL, "--output=" + "m" * 300], "too long"),
        ([CARTPOLE_MODEL, "--output=m", "--steps=1"], "has no flag --steps"),
        ([CARTPOLE_MODEL, "--output=m", "--observation_shape=5"], "but the model has vectors of 4"),
        ([CARTPOLE_MODEL, "--output=m", "--env_name=Acrobot-v1"], "but the model has vectors of 4"),
        ([BREAKOUT_MODEL, "--output=m", "--observation_shape=84"], "HEIGHT,WIDTH"),
        ([BREAKOUT_MODEL, "--output=m", "--observation_shape=84x84"], "comma-separated"),
        ([BREAKOUT_MODEL, "--output=m", "--observation_shape=9999,9999,9999"], "at most"),
        (["missing", "--output=m"], "missing does not exist"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, match):
    Path("notes").mkdir()
    Path("notes/a.txt").touch()
    Path("file").touch()
    assert_usage_error("export", *arguments, match=match)


def test_flags_without_effect_are_rejected(tmp_path):
    write_random_model(tmp_path / "m.keras", SampledEnv)
    for flag in ("--observation_shape=1", "--env_name=CartPole-v1"):
        assert_usage_error(
            "export", "m.keras", "--output=m", flag, match="has no effect.*records its observation space"
        )


def test_missing_onnx_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert not importlib.util.find_spec("tf2onnx")
    assert_usage_error("export", CARTPOLE_MODEL, "--output=m.onnx", match=r'pip install ".\[onnx\]"')


def install_directory(content):
    source = Path(f"source-{content}")
    (source / "variables").mkdir(parents=True)
    (source / "variables" / content).touch()
    outputs.install_export(source, Path("exports/model").absolute())


def list_exports():
    return sorted(path.name for path in Path("exports").rglob("*"))


def test_directory_is_replaced_only_if_it_holds_just_an_earlier_export():
    install_directory("first")
    install_directory("second")
    assert list_exports() == [outputs.MANIFEST, "model", "second", "variables"]
    Path("exports/model/variables/notes").touch()
    with pytest.raises(drqn.BadInput, match="contains variables/notes"):
        install_directory("third")
    assert list_exports() == [outputs.MANIFEST, "model", "notes", "second", "variables"]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failed_replacement_restores_the_earlier_directory(error, monkeypatch):
    def rename_unless_new(path, target):
        if path.name == "new":
            raise error
        return rename(path, target)

    install_directory("first")
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", rename_unless_new)
    with pytest.raises(type(error)):
        install_directory("second")
    assert list_exports() == [outputs.MANIFEST, "first", "model", "variables"]

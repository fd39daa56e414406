"""Custom components, from Python and by MODULE:NAME."""

import contextlib
import functools
import json
import random
import runpy
import shutil
import sys
import types
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from custom_components import (
    ConstantBonus,
    ElmanCore,
    RewardPredictionLoss,
    RewardTarget,
    SquaredErrorHead,
    TanhEncoder,
)
from run_helpers import read_events
from usage_error_helpers import assert_usage_error

import drqn
import drqn.commands.keras_model
from drqn import registry
from drqn.agents.base import BaseAgent
from drqn.cli.main import main
from drqn.commands.builder import Builder
from drqn.components import LayerFactory, LossOutput
from drqn.config import Config
from drqn.config.declaration import collect_settings
from drqn.networks.weights import read_weights
from drqn.runtime.device import Device
from drqn.specs import EnvSpec

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SPEC = EnvSpec((0, 0), ("left", "right"), 4)
COMMON = {"env_name": "CartPole-v1", "num_envs": 2, "seed": 1, "device": "cpu"}
RECURRENT = {"network_type": "drqn", "lstm_size": 5, "states_to_update": 2}
REPLAY = {"mem_size": 200, "batch_size": 4, "train_start": 16, "train_freq": 4, "update_freq": 16, "lr_method": "sgd"}
SETTINGS = COMMON | RECURRENT | REPLAY | {"min_history": 1, "stored_state": True, "test_step": 32, "steps": 64}
SETTINGS |= {"head_layers": [], "center_input": False, "reward_scale": 1, "n_step": 1}  # Only the custom components.
NETWORK_CLASSES = {"encoder": TanhEncoder, "core": ElmanCore, "head": SquaredErrorHead}
CLASSES = NETWORK_CLASSES | {
    "q_target": RewardTarget,
    "loss_terms": RewardPredictionLoss,
    "intrinsic_reward": ConstantBonus,
}
NAMES = {kind: f"custom_components:{component.__name__}" for kind, component in CLASSES.items()}
NETWORK_NAMES = {kind: NAMES[kind] for kind in NETWORK_CLASSES}
KEY_PREFIXES = ("encoder/", "core/custom1/", "head/", "loss_terms/custom1/", "intrinsic_reward/")


class Run(NamedTuple):
    result: drqn.TrainResult
    agent: BaseAgent
    initial_state: dict
    final_state: dict


def train(**settings):
    agents, states, train_agent = [], [], BaseAgent.train

    def record_and_train(agent, *arguments):
        agents.append(agent)
        states.append(agent.learner.get_state())
        train_agent(agent, *arguments)

    with mock.patch.object(BaseAgent, "train", record_and_train):
        result = drqn.train(**settings)
    return Run(result, agents[0], states[0], agents[0].learner.get_state())


def format_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def remove_key(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


def build_network(seed=0, device=None, **settings):
    config = Config(**RECURRENT | NETWORK_NAMES | settings)
    return Builder(config, SPEC, device or Device()).build_network(np.random.default_rng(seed))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("components")
    return train(**SETTINGS, **CLASSES, model_dir=directory / "runs", log_dir=directory / "tensorboard")


@pytest.fixture
def run_directory(run):
    return shutil.copytree(run.result.run, "copy")


@pytest.fixture
def no_imports(monkeypatch):
    load_factory = registry.load_factory

    def load_built_in_factory(kind, name):
        if registry.is_custom(name):
            pytest.fail(f"{name} was imported")
        return load_factory(kind, name)

    monkeypatch.setattr(registry, "load_factory", load_built_in_factory)


def test_flags_and_classes_train_the_same_weights(run, capsys):
    assert main([*format_flags(SETTINGS | NAMES), "--json"]) == 0
    models = (run.result.model, json.loads(capsys.readouterr().out)["model"])
    np.testing.assert_equal(*(drqn.load(model, **NETWORK_NAMES).network.get_weights() for model in models))


@pytest.mark.parametrize("prefix", KEY_PREFIXES)
def test_exactly_the_trainable_variables_are_trained(run, prefix):
    weights = run.agent.learner.get_weight_groups()["online"]
    keys = [key for key in weights if key.startswith(prefix)]
    assert len(keys) >= 2
    for key in keys:
        is_changed = not np.array_equal(run.initial_state["online"][key], run.final_state["online"][key])
        assert is_changed == weights[key].trainable, key


def test_seed_determines_every_initial_kernel_and_the_host_generator_is_unchanged(run):
    host_state = random.getstate()
    same, other = (train(**SETTINGS | {"seed": seed, "steps": 2}, **CLASSES).initial_state for seed in (1, 2))
    assert random.getstate() == host_state
    np.testing.assert_equal(same, run.initial_state)
    kernels = {key: array for key, array in same["online"].items() if array.any()}
    assert all(any(key.startswith(prefix) for key in kernels) for prefix in KEY_PREFIXES)
    assert not [key for key, array in kernels.items() if np.array_equal(array, other["online"][key])]


def test_resume_restores_every_variable(run, run_directory):
    resumed = train(restore=run_directory, steps=66, log_dir="out", **NAMES)
    np.testing.assert_equal(resumed.initial_state, run.final_state)


def test_target_update_copies_trainable_and_non_trainable_variables(run):
    network, learner = run.agent.network, run.agent.learner
    assert network.non_trainable_weights
    learner.target_network.set_weights([array + 1 for array in network.get_weights()])
    learner.update_target_network()
    np.testing.assert_equal(learner.target_network.get_weights(), network.get_weights())


def test_metrics_reach_the_csv_log_and_tensorboard(run):
    rows = np.genfromtxt(Path(run.result.run, "summaries.csv"), delimiter=",", names=True)
    (event_file,) = Path(run.result.run).parents[1].rglob("events.*")
    events = read_events(event_file.parent)
    for name in ("prediction_loss", "mean_target", "distillation_loss"):
        assert (rows[name] > 0).all()
        np.testing.assert_allclose([tf.make_ndarray(event.tensor_proto) for event in events.Tensors(name)], rows[name])
    assert rows["mean_target"].tolist() == [1.5, 1.5]  # CartPole's reward and the bonus, through RewardTarget.


def test_partials_bind_parameters_and_must_be_passed_again_with_the_same_values():
    partials = {kind: functools.partial(component) for kind, component in CLASSES.items()}
    partials["encoder"] = functools.partial(TanhEncoder, output_size=3)
    partials["intrinsic_reward"] = functools.partial(ConstantBonus, bonus=2.0)
    rows = []
    model = drqn.train(**SETTINGS, **partials, on_summary=rows.append).model
    assert rows[-1]["mean_target"] == 3
    others = {"core": functools.partial(ElmanCore), "head": functools.partial(SquaredErrorHead)}
    assert (
        drqn.load(model, encoder=functools.partial(TanhEncoder, output_size=3), **others).network.encoder.output_size
        == 3
    )
    with pytest.raises(drqn.BadInput, match="--encoder"):
        drqn.load(model, encoder=functools.partial(TanhEncoder, output_size=4), **others)


def test_play_and_load_need_only_the_network_components(run):
    assert len(drqn.play(run.result.model, episodes=2, render=False, **NETWORK_NAMES).scores) == 2
    loaded = read_weights(drqn.load(run.result.model, **NETWORK_CLASSES).network.get_named_weights())
    assert {key.split("/")[0] for key in loaded} == set(NETWORK_CLASSES)
    np.testing.assert_equal(loaded, {key: run.final_state["online"][key] for key in loaded})


def test_warm_start_loads_the_network_and_can_drop_the_other_components(run):
    dropped = {"q_target": "auto", "loss_terms": "none", "intrinsic_reward": "none"}
    weights = train(net_path=run.result.model, steps=2, **NETWORK_NAMES, **dropped).initial_state["online"]
    assert {key.split("/")[0] for key in weights} == set(NETWORK_CLASSES)
    np.testing.assert_equal(weights, {key: run.final_state["online"][key] for key in weights})


@pytest.mark.parametrize("kind", NAMES)
def test_training_from_a_file_needs_each_component_again(run_directory, no_imports, kind):
    flags, match = format_flags(remove_key(NAMES, kind)), f"Pass --{kind}={NAMES[kind]} explicitly"
    Path("settings.toml").write_text(f'{kind} = "{NAMES[kind]}"\nnetwork_type = "drqn"')
    assert_usage_error(*flags, f"--restore={run_directory}", "--steps=100", match=match)
    assert_usage_error(*flags, f"--net_path={run_directory}", match=match)
    assert_usage_error(*flags, f"--config={run_directory}/settings.json", match=match)
    assert_usage_error(*flags, "--config=settings.toml", match=match)
    assert_usage_error("sweep", *flags, "--config=settings.toml", "--seed=1,2", "--dry_run", match=match)


@pytest.mark.parametrize("kind", NETWORK_NAMES)
def test_play_and_load_need_each_network_component_again(run, no_imports, kind):
    for function in (drqn.play, drqn.load):
        with pytest.raises(drqn.BadInput, match=f"Pass --{kind}={NAMES[kind]} explicitly"):
            function(run.result.model, **remove_key(NETWORK_NAMES, kind))


def test_keras_load_model_imports_no_component(run, no_imports):
    with pytest.raises((drqn.BadInput, TypeError), match="requires importing code"):  # Keras wraps the error.
        keras.saving.load_model(run.result.model)


def test_sweep_takes_components_as_an_axis():
    settings = remove_key(SETTINGS, "seed") | NAMES | {"core": ["lstm", NAMES["core"]], "seed": 1}
    assert len(set(drqn.sweep(**settings, dry_run=True).runs)) == 2


def create_subclass(base, **attributes):
    return type(base.__name__, (base,), attributes)


def create_loss_term(loss=0.0, metric_names=(), **metrics):
    def compute_loss(self, inputs):
        return LossOutput(tf.constant(loss), tf.nest.map_structure(tf.constant, metrics))

    return create_subclass(RewardPredictionLoss, compute_loss=compute_loss, metric_names=metric_names)


def create_untracked_variable_term():
    term = RewardPredictionLoss()
    term.scale = tf.Variable(1.0)
    return term


INVALID_COMPONENTS = [
    ("core", "gruu", "must be one of"),
    ("core", "no_such_module:Core", "cannot be imported: ModuleNotFoundError"),
    ("core", "custom_components:Missing", "cannot be imported: AttributeError"),
    ("core", "math:pi", "must name a class or a function"),
    *((kind, lambda: keras.layers.Dense(1), "must be a subclass of drqn.components") for kind in CLASSES),
    ("core", lambda hidden_size: None, "missing 1 required positional argument: 'hidden_size'"),
    ("core", create_subclass(ElmanCore, step=lambda self, inputs: inputs), "takes 2 positional arguments"),
    ("core", create_subclass(ElmanCore, step=lambda self, inputs, state: 1 / 0), r"at .*test_components.py:\d+"),
    ("core", lambda: ElmanCore(7), r"step must return the shape \[batch=3, units=5\], not \[3, 7\]"),
    ("core", create_subclass(ElmanCore, step=lambda self, inputs, state: (state, state[:, :1])), "state_shape"),
    ("encoder", create_subclass(TanhEncoder, call=lambda self, inputs: inputs["vector"]), "output_size=6"),
    ("encoder", create_subclass(TanhEncoder, call=lambda self, inputs: inputs["image"]), "KeyError"),
    ("head", lambda: SquaredErrorHead(1), "compute_values must return .*actions=2"),
    ("head", create_subclass(SquaredErrorHead, compute_loss=lambda *arguments: arguments[-1]), "compute_loss must"),
    ("q_target", create_subclass(RewardTarget, compute_targets=lambda self, inputs: inputs.rewards), "K"),
    ("loss_terms", create_loss_term(loss=[0.0, 0.0]), r"as loss, must return the shape \[\]"),
    ("head", create_subclass(SquaredErrorHead, get_named_weights=lambda self: {}), "get_named_weights omits"),
    ("loss_terms", create_untracked_variable_term, "does not track the tf.Variable scale"),
    ("loss_terms", create_loss_term(undeclared=1.0), "but metric_names is"),
    ("loss_terms", create_loss_term(metric_names=("count",), count=1), "must return float32"),
    ("loss_terms", create_loss_term(metric_names=("epsilon",), epsilon=1.0), "built-in metric"),
    (
        "intrinsic_reward",
        create_subclass(ConstantBonus, compute_bonus=lambda self, batch: (batch.rewards[0], LossOutput(0.0))),
        "compute_bonus must return the shape",
    ),
]


@pytest.mark.parametrize(("kind", "component", "match"), INVALID_COMPONENTS)
def test_invalid_component_is_a_usage_error(kind, component, match, monkeypatch):
    if callable(component):
        monkeypatch.setattr("custom_components.Invalid", component, raising=False)
        component = "custom_components:Invalid"
    assert_usage_error(*format_flags(SETTINGS | NAMES | {kind: component}), match=f"--{kind}.*{match}")


@pytest.mark.parametrize(
    "flag",
    [
        "--dense_layers=8",
        "--dueling",
        "--huber_delta=2",
        "--double_q",
        "--action_gap=0.5",
        "--action_gap_schedule=0:0.5",
    ],
)
def test_setting_that_the_component_does_not_take_is_a_usage_error(flag):
    assert_usage_error(*format_flags(SETTINGS | NAMES), flag, match=f"{flag.partition('=')[0]} has no effect")


def test_ppo_trains_a_custom_encoder_and_core():
    settings = {"agent": "ppo", "rollout_steps": 4, "epochs": 1, "steps": 20, "lr_method": "sgd"}
    run = train(**COMMON, **RECURRENT, **settings, encoder=TanhEncoder, core=ElmanCore)
    initial, final = run.initial_state["online"], run.final_state["online"]
    changed_keys = {key for key in initial if not np.array_equal(initial[key], final[key])}
    assert changed_keys >= {"encoder/1", "encoder/2", "core/custom1/0", "core/custom1/1", "core/custom1/2"}


class Bfloat16Core(ElmanCore):
    def __init__(self, units, layers):
        super().__init__(units)
        self.cell = keras.layers.SimpleRNNCell(units, dtype=layers.dtype)


@pytest.mark.parametrize("core", ["lstm", NAMES["core"], f"{__name__}:Bfloat16Core"])
def test_core_state_is_float32_under_mixed_precision(core):
    network = build_network(device=Device(mixed_precision=True), core=core, encoder="auto", dense_layers=(4,))
    output = network({"vector": tf.ones((2, 3, 1, 4))}, first=tf.zeros((2, 3), tf.bool))
    assert (output.core_state.dtype, output.values.dtype) == (tf.float32, tf.float32)


@pytest.mark.parametrize("core_name", ["lstm", NAMES["core"]])
def test_repeated_step_equals_unroll(core_name):
    core, rng = build_network(core=core_name, num_lstm_layers=2).core, np.random.default_rng(0)
    inputs, state = rng.normal(size=(3, 2, 6)), rng.normal(size=(2, *core.state_shape))
    inputs, state = tf.constant(inputs, tf.float32), tf.constant(state, tf.float32)
    reset_mask = np.array([[False, True], [False, False], [True, False]])
    outputs, final_state = core.unroll(inputs, tf.constant(reset_mask), state)
    for step_inputs, is_reset, expected in zip(inputs, reset_mask, outputs, strict=True):
        state = tf.einsum("b...,b->b...", state, np.float32(~is_reset))
        output, state = core.step(step_inputs, state)
        np.testing.assert_allclose(output, expected, atol=1e-6)
    np.testing.assert_allclose(state, final_state, atol=1e-6)


def test_built_in_core_needs_only_its_registry_entry(monkeypatch):
    monkeypatch.setitem(registry.COMPONENTS["core"], "elman", NAMES["core"])
    # At import, the setting's choices are read from the registry.
    monkeypatch.setitem(drqn.config.settings.SETTINGS, "core", collect_settings(Config)["core"])
    run = train(**SETTINGS, core="elman")
    keys = [key for key in run.final_state["online"] if key.startswith("core/")]
    assert len(keys) == 3
    loaded = read_weights(drqn.load(run.result.model).network.get_named_weights())
    for key in keys:
        assert not np.array_equal(loaded[key], run.initial_state["online"][key])
        np.testing.assert_array_equal(loaded[key], run.final_state["online"][key])


def test_definitions_with_the_same_name_are_registered_separately():
    factories = [create_loss_term(), create_loss_term()]
    with contextlib.ExitStack() as stack:
        names = [stack.enter_context(registry.register_factory(factory)) for factory in factories]
        with registry.register_factory(factories[0]) as nested_name:
            assert nested_name == names[0]
        assert [registry.load_factory("loss_terms", name) for name in names] == factories


def test_component_of_a_script_has_the_name_that_a_flag_imports(monkeypatch):
    script = types.ModuleType("__main__")
    script.__file__ = "experiments/my_core.py"
    monkeypatch.setitem(sys.modules, "__main__", script)
    with registry.register_factory(create_subclass(ElmanCore, __module__="__main__")) as name:
        assert name == "my_core:ElmanCore"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("custom_*.py")), ids=lambda path: path.stem)
def test_example_runs_as_a_script(path, monkeypatch):
    assert len(path.read_text("utf-8").splitlines()) < 60
    results, train_fully = [], drqn.train

    def train_with_step_limit(**settings):
        results.append(
            train_fully(**settings | REPLAY | {"steps": 32, "max_steps": 8, "num_envs": 1, "layer_norm": False})
        )
        return results[-1]

    monkeypatch.setattr(drqn, "train", train_with_step_limit)
    monkeypatch.syspath_prepend(EXAMPLES)
    with mock.patch.dict(gymnasium.registry):
        runpy.run_path(str(path), run_name="__main__")
    assert results[0].updates


def test_quantile_loss_is_asymmetric():
    head_type = runpy.run_path(str(EXAMPLES / "custom_quantile_head.py"))["QuantileHead"]
    head = head_type(1, 2, LayerFactory(), dueling=False, huber_delta=1.0, quantile_count=2)
    outputs, targets = tf.constant([[[[9.0, 9.0], [0.0, 4.0]]]]), tf.constant([[[2.0, 5.0]]])
    expected = 0.25 * (1.5 + 4.5) / 2 + (0.25 * 1.5 + 0.75 * 0.5) / 2
    assert head.compute_loss(outputs, tf.constant([[1]]), targets).numpy().item() == expected

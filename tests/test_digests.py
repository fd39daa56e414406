"""Digests of environment factories and custom encoders."""

import functools
import os
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import drqn
from drqn.digests import compute_digest, compute_encoder_digest

SCRIPT = """
import dataclasses, functools, pathlib, gymnasium
from drqn.digests import compute_digest

@dataclasses.dataclass
class Options:
    path: pathlib.Path

class Env(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    def step(self, action):
        return super().step(action in {"up", "down", "left", "right"})

print(compute_digest(functools.partial(lambda options: Env(), Options(pathlib.Path("a")))))
"""


def define_factory(source):
    namespace = {"gymnasium": gymnasium, "functools": functools, "np": np, "__name__": "experiment"}
    exec(source, namespace)
    return namespace["factory"]


@pytest.mark.parametrize(
    "template",
    [
        "factory = lambda: gymnasium.make('CartPole-v{}')",
        "factory = lambda size={}: size",
        "factory = (lambda size: lambda: size)({})",
        "size = {}\nfactory = lambda: [size for _ in 'ab']",
        "grid = np.arange(5000) == 2000 + {}\nfactory = lambda: grid",
        "factory = functools.partial(gymnasium.make, 'CartPole-v1', max_episode_steps={})",
        "def create(): return {}\ndef factory(): return create() or factory()",
        "class factory(gymnasium.Env):\n    def step(self, action): return {}",
        "class Env:\n    def create(self): return self.size\nenv = Env()\nenv.size = {}\nfactory = env.create",
    ],
)
def test_factory_digest_depends_on_code_and_values_but_not_on_line_numbers(template):
    sources = [template.format(0), "\n\n" + template.format(0), template.format(1)]
    first, moved, changed = (compute_digest(define_factory(source)) for source in sources)
    assert first == moved != changed


def test_factory_digest_ignores_random_state_and_unpicklable_objects():
    space, lock = gymnasium.spaces.Discrete(3), threading.Lock()
    before = compute_digest(lambda: (space, lock))
    space.sample()
    assert compute_digest(lambda: (space, lock)) == before


def test_factory_digest_is_equal_across_processes():
    Path("script.py").write_text(SCRIPT)
    outputs = {
        subprocess.check_output([sys.executable, "script.py"], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def build_functional(skip_connection):
    inputs = keras.Input((4,))
    hidden = keras.layers.Dense(4)(inputs)
    return keras.Model(
        inputs, keras.layers.Add()([keras.layers.Dense(4)(hidden), hidden if skip_connection else inputs])
    )


@pytest.mark.parametrize(
    "build_model",
    [
        lambda variant: keras.Sequential([keras.layers.Dense(4 + variant)]),
        lambda variant: keras.Sequential([keras.layers.Dense(4, ("relu", "tanh")[variant])]),
        lambda variant: keras.Sequential([keras.layers.Lambda(lambda inputs: inputs * variant)]),
        build_functional,
    ],
)
def test_encoder_digest_depends_on_the_architecture_but_not_on_layer_names(build_model):
    first, second, changed = (compute_encoder_digest(build_model(variant)) for variant in (0, 0, 1))
    assert first == second != changed


def capture_overrides(**keywords):
    """Returns the overrides that `drqn.train` passes to the resolver, without training."""
    with (
        mock.patch("drqn.commands.resolve.resolve_new_run_config", side_effect=StopIteration) as resolver,
        pytest.raises(StopIteration),
    ):
        drqn.train(**keywords)
    return resolver.call_args.args[0].overrides


def test_train_computes_internal_settings_and_ignores_passed_values():
    passed = {"env_digest": "x", "Encoder-Digest": "x", "own_torso": True, "value_mean_transformed": True}
    assert capture_overrides(**passed) == {"train": True}
    factory, encoder = functools.partial(gymnasium.make, "CartPole-v1"), build_functional(True)
    overrides = capture_overrides(env_name=factory, torso=encoder, **passed)
    assert overrides["env_digest"] == compute_digest(factory)
    assert overrides["encoder_digest"] == compute_encoder_digest(encoder)


def test_train_distinguishes_registrations_and_versions_of_one_name(monkeypatch):
    def register_and_train(env_id, **kwargs):
        monkeypatch.setitem(gymnasium.registry, env_id, EnvSpec(env_id, "maze:Maze", kwargs=kwargs))
        return capture_overrides(env_name="Maze")["env_digest"]

    first = register_and_train("Maze-v0", size=5)
    assert register_and_train("Maze-v0", size=5) == first
    assert len({first, register_and_train("Maze-v0", size=7), register_and_train("Maze-v1", size=5)}) == 3

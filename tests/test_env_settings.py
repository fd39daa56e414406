"""The settings that configure a Gymnasium environment."""

import json
from pathlib import Path

import pytest

from drqn.cli.flags import parse_flags
from drqn.commands import resolve
from drqn.commands.overrides import parse_keywords
from drqn.config.loading import merge_overrides, parse_values
from drqn.errors import BadInput
from drqn.sweeps.grid import expand_grid

KWARGS = {"map_name": "8x8", "is_slippery": False}
WRAPPER = "gymnasium.wrappers:RecordEpisodeStatistics"


def save_settings(**settings):
    config = resolve.resolve_new_run_config(parse_values({"env_name": "FrozenLake-v1"} | settings))
    return parse_values(json.loads(json.dumps(config.get_checkpoint_settings())))


def test_env_kwargs_are_equal_from_every_source():
    Path("a.toml").write_text('[env_kwargs]\nmap_name = "8x8"\nis_slippery = false')
    assert merge_overrides({"config": "a.toml"})["env_kwargs"] == KWARGS
    assert parse_flags([f"--env_kwargs={json.dumps(KWARGS)}"], "drqn")["env_kwargs"] == KWARGS
    assert save_settings(env_kwargs=KWARGS)["env_kwargs"] == KWARGS


@pytest.mark.parametrize("value", ["size=7", "[1]", "{'size': 7}", {"a": object()}, {"a": {1: 2}}, "[" * 2000])
def test_env_kwargs_that_a_file_cannot_store_are_rejected(value):
    with pytest.raises(BadInput, match="must be a JSON object"):
        parse_values({"env_kwargs": value})


@pytest.mark.parametrize(("name", "value"), [("env_wrappers", WRAPPER), ("eval_env_name", "gymnasium:FrozenLake-v1")])
def test_code_must_be_passed_again_to_resume(name, value):
    saved = save_settings(**{name: value})
    with pytest.raises(BadInput, match=f"Pass --{name}"):
        resolve.resolve_resume_config({"restore": "True"}, saved)
    assert getattr(resolve.resolve_resume_config(parse_values({name: value}), saved), name) == saved[name]


def test_callable_wrappers_are_registered_by_name():
    with parse_keywords({"env_wrappers": [json.dumps, WRAPPER]}) as values:
        assert values["env_wrappers"] == ("json:dumps", WRAPPER)


def test_another_environment_does_not_inherit_kwargs_or_wrappers():
    Path("settings.json").write_text(json.dumps(save_settings(env_kwargs=KWARGS, env_wrappers=WRAPPER)))
    config = resolve.resolve_new_run_config({"config": "settings.json", "env_name": "CartPole-v1"})
    assert (config.env_kwargs, config.env_wrappers) == ({}, ())


def test_sweep_axis_of_env_kwargs_is_a_json_array():
    assert [point.flags["env_kwargs"] for point in expand_grid({"env_kwargs": json.dumps(KWARGS)})] == [KWARGS]
    axis = [{"size": 5}, {"size": 7}]
    assert [point.flags["env_kwargs"] for point in expand_grid({"env_kwargs": json.dumps(axis)})] == axis

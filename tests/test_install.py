"""Package requirements and GPU selection."""

import sys
import tomllib
from importlib import metadata

import pytest
import tensorflow as tf
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from run_helpers import ROOT

import drqn
from drqn.commands.env_options import resolve_env_settings
from drqn.config import Config
from drqn.runtime import device

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def get_requirements(name, sys_platform="linux", platform_machine="x86_64"):
    environment = {"sys_platform": sys_platform, "platform_machine": platform_machine}
    return [
        requirement
        for requirement in map(Requirement, PROJECT["dependencies"])
        if requirement.name == name and (not requirement.marker or requirement.marker.evaluate(environment))
    ]


def test_only_the_headless_opencv_is_installed():
    names = {distribution.name.lower().replace("_", "-") for distribution in metadata.distributions()}
    assert {name for name in names if name.startswith("opencv")} == {"opencv-python-headless"}


@pytest.mark.parametrize(
    ("name", "incompatible_version"),
    [
        ("ale-py", "0.12.0"),
        ("tensorboard", "2.20.0"),
        ("numpy", "2.6.0"),
        ("opencv-python-headless", "4.10.0.82"),
        ("gymnasium", "1.2.0"),
        ("filelock", "3.29.7"),
    ],
)
def test_requirements_exclude_incompatible_releases(name, incompatible_version):
    (requirement,) = get_requirements(name)
    assert incompatible_version not in requirement.specifier


def test_python_range_excludes_versions_without_wheels():
    versions = [f"3.{minor}" for minor in range(10, 17)]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(versions)) == ["3.11", "3.12", "3.13", "3.14"]


@pytest.mark.parametrize(
    ("sys_platform", "machine", "has_wheel"),
    [("linux", "x86_64", True), ("darwin", "arm64", True), ("linux", "aarch64", False), ("win32", "AMD64", False)],
)
def test_stable_retro_is_required_only_where_it_has_a_wheel(sys_platform, machine, has_wheel):
    assert bool(get_requirements("stable-retro", sys_platform, machine)) == has_wheel


def test_macos_excludes_opencv_releases_without_a_wheel_for_macos_13():
    requirements = get_requirements("opencv-python-headless", "darwin", "arm64")
    assert not all("5.1.0.95" in requirement.specifier for requirement in requirements)


def test_retro_without_stable_retro_is_a_usage_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_retro", None)
    with pytest.raises(drqn.BadInput, match="--gym=retro needs stable-retro"):
        resolve_env_settings(Config(gym="retro", env_name="Airstriker-Genesis"))


def test_only_the_selected_gpu_is_visible_with_memory_growth(monkeypatch):
    visible, memory_growth_calls = [], []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: ["model-0", "model-1"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: visible.extend(gpus))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    monkeypatch.setattr(
        tf.config.experimental, "set_memory_growth", lambda gpu, enabled: memory_growth_calls.append((gpu, enabled))
    )
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": gpu})
    selected = device.start_device("gpu:1")
    assert (visible, memory_growth_calls) == (["model-1"], [("model-1", True)])
    assert (selected.name, selected.use_xla, str(selected)) == ("/GPU:0", True, "GPU 1 model-1, layout NCHW, float32")
    with pytest.raises(drqn.BadInput, match="finds 2 GPUs"):
        device.start_device("gpu:2")

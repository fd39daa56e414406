"""Thread limits, sharding, and the selection of bfloat16."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import format_flags, read_flat_weights, run_json_command

import drqn
from drqn.networks import sharding
from drqn.networks.encoders import ConvEncoder
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.layout import ConvSpec
from drqn.runtime import machine, threads

FAST = {"preset": "fast", "env_name": "Pong", "num_envs": 2, "device": "cpu", "seed": 1}


@pytest.mark.parametrize("requested", range(2, 16))
def test_pools_add_up_to_a_limit_below_the_core_count(monkeypatch, requested):
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 16)
    budget = threads.create_thread_budget(requested)
    assert budget.tensorflow_threads + budget.emulator_threads == requested
    assert min(budget.tensorflow_threads, budget.emulator_threads) >= 1


@pytest.mark.parametrize(("cores", "requested", "expected"), [(4, 1, True), (1, 1, False), (4, None, False)])
def test_only_one_core_of_several_is_serial(monkeypatch, cores, requested, expected):
    monkeypatch.setattr(threads, "count_usable_cores", lambda: cores)
    assert threads.create_thread_budget(requested).is_serial == expected


def test_sharded_encoder_has_the_same_outputs_and_gradients(monkeypatch):
    encoder = ConvEncoder((8, 8, 2), 0, [ConvSpec(4, 3, 1)], [10], LayerFactory(np.random.default_rng(0)))
    image = tf.random.stateless_normal((19, 8, 8, 2), (0, 0))

    def compute_outputs():
        with tf.GradientTape() as tape:
            features = encoder({"image": image})
        return [features, *tape.gradient(features, encoder.trainable_weights)]

    expected = compute_outputs()
    monkeypatch.setattr(sharding, "MIN_SPLIT_MULTIPLICATIONS", 1)
    monkeypatch.setattr(sharding, "SHARD_MULTIPLICATIONS", 1)
    assert len(sharding.split_into_shards(image, 100)) == sharding.MAX_SHARD_COUNT
    for actual, reference in zip(compute_outputs(), expected, strict=True):
        assert_allclose(actual, reference, rtol=1e-4, atol=1e-4)


def test_one_seed_gives_one_model_on_any_number_of_cores():
    settings = FAST | {"train_start": 64, "steps": 256}
    serial_model = run_json_command(*format_flags(**settings, threads=1))[
        "model"
    ]  # Thread counts are fixed per process.
    assert_array_equal(read_flat_weights(serial_model), read_flat_weights(drqn.train(**settings).model))


def test_serial_play_gives_the_same_episodes(monkeypatch):
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 4)
    settings = {"policy": "random", "env_name": "Qbert", "episodes": 4, "max_steps": 150, "seed": 1}
    expected = drqn.play(**settings).scores
    assert len(set(expected)) > 1
    assert drqn.play(threads=1, **settings).scores == drqn.play(threads=2, **settings).scores == expected


def test_fast_selects_bfloat16_where_supported_and_resumes_elsewhere_in_float32(monkeypatch, capsys):
    monkeypatch.setattr(machine, "CPU_INFO", Path("cpuinfo"))
    Path("cpuinfo").write_text("flags : avx2 avx512_bf16\n")
    run = drqn.train(steps=2, **FAST).run
    assert "bfloat16" in capsys.readouterr().out
    assert json.loads(Path(run, "settings.json").read_text())["mixed_precision"] is True
    drqn.train(steps=2, **FAST | {"preset": "original", "mem_size": 100})
    assert "NHWC, float32" in capsys.readouterr().out

    Path("cpuinfo").write_text("flags : avx2\n")
    assert drqn.load(run).network.encoder.compute_dtype == "float32"
    drqn.train(restore=run, steps=4)
    assert "NHWC, float32" in capsys.readouterr().out

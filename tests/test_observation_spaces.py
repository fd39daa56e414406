"""From Gymnasium observations to the network's inputs."""

import json
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium_envs import SampledEnv, open_envs
from numpy.testing import assert_array_equal
from run_helpers import run_training

import drqn
from drqn.envs.descriptions import describe_spaces
from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.envs.observation_adapter import ObservationAdapter
from drqn.envs.observation_spaces import describe_observation_space
from drqn.envs.previews import create_previews
from drqn.errors import BadInput
from drqn.networks.preprocessing import Preprocessor
from drqn.specs import EnvSpec

RGB = spaces.Box(0, 255, (40, 48, 3), np.uint8)
BYTE_GRID = spaces.Box(0, 255, (7, 7, 3), np.uint8)


def get_spec(space):
    with open_envs(lambda: SampledEnv(space), screen_height=8, screen_width=12) as envs:
        return envs.spec


def convert(space, observation):
    frames, vectors = ObservationAdapter(describe_observation_space(space), (2, 4)).convert([observation])
    return frames[0], vectors[0]


@pytest.mark.parametrize(
    ("space", "frame_shape", "is_grid", "vector_size"),
    [
        (RGB, (8, 12, 3), False, 0),
        (spaces.Box(0, 255, (84, 84), np.uint8), (8, 12), False, 0),
        (spaces.Box(0, 255, (6, 40, 48), np.uint8), (8, 12, 6), False, 0),
        (spaces.Box(0, 255, (2, 40, 48, 3), np.uint8), (8, 12, 6), False, 0),
        (spaces.Box(-1, 1, (3, 64, 64)), (8, 12, 3), False, 0),
        (spaces.Box(0, 1, (10, 10, 4)), (10, 10, 4), True, 0),
        (BYTE_GRID, (7, 7, 3), True, 0),
        (spaces.Box(0, 1, (10, 10, 10), bool), (10, 10, 10), True, 0),
        (spaces.Box(0, 1, (20, 7, 7), bool), (7, 7, 20), True, 0),
        (spaces.Box(-1, 1, (6, 7), np.int8), (6, 7), True, 0),
        (spaces.Box(0, 9, (64, 64), np.uint8), (64, 64), True, 0),
        (spaces.MultiBinary([5, 5, 2]), (5, 5, 2), True, 0),
        (spaces.Box(-1, 1, (5, 5)), (0, 0), False, 25),
        (spaces.Box(-1e6, 1e6, (40, 40)), (0, 0), False, 1600),
        (spaces.Box(0, 2048, (4, 4), np.int32), (0, 0), False, 16),
        (spaces.Dict(a=RGB, b=spaces.Tuple([RGB, BYTE_GRID, spaces.Discrete(3)])), (8, 12, 6), False, 150),
        (spaces.Tuple([BYTE_GRID, spaces.MultiBinary([3, 9])]), (7, 9, 4), True, 0),
    ],
)
def test_spec_follows_from_the_space_and_survives_json(space, frame_shape, is_grid, vector_size):
    with open_envs(lambda: SampledEnv(space), screen_height=8, screen_width=12) as envs:
        spec, timestep = envs.spec, envs.reset()
    assert (spec.stored_frame_shape, spec.is_grid, spec.vector_size) == (frame_shape, is_grid, vector_size)
    assert (timestep.frame.shape[1:], timestep.vector.shape[1]) == (frame_shape, vector_size)
    assert EnvSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    if spec.has_frames:
        assert create_previews(spec, timestep.frame).shape == (1, *frame_shape[:2], 3)


@pytest.mark.parametrize(
    ("space", "observation", "expected_pixel"),
    [
        (RGB, np.full(RGB.shape, (255, 0, 9), np.uint8), [255, 0, 9]),
        (RGB, np.full(RGB.shape, 7.0), [7, 7, 7]),
        (spaces.Box(0, 1, (3, 40, 48)), np.full((40, 48, 3), (0, 0.2, 1.01)).transpose(2, 0, 1), [0, 51, 255]),
        (spaces.Box(-1, 1, (40, 48, 2)), np.full((40, 48, 2), (-1, 1)), [0, 255]),
        (spaces.Dict(b=RGB, a=RGB), {"b": np.full(RGB.shape, 2), "a": np.full(RGB.shape, 1)}, [1, 1, 1, 2, 2, 2]),
    ],
)
def test_images_keep_their_channels(space, observation, expected_pixel):
    assert convert(space, observation)[0].tolist() == [[expected_pixel] * 4] * 2


def test_vector_has_sorted_keys_and_one_hot_discrete_values():
    space = spaces.Dict(
        z=spaces.Discrete(3, start=-1), a=spaces.Box(0, 1, (2,)), m=spaces.MultiDiscrete([2, 3], start=[5, 0])
    )
    assert convert(space, {"z": 0, "a": [0.5, 7], "m": [6, 2]})[1].tolist() == [0.5, 7, 0, 1, 0, 0, 1, 0, 1, 0]


@pytest.mark.parametrize(("low", "high", "plane_count"), [(0, 255, 8), (0, 1, 1), (-1, 1, 3), (0, 15, 16), (3, 19, 5)])
@pytest.mark.parametrize("channels", [(), (2,)])
def test_distinct_grid_values_give_distinct_binary_inputs(low, high, plane_count, channels):
    spec = get_spec(spaces.Box(low, high, (4, 5, *channels), np.int16))
    grids = np.full((high - low + 1, 4, 5, *channels), low)
    grids.reshape(len(grids), -1)[:, -1] = range(low, high + 1)
    frames, _ = ObservationAdapter(spec.observation_leaves, (2, 2)).convert(grids)
    images = Preprocessor(spec, center=True).create_image(frames[:, None]).numpy()
    assert images.shape[1:] == (4, 5, plane_count * spec.channel_count)
    assert np.unique(images).tolist() == [0, 1]
    assert len(np.unique(images, axis=0)) == len(grids)


def test_centered_black_image_differs_from_the_mean_image():
    preprocessor = Preprocessor(get_spec(RGB), center=True)
    preprocessor.mean_frame.assign(np.full((8, 12, 3), 64))
    frames = np.uint8([0, 64])[None, :, None, None, None] * np.ones((8, 12, 3), np.uint8)
    assert preprocessor.create_image(frames)[0, 0, 0].numpy().tolist() == [-1, -1, -1, 0, 0, 0]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (RGB, np.full(RGB.shape, 0.9), "dtype float64 and the value 0.9.*declares dtype uint8"),
        (RGB, np.zeros((48, 40, 3), np.uint8), r"shape \(48, 40, 3\), but.*\(40, 48, 3\)"),
        (spaces.Box(0, 1, (40, 40)), np.full((40, 40), 200.0), "value 200.*range 0 to 1"),
        (spaces.Box(0, 1, (40, 40)), np.full((40, 40), np.nan), "not finite"),
        (BYTE_GRID, np.full((7, 7, 3), 256), "value 256.*range 0 to 255"),
        (spaces.Discrete(3), -1, "value -1.*range 0 to 2"),
        (spaces.Discrete(3), 1.5, "value 1.5"),
        (spaces.Box(0, 1, (2,)), [0, 1e39], "not finite"),
        (spaces.Box(0, 1, (2,)), None, "must be numeric"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, r"observation\['a'\] does not match"),
    ],
)
def test_value_that_does_not_match_its_space_is_rejected(space, observation, message):
    with pytest.raises(BadInput, match=message):
        convert(space, observation)


def test_text_is_dropped_with_a_notice():
    spec = get_spec(spaces.Dict(image=BYTE_GRID, mission=spaces.Text(5)))
    assert list(spec.observation_specs) == ["frame"]
    assert describe_spaces(spec)[0] == "observation['mission']: text, which is dropped"


@pytest.mark.parametrize(
    ("space", "observation", "expected_pixels", "vector"),
    [
        (BYTE_GRID, np.full((7, 7, 3), (255, 0, 0), np.uint8), [76] * 4, []),
        (spaces.Box(0, 1, (3, 10, 12)), np.full((3, 10, 12), 1.01, np.float32), [255] * 4, []),
        (spaces.Box(0, 1, (5, 5, 4), bool), np.ones((5, 5, 4), bool), None, [1] * 100),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (1, np.array([1, 0])), None, [0, 1, 1, 0]),
        (
            spaces.Dict(b=spaces.Dict(c=RGB, d=spaces.Box(0, 9, (1,))), a=RGB),
            {"a": np.zeros(RGB.shape), "b": {"c": np.full(RGB.shape, 50), "d": np.float32([7])}},
            [0, 0, 50, 50],
            [7],
        ),
    ],
)
def test_format_version_1_keeps_its_preprocessing(space, observation, expected_pixels, vector):
    frames, vectors = LegacyObservationAdapter(space, (2, 4)).convert([observation])
    assert frames[0].tolist() == ([expected_pixels] * 2 if expected_pixels else [])
    assert_array_equal(vectors[0], vector)
    with open_envs(lambda: SampledEnv(space), screen_height=2, screen_width=4, legacy_observations=True) as envs:
        assert envs.spec == EnvSpec(frames.shape[1:], ("0", "1"), len(vector))


@pytest.mark.usefixtures("eager_execution")
def test_run_from_version_1_demonstrations_uses_their_preprocessing():
    settings = {"env_name": lambda: SampledEnv(RGB), "screen_height": 8, "screen_width": 8}
    with (
        mock.patch("drqn.storage.files.FORMAT_VERSION", 1),
        mock.patch("drqn.commands.env_options._starts_from_version_1_demonstrations", return_value=True),
    ):
        drqn.play(policy="random", episodes=3, output="recording.npz", **settings)
    result = run_training(demonstrations="recording.npz", pretrain_updates=1, steps=4, **settings)
    assert drqn.load(result.model).network.spec.stored_frame_shape == (8, 8)

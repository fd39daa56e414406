"""`Model.predict`, on raw observations."""

import functools

import numpy as np
import pytest
from agent_helpers import CONTINUOUS_SPEC, create_builder, set_constant_outputs
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium_envs import MaskedEnv, SampledEnv, open_envs
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import run_training

import drqn
from drqn.commands.model import Model
from drqn.envs.observation_adapter import ObservationAdapter
from drqn.envs.user_observations import convert_observations, convert_undescribed_observations
from drqn.specs import EnvSpec

pytestmark = pytest.mark.usefixtures("eager_execution")
RGB = spaces.Box(0, 255, (32, 36, 3), np.uint8)


def create_model(env_factory=None, spec=None, **settings):
    if env_factory:
        with open_envs(env_factory, screen_height=8, screen_width=8) as envs:
            spec = envs.spec
    builder = create_builder(spec, env_name="CartPole-v1", **settings)
    return Model(builder.build_network(), builder)


def create_random_space(rng, depth=0):
    if depth < 2 and rng.random() < 0.85 - 0.55 * depth:
        children = [create_random_space(rng, depth + 1) for _ in range(rng.integers(2, 4))]
        if rng.random() < 0.5:
            return spaces.Tuple(children)
        return spaces.Dict(**dict(zip("zam", children, strict=False)), text=spaces.Text(3))
    height, width, channel_count = rng.integers(3, 7, size=3).tolist()
    leaves = [
        spaces.Box(-np.inf, np.inf, (height, width, 1)[: rng.integers(3)]),
        spaces.Discrete(height, start=-1),
        spaces.MultiDiscrete([height, width], start=[1, -2]),
        spaces.MultiBinary(height),
        spaces.Box(0, 1, (height, width, channel_count), bool),
        spaces.Box(0, int(rng.choice([5, 255])), (height, width), np.uint8),
        spaces.Box(0, 255, (33, 32, channel_count), np.uint8),
        spaces.Box(0, 1, (3, 32, 35)),
        spaces.Box(0, 1, (height, width, channel_count)),
    ]
    return leaves[rng.integers(len(leaves))]


ACTIONS_AND_AGENTS = [
    (spaces.Discrete(3, start=2), {"history_len": 2}),
    (spaces.MultiDiscrete([2, 3], start=[1, -1]), {"network_type": "drqn", "action_input": True}),
    (spaces.MultiBinary(2), {"agent": "a2c", "rollout_steps": 4}),
    (spaces.Box(-2, 3, (2, 1)), {"agent": "ppo", "rollout_steps": 4, "epochs": 1}),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_nested_space_trains_saves_loads_and_predicts(seed, agents):
    space, (action_space, settings) = create_random_space(np.random.default_rng(seed)), ACTIONS_AND_AGENTS[seed % 4]
    with open_envs(env_factory := functools.partial(SampledEnv, space, action_space)) as envs:
        settings = settings | ({"conv_layers": "4x3x1"} if envs.spec.has_frames else {})
    if "agent" not in settings:
        settings |= {"train_start": 12, "train_freq": 8}
    result = run_training(env_name=env_factory, steps=20, center_input=True, **settings)
    assert result.updates
    model = drqn.load(result.model)
    assert model.network.spec == agents[0].network.spec
    for saved, trained in zip(model.network.get_weights(), agents[0].network.get_weights(), strict=True):
        assert_array_equal(saved, trained)

    space.seed(seed)
    observations = [space.sample() for _ in range(3)]
    actions = [model.predict(observation)[0] for observation in observations]
    assert all(action in action_space for action in actions)
    batch = concatenate(space, observations, create_empty_array(space, 3))
    for batched in (batch, observations):
        assert_allclose(model.predict(batched)[0], actions, atol=1e-5)
    assert model.predict(observations[0], deterministic=False)[0] in action_space


@pytest.mark.parametrize("settings", [{"history_len": 3}, {"network_type": "drqn", "action_input": True}])
def test_state_has_a_constant_size_and_reproduces_whole_episodes(settings):
    model = create_model(lambda: SampledEnv(spaces.Box(-9, 9, (3,)), spaces.Discrete(6)), **settings)
    vectors = np.random.default_rng(0).normal(0, 3, (2, 8, 3)).astype(np.float32)
    actions, state, shapes, starts = np.zeros((2, 8), int), None, set(), np.zeros(2, int)
    for time in range(8):
        starts[1] = 4 * (time >= 4)
        actions[:, time], state = model.predict(vectors[:, time], state, episode_start=starts == time)
        shapes.add(tuple(array.shape for array in state))
        for index, start in enumerate(starts):
            episode = np.s_[index : index + 1, start : time + 1]
            assert actions[index, time] == model.best_actions(vectors=vectors[episode], actions=actions[episode])
    assert len(shapes) == 1
    assert (actions != model.predict(vectors.reshape(16, 3))[0].reshape(2, 8)).any()  # The state matters.
    with pytest.raises(drqn.BadInput, match="state must be None, or what predict returned for a batch size of 1"):
        model.predict(vectors[0, 0], state)


def test_masks_come_from_the_observation_or_the_argument():
    by_observation, by_info = create_model(lambda: MaskedEnv("observation")), create_model(MaskedEnv)
    for model in (by_observation, by_info):
        set_constant_outputs(model.network, [0, 1, 2, 3])
    values, masks = np.zeros((3, 1)), np.int8([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0]])
    assert by_observation.predict({"value": values, "action_mask": masks})[0].tolist() == [2, 3, 4]
    assert by_info.predict(values, action_masks=masks)[0].tolist() == [2, 3, 4]
    assert by_info.predict(values[0], action_masks=masks[0])[0] == 2
    with pytest.warns(UserWarning, match="Pass action_masks="):
        by_info.predict(values)


def test_policy_is_sampled_unless_deterministic():
    model, observations = create_model(SampledEnv, agent="ppo"), np.zeros((200, 1))
    assert len(set(model.predict(observations)[0])) == 1
    assert len(set(model.predict(observations, deterministic=False)[0])) == 2


def test_channels_first_batch_equals_the_declared_layout():
    spec = create_model(lambda: SampledEnv(spaces.Dict(image=RGB))).network.spec
    adapter, images = ObservationAdapter(spec.observation_leaves, (8, 8)), np.stack([RGB.sample(), RGB.sample()])
    expected = convert_observations(adapter, {"image": images}).frame
    assert_array_equal(convert_observations(adapter, {"image": images.transpose(0, 3, 1, 2)}).frame, expected)


@pytest.mark.parametrize("observation", [np.zeros(2), {"value": 0}, np.zeros((0, 3)), [np.nan] * 3, None])
def test_invalid_observation_is_rejected(observation):
    with pytest.raises(drqn.BadInput, match="observation"):
        create_model(lambda: SampledEnv(spaces.Box(0, 1, (3,)))).predict(observation)


@pytest.mark.parametrize(
    ("observation", "is_batched", "expected"),
    [
        (np.float32([1, 2, 3]), False, [[1, 2, 3]]),
        (np.float32([[1, 2, 3]]), True, [[1, 2, 3]]),
        (np.ones((3, 3)), True, [[1, 1, 1]] * 3),
        (2, False, [[0, 0, 1]]),
        (np.array([2, 0]), True, [[0, 0, 1], [1, 0, 0]]),
        ({"speed": np.float32([1, 2]), "angle": np.float32([3])}, False, [[3, 1, 2]]),
        ({"speed": np.float32([5]), "gear": 1}, False, [[0, 1, 5]]),
    ],
)
def test_vector_space_of_format_version_1_is_inferred(observation, is_batched, expected):
    batch = convert_undescribed_observations(EnvSpec((0, 0), ("0",), 3), observation, is_emulator=False)
    assert (batch.is_batched, batch.vector.tolist()) == (is_batched, expected)


def test_several_discrete_spaces_of_format_version_1_are_not_guessed():
    with pytest.raises(drqn.BadInput, match=r"gymnasium\.spaces\.flatten"):
        convert_undescribed_observations(EnvSpec((0, 0), ("0",), 45), (14, 10, 0), is_emulator=False)


@pytest.mark.parametrize(
    ("shape", "batch_size"), [((210, 160, 3), 0), ((8, 8), 0), ((8, 8, 1), 0), ((3, 8, 8), 3), ((2, 210, 160, 3), 2)]
)
def test_emulator_frames_are_converted_to_grayscale_and_resized(shape, batch_size):
    batch = convert_undescribed_observations(EnvSpec((8, 8), ("0",)), np.full(shape, 90, np.uint8), is_emulator=True)
    assert batch.is_batched == bool(batch_size)
    assert_array_equal(batch.frame, np.full((batch_size or 1, 8, 8), 90))


def test_actions_of_format_version_1_keep_their_start_and_bounds():
    discrete_model = create_model(spec=EnvSpec((0, 0), ("5", "6"), 3))
    set_constant_outputs(discrete_model.network, [0, 1])
    assert discrete_model.predict(np.zeros(3))[0] == 6
    continuous_model = create_model(spec=CONTINUOUS_SPEC, agent="ddpg", head_layers="4")
    set_constant_outputs(continuous_model.network, 0.5)
    assert continuous_model.predict(np.zeros(3))[0].tolist() == [4]

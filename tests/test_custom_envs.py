"""Custom Gymnasium environments, ROM files and encoders."""

import shutil
import sys

import gymnasium
import keras
import numpy as np
import pytest
from ale_py import roms
from env_helpers import create_test_envs, run_actions
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import ROOT, read_column, run_training

import drqn

IMAGE_SPACE = spaces.Box(0, 255, (32, 36, 3), np.uint8)


class RandomObservationEnv(gymnasium.Env):
    """Returns random observations and the action as the reward, and terminates after three steps."""

    def __init__(self, observation_space=IMAGE_SPACE, action_space=None, reward=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(2, start=5)
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.step_count += 1
        return self.observation_space.sample(), self.reward or action, self.step_count == 3, False, {}


class TwoCueEnv(gymnasium.Env):
    """The reward is 1 if the action equals the sum of the image cue and the discrete cue."""

    observation_space = spaces.Dict(image=IMAGE_SPACE, number=spaces.Discrete(2))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(2, size=2)
        self.observation = {
            "image": np.full(IMAGE_SPACE.shape, 100 + 100 * self.cues[0], np.uint8),
            "number": self.cues[1],
        }
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.cues.sum()), True, False, {}


@pytest.mark.parametrize(
    ("env_name", "message"),
    [
        (lambda: RandomObservationEnv(action_space=spaces.Box(-np.inf, np.inf, (1,))), "action space is Box.*finite"),
        (lambda: RandomObservationEnv(action_space=spaces.Text(2)), "action space is Text"),
        (lambda: RandomObservationEnv(spaces.Sequence(spaces.Discrete(2))), "Sequence space"),
        (lambda: RandomObservationEnv(spaces.Discrete(10**6)), "1,000,000 elements"),
        (lambda: RandomObservationEnv(spaces.Dict(words=spaces.Text(5))), "has 0 elements"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: "not an env", "Cannot create --env_name"),
        (lambda shared_env=RandomObservationEnv(): shared_env, "same environment twice"),  # noqa: B008
        ("CartPol-v1", "Did you mean CartPole-v1"),
        ("no_such_module:Missing-v0", "Cannot import module no_such_module"),
        ("json:Missing-v0", "No Gymnasium environment 'Missing-v0'"),
        ("missing.bin", "not a readable ROM file"),
    ],
)
def test_invalid_env_raises_specific_error_and_writes_nothing(env_name, message, tmp_path):
    with pytest.raises(drqn.BadInput, match=message):
        run_training(env_name=env_name)
    assert not list(tmp_path.iterdir())


def test_shared_env_instance_plays_one_episode_at_a_time():
    shared_env = RandomObservationEnv()
    assert drqn.play(policy="constant", play_epsilon=0, env_name=lambda: shared_env, episodes=4).scores == [15] * 4


def test_emulator_settings_are_rejected_for_gymnasium_env():
    with pytest.raises(drqn.BadInput, match="--frame_skip needs an Atari, Retro or ViZDoom game"):
        run_training(env_name="CartPole-v1", frame_skip=2)


def test_gymnasium_time_limit_truncates_without_frame_skip():
    with create_test_envs(env_name="mountaincar") as envs:
        timesteps = run_actions(envs, [1] * 201)
    assert np.flatnonzero(timesteps.truncated).tolist() == np.flatnonzero(timesteps.last).tolist() == [200]
    assert timesteps.discount.all()
    assert (timesteps.score.sum(), bool(timesteps.first[201, 0])) == (-200, True)


@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
def test_agent_learns_from_image_and_vector_of_dict_observation(network_type):
    settings = {"mem_size": 3000, "steps": 3000, "num_envs": 8, "batch_size": 32, "dense_layers": "32", "n_step": 1}
    overrides = {"learning_rate": 0.005, "reward_scale": 1}
    overrides |= {"min_history": 0, "states_to_update": 1} if network_type == "drqn" else {}
    result = run_training(preset="control", env_name=TwoCueEnv, network_type=network_type, **settings | overrides)
    assert drqn.play(result.model, env_name=TwoCueEnv, episodes=40).mean == 1
    frames, vectors = np.full((1, 1, 8, 8, 3), 200, np.uint8), [[[0, 1]]]
    assert drqn.load(result.model).q_values(frames, vectors=vectors).argmax() == 2


def test_saved_files_cannot_request_code_execution(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(ROOT / "examples/corridor.py", "my_corridor.py")
    by_module, by_factory = (
        run_training(env_name="my_corridor:Corridor-v0", steps=2),
        run_training(env_name=RandomObservationEnv, steps=20),
    )
    del sys.modules["my_corridor"]
    for result in (by_module, by_factory):
        with pytest.raises(drqn.BadInput, match="a file cannot request"):
            drqn.play(result.model)
        with pytest.raises(drqn.BadInput, match="a file cannot request"):
            drqn.train(restore=result.run, steps=30)
        assert drqn.load(result.model).action_names in (("0", "1"), ("5", "6"))
    with pytest.raises(drqn.BadInput, match="a file cannot request"):
        drqn.train(config=f"{by_module.run}/settings.json")
    assert "my_corridor" not in sys.modules
    assert drqn.train(restore=by_factory.run, env_name=RandomObservationEnv, steps=30).steps == 30
    assert min(read_column(by_factory.run, "games.csv", "score")) >= 15  # Its actions start at 5.


def test_non_finite_reward_fails_after_saving_checkpoint():
    with pytest.raises(drqn.RunFailed, match=r"not finite.*checkpoint is from step 2"):
        run_training(env_name=lambda: RandomObservationEnv(reward=np.nan))


def test_rom_file_matches_named_game_and_unknown_rom_is_rejected(tmp_path):
    rom = shutil.copy(roms.get_rom_path("pong"), tmp_path / "Pong.A26")
    with create_test_envs(env_name=str(rom)) as by_file, create_test_envs(env_name="Pong") as by_name:
        assert_array_equal(run_actions(by_file, [2] * 30).frame, run_actions(by_name, [2] * 30).frame)
    rom.write_bytes(b"not a game" * 100)
    with pytest.raises(drqn.BadInput, match="Unsupported ROM"):
        run_training(env_name=rom)


@pytest.mark.parametrize(
    ("env_name", "create_layer"),
    [("Breakout", lambda: keras.layers.Conv2D(3, 4)), ("CartPole-v1", lambda: keras.layers.Dense(5))],
)
def test_custom_encoder_is_trained_saved_and_required_for_loading(env_name, create_layer):
    encoder = keras.Sequential([create_layer(), keras.layers.ReLU()])
    result = run_training(
        env_name=env_name, torso=encoder, learning_rate=0.01, eval_freq=60, eval_episodes=1, max_steps=20
    )
    trained = drqn.load(result.model, torso=encoder).network.torso.own
    assert not np.array_equal(trained.get_weights()[0], encoder.get_weights()[0])  # Training updates a copy.
    untrained_encoder = keras.Sequential([create_layer(), keras.layers.ReLU()])
    assert_allclose(
        drqn.load(result.model, torso=untrained_encoder).network.torso.own.get_weights()[0], trained.get_weights()[0]
    )
    with pytest.raises(drqn.BadInput, match="Pass torso= from Python"):
        drqn.play(result.model)
    with pytest.raises(drqn.BadInput, match="Pass torso= from Python"):
        drqn.train(config=f"{result.run}/settings.json")
    with pytest.raises(drqn.BadInput, match="do not fit this torso"):
        drqn.load(result.model, torso=keras.Sequential([keras.layers.Dense(2)]))
    with pytest.raises(drqn.BadInput, match="must be a Keras model"):
        run_training(env_name=env_name, torso="small")

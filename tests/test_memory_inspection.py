"""The core state that `predict` returns, its periodic reset in play, and saliency maps."""

import imageio_ffmpeg
import numpy as np
import pytest
from agent_helpers import IMAGE_SPEC, VECTOR_SPEC, create_builder, create_random_frames
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import FIXTURES
from stub_envs import ScriptedEnv
from usage_error_helpers import assert_usage_error

import drqn
from drqn.agents.network_actors import RecurrentActor
from drqn.agents.saliency import OcclusionSaliency
from drqn.commands.model import Model
from drqn.rendering.heatmap import HeatmapOverlay
from drqn.specs import EnvSpec
from drqn.storage.models import open_model

DQN_RUN, DRQN_RUN = (FIXTURES / "format-1" / name for name in ("dqn", "drqn"))


def create_actor(spec=IMAGE_SPEC, **settings):
    builder = create_builder(spec, **settings)
    return builder.build_actor_factory(builder.build_network())(1, np.random.default_rng(0))


def read_frames(path):
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


@pytest.mark.usefixtures("eager_execution")
def test_predict_returns_an_editable_core_state():
    builder = create_builder(VECTOR_SPEC, env_name="CartPole-v1", network_type="drqn", num_lstm_layers=2)
    model, vectors = Model(builder.build_network(), builder), np.random.default_rng(0).normal(size=(3, 5, 3))
    state = None
    for observation in vectors:
        actions, state = model.predict(observation, state)
    unrolled = model.network({"vector": np.float32(vectors[:, :, None])}, first=np.zeros((3, 5), bool))
    assert state.core_state.shape == (5, 2, 2, 16)
    assert_allclose(state.core_state, unrolled.core_state, atol=1e-6)
    assert_array_equal(state.previous_action, actions)
    state.core_state[0] = 0
    continued, fresh = (model.predict(vectors[0], initial)[1].core_state for initial in (state, None))
    assert [np.allclose(*pair) for pair in zip(continued, fresh, strict=True)] == [True] + [False] * 4


def test_state_is_reset_at_multiples_of_the_interval_in_each_episode(use_env, monkeypatch):
    use_env(ScriptedEnv, rewards=[1] * 4, action_names=open_model(str(DRQN_RUN)).spec.action_names)
    core_states, original_observe = [], RecurrentActor.observe

    def record_state(actor, *arguments):
        original_observe(actor, *arguments)
        core_states.append(actor.get_episode_state().core_state)

    def fill_frames(
        env, frames, actions
    ):  # With one constant frame, the state depends only on the steps since a reset.
        return 1.0, 1, env.episode_step == 4

    monkeypatch.setattr(RecurrentActor, "observe", record_state)
    monkeypatch.setattr(ScriptedEnv, "simulate_step", fill_frames)
    grid = drqn.play(DRQN_RUN, episodes=2, num_envs=1, play_epsilon=0, state_reset_freq=[0, 3])
    assert [result.protocol["state_reset_freq"] for result in grid.results] == [0, 3]
    assert len({state.tobytes() for state in core_states[:5]}) == 5
    assert_array_equal(core_states[9:], [core_states[index] for index in (0, 1, 2, 0, 1, 0, 1, 2, 0)])


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("settings", [{}, {"network_type": "drqn"}, {"agent": "ppo"}], ids=str)
def test_saliency_is_confined_to_the_pixels_that_the_network_uses(settings):
    # The kernel covers only the top left 20x20 pixels, of 28x56.
    actor = create_actor(EnvSpec((28, 56), ("A", "B"), channel_count=3), conv_layers="8x20x60", **settings)
    occlusion = OcclusionSaliency()
    for index, frame in enumerate(create_random_frames(2, 1, 28, 56, 3)):
        actor.observe({"frame": frame}, np.array([index == 0]))
        state = actor.get_episode_state()
        saliency = occlusion.compute_map(actor)
    assert saliency.shape == (14, 14)
    assert saliency[:10, :5].min() > 0
    assert max(saliency[13:].max(), saliency[:, 8:].max()) < 1e-3 * saliency.max()
    np.testing.assert_equal(actor.get_episode_state(), state)


@pytest.mark.usefixtures("eager_execution")
def test_saliency_of_a_grid_is_the_effect_of_clearing_each_cell():
    actor = create_actor(EnvSpec((3, 4), ("A", "B"), grid_value_counts=(5,)), conv_layers="8x2x1", history_len=1)
    grid, first = np.zeros((1, 3, 4), np.uint8), np.ones(1, bool)
    actor.observe({"frame": grid}, first)
    empty_values = actor.compute_values()
    grid[0, 1, 2] = 4
    actor.observe({"frame": grid}, first)
    expected = (grid[0] > 0) * np.linalg.norm(actor.compute_values() - empty_values)
    assert expected.any()
    assert_allclose(OcclusionSaliency().compute_map(actor), expected, rtol=1e-3)


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("core", ["lstm", "gru", "lru"])
def test_only_a_moving_object_is_salient_and_a_blank_frame_is_not(core):
    spec = EnvSpec((28, 28), ("A", "B"))
    actor = create_actor(spec, network_type="drqn", core=core, action_input=True, reward_input=True)
    background = create_random_frames(1, 28, 28) // 2
    with_object = background.copy()
    with_object[0, 6:8, 20:22] = 255
    occlusion, maps = OcclusionSaliency(), []
    for index, frame in enumerate([background, 0 * background, background, with_object]):
        actor.previous_reward = np.ones(1)
        actor.observe({"frame": frame}, np.array([index == 0]))
        maps.append(occlusion.compute_map(actor))
    assert not np.any(maps[:3])
    assert maps[3][3, 10] > 0
    assert not maps[3][7:].any() and not maps[3][:, :7].any()


def test_heatmap_opacity_is_relative_to_the_recent_maximum():
    overlay, frame, opacities = HeatmapOverlay(), np.zeros((4, 4, 3), np.uint8), []
    for value in (0, 10, 1):
        overlay.update_map(np.array([[0, value], [0, 0]]))
        drawn = overlay.draw_over(frame, is_smooth=False)
        assert not drawn[2:].any() and not drawn[:, :2].any()
        opacities.append(drawn.max() / 255)
    assert opacities == pytest.approx([0, 0.75, 0.75 / 8], abs=0.005)


@pytest.mark.parametrize("is_emulator", [True, False])
def test_saliency_is_drawn_in_the_video_and_does_not_change_the_episodes(use_env, monkeypatch, is_emulator):
    envs = use_env(ScriptedEnv, rewards=[1] * 20, action_names=open_model(str(DQN_RUN)).spec.action_names)
    monkeypatch.setattr(ScriptedEnv, "is_emulator", is_emulator)
    for saliency in (False, True):
        drqn.play(DQN_RUN, episodes=1, seed=1, play_epsilon=0.5, saliency=saliency, video=f"{saliency}.mp4")
    assert_array_equal(envs[0].action_history, envs[1].action_history)
    plain, overlaid = read_frames("False.mp4"), read_frames("True.mp4")
    assert overlaid.shape[2] == plain.shape[2] + (0 if is_emulator else plain.shape[1])
    assert overlaid[..., 1].max() > plain[..., 1].max() + 100  # The overlay is cyan, and the frames are red.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"--net_path={DQN_RUN}", "--state_reset_freq=4"], "--state_reset_freq needs --network_type=drqn"),
        ([f"--net_path={DQN_RUN}", "--saliency"], "--saliency needs a window or --video"),
        (["--policy=random", "--saliency", "--video=a.mp4"], "--saliency needs .*--policy=model"),
    ],
)
def test_inapplicable_inspection_flag_is_rejected(arguments, message):
    assert_usage_error("--train=False", *arguments, match=message)

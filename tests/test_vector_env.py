"""`VectorEnv`'s termination, truncation, life-loss and flicker logic, tested on scripted envs."""

import subprocess
import sys

import numpy as np
import pytest
from env_helpers import run_actions, step_envs

from drqn.commands.env_options import create_env_options
from drqn.config import Config
from drqn.envs.base import EnvOutput, VectorEnv
from drqn.specs import EnvSpec


class ScriptedEnv(VectorEnv):
    """Each env repeats its script of (reward, lives), and terminates at the last entry. Pixels equal the index + 1."""

    def __init__(self, *scripts, **settings):
        super().__init__(create_env_options(Config(**settings)), len(scripts), np.random.default_rng(0))
        self.spec = EnvSpec((2, 2), ("NOOP",))
        self._scripts = scripts
        self._indices = np.zeros(self.env_count, int)

    def _start(self):
        return self._recv(np.ones(self.env_count, bool))

    def _send(self, actions, restart):
        pass

    def _recv(self, restart):
        self._indices = np.where(restart, 0, self._indices + 1)
        cursors = zip(self._scripts, self._indices, strict=True)
        rewards, lives, game_over = np.array(
            [(*script[index], index == len(script) - 1) for script, index in cursors]
        ).T
        frames = np.ones((self.env_count, 2, 2), np.uint8) * (self._indices[:, None, None] % 255 + 1)
        return EnvOutput(frames.astype(np.uint8), rewards, rewards, lives, game_over.astype(bool))

    def render_frame(self):
        raise NotImplementedError

    def close(self):
        pass


SHORT_SCRIPT = [(0, 2), (5, 2), (10, 1), (30, 0)]
LONG_SCRIPT = [(1, 1)] * 5000


def test_life_loss_zeroes_discount_and_only_game_over_ends_episode():
    timesteps = run_actions(ScriptedEnv(SHORT_SCRIPT), [0] * 5)
    assert timesteps.frame[:, 0, 0, 0].tolist() == [1, 2, 3, 4, 1, 2]
    assert timesteps.first[:, 0].tolist() == [1, 0, 0, 0, 1, 0]
    assert timesteps.last[:, 0].tolist() == [0, 0, 0, 1, 0, 0]
    assert timesteps.life_lost[:, 0].tolist() == [0, 0, 1, 1, 0, 0]
    assert timesteps.discount[:, 0].tolist() == [1, 1, 0, 0, 1, 1]
    assert timesteps.score[:, 0].tolist() == timesteps.reward[:, 0].tolist() == [0, 5, 10, 30, 0, 5]
    assert not timesteps.truncated.any()


def test_life_loss_keeps_discount_without_life_ends_return():
    timesteps = run_actions(ScriptedEnv(SHORT_SCRIPT, life_ends_return=False), [0] * 3)
    assert timesteps.discount[:, 0].tolist() == [1, 1, 1, 0]
    assert timesteps.life_lost[:, 0].tolist() == [0, 0, 1, 1]


def test_life_cost_affects_reward_but_not_score():
    timesteps = run_actions(ScriptedEnv(SHORT_SCRIPT, life_cost=0.5), [0] * 3)
    assert timesteps.reward[:, 0].tolist() == [0, 5, 9.5, 29.5]
    assert timesteps.score.sum() == 45


def test_extra_life_and_reset_are_not_life_losses():
    timesteps = run_actions(ScriptedEnv([(0, 1), (0, 2), (0, 3)]), [0] * 4)
    assert not timesteps.life_lost.any()
    assert timesteps.discount[:, 0].tolist() == [1, 1, 0, 1, 1]


def test_truncation_keeps_discount_and_final_frame():
    timesteps = run_actions(ScriptedEnv(LONG_SCRIPT, max_steps=2), [0] * 5)
    assert timesteps.frame[:, 0, 0, 0].tolist() == [1, 2, 3, 1, 2, 3]
    assert timesteps.truncated[:, 0].tolist() == timesteps.last[:, 0].tolist() == [0, 0, 1, 0, 0, 1]
    assert timesteps.discount.all()
    assert timesteps.score[:, 0].tolist() == timesteps.reward[:, 0].tolist() == [0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(("max_steps", "truncated"), [(2, True), (3, False)])
def test_life_loss_or_game_over_at_max_steps_zeroes_discount(max_steps, truncated):
    timesteps = run_actions(ScriptedEnv(SHORT_SCRIPT, max_steps=max_steps), [0] * max_steps)
    assert (timesteps.last[-1, 0], timesteps.truncated[-1, 0], timesteps.discount[-1, 0]) == (True, truncated, 0)


def test_envs_terminate_and_truncate_independently():
    timesteps = run_actions(ScriptedEnv(SHORT_SCRIPT, LONG_SCRIPT, max_steps=5), [0] * 8)
    assert np.argwhere(timesteps.first).tolist() == [[0, 0], [0, 1], [4, 0], [6, 1], [8, 0]]
    assert np.argwhere(timesteps.truncated).tolist() == [[5, 1]]


def test_reset_clears_episode_step_count():
    envs = ScriptedEnv(LONG_SCRIPT, max_steps=3)
    run_actions(envs, [0] * 2)
    assert run_actions(envs, [0] * 3).last[:, 0].tolist() == [0, 0, 0, 1]


def test_reset_and_step_return_the_same_dtypes():
    envs = ScriptedEnv(SHORT_SCRIPT)
    for timestep in (envs.reset(), step_envs(envs)):
        *arrays, _, _ = timestep
        assert [array.dtype for array in arrays] == ["u1", "f4", "f8", "?", "f4", "?", "?", "?", "f4", "?"]


def test_flicker_blanks_whole_frames_independently_per_env():
    baseline, flickering = (
        run_actions(ScriptedEnv(SHORT_SCRIPT, SHORT_SCRIPT, flicker=probability), [0] * 2000)
        for probability in (0, 0.3)
    )
    blank_mask = ~flickering.frame.any(axis=(2, 3))
    assert baseline.frame.all()
    assert blank_mask.mean() == pytest.approx(0.3, abs=0.03)
    assert blank_mask.all(axis=1).mean() == pytest.approx(0.09, abs=0.02)
    np.testing.assert_array_equal(flickering.frame[~blank_mask], baseline.frame[~blank_mask])
    np.testing.assert_equal(flickering[1:], baseline[1:])


def test_envs_and_replay_do_not_import_tensorflow():
    modules = "drqn.envs.factory, drqn.envs.retro.worker, drqn.replay.samplers, drqn.storage.replay_allocation"
    code = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0

"""Corrects the rewards of Atari games whose score counter overflows."""

import numpy as np

# A counter of 4 to 8 decimal digits. WizardOfWor's leading digit is a single bit.
COUNTER_MODULI = (10**4, 10**5, 200_000, 10**6, 10**7, 10**8)
MIN_DROP_FRACTION = 0.9  # Fraction of the modulus. One step gains far less than the remaining tenth.


class ScoreOverflowCorrector:
    """ALE's reward is the change in the score counter, so a wrap from 999,950 to 0 gives -999,950 instead of 50.

    A drop counts as a wrap only if it nearly equals a modulus and the episode has scored enough to fill that counter.
    The second condition preserves real penalties of that size, such as Skiing's for missed gates.
    """

    def __init__(self, env_count: int) -> None:
        self._episode_scores = np.zeros(env_count, np.int64)

    def correct_rewards(self, rewards: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """Call once per vector step. `is_first` marks the envs that start an episode, whose rewards are ignored."""
        if rewards.min() <= -MIN_DROP_FRACTION * COUNTER_MODULI[0]:
            drops = -rewards
            for modulus in COUNTER_MODULI:
                is_wrap = (drops >= MIN_DROP_FRACTION * modulus) & (drops < modulus)
                rewards = rewards + modulus * (is_wrap & (self._episode_scores >= modulus / 2))
        self._episode_scores += rewards
        self._episode_scores[is_first] = 0
        return rewards

"""Writes a run's model files: the latest, the numbered ones and the best."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from drqn.agents.base import BaseAgent
from drqn.errors import BadInput
from drqn.networks.weights import read_weights
from drqn.runtime.console import format_score, print_message
from drqn.storage import run_directories
from drqn.storage.model_file import read_model, write_model

# The settings that affect an evaluation score and that a resume may change, besides those of the evaluation env.
PROTOCOL_SETTINGS = (
    *("auto_fire", "env_digest", "eval_episodes"),
    *("max_steps", "play_epsilon", "play_sampling", "random_start"),
)


@dataclasses.dataclass
class ModelWriter:
    agent: BaseAgent
    run_directory: Path
    settings: dict[str, Any]
    eval_env_setting_names: tuple[str, ...]  # For these, None is a value: the training environment's.

    def write(self, file_name: str, score: float | None = None) -> None:
        self.agent.raise_if_diverged()
        network = self.agent.network
        weights = read_weights(network.get_named_weights())
        settings = self.settings | {"measured_reward_scale": self.agent.measured_reward_scale}
        write_model(self.run_directory / file_name, weights, settings, network.spec, self.agent.steps, score)

    def write_if_best(self, score: float) -> None:
        self.agent.raise_if_diverged()
        path = self.run_directory / run_directories.BEST_MODEL
        if score > self._load_best_score(path):
            self.write(path.name, score)
            print_message(f"Best evaluation so far, {format_score(score)} at step {self.agent.steps:,}: {path}")

    def _load_best_score(self, path: Path) -> float:
        """A best model of another protocol is not comparable, and is renamed to keep it."""
        try:
            best = read_model(path)
        except BadInput:
            return -math.inf
        changed_names = [
            name for name in PROTOCOL_SETTINGS if best.settings.get(name) not in (None, self.settings[name])
        ]
        changed_names += [
            name for name in self.eval_env_setting_names if best.settings.get(name) != self.settings[name]
        ]
        if changed_names:
            kept_path = path.replace(path.with_stem(f"best-{best.steps:09}"))
            print_message(
                f"The best score is reset, since {', '.join(changed_names)} changed. "
                f"The previous best model is {kept_path}"
            )
        return -math.inf if changed_names or best.score is None else best.score

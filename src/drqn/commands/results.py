"""The return values of the commands. `--json` prints their fields."""

import dataclasses
from typing import Any, Literal

from drqn.errors import RunFailed


@dataclasses.dataclass(frozen=True)
class TrainResult:
    run: str  # The run directory.
    model: str  # The path of the latest model.
    steps: int
    updates: int
    epsilon: float
    seconds: float  # The duration of this command, including start-up.
    score: float | None  # The mean score of the last 20 episodes.
    reached_target: bool
    steps_per_second: float | None  # Measured after the first update, which includes compilation.


@dataclasses.dataclass(frozen=True)
class PlayResult:
    scores: list[float]
    mean: float | None  # None if the window was closed before an episode ended.
    interval: tuple[float, float] | None  # The mean's 95% confidence interval. None below two episodes.
    truncated: int  # The number of episodes that were truncated.
    human_normalized: float | None  # 0 is random play and 1 is human. None where the published scores do not apply.
    auto_fire: bool  # Whether FIRE replaced the policy's action after each lost life.
    steps: int
    steps_per_second: float
    model: str | None  # The path of the model file. None for a baseline without one.
    model_steps: int | None  # The training steps of that model, since a run overwrites its latest model.
    protocol: dict[str, Any]  # The settings that affect the scores, by name.
    states: list[str] = dataclasses.field(default_factory=list)  # The Retro state of each of `scores`.
    state_means: dict[str, float] = dataclasses.field(default_factory=dict)  # The mean score of each Retro state.


@dataclasses.dataclass(frozen=True)
class PlayGridResult:
    """Play with a list of values for one or more settings."""

    varied_settings: list[str]  # The names of those settings. Each result's `protocol` has its values.
    results: list[PlayResult]  # One per combination. The last of `varied_settings` changes fastest.


class OutputFailed(RunFailed):
    """Play produced `result`, but its video or recording was not written as requested."""

    def __init__(self, message: str, result: PlayResult) -> None:
        super().__init__(message)
        self.result = result


@dataclasses.dataclass(frozen=True)
class SweepResult:
    runs: list[str]  # The run directories of all trials.
    finished: list[str]  # The run directories that finished in this or an earlier sweep.
    failed: dict[str, str]  # Error messages by run directory.
    report: str | None
    aggregates: list[dict[str, Any]]  # Human-normalized scores across games, for each combination of settings.
    seconds: float


@dataclasses.dataclass(frozen=True)
class EvaluateResult:
    evaluated: dict[str, PlayResult]  # The stored results, by run directory.
    failed: dict[str, str]  # Error messages by run directory.


@dataclasses.dataclass(frozen=True)
class RunInfo:
    run: str  # The run directory.
    status: Literal["training", "finished", "stopped", "damaged"]
    name: str | None = None
    env_name: str | None = None
    agent: str | None = None
    seed: int | None = None
    steps: int | None = None  # Logged so far while it trains, and otherwise saved.
    total_steps: int | None = None  # Its --steps.
    score: float | None = None  # The mean of the last 20 training episodes.
    evaluation_score: float | None = None  # Of the latest model, from `drqn evaluate`.
    has_outdated_score: bool = False  # Whether only earlier models were evaluated.
    error: str | None = None  # Set if the run is damaged.


@dataclasses.dataclass(frozen=True)
class ExportResult:
    output: str
    format: str  # SavedModel, LiteRT or ONNX.
    inputs: dict[str, str]  # Each one's dtype and shape, such as "uint8 [batch, 210, 160, 3]".
    outputs: dict[str, str]
    action_names: tuple[str, ...]  # In the order of the output `values`.

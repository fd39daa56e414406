"""Flags that are specific to the sweep command."""

import dataclasses
from functools import partial

from drqn.config.declaration import Scope, collect_settings, declare

declare_option = partial(declare, "Sweep", Scope.COMMAND)


@dataclasses.dataclass(frozen=True)
class Options:
    dry_run: bool = declare_option(False, "Validate and list the runs without starting them")
    gb_per_run: float | None = declare_option(
        None, "Memory in GB that a run requests from Ray; by default an estimate", low=0.001, high=10**6
    )
    gpus_per_run: float | None = declare_option(
        None, "GPU fraction that a run requests from Ray; by default an equal split, at least 0.25", high=1
    )
    retries: int = declare_option(2, "Maximum number of retries of a failed run", high=1000)
    report: str | None = declare_option(
        None, "A file of any type that drqn report writes; by default report.html in --model_dir", is_path=True
    )


OPTIONS = collect_settings(Options)

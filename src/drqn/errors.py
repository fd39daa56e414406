"""Exceptions that end a command. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable
from typing import Any


class BadInput(ValueError):
    """A setting or an input file is invalid. Raised before any output is written."""


class RunFailed(RuntimeError):
    """A command failed after it had started."""


class EnvCrashed(RunFailed):
    """An environment crashed. The agent's state is still valid, so a checkpoint can be saved."""


class Diverged(RunFailed):
    def __init__(self, message: str = "The network's values or its loss are no longer finite.") -> None:
        super().__init__(message)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the command. Its checkpoint or recording has been saved."""

    def __init__(self, signal: int, result: Any) -> None:
        super().__init__()
        self.signal = signal
        self.result = result


def suggest_match(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    """Returns " Did you mean X?" for the candidate most similar to `name`, or "" if none is similar."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.7)
    return f" Did you mean {prefix}{by_lowercase[matches[0]]}?" if matches else ""

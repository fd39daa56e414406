"""Console output: messages, tables, shell quoting and progress."""

import contextlib
import functools
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30
LABEL_WIDTH = 12


def print_message(text: str) -> None:
    if sys.stdout is None:
        return
    with contextlib.suppress(OSError, ValueError):  # A closed terminal or pipe must not abort a run.
        tqdm.write(text, sys.stdout)
        sys.stdout.flush()


print_message_once = functools.cache(print_message)


def quote_argument(argument: object) -> str:
    """Quotes `argument` for the platform's shell."""
    return subprocess.list2cmdline([str(argument)]) if sys.platform == "win32" else shlex.quote(str(argument))


def format_flag(name: str, value: object) -> str:
    return f"--{name}={quote_argument(value)}"


def format_score(score: float, decimal_count: int = 1) -> str:
    """With `decimal_count` decimals or, below 1 in magnitude, with three significant digits."""
    return f"{score:#.3g}" if 0 < abs(score) < 1 else f"{score:z.{decimal_count}f}"


def print_table(rows: Mapping[str, object]) -> None:
    lines = (f"{label:<{LABEL_WIDTH}}{value}".replace("\n", "\n" + " " * LABEL_WIDTH) for label, value in rows.items())
    print_message("\n".join(lines))


class Progress:
    """Shows a progress bar if stderr is a terminal. Otherwise prints a line every LOG_INTERVAL_SECONDS."""

    def __init__(self, steps: int, total_steps: int, update_count: int = 0) -> None:
        self._total_steps = total_steps
        self._bar = None
        if sys.stderr and not sys.stderr.closed and sys.stderr.isatty():
            self._bar = tqdm(
                initial=steps,
                total=total_steps,
                unit=" steps",
                unit_scale=True,
                dynamic_ncols=True,
                miniters=0,
                smoothing=0.03,
            )
        self._last_print = self._measurement_start = (time.monotonic(), steps)
        self._steps = steps
        self._initial_update_count: int | None = update_count  # None after the first update.

    def update(self, steps: int, update_count: int, epsilon: float, score: float | None) -> None:
        self._steps = steps
        if self._initial_update_count not in (None, update_count):
            self._measurement_start, self._initial_update_count = (time.monotonic(), steps), None
        details = (
            f"epsilon {epsilon:.3f}, score {'-' if score is None else format_score(score)}, {update_count:,} updates"
        )
        self.show(min(steps, self._total_steps), details)

    def show(self, steps: int, details: str) -> None:
        last_print_time, last_print_steps = self._last_print
        if self._bar is not None:
            self._bar.set_postfix_str(details, refresh=False)
            self._bar.update(steps - self._bar.n)
        elif (elapsed_seconds := time.monotonic() - last_print_time) >= LOG_INTERVAL_SECONDS:
            throughput = max(0, steps - last_print_steps) / elapsed_seconds
            remaining_time = tqdm.format_interval((self._total_steps - steps) / throughput) if throughput else "?"
            print_message(
                f"Step {steps:,} of {self._total_steps:,}: {throughput:,.0f} steps/s, {remaining_time} left, {details}"
            )
            self._last_print = (time.monotonic(), steps)

    def get_steps_per_second(self) -> float | None:
        """Returns the throughput since the first update, to exclude compilation, or since construction if none ran."""
        start_time, start_steps = self._measurement_start
        return (self._steps - start_steps) / (time.monotonic() - start_time) if self._steps > start_steps else None

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

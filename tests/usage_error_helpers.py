"""The assertions that all tests of usage errors share."""

import contextlib
import io
import re
from pathlib import Path

from drqn.cli.main import main


def _read_modification_times():
    return {path: path.is_file() and path.stat().st_mtime_ns for path in Path().rglob("*") if path.name != "lock"}


def assert_usage_error(*arguments, match):
    """Asserts exit status 2, one line on standard error that matches `match`, and no other output or modified file."""
    initial_times, stdout, stderr = _read_modification_times(), io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        assert main(arguments) == 2
    (line,) = stderr.getvalue().splitlines()
    assert re.search(match, line), line
    assert not stdout.getvalue()
    assert _read_modification_times() == initial_times

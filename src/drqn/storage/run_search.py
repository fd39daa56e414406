"""Finds run directories at any depth."""

import os
from collections.abc import Iterable
from pathlib import Path

from drqn.errors import BadInput, suggest_match
from drqn.runtime.console import print_message
from drqn.storage.run_directories import CHECKPOINT, MODEL, NAME, SETTINGS_FILE, read_settings_file

PATH_HINT = f"Pass a run directory, which contains {SETTINGS_FILE}, or a directory with runs under it."
RUN_ENTRIES = frozenset((CHECKPOINT, MODEL, NAME, "games.csv", "summaries.csv"))


def find_runs(paths: Iterable[Path], allow_empty: bool = False) -> list[Path]:
    """Returns each run directory once, in the order of `paths` and then by name."""
    directories: dict[Path, Path] = {}
    for path in paths:
        _validate_directory(path)
        if not (runs := _search_directory(path, set())) and not allow_empty:
            raise BadInput(f"No run found in {path}. {PATH_HINT}")
        for run in runs:
            directories.setdefault(run.resolve(), run)
    return list(directories.values())


def _validate_directory(path: Path) -> None:
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        return
    if os.path.lexists(path):
        raise BadInput(f"{path} is not a directory. {PATH_HINT}")
    _, sibling_names, _ = next(os.walk(path.parent), (None, [], None))
    raise BadInput(
        f"Directory {path!s:.300} does not exist.{suggest_match(path.name, sibling_names) or ' ' + PATH_HINT}"
    )


def _search_directory(directory: Path, visited: set[Path]) -> list[Path]:
    """Follows symbolic links, so `visited` holds resolved paths. Skips hidden directories and virtual environments."""
    if (resolved := directory.resolve()) in visited:
        return []
    visited.add(resolved)
    try:
        with os.scandir(directory) as iterator:
            entries = {entry.name: entry for entry in iterator if not entry.name.startswith(".")}
    except OSError as error:
        print_message(f"Skipped {directory}: {error.strerror}.")
        return []
    children = [] if "pyvenv.cfg" in entries else sorted(name for name in entries if _is_directory(entries[name]))
    nested_runs = [run for name in children for run in _search_directory(directory / name, visited)]
    # A settings.json without a run's other files may be another program's, or the --config of the runs below it.
    is_run = SETTINGS_FILE in entries and (
        not RUN_ENTRIES.isdisjoint(entries) or (not nested_runs and bool(read_settings_file(directory)))
    )
    return [directory] * is_run + nested_runs


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A symbolic link to itself.
        return False

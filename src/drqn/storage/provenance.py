"""Records what started a run, and the id under which experiment trackers know it."""

import contextlib
import datetime
import json
import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from drqn.storage import files
from drqn.storage.run_directories import is_run

COMMANDS_FILE = "commands.jsonl"
TRACKING_FILE = "tracking.json"


def append_command(run_directory: Path, steps: int, command: str, versions: Mapping[str, str]) -> None:
    """Adds one line for each start or resume of the run."""
    path, time = run_directory / COMMANDS_FILE, datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    lines = path.read_bytes().splitlines() if path.exists() else []
    lines.append(json.dumps({"steps": steps, "time": time, "command": command, **versions}).encode())
    files.write_atomically(path, b"\n".join(lines) + b"\n")


def claim_tracking_id(run_directory: Path) -> str:
    """A resumed or moved run keeps its id. A copy whose source still exists gets a new one."""
    path, directory, run_id = run_directory / TRACKING_FILE, run_directory.resolve(), uuid.uuid4().hex
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        saved = json.loads(path.read_bytes())
        owner = Path(saved["run"])
        if re.fullmatch("[0-9a-f]{32}", saved["id"]) and (not is_run(owner) or owner.samefile(directory)):
            run_id = saved["id"]
    files.write_atomically(path, json.dumps({"id": run_id, "run": str(directory)}).encode() + b"\n")
    return run_id

"""Installs Stable-Baselines3 in a separate virtual environment, and runs the `peer_` scripts in it."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

from harness import Settings, print_progress, run_process

TORCH_REQUIREMENT = "torch==2.13.0"
DEFAULT_VARIANTS = {"one env": {"env_count": 1}, "eight envs": {"env_count": 8}}
# Whether subprocesses are faster depends on the machine, so both variants are timed.
TUNED_VARIANTS = {
    "eight envs, tuned": {"env_count": 8, "is_tuned": True},
    "eight envs in subprocesses, tuned": {"env_count": 8, "is_tuned": True, "use_subprocesses": True},
}


def get_cached_python() -> Path:
    """Returns the interpreter of a virtual environment in the user's cache directory, and creates it on first use."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drqn" / "benchmark-peer"
    python = directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    # Both sides use the same emulator version.
    requirements = ["stable-baselines3==2.9.*", f"ale-py=={version('ale-py')}", "opencv-python-headless"]
    marker_path, marker_text = directory / "installed.txt", "\n".join([TORCH_REQUIREMENT, *requirements])
    if not (python.exists() and marker_path.exists() and marker_path.read_text() == marker_text):
        print_progress(f"Installing Stable-Baselines3 in {directory}")
        run_process([sys.executable, "-m", "venv", "--clear", str(directory)])
        for group in ([TORCH_REQUIREMENT], requirements):  # Otherwise Stable-Baselines3 selects the PyTorch version.
            run_process([str(python), "-m", "pip", "install", *group])
        marker_path.write_text(marker_text)
    return python


def measure_rate(python: Path, script_name: str, settings: Settings) -> float:
    """Returns the steps per second that the script prints."""
    output = run_process([str(python), str(Path(__file__).with_name(script_name)), json.dumps(settings)])
    return float(output.splitlines()[-1])

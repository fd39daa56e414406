"""Validates `--output`, and moves a verified export there. No TensorFlow."""

import importlib.util
import os
import re
import shutil
import tempfile
from pathlib import Path

from drqn.errors import BadInput, suggest_match
from drqn.storage import files

FILE_FORMATS = {".tflite": "LiteRT", ".onnx": "ONNX"}
DIRECTORY_FORMAT = "SavedModel"
MANIFEST = "drqn-export.txt"  # Lists the files of an exported directory, which a later export may replace.


def select_format(output: Path) -> str:
    suffix = output.suffix.lower()
    if suffix not in FILE_FORMATS and re.fullmatch(r"\.[a-z][a-z0-9]*", suffix):
        raise BadInput(
            f"--output={output!s:.300} must end in .tflite or .onnx, or have no extension for a SavedModel directory."
            + suggest_match(suffix, FILE_FORMATS)
        )
    if suffix == ".onnx" and not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise BadInput('ONNX export requires the drqn[onnx] extra. Install it from the checkout: pip install ".[onnx]"')
    return FILE_FORMATS.get(suffix, DIRECTORY_FORMAT)


def validate_output(output: Path, format_name: str) -> None:
    if format_name != DIRECTORY_FORMAT:
        files.validate_writable(output, "output")
        return
    files.validate_creatable(output.parent, "output")
    if os.path.isdir(output):  # noqa: PTH112 - Path.is_dir raises for an invalid name.
        _validate_replaceable(output)
    elif os.path.lexists(output):
        raise BadInput(f"{output} exists and is not a directory. Choose another --output for the SavedModel.")
    files.validate_creatable(output, "output")


def install_export(source: Path, output: Path) -> None:
    """If it raises, an earlier export at `output` is unchanged."""
    output.parent.mkdir(parents=True, exist_ok=True)
    if source.is_file():
        files.write_atomically(output, source.read_bytes())
        return
    (source / MANIFEST).write_text("\n".join(_list_entries(source)), "utf-8")
    staging_directory = Path(tempfile.mkdtemp(files.TEMPORARY_SUFFIX, dir=output.parent))
    new, previous = staging_directory / "new", staging_directory / "previous"
    try:
        shutil.copytree(source, new)
        if output.exists():
            _validate_replaceable(output)  # Again, since the conversion takes seconds.
            output.rename(previous)
        new.rename(output)
    finally:
        if previous.exists() and new.exists():
            previous.rename(output)  # If this raises too, the staging directory is kept.
        shutil.rmtree(staging_directory, ignore_errors=True)


def _validate_replaceable(directory: Path) -> None:
    if Path.cwd().is_relative_to(directory):
        raise BadInput(f"--output={directory} contains the working directory. Name a new directory for the SavedModel.")
    with files.report_read_errors(directory, "an earlier export", "Choose another --output."):
        manifest = directory / MANIFEST
        exported_names = {MANIFEST, *manifest.read_text("utf-8").splitlines()} if manifest.is_file() else set()
        names = _list_entries(directory) if exported_names else [path.name for path in directory.iterdir()]
    if other_names := sorted(set(names) - exported_names):
        raise BadInput(
            f"--output={directory} contains {other_names[0]}, which drqn export did not write and would delete. "
            "Name a new or empty directory."
        )


def _list_entries(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))

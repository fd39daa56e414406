"""Detects missing or changed Retro files. The path of an integration is never saved: it can contain scripts."""

import contextlib
import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from drqn.envs.options import EnvOptions
from drqn.envs.retro import files as retro_files
from drqn.errors import BadInput

DIGEST_LENGTH = 16


def compute_digest(directory: Path, rom_suffixes: Collection[str]) -> str:
    """Hashes the files that stable-retro can read, by relative path, so `directory` may be moved or renamed."""
    # An arcade ROM keeps its original name; any other is rom.SUFFIX, which excludes README.md.
    patterns = ("*.json", "*.state", "**/*.lua", "*.zip", *(f"rom{suffix}" for suffix in rom_suffixes))
    digests = {
        path.relative_to(directory).as_posix(): hashlib.sha256(_read_normalized(path)).hexdigest()
        for pattern in patterns
        for path in directory.glob(pattern)
        if path.is_file() and not path.name.startswith(".")
    }
    return _hash_json(digests)


def compute_files_digest(options: EnvOptions) -> str | None:
    """Hashes the contents of the states and the scenario that resolved `options` name by path. None without any."""
    paths = [Path(value) for value in (*(options.retro_state or ()), options.retro_scenario)]
    paths = [path for path in paths if path.is_absolute()] + retro_files.list_scripts(options.retro_scenario)
    try:
        return _hash_json([hashlib.sha256(_read_normalized(path)).hexdigest() for path in paths]) if paths else None
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check that file.") from None


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def validate_digest(options: EnvOptions, digest: str | None) -> None:
    """Raises BadInput if `options` has a saved digest other than `digest`, which is None without an integration."""
    if options.retro_integration_digest in (None, digest):
        return
    if digest is None:
        raise BadInput(
            f"This run or model was trained with a custom integration of {options.env_name}, whose path is not saved "
            "because it can contain scripts. Pass the same --retro_integration again."
        )
    raise BadInput(
        f"The files of {options.env_name} in --retro_integration={options.retro_integration} differ from those "
        "that this run or model was trained with. Pass a directory with the original files, or start a new run."
    )


def _read_normalized(path: Path) -> bytes:
    """Reads `path`, normalizing JSON whitespace, byte order marks and line endings."""
    content = path.read_bytes()
    if path.suffix == ".json":
        with contextlib.suppress(ValueError):  # Invalid JSON is reported if the game uses the file.
            return json.dumps(json.loads(content), sort_keys=True).encode()
    if path.suffix == ".lua":
        return b"\n".join(content.removeprefix(b"\xef\xbb\xbf").splitlines())
    return content

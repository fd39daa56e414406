"""File system path utilities."""

import os
from pathlib import Path


def find_nearest_existing(path: Path) -> Path:
    """Returns `path` or its nearest existing ancestor. A dangling symlink counts, since it blocks creating `path`."""
    path = path.absolute()
    return next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))

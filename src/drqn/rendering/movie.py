"""Saves Retro episodes as .bk2 movies, which hold the initial state and the buttons of every frame."""

import contextlib
from pathlib import Path

from drqn.envs.retro.wrapper import RetroWrapper
from drqn.errors import EnvCrashed, RunFailed
from drqn.storage.files import write_atomically

MOVIE_SUFFIX = ".bk2"


class MovieWriter:
    """A movie has one episode, so episode N after the first goes to STEM-N.bk2.

    A failure is raised by `close`, so that it does not interrupt the episodes in progress.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._movie_count = 0
        self._env: RetroWrapper | None = None
        self._error: RunFailed | None = None

    def observe(self, env: RetroWrapper) -> None:
        """Call after every timestep."""
        self._env = env
        if env.has_episode_ended:
            self._write_movie(env)

    def close(self) -> None:
        """Also saves an incomplete episode."""
        env, self._env = self._env, None
        if env:
            with contextlib.suppress(EnvCrashed):  # The step that failed has reported it.
                self._write_movie(env)
        error, self._error = self._error, None
        if error:
            raise error

    def _write_movie(self, env: RetroWrapper) -> None:
        try:
            if movie := env.pop_movie():
                self._movie_count += 1
                numbered_path = self._path.with_stem(f"{self._path.stem}-{self._movie_count}")
                write_atomically((numbered_path if self._movie_count > 1 else self._path).resolve(), movie)
        except OSError as error:
            self._error = RunFailed(f"Cannot write --video={self._path}: {error.strerror}. Free some disk space.")

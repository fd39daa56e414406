"""Encodes RGB frames as an H.264 MP4 or a GIF, one frame at a time."""

import contextlib
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np

from drqn.errors import BadInput, RunFailed
from drqn.storage.files import TEMPORARY_SUFFIX

FFMPEG_ARGUMENTS = {
    ".mp4": "-f mp4 -vcodec libx264 -pix_fmt yuv420p -crf 10 -movflags +faststart",
    # A palette for each frame keeps the colors exact without buffering the whole video.
    ".gif": "-f gif -pix_fmt pal8 -vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
}


class VideoWriter:
    """Encodes to a temporary file, which replaces `path` only if ffmpeg succeeds.

    A failure is raised by `close`, so that it does not interrupt the episodes in progress.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in FFMPEG_ARGUMENTS:
            raise BadInput(f"--video={path} has an unsupported extension. Use {' or '.join(FFMPEG_ARGUMENTS)}.")
        self._path = path
        self._resolved_path = path.resolve()
        self._temporary_path = self._resolved_path.with_name(f"video-{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")
        self._encoder: subprocess.Popen[bytes] | None = None
        self._error: Exception | None = None
        self._cleanup = contextlib.ExitStack()

    def show(self, frame: np.ndarray, frame_rate: float) -> None:
        if self._error:
            return
        try:
            if not self._encoder:
                height, width = (max(2, size // 2 * 2) for size in frame.shape[:2])  # H.264 requires even sizes.
                self._frame_size = (width, height)
                self._encoder = self._start_encoder(frame_rate)
            assert self._encoder.stdin
            self._encoder.stdin.write(cv2.resize(frame, self._frame_size, interpolation=cv2.INTER_NEAREST).tobytes())
        except (OSError, RuntimeError) as error:  # RuntimeError: imageio-ffmpeg found no executable.
            self._error = error

    def _start_encoder(self, frame_rate: float) -> subprocess.Popen[bytes]:
        command = [
            imageio_ffmpeg.get_ffmpeg_exe(),
            *"-v error -xerror -f rawvideo -pix_fmt rgb24 -s {}x{} -r {} -i -".format(
                *self._frame_size, frame_rate
            ).split(),
            *FFMPEG_ARGUMENTS[self._path.suffix.lower()].split(),
            str(self._temporary_path),
        ]
        self._resolved_path.parent.mkdir(parents=True, exist_ok=True)
        self._cleanup.callback(self._temporary_path.unlink, missing_ok=True)
        self._log_file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # In a separate process group, ffmpeg does not receive the terminal's SIGINT and can finalize the file.
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._log_file,
            stderr=self._log_file,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def close(self) -> None:
        encoder, error, self._encoder, self._error = self._encoder, self._error, None, None
        try:
            with self._cleanup:
                if encoder:
                    self._wait_for_exit(encoder)
                if error:
                    raise error
                if encoder:
                    with self._temporary_path.open("rb+") as file:
                        os.fsync(file.fileno())
                    self._temporary_path.replace(self._resolved_path)
        except (OSError, RuntimeError) as cause:
            raise RunFailed(
                f"--video={self._path} was not written, and any existing file is unchanged: {cause}. "
                "Check the free disk space, and that imageio-ffmpeg is installed with its ffmpeg executable."
            ) from None

    def _wait_for_exit(self, encoder: subprocess.Popen[bytes]) -> None:
        encoder.communicate()
        self._log_file.seek(0)
        # At this log level all output is an error. Some ffmpeg versions exit with 0 after a failed write.
        message = self._log_file.readline(200).decode(errors="replace").strip()
        if encoder.returncode or message:
            raise RuntimeError(f"ffmpeg exited with status {encoder.returncode}" + f" ({message})" * bool(message))

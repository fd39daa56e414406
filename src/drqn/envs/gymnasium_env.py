"""Gymnasium environments, stepped sequentially in this process without frame skipping or action repeat."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from drqn.envs.base import EnvOutput, VectorEnv
from drqn.envs.gymnasium_adapter import GymnasiumAdapter
from drqn.envs.gymnasium_instances import ENV_ERRORS, EnvFactory, close_env, create_env_factory
from drqn.envs.gymnasium_outputs import OLD_API_ERRORS, OLD_API_FIX, RawStep, parse_reset, parse_step
from drqn.envs.observation_adapter import UNIT_RANGE_THRESHOLD
from drqn.envs.options import EnvOptions
from drqn.envs.previews import create_previews
from drqn.errors import BadInput, EnvCrashed
from drqn.runtime.seeding import draw_seed


class GymnasiumWrapper(VectorEnv):
    """The first reset is part of construction, since only its `info` shows whether there are action masks."""

    is_emulator = False

    def __init__(
        self,
        options: EnvOptions,
        count: int,
        rng: np.random.Generator,
        render_frames: bool = False,
        factory: EnvFactory | None = None,
    ) -> None:
        super().__init__(options, count, rng)
        self._factory = factory or create_env_factory(options)
        self._envs: list[Any] = []
        self._render_frames = render_frames
        self._renders_unit_range = True
        try:
            self._open_envs()
            env = self._envs[0]
            with self._wrap_env_errors(invalid_output_type=BadInput):
                steps = self._reset_envs()
                self._adapter = GymnasiumAdapter(env, steps[0].info, options)
                self._pending_output: EnvOutput | None = self._adapter.convert_steps(steps)
            self.spec = self._adapter.spec
            if render_frames and env.render_mode != "rgb_array" and not self.spec.has_frames:
                raise BadInput(
                    f'--env_name={options.env_name} cannot be rendered. It must support render_mode="rgb_array".'
                )
        except BaseException:
            self.close()
            raise
        self.steps_per_second = env.metadata.get("render_fps") or 30

    @contextlib.contextmanager
    def suspend(self) -> Iterator[None]:
        """Closes the envs, and creates them again. Their next timestep is `first`, without a preceding `last`."""
        self.close()
        yield
        with self._wrap_env_errors():
            self._open_envs()
            self._pending_output = self._adapter.convert_steps(self._reset_envs())
        self._ended = np.ones(self.env_count, bool)

    def _open_envs(self) -> None:
        for index in range(self.env_count):
            try:
                self._envs.append(self._factory.create_env(self._render_frames and index == 0))
            except BadInput as error:
                hint = f" Instance {index + 1} failed. If the simulator allows no more, pass --num_envs={index}."
                raise BadInput(f"{str(error).rstrip('.')}.{hint * bool(index)}") from error.__cause__

    def _reset_envs(self) -> list[RawStep]:
        return [parse_reset(env.reset(seed=draw_seed(self._rng))) for env in self._envs]

    def _start(self) -> EnvOutput:
        if not self._pending_output:
            with self._wrap_env_errors():
                self._pending_output = self._adapter.convert_steps(self._reset_envs())
        return self._recv(restart=self._ended)

    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None:
        self._actions = self._adapter.to_env_actions(actions)

    def _recv(self, restart: np.ndarray) -> EnvOutput:
        with self._wrap_env_errors():
            output = self._pending_output or self._adapter.convert_steps(
                [
                    parse_reset(env.reset(seed=None)) if has_ended else parse_step(env.step(action))
                    for env, action, has_ended in zip(self._envs, self._actions, restart, strict=True)
                ]
            )
        self._pending_output, self._frame = None, output.frame[0]
        return output

    def render_frame(self) -> np.ndarray:
        if self._envs[0].render_mode == "rgb_array":
            with self._wrap_env_errors():
                return self._convert_to_rgb(np.asarray(self._envs[0].render()))
        return create_previews(self.spec, self._frame[None])[0]

    def _convert_to_rgb(self, image: np.ndarray) -> np.ndarray:
        """Converts a grayscale, RGB or RGBA image of any dtype to uint8 [height, width, 3]."""
        image = np.atleast_3d(image)
        image = image[:, :, :3] if image.shape[2] >= 3 else image[:, :, [0, 0, 0]]
        if image.dtype.kind in "fb":
            image = np.nan_to_num(image.astype(np.float32), posinf=0)
            # Persists across frames, so that a dark frame in the range [0, 255] is not scaled.
            self._renders_unit_range &= bool(image.max() < UNIT_RANGE_THRESHOLD)
            image = np.rint(image * 255 if self._renders_unit_range else image)
        return image if image.dtype == np.uint8 else image.astype(np.float32).clip(0, 255).astype(np.uint8)

    @contextlib.contextmanager
    def _wrap_env_errors(self, invalid_output_type: type[Exception] = EnvCrashed) -> Iterator[None]:
        env_name = self._options.env_name
        try:
            yield
        except BadInput as error:
            raise invalid_output_type(f"{env_name}: {error}") from error.__cause__
        except ENV_ERRORS as error:
            message = f"{env_name} raised {type(error).__name__}{f': {error}' * bool(str(error))}."
            if OLD_API_ERRORS.search(message):
                raise invalid_output_type(f"{message} {OLD_API_FIX}") from error
            raise EnvCrashed(message) from error

    def close(self) -> None:
        while self._envs:
            close_env(self._envs.pop(), self._options.env_name)

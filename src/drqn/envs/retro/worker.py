"""The worker process of one Retro env."""

import numpy as np

from drqn.envs.retro.env import Emulator, SingleRetroEnv
from drqn.envs.worker_process import Receive, Send, run_worker


def serve_requests(receive: Receive, send_reply: Send) -> None:
    options, rng, render_frames = receive()
    try:
        emulator = Emulator(options)
        for state in options.retro_state or [None]:
            emulator.reset(state)
            emulator.step_frame(np.zeros(len(emulator.buttons), np.uint8))  # Evaluates the scenario.
    except Exception as error:  # stable-retro raises many exception types for an invalid integration.
        send_reply(f"{type(error).__name__}: {error}")
        return
    send_reply(emulator.frame_rate)
    env = SingleRetroEnv(emulator, options, rng)
    while True:
        command, argument = receive()
        if command == "pop_movie":
            try:
                send_reply(emulator.pop_movie())
            except OSError as error:
                send_reply(error)
            continue
        output = env.reset(argument) if command == "reset" else env.step(argument)
        send_reply((output, emulator.get_screen() if render_frames else None))


if __name__ == "__main__":
    run_worker(serve_requests)

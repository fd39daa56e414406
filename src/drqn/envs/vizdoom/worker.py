"""The worker process that steps a shard of ViZDoom envs."""

import os
import pickle

from drqn.envs.gymnasium_env import GymnasiumWrapper
from drqn.envs.worker_process import Receive, Send, run_worker
from drqn.errors import BadInput, EnvCrashed


def serve_requests(receive: Receive, send: Send) -> None:
    """A request is None to reset, or the actions and the restart mask. An error is sent as the reply."""
    options, count, rng, render_frames, pickled_factory = receive()
    try:
        with GymnasiumWrapper(options, count, rng, render_frames, pickle.loads(pickled_factory)) as envs:
            send((envs.spec, envs.steps_per_second))
            while True:
                if (request := receive()) is None:
                    output = envs._start()
                else:
                    envs._send(*request)
                    output = envs._recv(restart=request[1])
                send((output, envs.render_frame() if render_frames else None))
    except (BadInput, EnvCrashed) as error:
        send(error)


if __name__ == "__main__":
    os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    run_worker(serve_requests)

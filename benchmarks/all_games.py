"""Takes a few hundred random steps in every Atari game of ale-py, and lists the unsupported games.

python benchmarks/all_games.py [--steps=300] [GAME ...]

A game that ale-py cannot run must raise BadInput. Any other failure gives exit status 1.
"""

import argparse
import sys

import numpy as np
from ale_py import roms

from drqn.commands.env_options import create_env_options, resolve_env_settings
from drqn.config import Config
from drqn.envs.factory import create_envs
from drqn.errors import BadInput


def run_random_steps(name: str, step_count: int) -> str:
    """Takes `step_count` random steps, and returns a one-line summary."""
    rng = np.random.default_rng(0)
    with create_envs(create_env_options(resolve_env_settings(Config(env_name=name))), 1, rng) as envs:
        action_count = len(envs.spec.action_names)
        timesteps = [envs.reset()]
        for _ in range(step_count):
            envs.send(rng.integers(action_count, size=1))
            timesteps.append(envs.recv())
    frame_count = len({timestep.frame.tobytes() for timestep in timesteps})
    if frame_count == 1:
        raise RuntimeError(f"Every frame of {name} is identical.")
    score, episode_count, lives_lost = np.sum(
        [(timestep.score, timestep.last, timestep.life_lost) for timestep in timesteps], axis=(0, 2)
    )
    return (
        f"{action_count} actions, {frame_count} frames, score {score:g}, "
        f"{lives_lost:g} lives lost, {episode_count:g} episodes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=roms.get_all_rom_ids())
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    unsupported, failed = [], []
    for name in arguments.games:
        # Printed first, so that the output identifies a game that crashes the process.
        print(f"{name:22}", end="", flush=True)
        try:
            print(run_random_steps(name, arguments.steps))
        except BadInput as error:
            unsupported.append(name)
            print(error)
        except RuntimeError as error:
            failed.append(name)
            print(error)
    print(f"{len(arguments.games) - len(unsupported) - len(failed)} of {len(arguments.games)} games ran.")
    print(f"Unsupported: {', '.join(unsupported) or 'none'}. Failed: {', '.join(failed) or 'none'}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

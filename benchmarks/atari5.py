"""Trains and evaluates a set of Atari games under the standard protocol, and writes DIRECTORY/results.md.

Flags that are not listed here, such as --preset, are passed to every training command. After an interruption, run the
same command again to resume.
"""

import argparse
import hashlib
import json
import shlex
import signal
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
from harness import Result, Settings

from drqn.cli.flags import parse_raw_flags
from drqn.commands.resolve import resolve_new_run_config
from drqn.config import Config
from drqn.config.loading import parse_values
from drqn.envs import atari_names
from drqn.errors import BadInput, suggest_match
from drqn.registry import NETWORK_KINDS
from drqn.reports.aggregation import aggregate_scores
from drqn.reports.groups import NON_LEARNING_SETTINGS
from drqn.reports.runs import read_run
from drqn.reports.settings import normalize_settings
from drqn.reports.tables import ATARI_5_COLUMNS
from drqn.scores import (
    ATARI_5_WEIGHTS,
    STANDARD_EPISODE_FRAMES,
    compute_atari_5,
    compute_confidence_interval,
    load_published_scores,
    normalize_score,
)
from drqn.storage.files import write_atomically
from drqn.storage.run_directories import SETTINGS_FILE

PROTOCOL = {"gym": "gym", "sticky_actions": 0.25, "auto_fire": False}
RESERVED_SETTINGS = (*PROTOCOL, "env_name", "seed", "run_name", "model_dir", "log_dir", "train", "restore", "net_path")
PLAY_SETTINGS = ("device", "threads", "cnn_format", *NETWORK_KINDS)  # Passed to the evaluation too.
EVALUATION_SEED_OFFSET = 1_000_000
MISSING_VALUE_TEXT = "–"


class Trial(NamedTuple):
    rom: str
    settings: Settings  # The flags of its training command.
    config: Config

    @property
    def run_directory(self) -> Path:
        return Path(self.settings["model_dir"], self.settings["run_name"])


class TrialResult(NamedTuple):
    scores: list[float]  # Of the evaluation episodes.
    steps: int
    seconds: float  # Of training, over all resumes.


def parse_games(text: str) -> list[str]:
    """Returns ROM ids. An item of `text` is a game, or the name of an Atari-5 subset."""
    roms = []
    for name in harness.parse_names(text):
        if name in ATARI_5_WEIGHTS:
            roms += ATARI_5_WEIGHTS[name]
        elif parsed_name := atari_names.parse_name(name):
            roms.append(parsed_name.rom)
        else:
            hint = suggest_match(name, [*ATARI_5_WEIGHTS, *atari_names.list_titles()])
            raise argparse.ArgumentTypeError(f"{name!r} is not test, validation or an Atari game.{hint}")
    return list(dict.fromkeys(roms))


def create_trial(rom: str, seed: int, flags: Mapping[str, str], directory: Path) -> Trial:
    """Raises BadInput if `flags` are invalid, or if the existing run has other learning settings."""
    if reserved_names := [name for name in flags if name in RESERVED_SETTINGS]:
        raise BadInput(f"--{reserved_names[0]} is set by this benchmark. Remove it; -h lists the benchmark's flags.")
    title = atari_names.get_title(rom)
    settings = {**flags, **PROTOCOL, "env_name": title, "seed": seed, "run_name": f"{title}-{seed}"}
    settings |= harness.get_directory_settings(directory)
    config = resolve_new_run_config(parse_values({name: str(value) for name, value in settings.items()}))
    trial = Trial(rom, settings, config)
    if (settings_path := trial.run_directory / SETTINGS_FILE).exists():
        saved = normalize_settings(json.loads(settings_path.read_bytes()))
        for name, value in normalize_settings(json.loads(json.dumps(config.get_model_settings()))).items():
            if name not in NON_LEARNING_SETTINGS and saved.get(name) != value:
                raise BadInput(
                    f"{trial.run_directory} was trained with {name}={saved.get(name)}, but this command has "
                    f"{name}={value}. Repeat the original flags, or choose another --directory."
                )
    return trial


def run_interruptibly(settings: Settings) -> Result:
    """Shows the command's progress. Forwards SIGINT and SIGTERM to it, and exits after it has saved a checkpoint."""
    received_signals = []

    def forward_signal(number: int, frame: object) -> None:
        received_signals.append(number)
        if sys.platform != "win32":  # There, the console has already sent Ctrl-C to the subprocess.
            process.send_signal(number)

    with subprocess.Popen(harness.build_command(settings), stdout=subprocess.PIPE) as process:
        handlers = {number: signal.signal(number, forward_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        output = process.communicate()[0]
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received_signals or process.returncode:
        harness.print_progress("The benchmark is incomplete. Run the same command again to resume it.")
        sys.exit(128 + received_signals[0] if received_signals else process.returncode)
    return json.loads(output)


def run_trial(trial: Trial, episode_count: int) -> TrialResult:
    """Trains until the run is finished. An evaluation is reused while the model and the protocol are unchanged."""
    training_result = run_interruptibly(trial.settings)
    protocol = {
        **PROTOCOL,
        "random_start": 0,
        "max_steps": STANDARD_EPISODE_FRAMES // trial.config.frame_skip,
        "episodes": episode_count,
        "play_epsilon": trial.config.play_epsilon,
        "seed": EVALUATION_SEED_OFFSET + trial.settings["seed"],
    }
    if trial.config.is_on_policy:
        protocol["play_sampling"] = trial.config.play_sampling
    cache_key = protocol | {"model_sha256": hashlib.sha256(Path(training_result["model"]).read_bytes()).hexdigest()}
    cache_path = trial.run_directory / "benchmark.json"
    evaluation = json.loads(cache_path.read_bytes()) if cache_path.exists() else {}
    if evaluation.get("key") != cache_key:
        settings = {name: value for name, value in trial.settings.items() if name in PLAY_SETTINGS}
        settings |= {"train": False, "render": False, "net_path": training_result["model"]}
        evaluation = {"key": cache_key, "scores": run_interruptibly(settings | protocol)["scores"]}
        write_atomically(cache_path, json.dumps(evaluation, indent=1).encode())
    return TrialResult(evaluation["scores"], training_result["steps"], read_run(trial.run_directory).seconds)


def format_score(score: float) -> str:
    return f"{score:z,.1f}" if abs(score) < 100 else f"{score:,.0f}"


def format_interval(interval: Sequence[float] | None) -> str:
    return " to ".join(map(format_score, interval)) if interval else MISSING_VALUE_TEXT


def format_results(results_by_rom: Mapping[str, Sequence[TrialResult]]) -> str:
    """Returns a Markdown table with a row per game, and per Atari-5 subset whose games all have results."""
    published = load_published_scores()
    agents = list(next(iter(published.values())))
    columns = ["Game", "Mean", "95% interval", "Seeds", "Human-normalized", "Steps", "Training minutes", *agents]
    rows, normalized_scores = [], {}
    for rom, results in results_by_rom.items():
        seed_means = [statistics.fmean(result.scores) for result in results]
        interval = compute_confidence_interval(seed_means if len(results) > 1 else results[0].scores)
        if normalize_score(rom, 0) is not None:
            normalized_scores[rom] = np.array([normalize_score(rom, mean) for mean in seed_means])
        rows.append(
            [
                atari_names.get_title(rom),
                format_score(statistics.fmean(seed_means)),
                format_interval(interval) + " (episodes)" * bool(interval and len(results) == 1),
                str(len(results)),
                f"{normalized_scores[rom].mean():z,.0%}" if rom in normalized_scores else MISSING_VALUE_TEXT,
                f"{statistics.fmean(result.steps for result in results):,.0f}",
                f"{statistics.fmean(result.seconds for result in results) / 60:,.1f}",
                *(format_score(published[rom][agent]) if rom in published else MISSING_VALUE_TEXT for agent in agents),
            ]
        )
    for subset, weights in ATARI_5_WEIGHTS.items():
        if weights.keys() <= normalized_scores.keys():
            scores_by_game = [normalized_scores[rom] for rom in weights]
            score, interval = aggregate_scores({}, scores_by_game, list(weights)).atari_5[subset]
            published_scores = (
                compute_atari_5(subset, {rom: normalize_score(rom, published[rom][agent]) for rom in weights})
                for agent in agents
            )
            rows.append(
                [
                    f"**{ATARI_5_COLUMNS[subset]}**",
                    f"**{format_score(100 * score)}**",
                    format_interval(interval and [100 * bound for bound in interval]),
                    str(min(map(len, scores_by_game))),
                    *[""] * 3,
                    *(format_score(100 * published_score) for published_score in published_scores),
                ]
            )
    return "\n".join([harness.format_header(columns), *map(harness.format_row, rows)])


def describe_protocol(config: Config, episode_count: int) -> str:
    return (
        f"A run's score is the mean of {episode_count} episodes of its last model, from a new seed: sticky actions "
        f"{config.sticky_actions:g}, at most {STANDARD_EPISODE_FRAMES:,} frames, frame skip {config.frame_skip}, "
        f"flicker {config.flicker:g}, epsilon {config.play_epsilon:g}, and no automatic FIRE or no-op starts. "
        f"Training {'treats' if config.life_ends_return else 'does not treat'} a lost life as terminal.\n\n"
        "A game's interval is Student's t over its seeds, or over the episodes of a single seed. Atari-5 (Aitchison et "
        "al., ICML 2023) is in percent, with a bootstrap interval over the seeds. The published scores are from "
        "Dopamine's runs after the stated number of steps, which do not treat a lost life as terminal."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--games", type=parse_games, default="test", help="test (default), validation, or A,B,...")
    parser.add_argument("--seeds", type=harness.parse_seeds, default="1,2,3", help="(default: %(default)s)")
    parser.add_argument("--episodes", type=harness.parse_positive_int, default=30, help="per evaluation (default: 30)")
    parser.add_argument("--directory", type=Path, default="atari5", help="for the runs and results (default: atari5)")
    options, training_arguments = parser.parse_known_args()
    directory = options.directory.expanduser()
    try:
        flags = parse_raw_flags(training_arguments, parser.prog, "", {})
        # Ordered by seed, so that the first seeds already give a complete table.
        trials = [create_trial(rom, seed, flags, directory) for seed in options.seeds for rom in options.games]
    except BadInput as error:
        parser.error(str(error))
    results_by_rom = defaultdict(list)
    for number, trial in enumerate(trials, start=1):
        harness.print_progress(f"Run {number} of {len(trials)}: {trial.run_directory.name}")
        results_by_rom[trial.rom].append(run_trial(trial, options.episodes))
        paragraphs = [
            f"Training flags: `{shlex.join(training_arguments) or 'none'}`. Runs: {number} of {len(trials)}.",
            format_results(results_by_rom),
            describe_protocol(trial.config, options.episodes),
        ]
        document = "\n\n".join(paragraphs) + "\n"
        write_atomically(directory / "results.md", document.encode(errors="replace"))
    print(document, end="")


if __name__ == "__main__":
    main()

"""Constructs a built-in or custom component from the values that its constructor names."""

import contextlib
import random
import re
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from drqn import registry
from drqn.commands import contracts
from drqn.config import Config
from drqn.errors import BadInput
from drqn.losses.q_targets import QTarget
from drqn.losses.terms import IntrinsicReward, LossTerm
from drqn.networks.cores import Core
from drqn.networks.encoders import Encoder
from drqn.networks.heads import Head
from drqn.networks.weights import Component
from drqn.runtime.seeding import draw_seed

BASE_CLASSES = {
    "encoder": Encoder,
    "core": Core,
    "head": Head,
    "q_target": QTarget,
    "loss_terms": LossTerm,
    "intrinsic_reward": IntrinsicReward,
}
VALIDATORS = {  # A Q-target validates itself.
    "encoder": contracts.validate_encoder,
    "core": contracts.validate_core,
    "head": contracts.validate_head,
    "loss_terms": contracts.validate_loss_term,
    "intrinsic_reward": contracts.validate_intrinsic_reward,
}
# Only the component applies these settings, so it is an error to pass one that its constructor does not take.
COMPONENT_SETTINGS = {
    "encoder": ("conv_layers", "dense_layers"),
    "head": ("dueling", "value_bins", "value_limit", "huber_delta", "value_mean_transformed"),
    "q_target": ("double_q", "td_lambda", "action_gap"),
}


def create_component(config: Config, kind: str, name: str, **values: Any) -> Any:
    """The constructor may name any of `values`, and the `COMPONENT_SETTINGS` of its kind."""
    settings = vars(config) | {
        "dense_layers": config.dense_sizes,
        "value_limit": config.effective_value_limit,
        "action_gap": config.get_schedule("action_gap_schedule").maximum,
    }
    available = {setting: settings[setting] for setting in COMPONENT_SETTINGS.get(kind, ())} | values
    factory, flag = registry.load_factory(kind, name), f"--{kind}={name}"
    with report_component_errors(flag, registry.is_custom(name)):
        arguments = registry.select_arguments(factory, available)
        component = factory(**arguments)
    if not isinstance(component, base_class := BASE_CLASSES[kind]):
        raise BadInput(
            f"{flag} returned a {type(component).__name__}. "
            f"It must be a subclass of drqn.components.{base_class.__name__}."
        )
    for setting in COMPONENT_SETTINGS.get(kind, ()) if getattr(config, kind) == name else ():
        if setting not in arguments and (unused := {setting, f"{setting}_schedule"} & config.explicit_names):
            raise BadInput(f"--{min(unused)} has no effect: {flag} has no unbound parameter {setting}. Remove it.")
    if validate := VALIDATORS.get(kind):
        with report_component_errors(flag, registry.is_custom(name)):
            validate(component, values)
            contracts.validate_variables(cast(Component, component))
    return component


@contextlib.contextmanager
def report_component_errors(flags: str, is_custom: bool = True) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if not is_custom or isinstance(error, BadInput):
            raise
        raise BadInput(f"{flags} raised {_describe_error(error)}. See docs/extending.md.") from error


def _describe_error(error: Exception) -> str:
    """Formats `error` on one line, without terminal colors, and with the last source line outside the libraries."""
    message = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split()).removesuffix(".")
    library_directories = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(library_directories)
    ]
    location = f" at {frames[-1].filename}:{frames[-1].lineno} in {frames[-1].name}" if frames else ""
    return f"{type(error).__name__}{location}: {message or 'no message'}"


@contextlib.contextmanager
def seed_keras_initializers(rng: np.random.Generator) -> Iterator[None]:
    """A Keras initializer without a seed draws one from `random`. The host program's state is restored afterwards."""
    host_state = random.getstate()
    random.seed(draw_seed(rng.spawn(1)[0]))
    try:
        yield
    finally:
        random.setstate(host_state)

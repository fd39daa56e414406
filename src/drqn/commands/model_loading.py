"""Builds a network with a saved model's weights: to play it, or to warm-start a run."""

import dataclasses

import numpy as np

from drqn.commands.builder import Builder
from drqn.envs.factory import get_env_id
from drqn.errors import BadInput
from drqn.networks.network import Network
from drqn.networks.weights import assign_weights, read_weights
from drqn.runtime.console import print_message
from drqn.runtime.seeding import Purpose, create_rng
from drqn.storage.model_file import SavedModel, report_model_errors


def load_network(builder: Builder, model: SavedModel) -> Network:
    network = dataclasses.replace(builder, spec=model.spec).build_network()
    with report_model_errors(model.path):
        try:
            arrays = model.read_weights(getattr(network.encoder, "model", None))
            assign_weights(network.get_named_weights(), arrays)
        except ValueError as error:
            if custom := "torso" * builder.config.own_torso or builder.config.format_custom_components():
                raise BadInput(f"Its weights do not fit this {custom}: {error!s:.200}. Pass the same layers.") from None
            raise
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise BadInput(f"{model.path} has weights that are not finite: its training diverged. Use an earlier model.")
    return network


def create_initial_network(builder: Builder, source: SavedModel | None) -> Network:
    """Builds a new network. With a `source`, warm-starts it from that model."""
    config, spec = builder.config, builder.spec
    network = builder.build_network(create_rng(config.seed, Purpose.WEIGHTS))
    if not source:
        return network
    for name, is_equal in (
        ("Observation", source.spec.observation_specs == spec.observation_specs),
        ("Grid", source.spec.grid_value_counts == spec.grid_value_counts),
        ("Action", source.spec.is_continuous == spec.is_continuous),
    ):
        if not is_equal:
            raise BadInput(
                f"{name} spec mismatch: --net_path={source.path} expects {source.spec}, but "
                f"--env_name={config.env_name} provides {spec}. Remove --net_path to train from scratch."
            )

    weights, arrays = network.get_named_weights(), read_weights(load_network(builder, source).get_named_weights())
    skipped_keys = set()
    if source.matches_spec(spec):
        print_message(f"Starting from the weights of {source.path}.")
        if config.value_bins and (old_limit := source.settings["value_limit"]) != config.effective_value_limit:
            print_message(
                f"value_limit changes from {old_limit:g} to {config.effective_value_limit:g}, which rescales the "
                f"model's Q-values until it has trained again. --value_limit={old_limit:g} keeps them."
            )
    else:
        print_message(f"Starting from the weights of {source.path}, with a new head: the actions differ.")
        skipped_keys = {key for key, weight in weights.items() if tuple(weight.shape) != arrays[key].shape}
        skipped_keys |= set(network.list_action_dependent_keys())
    if get_env_id(source.settings.get("env_name", config.env_name)) != get_env_id(config.env_name):
        skipped_keys |= {key for key in weights if "preprocessor/" in key}  # They will be measured again.
    for key in weights.keys() - skipped_keys:
        weights[key].assign(arrays[key])
    return network

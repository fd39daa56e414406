"""Loads a model for use from Python."""

from typing import TYPE_CHECKING, Any

from drqn.commands.resolve import resolve_load_config
from drqn.config.loading import Values
from drqn.runtime.device import start_device
from drqn.storage.models import open_model

if TYPE_CHECKING:
    from drqn.commands.model import Model


def load(overrides: Values, keras_encoder: Any = None) -> "Model":
    saved_model = open_model(overrides["net_path"])
    config = resolve_load_config(overrides, saved_model)
    device = start_device(config.device, config.cnn_format)
    from drqn.commands.builder import Builder
    from drqn.commands.model import Model
    from drqn.commands.model_loading import load_network

    builder = Builder(config, saved_model.spec, device, keras_encoder)
    return Model(load_network(builder, saved_model), builder)

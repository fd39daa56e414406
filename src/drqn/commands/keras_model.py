"""Importing this lets `keras.saving.load_model` open a model file. `drqn.load` does not use it."""

from typing import Any

import keras
import numpy as np

from drqn.commands.builder import Builder
from drqn.commands.resolve import validate_code_overrides
from drqn.config import Config
from drqn.config.loading import parse_values
from drqn.networks.weights import assign_weights
from drqn.specs import EnvSpec


@keras.saving.register_keras_serializable("drqn")
class SavedNetwork(keras.Model):
    def __init__(self, settings: dict[str, Any], spec: dict[str, Any]) -> None:
        super().__init__(autocast=False)
        values = parse_values(settings)
        validate_code_overrides(values | {"train": False, "env_name": ""}, overrides={})
        network = Builder(Config(**values), EnvSpec.from_json(spec)).build_network()
        self.get_network = lambda: network  # As an attribute, Keras would look for its weights under other paths.
        self.built = True

    def load_own_variables(self, store: Any) -> None:
        weights = self.get_network().get_named_weights()
        assign_weights(weights, {key: np.asarray(store[key]) for key in weights})

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        return self.get_network()(*arguments, **keywords)

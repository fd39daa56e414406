"""Builds networks, actors and agents from the settings. No component sees `Config`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from drqn import registry
from drqn.agents.action_selection import ActionSelector, CategoricalSelector, GaussianSelector
from drqn.agents.exploration import EpsilonGreedy, RepeatedActionExploration
from drqn.agents.network_actors import NetworkActor, StepFunction, create_network_actor
from drqn.commands.components import create_component, report_component_errors, seed_keras_initializers
from drqn.commands.layouts import create_network_layout
from drqn.config import Config
from drqn.errors import BadInput
from drqn.networks.actor_critic import ActorCritic
from drqn.networks.cores import Core, StackedCore
from drqn.networks.encoders import Encoder, KerasEncoder
from drqn.networks.heads import Head, LinearHead
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.layout import NetworkLayout
from drqn.networks.network import Network
from drqn.networks.preprocessing import Preprocessor
from drqn.runtime.device import Device
from drqn.runtime.seeding import Purpose, create_rng
from drqn.specs import EnvSpec


@dataclasses.dataclass(frozen=True)
class Builder:
    config: Config
    spec: EnvSpec
    device: Device = dataclasses.field(default_factory=Device)
    torso: Any = None  # The user's Keras model.
    preprocessor_type: type[Preprocessor] = Preprocessor

    def build_network(self, rng: np.random.Generator | None = None) -> Network:
        """`rng` seeds the initial weights. It is not needed if they will be overwritten."""
        config, rng = self.config, rng or np.random.default_rng(0)
        with tf.device(self.device.name), seed_keras_initializers(rng):
            network: Network
            if config.has_policy:
                network = self._build_actor_critic(rng)
            else:
                network = Network(**self._build_parts(rng, self._build_q_head))
            if flags := config.format_custom_components(*registry.NETWORK_KINDS):
                with report_component_errors(flags):
                    StepFunction(network, self.device)  # Tracing creates the variables of lazily built layers.
        return network

    def build_layer_factory(self, rng: np.random.Generator) -> LayerFactory:
        return LayerFactory(rng, self.device, self.config.initializer, self.config.layer_norm, self.config.noisy)

    def build_selector(self, is_stochastic: bool) -> ActionSelector:
        """`is_stochastic` applies only to a policy."""
        if not self.config.has_policy:
            return ActionSelector()
        return (GaussianSelector if self.spec.is_continuous else CategoricalSelector)(is_stochastic)

    def build_training_actor(self, network: Network) -> NetworkActor:
        config = self.config
        # Custom layers may not compile under XLA.
        supports_xla = not (config.own_torso or config.format_custom_components(*registry.NETWORK_KINDS))
        is_inline = supports_xla and not config.is_on_policy
        step_function = StepFunction(network, self.device, config.num_envs, config.noisy, is_inline)
        rng = create_rng(config.seed, Purpose.EXPLORATION)
        actor = create_network_actor(step_function, self.build_selector(is_stochastic=True), config.num_envs, rng)
        actor.exploration = EpsilonGreedy(config.num_envs, config.epsilon_spread)
        if config.epsilon_hold > 1:
            actor.exploration = RepeatedActionExploration(config.epsilon_hold, config.num_envs, config.epsilon_spread)
        return actor

    def build_actor_factory(self, network: Network) -> Callable[[int, np.random.Generator], NetworkActor]:
        """For play and evaluation, with any number of environments. The network is traced at the first use."""
        get_step_function = functools.cache(lambda: StepFunction(network, self.device))
        selector = self.build_selector(self.config.is_on_policy and self.config.play_sampling)
        return lambda env_count, rng: create_network_actor(get_step_function(), selector, env_count, rng)

    def _build_actor_critic(self, rng: np.random.Generator) -> ActorCritic:
        config, action_count = self.config, self.spec.action_count
        critics_take_action = config.agent_spec.critic == "action"
        output_size = action_count + (not config.critic_count)
        parts = self._build_parts(rng, lambda input_size, layers: LinearHead(input_size, output_size, layers))
        critics = [
            Network(
                **self._build_parts(
                    rng,
                    lambda input_size, layers: LinearHead(input_size, 1, layers),
                    action_count * critics_take_action,
                )
            )
            for _ in range(config.critic_count)
        ]
        return ActorCritic(critics, critics_take_action, config.action_noise, **parts)

    def _build_parts(
        self, rng: np.random.Generator, build_head: Callable[[int, LayerFactory], Head], critic_action_size: int = 0
    ) -> dict[str, Any]:
        """The arguments of `Network`. The order of construction determines which seed each layer gets."""
        config, spec, layers = self.config, self.spec, self.build_layer_factory(rng)
        layout = create_network_layout(config, spec.frame_layout, spec.vector_size, spec.action_count)
        encoder = self._build_encoder(layout, layers)
        layout = dataclasses.replace(layout, encoder_size=encoder.output_size, critic_action_size=critic_action_size)
        core = self._build_core(layout, layers)
        auxiliary_heads = {}
        if layout.next_frame_size:
            next_frame_head = layers.create_output_layer(layout.core_size, layout.next_frame_size, allow_noise=False)
            auxiliary_heads["next_frame"] = next_frame_head
        return {
            "spec": spec,
            "stack_size": config.stack_size,
            "preprocessor": self.preprocessor_type(
                spec,
                self.device,
                config.center_input,
                config.frame_differences,
                config.is_on_policy,
                config.standardize_grid,
            ),
            "encoder": encoder,
            "core": core,
            "auxiliary_heads": auxiliary_heads,
            "hidden": layers.create_mlp(layout.hidden_input_size, layout.hidden_sizes),
            "head": build_head(layout.head_input_size, layers),
            "core_bypass": config.lstm_bypass,
            "uses_previous_action": config.action_input,
            "uses_previous_reward": config.reward_input,
            "skips_blank_frames": config.skip_blank_frames,
            # Omitting blank frames from the batch is faster only if there are many.
            "requires_static_shapes": self.device.use_xla or not config.flicker,
        }

    def _build_encoder(self, layout: NetworkLayout, layers: LayerFactory) -> Encoder:
        if self.torso is not None:
            return KerasEncoder(self.torso, layout.image_shape, layout.vector_size, layout.dense_sizes, layers)
        name = self.config.encoder
        if name == "auto":
            name = "conv" if layout.image_shape else "dense"
        if name == "conv" and not layout.image_shape:
            raise BadInput(f"--encoder=conv needs image observations, but the environment has {self.spec}. Remove it.")
        shapes = {"image_shape": layout.image_shape, "vector_size": layout.vector_size}
        return create_component(self.config, "encoder", name, conv_layers=layout.conv_specs, layers=layers, **shapes)

    def _build_core(self, layout: NetworkLayout, layers: LayerFactory) -> Core | None:
        cores = [
            create_component(
                self.config,
                "core",
                self.config.core,
                input_size=input_size,
                units=layout.core_size,
                previous_action_size=0 if index else layout.previous_action_size,
                layers=layers,
            )
            for index, input_size in enumerate(layout.core_input_sizes)
        ]
        return StackedCore(cores) if cores else None

    def _build_q_head(self, input_size: int, layers: LayerFactory) -> Head:
        name = self.config.head
        if name == "auto":
            name = "histogram" if self.config.value_bins else "scalar"
        sizes = {"input_size": input_size, "action_count": self.spec.action_count}
        return create_component(self.config, "head", name, layers=layers, **sizes)

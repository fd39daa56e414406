"""Small networks and agents, built from settings by the same builder as in training."""

import numpy as np
import tensorflow as tf
from run_helpers import TINY_SETTINGS
from stub_envs import EndlessEnv

from drqn.commands.builder import Builder
from drqn.commands.env_options import create_env_options
from drqn.commands.layouts import get_replay_columns
from drqn.commands.updaters import build_agent
from drqn.config import Config
from drqn.config.loading import parse_values
from drqn.replay.buffer import ReplayBuffer
from drqn.runtime.device import Device
from drqn.specs import EnvSpec

CPU = Device()
IMAGE_SPEC = EnvSpec((8, 8), ("A", "B", "C"))
VECTOR_SPEC = EnvSpec((0, 0), ("A", "B"), vector_size=3)
CONTINUOUS_SPEC = EnvSpec((0, 0), ("A",), vector_size=3, action_bounds=((-2, 6),))

DRQN = {"network_type": "drqn"}
DDPG = {"agent": "ddpg", "spec": CONTINUOUS_SPEC, "head_layers": "4"}
Q_EXTENSIONS = {"dueling": True, "layer_norm": True, "center_input": True, "head_layers": "8", "double_q": True}
Q_EXTENSIONS |= {"n_step": 3, "value_bins": 11, "action_gap": 0.5}
DRQN_EXTENSIONS = {"action_input": True, "lstm_bypass": True, "skip_blank_frames": True, "next_frame_loss": 0.1}


def create_builder(spec=IMAGE_SPEC, device=CPU, **settings):
    return Builder(Config(**parse_values(TINY_SETTINGS | {"conv_layers": "8x4x2,4x2x1"} | settings)), spec, device)


def build_network(**settings):
    return create_builder(**settings).build_network()


def create_random_frames(*shape):
    return np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)


def fill_weights(network, values):
    """Broadcasts each of `values` to the weight with that storage key."""
    weights = network.get_named_weights()
    for key, value in values.items():
        weights[key].assign(np.broadcast_to(np.float32(value), weights[key].shape))


def set_constant_outputs(network, outputs, head_key="head"):
    fill_weights(network, {f"{head_key}/kernel": 0, f"{head_key}/bias": outputs})


def flatten_weights(network):
    return np.concatenate([weight.ravel() for weight in network.get_weights()])


class AgentHarness:
    """Calls an agent's learner with batches that a test specifies."""

    def __init__(self, has_demonstrations=False, **settings):
        self.builder = create_builder(**settings)
        self.config, self.spec = self.builder.config, self.builder.spec
        self.network = self.builder.build_network()
        self.columns = get_replay_columns(self.config, self.spec)
        self.replay = ReplayBuffer(self.config.replay_capacity, self.config.num_envs, self.columns)
        demonstrations = None
        if has_demonstrations:
            demonstrations = ReplayBuffer(20, 1, self.columns)
            demonstrations.write(0, self.create_timesteps(20, 1))
        self.agent = build_agent(self.builder, self.network, self.replay, demonstrations)
        self.learner = self.agent.learner

    def create_timesteps(self, *shape):
        """Random observations, actions and rewards within one episode, as [time, batch] arrays."""
        rng = np.random.default_rng(2)
        timesteps = {name: np.zeros((*shape, *spec.shape), spec.dtype) for name, spec in self.columns.items()}
        if self.spec.has_frames:
            timesteps["frame"] = create_random_frames(*timesteps["frame"].shape)
        if self.spec.vector_size:
            timesteps["vector"][:] = rng.normal(size=timesteps["vector"].shape)
        timesteps["action"][:] = self.spec.sample_actions(np.prod(shape), rng).reshape(timesteps["action"].shape)
        timesteps["reward"][:] = rng.uniform(-1, 1, shape)
        timesteps["discount"][:] = 1
        return timesteps

    def create_batch(self):
        length, batch_size = self.config.sequence_length, self.config.batch_size
        return self.create_timesteps(length, batch_size) | {
            "valid_mask": np.ones((length - 1, batch_size), bool),
            "weight": np.ones(batch_size, np.float32),
            "noise_seeds": np.array([1, 2], np.int32),
        }

    def get_hyperparameters(self, steps=0):
        return tf.constant(self.agent.schedules.get_hyperparameters(steps).to_array())

    def compute_gradients(self, batch, steps=0):
        return self.learner.compute_gradients(self.learner.to_device(batch), self.get_hyperparameters(steps))

    def compute_loss(self, batch):
        return self.compute_gradients(batch).metrics["average_loss"].numpy()

    def apply_gradients(self, result):
        self.learner.apply_gradients(result, self.get_hyperparameters())

    def train(self, steps, env_type=EndlessEnv):
        """Runs the training loop without loggers or files, and returns the stub env."""
        envs = env_type(create_env_options(self.config), self.config.num_envs, np.random.default_rng(0))
        envs.spec = self.spec
        try:
            self.agent.train(envs, steps)
        finally:
            self.agent.updater.close()
        return envs

"""Untrained models for any spaces, and the episodes that `predict` plays with them."""

import numpy as np
from gymnasium_envs import open_envs

from drqn.commands.builder import Builder
from drqn.config import Config
from drqn.config.loading import parse_values
from drqn.envs.observation_spaces import iterate_subspaces
from drqn.networks.weights import read_weights
from drqn.storage.model_file import write_model

SUFFIXES = ("", ".tflite", ".onnx")
SMALL_NETWORK = {"screen_height": 12, "screen_width": 10, "conv_layers": "4x3x2", "dense_layers": "16", "lstm_size": 8}


def write_random_model(path, create_env, **settings):
    """Every weight is random, so that each one affects the actions."""
    config = Config(**parse_values(SMALL_NETWORK | {"env_name": "CartPole-v1"} | settings))
    with open_envs(create_env, screen_height=config.screen_height, screen_width=config.screen_width) as envs:
        spec = envs.spec
    rng = np.random.default_rng(0)
    weights = read_weights(Builder(config, spec).build_network(rng).get_named_weights())
    for key, array in weights.items():
        if "kernel" in key:
            weights[key] = np.float32(rng.normal(size=array.shape) * array.std() * (20 if "head" in key else 2))
        else:
            weights[key] = np.float32(array + rng.normal(size=array.shape) / 20)
    write_model(path, weights, config.get_model_settings(), spec)


def record_episode(model, env, seed=0):
    """Returns the inputs of an export as [time, ...] arrays, with their documented names and types, and the actions."""
    (observation, info), state, has_ended, steps, actions = env.reset(seed=seed), None, False, [], []
    reward = 5.0  # It must be ignored at the first step.
    while not has_ended:
        inputs = {"action_mask": np.asarray(info["action_mask"], bool)} if "action_mask" in info else {}
        action, state = model.predict(observation, state, action_masks=inputs.get("action_mask"), reward=reward)
        if model.config.reward_input:
            inputs["reward"] = reward
        for path, _ in iterate_subspaces(env.observation_space):
            value = observation
            for key in path:
                value = value[key]
            if not isinstance(value, str):
                inputs["_".join(map(str, ("observation", *path)))] = np.array(value)
        steps.append(inputs)
        actions.append(action)
        observation, reward, terminated, truncated, info = env.step(action)
        has_ended = terminated or truncated
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}, np.array(actions)


def cast_inputs(episode, export_result):
    return {name: array.astype(export_result.inputs[name].split()[0]) for name, array in episode.items()}

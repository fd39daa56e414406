"""Vectorized Atari, Retro and Gymnasium environments. Does not import TensorFlow."""

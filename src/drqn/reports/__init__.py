"""Compares runs using only their settings and CSV logs. Does not import TensorFlow."""

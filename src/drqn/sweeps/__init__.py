"""Expands a grid of settings into trials, and trains each trial as a Ray task."""

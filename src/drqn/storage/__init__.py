"""Persistent storage: run directories, model files, checkpoints, logs and demonstration files."""

"""Declares, parses, merges and validates the settings."""

from drqn.config.settings import Config

__all__ = ["Config"]

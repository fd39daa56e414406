"""Returns, Q-targets and loss terms."""

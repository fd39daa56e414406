"""The training loop, actors, updaters, and each agent's learner."""

"""Observes the resolved config of training runs."""

from drqn.commands import updaters


def record_configs(monkeypatch):
    """Returns a list that collects the Config of every agent that is built."""
    configs, original_build_agent = [], updaters.build_agent

    def record_and_build(builder, *arguments):
        configs.append(builder.config)
        return original_build_agent(builder, *arguments)

    monkeypatch.setattr(updaters, "build_agent", record_and_build)
    return configs

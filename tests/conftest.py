import pytest

from drqn.runtime import device

device.start_device("cpu")  # Before any test module imports TensorFlow.


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    """Each test has an empty working directory and no display."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)


@pytest.fixture
def use_env(monkeypatch):
    """Replaces the emulator with `env_type`. The returned list collects every instance that is then created."""

    def install_stub(env_type, **arguments):
        instances = []

        def create_envs(options, count, rng, render_frames=False):
            instances.append(env_type(options, count, rng, **arguments))
            return instances[-1]

        for module in ("train", "play", "training_run"):
            monkeypatch.setattr(f"drqn.commands.{module}.create_envs", create_envs)
        return instances

    return install_stub


@pytest.fixture
def agents(monkeypatch):
    """Collects every agent whose `train` is called."""
    from drqn.agents.base import BaseAgent

    instances, original_train = [], BaseAgent.train

    def record_and_train(agent, *arguments):
        instances.append(agent)
        original_train(agent, *arguments)

    monkeypatch.setattr(BaseAgent, "train", record_and_train)
    return instances


@pytest.fixture
def eager_execution(monkeypatch):
    """Disables tracing and XLA, which cost far more than a few eager calls of a small network."""
    import tensorflow as tf

    class EagerFunction:
        def __init__(self, function):
            self._function = function
            self.graph = tf.Graph()

        def __call__(self, *arguments, **keywords):
            return self._function(*arguments, **keywords)

        def get_concrete_function(self, *arguments, **keywords):
            return self

    original_function = tf.function

    def create_function(function=None, *arguments, **options):
        if getattr(function, "__module__", "").startswith("drqn."):
            return EagerFunction(function)
        return original_function(function, *arguments, **options)  # Keras calls it too.

    monkeypatch.setattr(tf, "function", create_function)

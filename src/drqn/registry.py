"""Finds components by name: built-in ones, `MODULE:NAME` references, and classes passed from Python. No TensorFlow."""

import contextlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from drqn.errors import BadInput

# By the setting that selects them. A new built-in component is one file and one entry here.
COMPONENTS: dict[str, dict[str, str]] = {
    "encoder": {
        "conv": "drqn.networks.encoders:ConvEncoder",
        "dense": "drqn.networks.encoders:DenseEncoder",
    },
    "core": {
        "lstm": "drqn.networks.cores:LSTMCore",
        "gru": "drqn.networks.cores:GRUCore",
        "lru": "drqn.networks.lru:LRUCore",
    },
    "head": {
        "scalar": "drqn.networks.heads:ScalarHead",
        "histogram": "drqn.networks.heads:HistogramHead",
    },
    "q_target": {
        "n_step": "drqn.losses.q_targets:NStepTarget",
        "lambda": "drqn.losses.q_targets:LambdaTarget",
    },
    "loss_terms": {},
    "intrinsic_reward": {},
}
NETWORK_KINDS = ("encoder", "core", "head")  # Play needs only these.

_python_factories: dict[str, Callable[..., Any]] = {}


def is_custom(name: str) -> bool:
    """Whether `name` refers to code outside the package, which a saved file must never import."""
    return bool(re.fullmatch(r"[\w.]+:\S+", name))


def find_custom_components(settings: Mapping[str, Any], kinds: Iterable[str] = COMPONENTS) -> dict[str, list[str]]:
    """The component names of each setting in `kinds` that refers to custom code."""
    values = {kind: settings[kind] for kind in kinds if kind in settings}
    names = {kind: [value] if isinstance(value, str) else list(value) for kind, value in values.items()}
    return {kind: kind_names for kind, kind_names in names.items() if any(map(is_custom, kind_names))}


@contextlib.contextmanager
def register_factory(factory: Callable[..., Any], suffix: str = "") -> Iterator[str]:
    """Yields the `MODULE:NAME` under which `factory` is found until the context exits."""
    definition = getattr(factory, "func", factory)  # Of a functools.partial.
    name = f"{_get_module_name(definition)}:{getattr(definition, '__name__', type(definition).__name__)}{suffix}"
    while not suffix and _python_factories.get(name, factory) != factory:  # Two local definitions can share a name.
        name += "+"
    is_new = name not in _python_factories
    _python_factories.setdefault(name, factory)
    try:
        yield name
    finally:
        if is_new:
            del _python_factories[name]


def _get_module_name(definition: Any) -> str:
    """A script's is the name that imports it, so that a flag can name the components of the script's runs."""
    if definition.__module__ != "__main__":
        return definition.__module__
    main = sys.modules["__main__"]
    if not hasattr(main, "__file__"):  # A notebook or an interactive interpreter.
        return "__main__"
    return main.__spec__.name if main.__spec__ else re.sub(r"\W", "_", Path(str(main.__file__)).stem)


def load_factory(kind: str, name: str) -> Callable[..., Any]:
    if not is_custom(name):
        return pkgutil.resolve_name(COMPONENTS[kind][name])
    if name in _python_factories:
        return _python_factories[name]
    try:
        add_working_directory_to_path()
        factory = pkgutil.resolve_name(name)
    except Exception as error:  # The user's module may raise anything.
        raise BadInput(
            f"--{kind}={name} cannot be imported: {type(error).__name__}: {error}. "
            "Install the module, or run from its directory."
        ) from error
    if not callable(factory):
        raise BadInput(f"--{kind}={name} must name a class or a function, not a {type(factory).__name__}.")
    return factory


def add_working_directory_to_path() -> None:
    """An installed command does not search it for modules."""
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.append(directory)


def select_arguments(factory: Callable[..., Any], available: Mapping[str, Any]) -> dict[str, Any]:
    """The `available` values that `factory` names as parameters, except those that a partial has bound."""
    names = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return {name: value for name, value in available.items() if name in names}

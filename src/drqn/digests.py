"""Digests that identify a custom environment factory or encoder, and are equal across processes."""

import dis
import hashlib
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

DIGEST_LENGTH = 12
LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Keys of a Keras config that do not describe the architecture.
IGNORED_KERAS_KEYS = ("name", "seed", "shared_object_id", "build_config", "build_input_shape", "compile_config")
LAYER_REFERENCE_KEYS = ("keras_history", "input_layers", "output_layers")


def compute_digest(value: Any) -> str:
    """Hashes `value`. For a function, this covers its code, defaults, closure variables and referenced globals."""
    return _Hasher().hash_value(value)[:DIGEST_LENGTH]


def compute_encoder_digest(model: Any) -> str | None:
    """Hashes a Keras model's layers, graph and custom code, but not names or weights. None if it has no config."""
    try:
        config = model.get_config()
    except Exception:  # A custom model can raise any exception. Cloning it reports the error.
        return None
    # A config only names custom classes and functions.
    code = [
        (type(layer), getattr(layer, "function", None), getattr(layer, "activation", None))
        for layer in _iterate_layers(model)
    ]
    return compute_digest((_normalize_keras_config(config, {}), code))


def _iterate_layers(layer: Any) -> Iterator[Any]:
    yield layer
    for child in getattr(layer, "layers", ()):
        yield from _iterate_layers(child)


def _normalize_keras_config(value: Any, layer_indices: dict[str, int], is_reference: bool = False) -> Any:
    """Replaces references to layer names, which Keras numbers per process, with indices."""
    if isinstance(value, list | tuple):
        return [_normalize_keras_config(item, layer_indices, is_reference) for item in value]
    if not isinstance(value, dict):
        return layer_indices.get(value, value) if is_reference and isinstance(value, str) else value
    if value.get("class_name") == "__lambda__":  # Marshaled code, with its file name and line number.
        return None
    if "input_layers" in value:
        layer_indices = {layer["name"]: index for index, layer in enumerate(value["layers"])}
    return {
        key: _normalize_keras_config(item, layer_indices, is_reference or key in LAYER_REFERENCE_KEYS)
        for key, item in value.items()
        if key not in IGNORED_KERAS_KEYS
    }


class _Hasher:
    def __init__(self) -> None:
        self._visited: dict[int, tuple[Any, str]] = {}  # Holds each object, so that its id is not reused.

    def hash_value(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return _hash_bytes(repr(value).encode())
        if type(value) in (bytes, bytearray):
            return _hash_bytes(value)
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "cycle"
            try:
                hashes = [self.hash_value(part) for part in self._get_parts(value)]
            except Exception:  # An open file, a lock or a native handle has no state to compare.
                hashes = []
            self._visited[id(value)] = value, _hash_bytes(repr((type(value).__name__, hashes)).encode())
        return self._visited[id(value)][1]

    def _get_parts(self, value: Any) -> list[Any]:
        match value:
            case list() | tuple():
                return list(value)
            case set() | frozenset():
                return sorted(map(self.hash_value, value))
            case dict():
                return sorted(map(self.hash_value, value.items()))
            case types.ModuleType():
                return [value.__name__]
            case types.CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case type() | types.FunctionType() if _is_library(value.__module__) and "<" not in value.__qualname__:
                return [value.__module__, value.__qualname__]
            case types.FunctionType():
                closure = [cell.cell_contents for cell in value.__closure__ or ()]
                return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, _get_globals(value)]
            case types.MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case type():
                members = {name: item for name, item in vars(value).items() if name[:2] != "__" or callable(item)}
                return [value.__bases__, members]
            # Random state changes with use, and does not distinguish environments.
            case gymnasium.Space():
                return [type(value), {name: item for name, item in vars(value).items() if name != "_np_random"}]
            case np.random.Generator() | np.random.RandomState() | random.Random():
                return []
        reduced = value.__reduce_ex__(4)  # The pickle protocol covers partials, arrays, paths and plain instances.
        return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _get_globals(function: types.FunctionType) -> dict[str, Any]:
    """Returns the globals that `function` references, and the attributes it references on non-library modules."""
    instructions = [
        instruction for instruction in _iterate_instructions(function.__code__) if instruction.opcode in dis.hasname
    ]
    names = [instruction.argval for instruction in instructions]
    # An attribute such as self.seed must not select a global of the same name.
    global_names = [
        instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    referenced = {name: function.__globals__[name] for name in global_names if name in function.__globals__}
    for module in list(referenced.values()):
        if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
            referenced |= {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
    return referenced


def _iterate_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_instructions(constant)


def _is_library(module_name: str) -> bool:
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    is_installed = module_name in sys.builtin_module_names or path.startswith(LIBRARY_DIRECTORIES)
    return is_installed and module_name != "__main__"


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

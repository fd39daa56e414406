"""The value type of a setting that holds keyword arguments."""

import json
from typing import Any


class Keywords(dict[str, Any]):
    """JSON-serializable keyword arguments. Hashable like every other setting's value, so never modify an instance."""

    @classmethod
    def parse(cls, value: Any) -> "Keywords":
        """Takes a dict or JSON text. Raises ValueError or TypeError if a saved file could not store it."""
        if not isinstance(value, str):
            _validate_keys(value)
            value = json.dumps(value)
        if not isinstance(keywords := json.loads(value), dict):
            raise TypeError
        return cls(keywords)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __str__(self) -> str:
        return json.dumps(self, ensure_ascii=False)


def _validate_keys(value: Any) -> None:
    """JSON would silently convert other keys to strings."""
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise TypeError
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _validate_keys(item)

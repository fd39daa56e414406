"""The metadata of one setting, and the parser of its values from flags, files and Python."""

import dataclasses
import itertools
import math
import os
import re
import types
import typing
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from typing import Any

from drqn import registry
from drqn.config.keywords import Keywords
from drqn.errors import BadInput, suggest_match

MAX_NUMBER = 10**15
BOOLEAN_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
COMMA_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
DOT_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # 800.000 means 800 or 800,000, depending on the locale.


class Scope(Enum):
    """Where a setting is saved, and when it may differ from the saved value."""

    NETWORK = auto()  # Saved in the model. The weights depend on it, so it cannot change.
    RUN = auto()  # Saved in the model. Play and a warm start may change it, but a resume may not.
    FREE = auto()  # Saved in the model. Any command may change it.
    LOCAL = auto()  # Machine-specific, and saved in the checkpoint only. Any command may change it.
    COMMAND = auto()  # Specific to one command, and never saved.


@dataclasses.dataclass(frozen=True)
class Setting:
    group: str
    scope: Scope
    help: str
    low: float = 0
    high: float = MAX_NUMBER
    choices: tuple[str, ...] = ()
    is_path: bool = False
    is_component: bool = False  # It takes a name from the registry, or MODULE:NAME.
    is_code: bool = False  # It takes only MODULE:NAME.
    is_internal: bool = False  # Recorded by the program in saved files. It is not a flag.
    is_play_axis: bool = False  # It also takes a list, which is read as a tuple, and play evaluates each value.
    name: str = ""
    type: Any = None
    default: Any = None

    @property
    def is_optional(self) -> bool:
        return isinstance(self.type, types.UnionType)

    @property
    def kind(self) -> Any:
        """The type without its `| None`."""
        return typing.get_args(self.type)[0] if self.is_optional else self.type

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.kind) is tuple

    @property
    def allowed_values(self) -> str:
        """A description of the valid values, for error messages and the reference page."""
        if self.is_list:
            item_type = typing.get_args(self.kind)[0]
            return "a comma-separated list" + (
                "" if item_type is str and not self.is_code else f", each {self._describe_type(item_type)}"
            )
        return self._describe_type(self.kind) + ", or in play a comma-separated list" * self.is_play_axis

    def read(self, value: Any) -> Any:
        """Converts `value` to the setting's type. Raises BadInput if it is invalid."""
        normalized_text = value.strip().lower() if isinstance(value, str) else None
        if self.is_list and normalized_text == "none":
            return ()
        accepts_any_text = self.kind is str and not self.choices
        if self.is_optional and (value is None or (normalized_text in ("auto", "none") and not accepts_any_text)):
            return None
        try:
            if self.is_list:
                return tuple(self._parse_scalar(item, typing.get_args(self.kind)[0]) for item in _split_items(value))
            if self.is_play_axis and _is_sequence(value):
                return self._parse_axis(value)
            return self._parse_scalar(value, self.kind)
        except (ValueError, TypeError, KeyError, InvalidOperation, RecursionError):
            hint = self._format_hint(normalized_text)
            raise BadInput(f"--{self.name} must be {self.allowed_values}, not {value!r:.80}.{hint}") from None

    def parse_points(self, items: tuple[str, ...], value_setting: "Setting") -> tuple[tuple[int, float], ...]:
        """Parses a schedule's STEP:VALUE items. `value_setting` defines the valid values."""
        try:
            pairs = (item.split(":") for item in items)
            points = tuple((self._parse_scalar(step, int), value_setting.read(value)) for step, value in pairs)
            if any(earlier >= later for (earlier, _), (later, _) in itertools.pairwise(points)):
                raise ValueError
        except (ValueError, InvalidOperation):
            raise BadInput(
                f"--{self.name} must be STEP:VALUE,STEP:VALUE,... with increasing steps and each value "
                f"{value_setting.allowed_values}, not {','.join(items)!r:.80}."
            ) from None
        return points

    def format_value(self, value: Any) -> str:
        """Formats `value` in flag syntax."""
        return ",".join(map(str, value)) or "[]" if isinstance(value, tuple) else str(value)

    def _format_hint(self, normalized_text: str | None) -> str:
        if self.kind in (int, float) and re.fullmatch(r"\d.*[,' ].*|[\d.]+[kmb%]|\d+(\.\d{3})+", normalized_text or ""):
            return " Write numbers like 0.25, 800000, 800_000 or 8e5."
        return suggest_match(normalized_text or "", BOOLEAN_WORDS if self.kind is bool else self.choices)

    def _describe_type(self, kind: type) -> str:
        if self.choices or self.is_component:
            return "one of " + ", ".join((*self.choices, *["MODULE:NAME"] * self.is_component))
        if kind is Keywords:
            return 'a JSON object, such as {"size": 7}'
        if self.is_code:
            return "MODULE:NAME"
        if kind is bool:
            return "True or False"
        if kind is str:
            return "a local path" if self.is_path else "a name"
        number = "an integer" if kind is int else "a number"
        if self.high == MAX_NUMBER:
            return number if self.low == -MAX_NUMBER else f"{number} from {self.low:,} to 1e15"
        return f"{number} from {self.low:,} to {self.high:,}"

    def _parse_axis(self, value: Any) -> tuple[Any, ...]:
        if not (items := _split_items(value) if isinstance(value, str) else list(value)):
            raise ValueError
        return tuple(dict.fromkeys(self._parse_scalar(item, self.kind) for item in items))

    def _parse_scalar(self, value: Any, kind: type) -> Any:
        if kind is Keywords:
            return Keywords.parse(value)
        if kind is bool:
            return BOOLEAN_WORDS[str(value).strip().lower()]
        if kind is str:
            return self._parse_text(str(value) if type(value) is int and not self.is_path else os.fspath(value))
        text = str(value).strip()
        if kind is int and isinstance(value, str) and DOT_GROUPED_INTEGER.fullmatch(text):
            raise ValueError
        number = Decimal(text.replace(",", "") if kind is int and COMMA_GROUPED_INTEGER.fullmatch(text) else text)
        if not math.isfinite(number) or not self.low <= float(number) <= self.high:
            raise ValueError
        if kind is int and number != int(number):
            raise ValueError
        return kind(number)

    def _parse_text(self, text: str) -> str:
        os.fsencode(text)  # Raises if the file system's encoding cannot represent it.
        if not text.strip() or "\0" in text or (self.is_path and "://" in text):
            raise ValueError
        if self.is_code and not registry.is_custom(text.strip()):
            raise ValueError
        if self.is_component and registry.is_custom(text.strip()):
            return text.strip()
        if self.choices or self.is_component:
            return {choice.lower(): choice for choice in self.choices}[text.strip().lower()]
        # Path.expanduser raises for an unknown user name.
        return os.path.expanduser(text) if self.is_path else text.strip()  # noqa: PTH111


def _is_sequence(value: Any) -> bool:
    """Comma-separated text, a Python sequence or a NumPy vector."""
    if isinstance(value, str):
        return "," in value
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _split_items(value: Any) -> list[Any]:
    if isinstance(value, str):
        if re.search(r"\d,0\d\d\b", value):  # Rejects 1,024, which would parse as the two items 1 and 24.
            raise ValueError
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def declare(group: str, scope: Scope, default: Any, help: str, **attributes: Any) -> Any:
    """Returns a dataclass field with a `Setting` in its metadata."""
    return dataclasses.field(default=default, metadata={"setting": Setting(group, scope, help, **attributes)})


def collect_settings(config_class: type) -> dict[str, Setting]:
    return {
        field.name: _add_registered_choices(
            dataclasses.replace(field.metadata["setting"], name=field.name, type=field.type, default=field.default)
        )
        for field in dataclasses.fields(config_class)
        if "setting" in field.metadata
    }


def _add_registered_choices(setting: Setting) -> Setting:
    if not setting.is_component:
        return setting
    names = (*([] if setting.is_list else [setting.default]), *registry.COMPONENTS[setting.name])
    return dataclasses.replace(setting, choices=tuple(dict.fromkeys(names)))

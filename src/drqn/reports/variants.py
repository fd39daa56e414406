"""Identifies, orders and labels the variants that a report compares: one curve color and one table row each."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps, colors

from drqn.errors import BadInput, suggest_match
from drqn.reports.text import format_setting_value, sanitize_text

KEY_SEPARATOR = "/"
SINGLE_VARIANT_KEY = "all"


@dataclasses.dataclass(frozen=True, order=True)
class Variant:
    """One combination of values of the grouping settings, in any env."""

    index: int  # The display order.
    key: str  # The values, as --label names them.
    label: str
    has_custom_label: bool
    color: str


def assign_variants(
    combinations: Sequence[Mapping[str, Any]], names: Sequence[str], labels: Mapping[str, str]
) -> list[Variant]:
    """Returns the variant of each combination of settings, which only the settings in `names` determine."""
    identities = [json.dumps([settings.get(name) for name in names], sort_keys=True) for settings in combinations]
    settings_by_identity = dict(zip(identities, combinations, strict=True))
    keys = {identity: _format_key(settings, names) for identity, settings in settings_by_identity.items()}
    ordered = sorted(keys, key=lambda identity: _parse_key(keys[identity]))
    custom_labels = _match_labels({identity: keys[identity] for identity in ordered}, names, labels)
    variants = {
        identity: Variant(
            index,
            keys[identity],
            custom_labels.get(identity) or _format_label(settings_by_identity[identity], names),
            identity in custom_labels,
            colors.to_hex(colormaps["tab10"](index) if len(keys) <= 10 else colormaps["turbo"](index / len(keys))),
        )
        for index, identity in enumerate(dict.fromkeys([*custom_labels, *ordered]))
    }
    return [variants[identity] for identity in identities]


def _format_key(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    values = (format_setting_value(settings, name) if name in settings else "None" for name in names)
    return KEY_SEPARATOR.join(values) or SINGLE_VARIANT_KEY


def _format_label(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    """Omits the settings that the variant does not use, unless it uses none of `names`."""
    used_names = [name for name in names if name in settings] or names
    pairs = (f"{sanitize_text(name)}={format_setting_value(settings, name)}" for name in used_names)
    return ", ".join(pairs) or SINGLE_VARIANT_KEY


def _parse_key(key: str) -> tuple[tuple[float, str], ...]:
    """Returns a canonical form, in which 1e-3 equals 0.001, 2 precedes 10, and case does not matter."""
    return tuple(map(_parse_value, key.split(KEY_SEPARATOR)))


def _parse_value(text: str) -> tuple[float, str]:
    with contextlib.suppress(ValueError):
        return float(text), ""
    return float("inf"), text.strip().lower()


def _match_labels(keys: Mapping[str, str], names: Sequence[str], labels: Mapping[str, str]) -> dict[str, str]:
    """Maps `labels` from the user's keys to the identities in `keys`, and keeps their order."""
    custom_labels: dict[str, str] = {}
    for key, label in labels.items():
        matches = [identity for identity in keys if keys[identity] == key] or [
            identity for identity in keys if _parse_key(keys[identity]) == _parse_key(key)
        ]
        if not matches:
            subject = f"The values of {KEY_SEPARATOR.join(names)} are" if names else "The only group is"
            raise BadInput(
                f"--label names the value {key!r:.80}, which no group has.{suggest_match(key, keys.values())} "
                f"{subject}: {'; '.join(keys.values()):.500}. --group_by selects the settings."
            )
        if matches[0] in custom_labels or sanitize_text(label) in custom_labels.values():
            raise BadInput(f"--label={key}={label:.80} repeats a value or a text. Give each group its own label.")
        custom_labels[matches[0]] = sanitize_text(label)
    return custom_labels

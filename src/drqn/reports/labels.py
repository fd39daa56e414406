"""The names of groups in the web page's charts and tables."""

from drqn.reports.groups import Comparison, Group
from drqn.reports.text import format_setting_value, sanitize_text

NO_EPISODE_TEXT = "no finished episode"
MAX_LEGEND_VALUE_LENGTH = 50


def format_group_name(group: Group, max_length: int = 40) -> str:
    if group.variant.has_custom_label:
        return group.variant.label
    suffix = f" and {len(group.runs) - 1} more" if len(group.runs) > 1 else ""
    return f"{group.number}. {sanitize_text(group.runs[0].name, max_length)}{suffix}"


def format_legend_label(comparison: Comparison, group: Group) -> str:
    if group.variant.has_custom_label:
        return group.variant.label
    names = _select_legend_settings(comparison, group)
    details = [
        f"{sanitize_text(name)}={sanitize_text(format_setting_value(group.settings, name), MAX_LEGEND_VALUE_LENGTH)}"
        for name in names
    ]
    if len(comparison.differing_names) > len(names):
        details.append("…")
    if not any(len(run.episodes) for run in group.runs):
        details.append(NO_EPISODE_TEXT)
    return format_group_name(group) + (f" ({', '.join(details)})" if details else "")


def _select_legend_settings(comparison: Comparison, group: Group) -> list[str]:
    """Returns enough setting names that every other group differs from `group` in at least one of them."""
    names, candidates = [], comparison.groups
    for name in comparison.differing_names:
        matches = [other for other in candidates if other.settings.get(name, ...) == group.settings.get(name, ...)]
        if len(matches) < len(candidates):
            names.append(name)
            candidates = matches
    return names

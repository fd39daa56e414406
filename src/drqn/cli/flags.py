"""Parses the command-line flags, which derive from the settings."""

import argparse
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from drqn import __version__
from drqn.config.applicability import get_agents
from drqn.config.declaration import Setting
from drqn.config.keywords import Keywords
from drqn.config.loading import Values, normalize_name, parse_values, suggest_setting
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput, suggest_match

# The settings that -h shows. --help_all shows all of them.
COMMON_SETTINGS = (
    *("env_name", "preset", "agent", "network_type", "steps", "seed", "config", "run_name", "restore", "model_dir"),
    *("device", "train", "net_path", "episodes", "video", "json"),
)
EPILOG = """\
In increasing precedence: defaults [in brackets], a model's or run's saved settings,
--preset, --config, flags. --help_all lists every setting."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, program: str, usage: str, description: str, epilog: str | None = None) -> None:
        super().__init__(
            program,
            f"%(prog)s {usage}",
            description,
            epilog,
            formatter_class=functools.partial(argparse.RawDescriptionHelpFormatter, max_help_position=22),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message.removeprefix('argument ')}. Write flags as --name=value; -h lists them.")


def parse_flags(
    arguments: Sequence[str], program: str, description: str = "", shown_names: Sequence[str] = COMMON_SETTINGS
) -> Values:
    return parse_values(parse_raw_flags(arguments, program, description, {}, shown_names))


def parse_raw_flags(
    arguments: Sequence[str],
    program: str,
    description: str,
    command_options: Mapping[str, Setting],
    shown_names: Sequence[str] = COMMON_SETTINGS,
) -> dict[str, str]:
    """Returns the unparsed value of each flag, for a command that takes every setting.

    `command_options` declares the command's flags that are not settings. -h shows those, and `shown_names`.
    """
    arguments = list(map(_normalize_flag, arguments))
    parser = _Parser(program, "[--name=value ...]", description, EPILOG)
    parser.add_argument("--help_all", action="help", help="show every setting and exit")
    parser.add_argument("--version", action="version", version=f"drqn {__version__}")
    settings = {name: setting for name, setting in {**command_options, **SETTINGS}.items() if not setting.is_internal}
    if "--help_all" in arguments:
        titles = {name: setting.group for name, setting in settings.items()}
    else:
        titles = {name: setting.group for name, setting in command_options.items()}
        titles |= dict.fromkeys(shown_names, "Common settings")
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(titles.values())}
    for name, title in titles.items():
        _add_flag(groups[title], settings.pop(name))
    for setting in settings.values():
        _add_flag(parser, setting).help = argparse.SUPPRESS
    parsed, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments:
        raise BadInput(_describe_unknown_argument(unknown_arguments[0], command_options))
    return vars(parsed)


def parse_command(
    arguments: Sequence[str],
    program: str,
    usage: str,
    description: str,
    options: Mapping[str, Setting],
    shown_names: Collection[str] | None = None,
    repeatable_names: Collection[str] = (),
) -> tuple[list[str], dict[str, Any]]:
    """Returns the positional arguments and the unparsed value of each flag, for a command that takes only `options`.

    -h shows `shown_names`, by default all. A flag in `repeatable_names` has a list of values.
    """
    parser = _Parser(program, usage, description)
    parser.add_argument("operands", nargs="*", default=[], help=argparse.SUPPRESS)
    for option in options.values():
        action = _add_flag(parser, option, "append" if option.name in repeatable_names else "store")
        if shown_names is not None and option.name not in shown_names:
            action.help = argparse.SUPPRESS
    # Otherwise a bare boolean flag would consume the positional argument that follows it.
    bare_flags = {f"--{name}": f"--{name}=True" for name, option in options.items() if option.kind is bool}
    arguments = [bare_flags.get(argument, argument) for argument in map(_normalize_flag, arguments)]
    parsed, unknown_arguments = parser.parse_known_intermixed_args(arguments)
    if unknown_arguments:
        flag = unknown_arguments[0].partition("=")[0]
        hint = suggest_match(flag.lstrip("-"), options, prefix="--") or " -h lists its flags."
        raise BadInput(f"{program} has no flag {flag:.80}.{hint}")
    values = vars(parsed)
    return values.pop("operands"), values


def _add_flag(container: Any, setting: Setting, action: str = "store") -> argparse.Action:
    is_value_optional = setting.kind is bool or setting.name == "restore"
    return container.add_argument(
        f"--{setting.name}",
        action=action,
        nargs="?" if is_value_optional else None,
        const="True" if is_value_optional else None,
        metavar=_format_metavar(setting),
        help=_format_help(setting),
    )


def _describe_unknown_argument(argument: str, command_options: Mapping[str, Setting]) -> str:
    if not argument.startswith("-"):
        return (
            f"{argument!r:.80} is not a flag. Write flags as --name=value, and quote values with spaces. "
            "-h lists the commands."
        )
    flag = argument.partition("=")[0]
    name = flag.lstrip("-")
    hint = suggest_match(name, command_options, prefix="--").strip() or suggest_setting(name)
    return f"There is no flag {flag:.80}. {hint}"


def _normalize_flag(argument: str) -> str:
    """Normalizes the prefix to `--`: TensorFlow 1 accepted `-`, and word processors substitute an en or em dash."""
    return re.sub(r"^[-–—]{1,2}([A-Za-z][\w-]+)", lambda flag: f"--{normalize_name(flag[1])}", argument)


def _format_help(setting: Setting) -> str:
    text = setting.help
    if setting.name in SETTINGS and (agents := get_agents(setting.name)):
        text += f" ({', '.join(agents)})"
    return text if setting.default is None else f"{text} [{setting.format_value(setting.default)}]"


def _format_metavar(setting: Setting) -> str:
    if setting.choices or setting.is_component:
        return "|".join((*setting.choices, *["MODULE:NAME"] * setting.is_component))
    if setting.is_path:
        return "PATH"
    return {bool: "BOOL", int: "N", float: "X", str: "NAME", Keywords: "JSON"}.get(setting.kind, "A,B")

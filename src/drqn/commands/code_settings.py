"""The settings that name code. A saved file cannot request them, so every command must pass them."""

from collections.abc import Collection, Mapping
from typing import Any

from drqn import registry
from drqn.config.loading import Values
from drqn.envs import gymnasium_names
from drqn.envs.retro import files as retro_files
from drqn.errors import BadInput
from drqn.runtime.console import format_flag


def validate_code_overrides(from_files: Values, overrides: Values) -> None:
    """Raises BadInput if a file names code that `overrides` does not, since a file must never cause an import."""
    is_training = from_files.get("train", True)
    has_network = is_training or from_files.get("policy", "model") == "model"
    if has_network and from_files.get("own_torso") and "own_torso" not in overrides:
        raise BadInput("This network has a custom Keras encoder, which a file cannot store. Pass torso= from Python.")
    kinds = registry.COMPONENTS if is_training else registry.NETWORK_KINDS * has_network
    for kind, names in registry.find_custom_components(from_files, (*kinds, "env_wrappers")).items():
        if kind not in overrides:
            flag = f"{kind}={','.join(names)}"
            raise BadInput(
                f"{flag:.200} requires importing code, which a file cannot request. Pass --{flag:.200} explicitly."
            )
    if "retro_scenario" not in overrides and retro_files.list_scripts(path := from_files.get("retro_scenario", "")):
        raise BadInput(f"{path:.300} runs Lua scripts, which a file cannot request. Pass --retro_scenario explicitly.")
    for key in ("env_name", "eval_env_name") if is_training else ("env_name",):
        if key not in overrides and gymnasium_names.requires_code(name := from_files.get(key) or ""):
            is_factory = name.startswith(gymnasium_names.FACTORY_NAMESPACE)
            argument = f"its factory as {key}= from Python" if is_factory else f"--{key} explicitly"
            raise BadInput(
                f"{key}={name!r:.200} requires importing code, which a file cannot request. Pass {argument}."
            )


def format_code_flags(values: Mapping[str, Any], kinds: Collection[str] = registry.COMPONENTS) -> str:
    """The flags that name code or a tracker, each after a space. No file may, so a later command repeats them."""
    flags = {"retro_integration": values.get("retro_integration")}
    if retro_files.is_path(values.get("retro_scenario", ""), ".json"):  # It may run Lua scripts.
        flags["retro_scenario"] = values["retro_scenario"]
    is_training = "q_target" in kinds
    for name in ("env_name", "eval_env_name") if is_training else ("env_name",):
        if ":" in (values.get(name) or ""):
            flags[name] = values[name]
    flags["track"] = is_training and values.get("track")
    kinds = (*kinds, "env_wrappers")
    flags |= {kind: ",".join(names) for kind, names in registry.find_custom_components(values, kinds).items()}
    return "".join(f" {format_flag(name, value)}" for name, value in flags.items() if value)

"""Merges the requested settings over a model's or run's saved settings and validates them, without TensorFlow."""

import dataclasses
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from drqn import registry
from drqn.commands.code_settings import validate_code_overrides
from drqn.commands.env_options import resolve_env_settings
from drqn.commands.memory_estimate import validate_address_space, validate_memory
from drqn.config import Config
from drqn.config.applicability import (
    GYMNASIUM,
    REQUIREMENTS,
    RETRO,
    TRAINING,
    Context,
    find_unused_settings,
    validate_explicit_settings,
)
from drqn.config.declaration import Scope
from drqn.config.defaults import (
    drop_overridden_normalization,
    get_agent_defaults,
    get_grid_defaults,
    get_gymnasium_defaults,
)
from drqn.config.derived import drop_stale_values
from drqn.config.loading import (
    PUBLIC_SETTINGS,
    TABLE_SELECTORS,
    Request,
    Values,
    load_preset,
    read_request,
)
from drqn.config.optimizer_settings import drop_other_optimizer_settings
from drqn.config.schedule_settings import drop_overridden_schedules
from drqn.config.settings import SETTINGS
from drqn.config.validation import validate_config, validate_frame_shape
from drqn.envs import factory, gymnasium_names
from drqn.envs.retro import files as retro_files
from drqn.errors import BadInput
from drqn.loggers.tracker import require_tracker
from drqn.runtime import machine
from drqn.specs import EnvSpec
from drqn.storage import files
from drqn.storage.model_file import SavedModel

RETRO_SETTINGS = tuple(name for name, requirements in REQUIREMENTS.items() if RETRO in requirements)
GYMNASIUM_SETTINGS = tuple(name for name in PUBLIC_SETTINGS if GYMNASIUM in REQUIREMENTS[name])
ENV_SPECIFIC_SETTINGS = (
    *("gym", "env_name", "env_digest", "sticky_actions", "full_action_space", "measured_reward_scale"),
    *("game_mode", "game_difficulty", "eval_game_mode", "eval_game_difficulty"),
    *RETRO_SETTINGS,
    *GYMNASIUM_SETTINGS,
)
NON_INHERITED_SETTINGS = ("seed", "target_score")
PLAY_ENV_COUNTS = {"atari": 32, "gymnasium": 32, "retro": 8, "vizdoom": 8}
DEFAULT_RETRO_SETTINGS = {"env_name": "SonicAndKnuckles3-Genesis", "retro_state": ("HydrocityZone.Act1",)}


class _RequestedSettings(NamedTuple):
    values: Values  # From the preset, the settings file and the overrides.
    explicit_names: frozenset[str]  # Each of these raises UnusedSetting if it does not apply.


def resolve_new_run_config(
    request: Request | Values, model: SavedModel | None = None, spec: EnvSpec | None = None
) -> Config:
    """`model` is the source of a warm start.

    A Gymnasium environment's defaults depend on its `spec`. Without it, the result serves only to create the
    environments, and `complete_config` must follow.
    """
    saved, (requested, explicit_names) = _merge_model_request(request, model)
    defaults_kind: str | None = None
    env_kind = create_context(Config(**requested)).env_kind
    if not model and env_kind == "vizdoom":
        saved |= get_gymnasium_defaults(requested, defaults_kind := env_kind)
    elif not model and env_kind == "gymnasium":
        defaults_kind = "vector" if not (spec and spec.has_frames) else "grid" if spec.is_grid else "image"
        saved |= get_gymnasium_defaults(requested, defaults_kind)
        if spec and spec.is_grid:
            saved |= get_grid_defaults(requested, spec.frame_shape)
    saved = drop_overridden_normalization(saved, requested)
    if "demonstrations" in requested and not Config(**saved | requested).has_policy:
        # The pre-trained policy needs no initial phase of random actions.
        requested.setdefault("epsilon_start", Config(**saved | requested).epsilon_end)
    if requested.get("retro_integration"):  # A new run may use a different integration than the model.
        saved.pop("retro_integration_digest", None)
    config = _create_config(drop_stale_values(saved, requested), requested, explicit_names)
    if model:  # A new run may rescale the histogram's support, as a change of gamma requires.
        saved_config = dataclasses.replace(Config(**saved), value_limit=config.effective_value_limit)
        _validate_unchanged(saved_config, config, (Scope.NETWORK,), f"the model {model.path}")
    context = create_context(config, has_demonstrations=bool(config.demonstrations))
    validate_explicit_settings(context, is_structural_only=bool(defaults_kind and not spec))
    return dataclasses.replace(config, defaults_kind=defaults_kind)


def complete_config(request: Request | Values, config: Config, spec: EnvSpec) -> Config:
    """Resolves a new run's `config` again, with the defaults for `spec`, and validates it."""
    if config.defaults_kind:
        config = dataclasses.replace(resolve_new_run_config(request, spec=spec), seed=config.seed)
    validate_env_spec(config, spec)
    return config


def resolve_play_config(request: Request | Values, model: SavedModel | None) -> Config:
    saved, (requested, explicit_names) = _merge_model_request(request, model)
    env_kind = create_context(Config(**_select_inherited_settings(saved, requested) | requested)).env_kind
    if not model and env_kind == "vizdoom":  # A baseline or a recording must match a new run's frame skip and size.
        saved |= get_gymnasium_defaults(requested, env_kind)
    requested.setdefault("num_envs", PLAY_ENV_COUNTS[env_kind])
    if not model and env_kind == "vizdoom":  # A baseline or a recording has the frames and frame skip of training.
        saved |= get_gymnasium_defaults(requested, env_kind)
    # A recording stores the environment's rewards without the life cost.
    config = _create_config(saved, requested | {"life_cost": 0.0}, explicit_names)
    if model:
        _validate_unchanged(Config(**saved), config, (Scope.NETWORK,), f"the model {model.path}")
    validate_explicit_settings(create_context(config, model.spec if model and config.has_network else None))
    return config


def _merge_model_request(request: Request | Values, model: SavedModel | None) -> tuple[Values, _RequestedSettings]:
    """Returns the settings inherited from `model`, or the agent's defaults without one, and the requested settings."""
    saved = (
        {name: value for name, value in model.settings.items() if name not in NON_INHERITED_SETTINGS} if model else {}
    )
    if model and "env_name" not in saved:  # A TensorFlow 1 checkpoint, trained with the original trainer's optimizer.
        saved = load_preset("original") | saved
    merged = _merge_request(request, saved)
    if not model:
        return get_agent_defaults(merged.values), merged
    if "env_name" not in saved | merged.values:
        raise BadInput(f"{model.path} does not record its environment. Pass --env_name.")
    # Checked first, since the errors of `validate_config` would hide this cause.
    selectors = {name: merged.values[name] for name in TABLE_SELECTORS if name in merged.values}
    _validate_unchanged(Config(**saved), Config(**saved | selectors), (Scope.NETWORK,), f"the model {model.path}")
    return saved, merged


def resolve_resume_config(request: Request | Values, saved: Values, has_demonstrations: bool | None = None) -> Config:
    requested, explicit_names = _merge_request(request, saved)
    saved_config, fixed_scopes = Config(**saved), (Scope.NETWORK, Scope.RUN)
    # A repeated command must resume, even if an earlier release accepted an unused flag in it.
    if "restore" not in requested:
        explicit_names = frozenset(name for name in explicit_names if requested[name] != saved.get(name))
    # The other env-specific settings are comparable only after `resolve_env_settings` has normalized them.
    comparable = {
        name: value
        for name, value in requested.items()
        if name in ("gym", "env_name") or name not in ENV_SPECIFIC_SETTINGS
    }
    _validate_unchanged(saved_config, Config(**saved | comparable), fixed_scopes, "the run")
    config = _create_config(saved, requested, explicit_names)
    validate_explicit_settings(create_context(config, has_demonstrations=has_demonstrations))
    if config.retro_files_digest != saved_config.retro_files_digest:
        raise BadInput(
            "The files of --retro_state or --retro_scenario differ from those that this run was trained with. "
            "Pass the original files, or start a new run with --net_path."
        )
    if "retro_integration_digest" not in saved:  # Format version 1 did not record it.
        saved_config = dataclasses.replace(saved_config, retro_integration_digest=config.retro_integration_digest)
    elif config.retro_integration and not saved_config.retro_integration_digest:
        raise BadInput("This run was trained without --retro_integration. Remove the flag, or start a new run.")
    _validate_unchanged(saved_config, config, fixed_scopes, "the run")
    # Keep the unused saved values, since the next resume compares the repeated command with them.
    return dataclasses.replace(
        config, **{name: saved[name] for name in _find_structurally_unused(config) & saved.keys()}
    )


def _merge_request(request: Request | Values, saved: Values) -> _RequestedSettings:
    layers = read_request(request).select_layers(saved)
    overrides = layers.overrides
    if forbidden_names := [
        name
        for name in ("value_mean_transformed", "legacy_observations", "retro_integration_digest")
        if name in overrides
    ]:
        raise BadInput(f"{forbidden_names[0]} is recorded in saved files, and cannot be set. Remove it.")
    explicit_names = set(overrides)
    if layers.is_run_file:
        layers = layers._replace(file=drop_stale_values(_select_inherited_settings(layers.file, overrides), overrides))
    else:  # One file may serve both training and play.
        is_training = layers.merge_values().get("train", True)
        explicit_names |= {
            name
            for name, value in layers.file.items()
            if value != SETTINGS[name].default and (is_training or TRAINING not in REQUIREMENTS[name])
        }
    values = layers.merge_values()
    if values.get("own_torso") is False:  # Only a model or the torso= argument determines this setting.
        del values["own_torso"]
    validate_code_overrides(_select_inherited_settings(saved, values) | values, overrides)
    explicit_names &= {name for name in PUBLIC_SETTINGS if values.get(name) is not None}
    if [state.lower() for state in values.get("retro_state") or ()] == ["start"]:
        explicit_names.discard("retro_state")  # The original trainer's default, which is passed with any env.
    return _RequestedSettings(values, frozenset(explicit_names))


def create_context(config: Config, spec: EnvSpec | None = None, has_demonstrations: bool | None = None) -> Context:
    """Without `spec`, a Gymnasium environment's observations and actions are unknown."""
    env_kind = factory.get_settings_kind(config.gym, config.env_name, config.legacy_observations)
    context = Context(config, env_kind, has_demonstrations=has_demonstrations)
    if spec is None:
        return context
    return dataclasses.replace(
        context,
        has_frames=spec.has_frames,
        has_vector=bool(spec.vector_size),
        is_continuous=spec.is_continuous,
        is_categorical=spec.is_categorical,
    )


def validate_env_spec(config: Config, spec: EnvSpec) -> None:
    """Validates the settings that depend on the environment's observations and actions."""
    if spec.has_frames:
        validate_frame_shape(config, spec.frame_shape, spec.is_grid)
    validate_memory(config, machine.get_usable_memory(), spec.frame_layout, spec.vector_size)
    validate_address_space(config, spec.frame_layout, spec.vector_size)
    agent_spec = config.agent_spec
    if spec.is_continuous and not agent_spec.supports_continuous:
        raise BadInput(
            f"{config.env_name} has continuous actions (Box), but Q-learning needs Discrete actions. "
            "Use --agent=ddpg or ppo, or wrap the environment in gymnasium.wrappers.DiscretizeAction."
        )
    if not spec.is_continuous and not agent_spec.supports_discrete:
        raise BadInput(
            f"{config.env_name} has Discrete actions, but --agent={config.agent} needs continuous actions. "
            "Use --agent=q or ppo."
        )
    validate_explicit_settings(create_context(config, spec))


def validate_for_machine(config: Config) -> Config:
    validate_config(config)
    if config.track:
        require_tracker(config.track)
    # A Gymnasium environment's observation spec is unknown until it is created.
    has_frames = factory.get_env_kind(config.gym, config.env_name) != "gymnasium" and config.obs_type != "ram"
    if has_frames:
        validate_frame_shape(config, (config.screen_height, config.screen_width))
    validate_memory(config, machine.get_usable_memory(), has_frames)
    validate_address_space(config, has_frames)
    for flag in ("video", "output"):
        if path := getattr(config, flag):
            files.validate_writable(Path(path), flag)
    if config.output and Path(config.output).exists():
        raise BadInput(f"{config.output} exists, and a recording never overwrites a file. Choose another --output.")
    return config


def _create_config(saved: Values, requested: Values, explicit_names: frozenset[str]) -> Config:
    inherited = drop_other_optimizer_settings(_select_inherited_settings(saved, requested), requested.get("lr_method"))
    values = drop_overridden_schedules(inherited, requested) | requested
    if values.get("gym") == "retro" and "env_name" not in values:
        values = DEFAULT_RETRO_SETTINGS | values
    values.setdefault("seed", secrets.randbelow(10**9))
    unused = _find_structurally_unused(Config(**values))
    values = {name: value for name, value in values.items() if name not in unused}
    return resolve_env_settings(validate_for_machine(Config(**values, explicit_names=explicit_names)))


def _find_structurally_unused(config: Config) -> set[str]:
    return {name for name, unmet in find_unused_settings(create_context(config)).items() if unmet.is_structural}


def _select_inherited_settings(saved: Values, requested: Values) -> Values:
    """Drops the saved env-specific settings if `requested` selects another environment."""
    if "env_name" not in saved or "env_name" not in requested:
        return saved
    old_name, new_name = saved["env_name"], requested["env_name"]
    if factory.get_env_id(old_name) != factory.get_env_id(new_name):
        retained = (
            {"gym": saved.get("gym", "gym")}
            if not (factory.is_atari(new_name) or gymnasium_names.find_env_id(new_name))
            else {}
        )
        return {name: value for name, value in saved.items() if name not in ENV_SPECIFIC_SETTINGS} | retained
    if factory.get_implied_sticky_actions(new_name) not in (None, factory.get_implied_sticky_actions(old_name)):
        return saved | {"sticky_actions": None}
    return saved


def _validate_unchanged(
    old_config: Config, new_config: Config, scopes: tuple[Scope, ...], source_description: str
) -> None:
    old_values, new_values = _normalize_settings(old_config), _normalize_settings(new_config)
    fixed_names = [name for name in SETTINGS if SETTINGS[name].scope in scopes]
    if old_config.is_on_policy:  # action_noise only initializes a learned variable, so a change would have no effect.
        fixed_names.append("action_noise")
    unused = _find_structurally_unused(old_config) | _find_structurally_unused(new_config)
    if changed_names := [name for name in fixed_names if old_values[name] != new_values[name] and name not in unused]:
        flags = ", ".join(
            f"--{name} (saved value {SETTINGS[name].format_value(old_values[name])})" for name in changed_names
        )
        raise BadInput(f"These cannot change for {source_description}: {flags}. Remove them, or start a new run.")


def _normalize_settings(config: Config) -> dict[str, Any]:
    """Returns canonical values, so that equivalent forms of a setting compare equal."""
    return {
        **dataclasses.asdict(config),
        **config.get_model_settings(),
        # Without its module, so that a component's file can move.
        **{
            kind: tuple(name.rpartition(":")[2] for name in names)
            for kind, names in registry.find_custom_components(
                vars(config), registry.COMPONENTS.keys() | {"env_wrappers"}
            ).items()
        },
        "env_name": factory.get_env_id(config.env_name),
        **get_retro_file_names(config),
        "mem_size": config.mem_size if config.is_on_policy else config.replay_capacity,
        "conv_layers": tuple(layer.lower().replace("×", "x") for layer in config.conv_layers),
    }


def get_retro_file_names(config: Config) -> Values:
    """The states and the scenario without their directories, so that the files can move."""
    return {
        "retro_state": config.retro_state and tuple(map(retro_files.get_state_name, config.retro_state)),
        "retro_scenario": Path(config.retro_scenario).name,
    }


def resolve_load_config(overrides: Values, model: SavedModel) -> Config:
    """Resolves the config of `drqn.load`, which creates no environment."""
    values = model.settings | overrides
    env_values = {"env_name": "", "eval_env_name": None, "env_wrappers": (), "retro_scenario": ""}
    validate_code_overrides(values | env_values, overrides)
    config = Config(**values)
    _validate_unchanged(Config(**model.settings), config, (Scope.NETWORK,), f"the model {model.path}")
    return validate_for_machine(config)

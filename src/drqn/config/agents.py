"""The table of agents. agents.toml has their default settings, and applicability.py the settings that they use."""

from typing import Literal, NamedTuple


class AgentSpec(NamedTuple):
    build_updater: str  # The function in commands/updaters.py that builds its learner and updater.
    # The critic type. An agent with a critic also has a policy, and its network is an ActorCritic.
    critic: Literal["shared", "separate", "action"] | None
    is_on_policy: bool
    supports_core: bool = True
    supports_discrete: bool = True
    supports_continuous: bool = True
    trains_on_whole_rollout: bool = False  # One gradient covers the rollout, which determines the memory use.


DEFAULT_AGENT = "q"
AGENT_SPECS = {
    "q": AgentSpec("build_q_updater", None, is_on_policy=False, supports_continuous=False),
    "a2c": AgentSpec("build_a2c_updater", "shared", is_on_policy=True, trains_on_whole_rollout=True),
    "ppo": AgentSpec("build_ppo_updater", "shared", is_on_policy=True),
    "trpo": AgentSpec(
        "build_trpo_updater", "separate", is_on_policy=True, supports_core=False, trains_on_whole_rollout=True
    ),
    "ddpg": AgentSpec("build_ddpg_updater", "action", is_on_policy=False, supports_core=False, supports_discrete=False),
}
AGENTS = tuple(AGENT_SPECS)


def list_agents(**expected: object) -> tuple[str, ...]:
    """The agents whose specs have the `expected` values."""
    return tuple(agent for agent, spec in AGENT_SPECS.items() if expected.items() <= spec._asdict().items())

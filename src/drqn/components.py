"""Everything that a custom component needs. docs/extending.md has the contracts."""

from drqn.runtime.device import load_tensorflow

load_tensorflow()  # With the options that it reads only at import.

from drqn.losses.q_targets import LambdaTarget, NStepTarget, QTarget, TargetInputs  # noqa: E402
from drqn.losses.returns import compute_lambda_returns  # noqa: E402
from drqn.losses.terms import IntrinsicReward, LossInputs, LossOutput, LossTerm, Transitions  # noqa: E402
from drqn.networks.cores import Core  # noqa: E402
from drqn.networks.encoders import Encoder  # noqa: E402
from drqn.networks.heads import Head, PerActionHead  # noqa: E402
from drqn.networks.layer_factory import LayerFactory  # noqa: E402
from drqn.networks.operations import (  # noqa: E402
    compute_huber_loss,
    compute_masked_mean,
    gather_action_values,
    mask_action_values,
)

__all__ = [
    "Core",
    "Encoder",
    "Head",
    "IntrinsicReward",
    "LambdaTarget",
    "LayerFactory",
    "LossInputs",
    "LossOutput",
    "LossTerm",
    "NStepTarget",
    "PerActionHead",
    "QTarget",
    "TargetInputs",
    "Transitions",
    "compute_huber_loss",
    "compute_lambda_returns",
    "compute_masked_mean",
    "gather_action_values",
    "mask_action_values",
]

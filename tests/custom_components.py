"""One custom component of each kind. All their layers are built lazily, and some variables are not trainable."""

import keras
import tensorflow as tf

from drqn.components import (
    Core,
    Encoder,
    Head,
    IntrinsicReward,
    LossOutput,
    LossTerm,
    NStepTarget,
    gather_action_values,
)


class TanhEncoder(Encoder):
    def __init__(self, output_size=6):
        super().__init__()
        self.output_size = output_size
        self.offset = self.add_weight(shape=(output_size,), initializer="random_normal", trainable=False)
        self.dense = keras.layers.Dense(output_size, "tanh")

    def call(self, inputs):
        return self.dense(inputs["vector"]) + self.offset


class ElmanCore(Core):
    def __init__(self, units):
        super().__init__()
        self.state_shape = (units,)
        self.cell = keras.layers.SimpleRNNCell(units)

    def step(self, inputs, state):
        output, (next_state,) = self.cell(inputs, [state])
        return output, next_state


class SquaredErrorHead(Head):
    def __init__(self, action_count):
        super().__init__()
        self.dense = keras.layers.Dense(action_count)

    def call(self, features):
        return self.dense(features)

    def compute_values(self, outputs):
        return outputs

    def compute_loss(self, outputs, actions, targets):
        return tf.square(targets[..., 0] - gather_action_values(outputs, actions))


class RewardTarget(NStepTarget):
    """The immediate reward, with any bonus."""

    def __init__(self):
        super().__init__()

    def compute_targets(self, inputs):
        return inputs.rewards[: inputs.actions.shape[0], :, None]


class RewardPredictionLoss(LossTerm):
    metric_names = ("prediction_loss", "mean_target")

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def compute_loss(self, inputs):
        errors = self.dense(inputs.output.features)[..., 0] - inputs.transitions.rewards
        loss, mean_target = map(inputs.compute_weighted_mean, (tf.square(errors), inputs.targets[..., 0]))
        return LossOutput(loss, {"prediction_loss": loss, "mean_target": mean_target})


class ConstantBonus(IntrinsicReward):
    metric_names = ("distillation_loss",)

    def __init__(self, bonus=0.5):
        super().__init__()
        self.target = keras.layers.Dense(2, trainable=False)
        self.predictor = keras.layers.Dense(2)
        self._bonus = bonus

    def compute_bonus(self, transitions):
        vectors = transitions.next_observation["vector"]
        loss = tf.reduce_mean(tf.square(self.predictor(vectors) - self.target(vectors)))
        return tf.fill(transitions.rewards.shape, self._bonus), LossOutput(loss, {"distillation_loss": loss})

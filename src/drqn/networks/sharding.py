"""Splits large operations into independent ones, which TensorFlow runs on different cores.

Each operation is single-threaded and the split depends only on shapes, so results do not depend on the core count.
"""

import numpy as np
import tensorflow as tf

MIN_SPLIT_MULTIPLICATIONS = 90_000_000  # About two milliseconds of work, which two cores can share.
SHARD_MULTIPLICATIONS = 120_000_000  # Further shards are this large, since each costs some efficiency.
MAX_SHARD_COUNT = 8


def split_into_shards(tensor: tf.Tensor, multiplication_count: int) -> list[tf.Tensor]:
    """Splits `tensor` along axis 0, according to the `multiplication_count` of the operation that uses it."""
    row_count = tensor.shape[0] or 0
    if multiplication_count < MIN_SPLIT_MULTIPLICATIONS or row_count < 4:
        return [tensor]
    shard_count = min(max(2, multiplication_count // SHARD_MULTIPLICATIONS), MAX_SHARD_COUNT, row_count // 2)
    shard_count = 2 ** int(np.log2(shard_count))
    return tf.split(tensor, [len(indices) for indices in np.array_split(range(row_count), shard_count)])


def multiply_by_kernel(inputs: tf.Tensor, kernel: tf.Tensor, is_sharded: bool) -> tf.Tensor:
    """Multiplies `inputs` [batch, input size] by the transpose of `kernel` [output size, input size]."""
    kernel = tf.convert_to_tensor(kernel)
    multiplication_count = (inputs.shape[0] or 0) * kernel.shape.num_elements() * is_sharded
    shards = split_into_shards(kernel, multiplication_count)
    if len(shards) == 1:  # For small batches this operand order is faster, and is not fused with a bias.
        return tf.transpose(tf.matmul(kernel, inputs, transpose_b=True))
    return tf.concat([tf.matmul(inputs, shard, transpose_b=True) for shard in shards], axis=1)

"""An LSTM cell that takes one step per aspect, and attends to the memory at each step.

    h[a], c[a] = LSTM([dropout(embedding[a]), context[a-1]], h[a-1], c[a-1])
    attention[a] = softmax over t of scale * gain * dropout(h[a]) . (memory[t] W)
    context[a] = sum over t of attention[a, t] * memory[t]

The initial context is zero. Shapes: B batch, L length, M memory size, A aspects, U units.
"""

from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers.dropout import (
    apply_dropout,
    derive_layer_seed,
    resolve_seed,
    validate_dropout_rate,
)
from tf_sentiment.layers.lstm import initialize_unit_forget_bias
from tf_sentiment.layers.ops.decoder_scan import scan_aspects
from tf_sentiment.layers.ops.uncached_ops import apply_affine


@keras.saving.register_keras_serializable("tf_sentiment")
class AttentiveDecoder(keras.layers.Layer):
    """Returns h concatenated with the context, `[B, A, U + M]`, and attention, `float32[B, A, L]`.

    Args:
        num_aspects: Number of steps.
        units: Size of h, c and the aspect embeddings.
        dropout: Dropout rate of the embeddings and the queries. `seed` works as in `SeededDropout`.
        scale: Constant multiplier of the attention logits.

    Example:
        outputs, attention = AttentiveDecoder(20, 256)(memory, initial_h, initial_c)
    """

    def __init__(
        self, num_aspects: int, units: int, dropout: float = 0.0, scale: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_aspects, self.units, self.scale = num_aspects, units, scale
        self.dropout = validate_dropout_rate(dropout)

    def build(self, memory_shape: tuple[int | None, ...]) -> None:
        size, units = memory_shape[-1] or 0, self.units

        def add_weight(name: str, initializer: Any, *shape: int) -> keras.Variable:
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        normal = keras.initializers.RandomNormal(stddev=1.0)
        self.embeddings = add_weight("embeddings", normal, self.num_aspects, units)
        self.input_kernel = add_weight("input_kernel", "glorot_uniform", units, 4 * units)
        self.state_kernel = add_weight("state_kernel", "glorot_uniform", size + units, 4 * units)
        self.bias = add_weight("bias", initialize_unit_forget_bias, 4 * units)
        self.key_kernel = add_weight("key_kernel", "glorot_uniform", size, units)
        self.gain = add_weight("gain", "ones")

    def call(
        self,
        memory: tf.Tensor,
        initial_h: tf.Tensor,
        initial_c: tf.Tensor,
        memory_mask: tf.Tensor | None = None,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        # The steps cost little compared with an encoder, so they always run in float32.
        memory, h, c = (tf.cast(x, tf.float32) for x in (memory, initial_h, initial_c))
        mask = tf.ones(tf.shape(memory)[:2], tf.bool) if memory_mask is None else memory_mask
        seed, rate = resolve_seed(seed, training), self.dropout if training else 0.0
        embedded = tf.tile(self.embeddings[:, None], [1, tf.shape(memory)[0], 1])
        inputs = apply_dropout(embedded, derive_layer_seed(seed, "aspects"), rate)
        inputs = apply_affine(inputs, self.input_kernel, self.bias)
        scales = apply_dropout(tf.ones_like(embedded), derive_layer_seed(seed, "queries"), rate)
        kernels = map(tf.convert_to_tensor, (self.state_kernel, self.key_kernel))
        states = scan_aspects(mask, inputs, scales * self.gain * self.scale, h, c, memory, *kernels)
        h, _, context, attention = (tf.transpose(x, [1, 0, 2]) for x in states)
        return tf.cast(tf.concat([h, context], -1), self.compute_dtype), attention

    def compute_mask(self, memory: Any, mask: Any = None) -> None:
        return None

    def compute_output_spec(self, memory: Any, *_: Any, **__: Any) -> tuple[keras.KerasTensor, ...]:
        batch_size, length, size = memory.shape
        shape = (batch_size, self.num_aspects)
        outputs = keras.KerasTensor((*shape, self.units + size), self.compute_dtype)
        return outputs, keras.KerasTensor((*shape, length), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("num_aspects", "units", "dropout", "scale")
        return super().get_config() | {name: getattr(self, name) for name in names}

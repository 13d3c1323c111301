"""One transformer layer over packed tokens.

Shapes: T packed tokens, W hidden size.
Matrix multiplications run in the compute dtype, and everything between them in float32.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.encoders import layer_loop, relative_attention
from tf_sentiment.encoders.transformer_config import TransformerConfig
from tf_sentiment.layers.dropout import apply_dropout, derive_layer_seed
from tf_sentiment.layers.ops.custom_gradients import are_gradients_omitted
from tf_sentiment.layers.ops.jit import fusable, get_jit_options
from tf_sentiment.layers.ops.packing import PackedLayout
from tf_sentiment.layers.ops.uncached_ops import multiply_unfused

# GELU and layer norm are written in the forms that ONNX Runtime recognizes and fuses.
ACTIVATIONS = {
    "gelu": lambda x: x * ((tf.math.erf(x * math.sqrt(0.5)) + 1) * 0.5),
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
}


def add_transformer_weight(
    layer: keras.layers.Layer, skip_initialization: bool, name: str, *shape: int, **options: Any
) -> keras.Variable:
    """Adds a weight with BERT's initializer. With `skip_initialization`, a matrix is zero."""
    initializer = "ones" if name.endswith("gamma") else "zeros"
    if len(shape) == 2 and not skip_initialization:
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
    return layer.add_weight(shape, initializer, name=name, autocast=False, **options)


def normalize(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Layer normalization of float32 `x`."""
    x -= tf.reduce_mean(x, -1, keepdims=True)
    return x / tf.sqrt(tf.reduce_mean(x**2, -1, keepdims=True) + epsilon) * gamma + beta


@fusable
def _normalize_input(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, *, epsilon: float, dtype: tf.DType
) -> tf.Tensor:
    return tf.cast(normalize(x, gamma, beta, epsilon), dtype)


@fusable
def _add_residual(
    x: tf.Tensor, bias: tf.Tensor, residual: tf.Tensor, seed: tf.Tensor, *, dropout_rate: float
) -> tf.Tensor:
    update = apply_dropout(tf.cast(x, tf.float32) + bias, seed, dropout_rate)
    return update + tf.cast(residual, tf.float32)


@fusable
def add_and_normalize(
    x: tf.Tensor,
    bias: tf.Tensor,
    residual: tf.Tensor,
    gamma: tf.Tensor,
    beta: tf.Tensor,
    seed: tf.Tensor,
    *,
    dropout_rate: float,
    epsilon: float,
) -> tf.Tensor:
    total = _add_residual(x, bias, residual, seed, dropout_rate=dropout_rate, fuse=False)
    return tf.cast(normalize(total, gamma, beta, epsilon), x.dtype)


@fusable
def _apply_activation(
    x: tf.Tensor, bias: tf.Tensor, *, activation: str, is_gated: bool
) -> tf.Tensor:
    values, function = tf.cast(x, tf.float32) + bias, ACTIVATIONS[activation]
    if is_gated:
        values, gate = tf.split(values, 2, -1)
        return tf.cast(function(values) * gate, x.dtype)
    return tf.cast(function(values), x.dtype)


@fusable
def _compute_attention_weights(
    scores: tf.Tensor,
    mask: tf.Tensor,
    attention_mask: tf.Tensor,
    seed: tf.Tensor,
    *,
    scale: float,
    dropout_rate: float,
) -> tf.Tensor:
    mask_bias = tf.where(attention_mask, 0.0, -1e9)[:, None]
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) * scale + mask_bias)
    weights = apply_dropout(weights, seed, dropout_rate)
    if not are_gradients_omitted():  # Only the gradient reads a padding query; see `PackedLayout`.
        weights = tf.where(mask[:, None, :, None], weights, 0.0)
    return tf.cast(weights, scores.dtype)


def _apply_attention(
    x: tf.Tensor,
    weights: dict[str, tf.Tensor],
    layout: PackedLayout,
    seed: tf.Tensor,
    layer_index: tf.Tensor,
    config: TransformerConfig,
    dropout_rate: float,
    fuse: bool,
    matmul: Callable[..., tf.Tensor],
) -> tf.Tensor:
    """Returns the heads' concatenated `[T, W]` contexts."""

    def project(y: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(matmul(y, weights["qkv_kernel"]), weights["qkv_bias"])

    head_dim, attention_mask = config.hidden_dim // config.num_heads, layout.attention_mask
    shape = [3, tf.shape(layout.mask)[0], config.num_heads, tf.shape(layout.mask)[1], head_dim]
    qkv = tf.reshape(layout.to_heads.apply(project(x), head_dim), shape)
    query, key, value = tf.unstack(qkv, 3)
    if config.position_encoding == "rotary":
        query, key, attention_mask = relative_attention.apply_rotary_encoding(
            query, key, attention_mask, layer_index, config, fuse
        )
    scores, scale = matmul(query, key, transpose_b=True), head_dim**-0.5
    if config.position_encoding == "relative_bias":
        scores += layout.offset_embeddings * head_dim**0.5
    elif config.position_encoding == "disentangled":
        offset_qkv, scale = project(layout.offset_embeddings), (3 * head_dim) ** -0.5
        scores += relative_attention.compute_disentangled_scores(query, key, offset_qkv, matmul)
    attention_weights = _compute_attention_weights(
        scores, layout.mask, attention_mask, derive_layer_seed(seed, "attention"),
        scale=scale, dropout_rate=dropout_rate, fuse=fuse,
    )  # fmt: skip
    context = layout.from_heads.apply(matmul(attention_weights, value), head_dim)
    return tf.reshape(context, [-1, config.hidden_dim])


def _apply_block(
    x: tf.Tensor,
    weights: dict[str, tf.Tensor],
    layout: PackedLayout,
    seed: tf.Tensor,
    layer_index: tf.Tensor,
    config: TransformerConfig,
    dropout_rate: float,
    fuse: bool,
    matmul: Callable[..., tf.Tensor],
    output_indices: tf.Tensor | None = None,
) -> tf.Tensor:
    """With `pre_norm`, `x` and the result are float32, since they grow with every layer."""
    epsilon, dtype = config.layer_norm_epsilon, weights["qkv_kernel"].dtype

    def get_norm_weights(norm: str) -> tuple[tf.Tensor, tf.Tensor]:
        return weights[f"{norm}_gamma"], weights[f"{norm}_beta"]

    def prepare_input(y: tf.Tensor, norm: str) -> tf.Tensor:
        if not config.pre_norm:
            return y
        return _normalize_input(y, *get_norm_weights(norm), epsilon=epsilon, dtype=dtype, fuse=fuse)

    def project_and_add(y: tf.Tensor, dense: str, residual: tf.Tensor, norm: str) -> tf.Tensor:
        terms = matmul(y, weights[f"{dense}_kernel"]), weights[f"{dense}_bias"], residual
        dense_seed = derive_layer_seed(seed, f"{dense}_kernel")
        if config.pre_norm:
            return _add_residual(*terms, dense_seed, dropout_rate=dropout_rate, fuse=fuse)
        return add_and_normalize(
            *terms, *get_norm_weights(norm), dense_seed,
            dropout_rate=dropout_rate, epsilon=epsilon, fuse=fuse,
        )  # fmt: skip

    y = prepare_input(x, "norm_1")
    if config.pre_norm:  # The first layer reads the embeddings, which are normalized already.
        y = tf.where(layer_index == 0, tf.cast(x, dtype), y)
    context = _apply_attention(
        y, weights, layout, seed, layer_index, config, dropout_rate, fuse, matmul
    )
    if output_indices is not None:  # The reshape makes the gradient dense, without a warning.
        x, context = (
            tf.gather(tf.reshape(y, [-1, config.hidden_dim]), output_indices) for y in (x, context)
        )
    x = project_and_add(context, "merge", x, "norm_1")

    intermediate = _apply_activation(
        matmul(prepare_input(x, "norm_2"), weights["up_kernel"]), weights["up_bias"],
        activation=config.activation, is_gated=config.gated_activation, fuse=fuse,
    )  # fmt: skip
    return project_and_add(intermediate, "down", x, "norm_2")


@tf.function(autograph=False)
def _apply_traced_block(_trace_key: tuple[bool, ...], *arguments: Any) -> tf.Tensor:
    """All layers share one trace, and one of its gradient. `_trace_key` holds the active scopes."""
    return _apply_block(*arguments)


def _cast_weights(weights: Mapping[str, Any], dtype: str) -> dict[str, tf.Tensor]:
    """Casts the weights that enter a matrix multiplication."""
    return {
        name: tf.cast(x, dtype) if name.endswith("kernel") or name == "qkv_bias" else x
        for name, x in tf.nest.map_structure(tf.convert_to_tensor, weights).items()
    }


class TransformerBlock(keras.layers.Layer):
    """One layer of a `TransformerEncoder`, which describes the arguments."""

    def __init__(
        self, config: TransformerConfig, skip_initialization: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.architecture = config
        add = functools.partial(add_transformer_weight, self, skip_initialization)
        dim, up_dim = config.hidden_dim, config.up_projection_dim
        self.qkv = add("qkv_kernel", dim, 3 * dim), add("qkv_bias", 3 * dim)
        self.merge = add("merge_kernel", dim, dim), add("merge_bias", dim)
        self.norm_1 = add("norm_1_gamma", dim), add("norm_1_beta", dim)
        self.up = add("up_kernel", dim, up_dim), add("up_bias", up_dim)
        self.down = add("down_kernel", config.intermediate_dim, dim), add("down_bias", dim)
        self.norm_2 = add("norm_2_gamma", dim), add("norm_2_beta", dim)
        self.built = True

    def apply(
        self,
        x: tf.Tensor,
        layout: PackedLayout,
        seed: tf.Tensor,
        layer_index: tf.Tensor,
        dropout_rate: float,
        fuse: bool,
        output_indices: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Maps `[T, W]` to `[T, W]`, or computes only the tokens of `output_indices`."""
        options = self.architecture, dropout_rate, fuse
        weights = _cast_weights({w.name: w for w in self.weights}, self.compute_dtype)
        # Training rounds T up to a few sizes. Inference does not, so it must cache nothing per T.
        matmul = tf.matmul if fuse else multiply_unfused
        trace_key = get_jit_options().enabled, are_gradients_omitted()
        return _apply_traced_block(
            trace_key, x, weights, layout, seed, layer_index, *options, matmul, output_indices
        )

    def apply_in_loop(
        self,
        x: tf.Tensor,
        stacked_weights: Mapping[str, Any],
        layout: PackedLayout,
        seeds: tf.Tensor,
        layer_indices: tf.Tensor,
        dropout_rate: float,
        trainable: bool,
    ) -> list[tf.Tensor]:
        """Under XLA, computes `apply` once for each of `layer_indices`, with `stacked_weights`."""
        options = self.architecture, dropout_rate, False

        def run_layer(y: tf.Tensor, parameters: Any, matmul: Callable[..., tf.Tensor]) -> tf.Tensor:
            weights, seed, layer_index = parameters
            return _apply_block(y, weights, layout, seed, layer_index, *options, matmul)

        run = layer_loop.run_trainable_layers if trainable else layer_loop.run_layers
        stacked = _cast_weights(stacked_weights, self.compute_dtype), seeds, layer_indices
        return tf.unstack(run(run_layer, x, stacked), seeds.shape[0])

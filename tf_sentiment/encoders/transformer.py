"""One transformer encoder for BERT and its variants, from RoBERTa to DeBERTa-v3 and ModernBERT."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.encoder import get_consumed_states
from tf_sentiment.encoders.relative_attention import gather_offset_embeddings
from tf_sentiment.encoders.sliding_window import (
    Windows,
    encode_windows,
    merge_windows,
    select_first_tokens,
    split_windows,
)
from tf_sentiment.encoders.transformer_block import (
    TransformerBlock,
    add_and_normalize,
    add_transformer_weight,
    normalize,
)
from tf_sentiment.encoders.transformer_config import TransformerConfig
from tf_sentiment.layers.dropout import apply_dropout, derive_layer_seed, resolve_seed
from tf_sentiment.layers.ops.packing import PackedLayout, pack_tokens
from tf_sentiment.layers.ops.uncached_ops import apply_affine

type InputIds = tuple[tf.Tensor, ...]  # `token_ids` and `segment_ids`.


class FrozenStates(NamedTuple):
    """Replaces the first `layer_count` layers in a graph that is traced for a CPU.

    `compute` maps the arrays of `Windows` and `InputIds` to the tokens' `[T, hidden_dim]` states
    of `dtype`, before any final normalization.
    """

    layer_count: int
    compute: Callable[..., np.ndarray]
    dtype: Any


def _group_weights(blocks: Sequence[TransformerBlock]) -> dict[str, list[keras.Variable]]:
    return {x[0].name: list(x) for x in zip(*(block.weights for block in blocks), strict=True)}


@keras.saving.register_keras_serializable("tf_sentiment")
class TransformerEncoder(keras.layers.Layer):
    """Outputs the embeddings and every layer's hidden states, each `[batch, length, hidden_dim]`.

    A row longer than `max_length` is encoded in overlapping windows, and a token in several windows
    gets the mean of its hidden states. Outputs are zero at padding. Set `compiles_inference` before
    tracing to compile inference with XLA. With `pre_norm`, every layer's output passes through the
    final normalization.

    Args:
        max_length: The window length. Default: `max_sequence_length`.
        dropout: The dropout rate.
        skip_initialization: Whether to save the time of random initialization, because the caller
            loads every weight.
        first_token_only: Whether to output only the last layer's state of each row's first token,
            as `[batch, 1, hidden_dim]`. Inference then keeps no other state in memory.
        **kwargs: The fields of `TransformerConfig`, and the arguments of `keras.layers.Layer`.

    Example:
        >>> encoder = TransformerEncoder(
        ...     vocabulary_size=99, num_layers=2, num_heads=2, hidden_dim=8, intermediate_dim=16
        ... )
        >>> hidden_states = encoder(token_ids, segment_ids, padding_mask)
    """

    def __init__(
        self,
        *,
        max_length: int | None = None,
        dropout: float = 0.0,
        skip_initialization: bool = False,
        first_token_only: bool = False,
        **kwargs: Any,
    ) -> None:
        names = [field.name for field in dataclasses.fields(TransformerConfig)]
        config = TransformerConfig(**{name: kwargs.pop(name) for name in names if name in kwargs})
        super().__init__(**kwargs)
        self.architecture, self.dropout = config, dropout
        self.max_length = max_length or config.max_sequence_length
        self.first_token_only, self.compiles_inference = first_token_only, False
        self.supports_jit = False  # `compile` may trace an unknown shape, which XLA cannot pack.
        # A function, so that Keras does not track the stacks as weights of this layer.
        self._get_weight_stacks: Callable[[], dict[str, keras.Variable]] = dict
        self.frozen_states: FrozenStates | None = None

        add_weight = functools.partial(add_transformer_weight, self, skip_initialization)
        dim = config.embedding_dim or config.hidden_dim
        self.token_embeddings = add_weight("token_embeddings", config.vocabulary_size, dim)
        length = config.max_sequence_length
        if config.has_absolute_positions:
            self.position_embeddings = add_weight("position_embeddings", length, dim)
        self.segment_embeddings = add_weight("segment_embeddings", config.num_segments, dim)
        self.norm = add_weight("norm_gamma", dim), add_weight("norm_beta", dim)
        if config.embedding_dim:
            kernel = add_weight("widen_kernel", dim, config.hidden_dim)
            self.projection = kernel, add_weight("widen_bias", config.hidden_dim)
        offset_dims = {"relative_bias": config.num_heads, "disentangled": config.hidden_dim}
        self.offset_embeddings = None
        if offset_dim := offset_dims.get(config.position_encoding):
            shape = 2 * length + 1, offset_dim
            self.offset_embeddings = add_weight("offset_embeddings", *shape, trainable=False)
        if config.pre_norm:
            self.final_norm = add_weight("final_gamma", dim), add_weight("final_beta", dim)
        self.blocks = [
            TransformerBlock(
                config, skip_initialization, dtype=self.dtype_policy, name=f"block_{index}"
            )
            for index in range(1 if config.embedding_dim else config.num_layers)
        ]
        self.built = True

    def assign_weights(self, weights: Mapping[str, np.ndarray], source: str) -> None:
        """Assigns every weight, from keys such as `norm_gamma` and `0/qkv_kernel`."""
        prefixes = {id(x): f"{i}/" for i, block in enumerate(self.blocks) for x in block.weights}
        for variable in self.weights:
            key = prefixes.get(id(variable), "") + variable.name
            if key not in weights or weights[key].size != np.prod(variable.shape):
                raise UserError(
                    f"{source} has no weight for {key} of shape {tuple(variable.shape)}, which its "
                    "config requires. Use a complete checkpoint with its original config."
                )
            variable.assign(weights[key].astype(np.float32, copy=False).reshape(variable.shape))

    def get_layer_blocks(self) -> list[TransformerBlock]:
        """Returns each layer's block, which for ALBERT is always the same one."""
        return [self.blocks[i % len(self.blocks)] for i in range(self.architecture.num_layers)]

    def get_weight_depths(self) -> dict[int, int]:
        """Returns the number of blocks above each weight, by the weight's id."""
        depths = dict.fromkeys(map(id, self.weights), len(self.blocks))
        for depth, block in enumerate(reversed(self.blocks)):
            depths |= dict.fromkeys(map(id, block.weights), depth)
        if self.architecture.pre_norm:
            depths |= dict.fromkeys(map(id, self.final_norm), 0)
        return depths

    def create_weight_stacks(self) -> list[tuple[keras.Variable, list[keras.Variable]]]:
        """Returns variables that stack the trainable layers' weights, each with those weights.

        Calls with a `window_layout` read the stacks from now on.
        """
        blocks = [block for block in self.blocks if block.trainable_weights]
        groups = {} if self.architecture.embedding_dim else _group_weights(blocks)
        stacks = {
            name: keras.Variable(tf.stack([x.value for x in weights]), autocast=False, name=name)
            for name, weights in groups.items()
        }
        self._get_weight_stacks = lambda: stacks
        return [(stacks[name], weights) for name, weights in groups.items()]

    def estimate_bytes_per_token(self) -> int:
        """Returns an upper estimate of the activations that a token keeps for the backward pass."""
        config = self.architecture
        score_count = self.max_length * (3 if config.position_encoding == "disentangled" else 1)
        count = 4 * config.hidden_dim + config.up_projection_dim + config.num_heads * score_count
        return 4 * count * config.num_layers * tf.as_dtype(self.compute_dtype).size

    def embed_tokens(
        self,
        windows: Windows,
        ids: InputIds,
        seed: tf.Tensor,
        training: bool,
        layout: PackedLayout | None = None,
    ) -> tuple[tf.Tensor, PackedLayout, tf.Tensor]:
        """Returns each packed token's slot in the batch (-1 if padding), layout and embedding."""
        config, (token_ids, segment_ids) = self.architecture, ids
        dropout_rate = self.dropout if training else 0.0
        layout = layout or pack_tokens(windows.mask, config.num_heads, bucket_token_count=training)

        def gather_flat(x: tf.Tensor, indices: tf.Tensor = layout.slots) -> tf.Tensor:
            return tf.gather(tf.reshape(x, [-1]), indices)

        source = gather_flat(windows.source)
        segments = tf.minimum(gather_flat(segment_ids, source), config.num_segments - 1)
        embeddings = [
            tf.gather(self.token_embeddings.value, gather_flat(token_ids, source)),
            tf.gather(self.segment_embeddings.value, segments),
        ]
        if config.has_absolute_positions:
            embeddings.insert(1, tf.gather(self.position_embeddings.value, layout.positions))
        if self.offset_embeddings is not None:
            length = tf.shape(layout.mask)[1]
            rows = gather_offset_embeddings(self.offset_embeddings.value, length, config)
            layout = layout._replace(offset_embeddings=tf.cast(rows, self.compute_dtype))
        # Two `+` would be merged into an `AddN`, whose order depends on thread timing.
        x = tf.cast(tf.reduce_sum(tf.stack(embeddings), 0), self.compute_dtype)
        # Nothing is added here, but sharing the blocks' kernel saves compiling one for each shape.
        x = add_and_normalize(
            tf.zeros_like(x), tf.zeros(x.shape[1:]), x, *self.norm, 0,
            dropout_rate=dropout_rate, epsilon=config.layer_norm_epsilon, fuse=training,
        )  # fmt: skip
        x = apply_dropout(x, derive_layer_seed(seed, "embeddings"), dropout_rate)
        if config.embedding_dim:
            x = apply_affine(x, *(tf.cast(weight, x.dtype) for weight in self.projection))
        x = tf.cast(x, tf.float32) if config.pre_norm else x
        return tf.where(gather_flat(windows.mask), source, -1), layout, x

    def normalize_states(self, states: list[tf.Tensor]) -> list[tf.Tensor]:
        """Converts the embeddings and the blocks' outputs to this layer's outputs."""
        if not self.architecture.pre_norm:
            return states
        weights = *(x.value for x in self.final_norm), self.architecture.layer_norm_epsilon
        states = [states[0], *(normalize(x, *weights) for x in states[1:])]
        return [tf.cast(x, self.compute_dtype) for x in states]

    def _encode_unrolled(
        self, windows: Windows, ids: InputIds, seed: tf.Tensor, training: bool, depth: int
    ) -> list[tf.Tensor]:
        """Returns the packed tokens' slots, then their hidden states up to layer `depth`.

        With `first_token_only`, the slots and the last states are those of each window's first.
        """
        slots, layout, *states = self.embed_tokens(windows, ids, seed, training)
        dropout_rate, indices = self.dropout if training else 0.0, None
        for number, block in enumerate(self.get_layer_blocks()[:depth], 1):
            if self.first_token_only and number == depth:
                lengths = tf.reduce_sum(tf.cast(windows.mask, tf.int32), 1)
                indices = tf.minimum(tf.cumsum(lengths, exclusive=True), tf.size(slots) - 1)
                slots = tf.where(lengths > 0, tf.gather(slots, indices), -1)
            if self.frozen_states and number == self.frozen_states.layer_count:
                # The graph prunes the layers below, unless the head reads them.
                _, compute, dtype = self.frozen_states
                x = tf.numpy_function(compute, [*windows, *ids], dtype, stateful=False)
                x = tf.reshape(tf.cast(x, states[0].dtype), [-1, self.architecture.hidden_dim])
                x = tf.pad(x, [[0, tf.size(layout.slots) - tf.shape(x)[0]], [0, 0]])
                states.append(x if indices is None else tf.gather(x, indices))
            else:
                arguments = seed ^ number, tf.constant(number - 1), dropout_rate, training, indices
                states.append(block.apply(states[-1], layout, *arguments))
        return [slots, *self.normalize_states(states)]

    def _encode_in_loop(
        self,
        windows: Windows,
        ids: InputIds,
        seed: tf.Tensor,
        layout: PackedLayout,
        training: bool = False,
        differentiable: bool = False,
    ) -> list[tf.Tensor]:
        """As `_encode_unrolled`, under XLA. Frozen layers get a separate loop with no gradient."""
        slots, layout, *states = self.embed_tokens(windows, ids, seed, training, layout)
        dropout_rate = self.dropout if training else 0.0
        for trainable, group in itertools.groupby(
            self.get_layer_blocks(), lambda block: differentiable and bool(block.trainable_weights)
        ):
            blocks = list(group)
            weights = (trainable and self._get_weight_stacks()) or {
                name: tf.stack([x.value for x in values])
                for name, values in _group_weights(blocks).items()
            }
            numbers = tf.range(len(states), len(states) + len(blocks))
            arguments = seed ^ numbers[:, None], numbers - 1, dropout_rate, trainable
            states += blocks[0].apply_in_loop(states[-1], weights, layout, *arguments)
        return [slots, *self.normalize_states(states)]

    def _encode_compiled(self, windows: Windows, ids: InputIds) -> list[tf.Tensor]:
        """As `_encode_unrolled` in inference, in one XLA program for each shape of `windows`."""

        @tf.function(jit_compile=True, autograph=False)
        def run_layers(mask: tf.Tensor, *window_ids: tf.Tensor) -> list[tf.Tensor]:
            size, seed = tf.size(mask), tf.zeros([1], tf.int32)
            source = tf.reshape(tf.range(size), tf.shape(mask))
            layout = pack_tokens(mask, self.architecture.num_heads, False, token_capacity=size)
            return self._encode_in_loop(Windows(source, mask), window_ids, seed, layout)

        # Padding reads index 0, which an empty batch lacks.
        flat_ids = (tf.pad(tf.reshape(x, [-1]), [[0, 1]]) for x in ids)
        slots, *states = run_layers(windows.mask, *(tf.gather(x, windows.source) for x in flat_ids))
        source = tf.gather(tf.reshape(windows.source, [-1]), tf.maximum(slots, 0))
        return [tf.where(slots < 0, -1, source), *states]

    def call(
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        window_layout: tf.Tensor | None = None,
        token_capacity: tf.Tensor | None = None,
        training: bool = False,
    ) -> list[tf.Tensor]:
        """Compiled training also passes the two inputs that `create_layout_inputs` describes."""
        config, ids, seed = (
            self.architecture,
            (token_ids, segment_ids),
            resolve_seed(seed, training),
        )
        windows = split_windows(padding_mask, segment_ids, self.max_length, window_layout)
        if window_layout is not None and token_capacity is not None:
            positions, capacity = window_layout[:, :, 2], token_capacity.shape[0]
            layout = pack_tokens(windows.mask, config.num_heads, False, positions, capacity)
            slots, *states = self._encode_in_loop(windows, ids, seed, layout, training, True)
            states = merge_windows(states, slots, token_ids)
            return [states[-1][:, :1]] if self.first_token_only else states
        indices = get_consumed_states() or range(self._count_outputs())
        depth = config.num_layers if self.first_token_only else max(indices)
        specs = [tf.TensorSpec([None, config.hidden_dim], self.compute_dtype)] * len(indices)
        is_compiled = self.compiles_inference and not training

        def encode(bucket: Windows) -> list[tf.Tensor]:
            if is_compiled:
                slots, *states = self._encode_compiled(bucket, ids)
            else:
                slots, *states = self._encode_unrolled(bucket, ids, seed, training, depth)
            if self.first_token_only:
                return select_first_tokens(slots, states[-1], token_ids, compact=is_compiled)
            return [slots, *(states[index] for index in indices)]

        template = token_ids[:, :1] if self.first_token_only else token_ids
        if is_compiled:
            outputs = encode_windows(encode, windows, template, specs, max_length=self.max_length)
        else:
            outputs = encode_windows(encode, windows, template, specs, training, round_shapes=True)
        by_index = dict(zip(indices, outputs, strict=True))  # Nothing reads the other outputs.
        return [by_index.get(index, outputs[-1]) for index in range(self._count_outputs())]

    def _count_outputs(self) -> int:
        return 1 if self.first_token_only else self.architecture.num_layers + 1

    def compute_output_spec(self, token_ids: Any, *_: Any, **__: Any) -> list[keras.KerasTensor]:
        length = 1 if self.first_token_only else token_ids.shape[1]
        shape = token_ids.shape[0], length, self.architecture.hidden_dim
        return [keras.KerasTensor(shape, self.compute_dtype) for _ in range(self._count_outputs())]

    def get_config(self) -> dict[str, Any]:
        """The keys are the constructor's arguments, as Keras requires."""
        config = {"max_length": self.max_length, "dropout": self.dropout}
        config["first_token_only"] = self.first_token_only
        return super().get_config() | dataclasses.asdict(self.architecture) | config

"""Dropout of entire rows of an embedding matrix."""

from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers import dropout


@keras.saving.register_keras_serializable("tf_sentiment")
class EmbeddingDropout(keras.layers.Layer):
    """Zeroes every occurrence in the batch of each dropped token ID. Nothing is rescaled.

    Args:
        rate: Probability of dropping a token ID. `seed` works as in `SeededDropout`.

    Example:
        x = EmbeddingDropout(0.1)(keras.layers.Embedding(1000, 16)(token_ids), token_ids)
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.supports_masking = dropout.validate_dropout_rate(rate), True

    def call(
        self,
        embeddings: tf.Tensor,
        token_ids: tf.Tensor,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        if not training or not self.rate:
            return embeddings
        seed = dropout.derive_layer_seed(dropout.resolve_seed(seed, training), self.name)
        keep = dropout.compute_keep_mask(token_ids, seed, self.rate)
        return embeddings * tf.cast(keep, embeddings.dtype)[..., None]

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}

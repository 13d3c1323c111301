"""An ELMo-style encoder: forward and backward LSTM language models, under a scalar mix."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.encoders.encoder import LAYER_NAME, Encoder, create_model_inputs
from tf_sentiment.encoders.word2vec import WordEmbedding
from tf_sentiment.layers.dropout import apply_dropout, derive_layer_seed, resolve_seed
from tf_sentiment.layers.lstm import LSTM
from tf_sentiment.layers.scalar_mix import ScalarMix
from tf_sentiment.settings import EncoderSettings
from tf_sentiment.text.tokenizers.dictionary import DictionaryTokenizer, train_vocabulary

_EMBEDDING_DIM, _NUM_LAYERS, _MAX_WORDS = 256, 2, 8000


@keras.saving.register_keras_serializable("tf_sentiment")
class BidirectionalLanguageModel(WordEmbedding):
    """Outputs the embeddings and each layer's states, for both directions, and then their mix.

    The directions are independent. Otherwise each could read the word that it must predict.

    Args:
        num_layers: The number of LSTMs in each direction.
        dropout: The dropout rate of each LSTM's input, in pretraining.
        **kwargs: The arguments of `WordEmbedding`. Each LSTM has `embedding_dim` units.

    Example:
        >>> encoder = BidirectionalLanguageModel(vocabulary_size=99, embedding_dim=8, num_layers=2)
        >>> *hidden_states, mix = encoder(token_ids, segment_ids, padding_mask)
    """

    def __init__(self, *, num_layers: int, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_layers, self.dropout = num_layers, dropout
        dim, policy = self.embedding_dim, self.dtype_policy
        self.lstms = [
            LSTM(dim, go_backwards=direction == "backward", dtype=policy, name=f"{direction}_{n}")
            for direction in ("forward", "backward")
            for n in range(num_layers)
        ]
        for layer in self.lstms:
            layer.build((None, None, dim))
        self.mix = ScalarMix(dtype=policy, name="mix")
        self.mix.build([(None, None, 2 * dim)] * (num_layers + 1))
        self.built = True

    def encode_directions(
        self, token_ids: tf.Tensor, mask: tf.Tensor, seed: tf.Tensor | None, training: bool
    ) -> list[list[tf.Tensor]]:
        """Returns the forward and the backward hidden states of every layer, in text order."""
        seed, dropout_rate = resolve_seed(seed, training), self.dropout if training else 0.0
        (embeddings,) = super().call(token_ids)
        directions = [[embeddings], [embeddings]]
        for index, layer in enumerate(self.lstms):
            states = directions[index // self.num_layers]
            x = apply_dropout(states[-1], derive_layer_seed(seed, layer.name), dropout_rate)
            states.append(states[-1] + layer(x, mask=mask, training=training)[0])
        return directions

    def call(  # type: ignore[override]
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> list[tf.Tensor]:
        forward, backward = self.encode_directions(token_ids, padding_mask, seed, training=False)
        hidden_states = [tf.concat(pair, -1) for pair in zip(forward, backward, strict=True)]
        return [*hidden_states, self.mix(hidden_states)]

    def compute_output_spec(self, token_ids: Any, *_: Any, **__: Any) -> list[keras.KerasTensor]:
        shape = (*token_ids.shape, 2 * self.embedding_dim)
        return [keras.KerasTensor(shape, self.compute_dtype) for _ in range(self.num_layers + 2)]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_layers": self.num_layers, "dropout": self.dropout}


class _LanguageModelLoss(keras.layers.Layer):
    """Each row's mean cross-entropy on the next and the previous word, through tied embeddings."""

    def __init__(self, encoder: BidirectionalLanguageModel, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder
        self.bias = self.add_weight((encoder.vocabulary_size,), "zeros", name="bias")
        self.built = True

    def call(
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        seed: tf.Tensor | None,
        training: bool = False,
    ) -> tf.Tensor:
        encoder = self.encoder
        forward, backward = encoder.encode_directions(token_ids, padding_mask, seed, bool(training))
        states = tf.stack([forward[-1][:, :-1], backward[-1][:, 1:]], 2)
        targets = tf.stack([token_ids[:, 1:], token_ids[:, :-1]], 2)
        kernel = tf.cast(encoder.embeddings, self.compute_dtype)
        logits = tf.matmul(tf.reshape(states, [-1, kernel.shape[1]]), kernel, transpose_b=True)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.reshape(targets, [-1]), tf.cast(tf.nn.bias_add(logits, self.bias), tf.float32)
        )
        weights = tf.cast(padding_mask[:, 1:], tf.float32)
        losses = tf.reduce_mean(tf.reshape(losses, tf.shape(targets)), 2)
        return tf.reduce_sum(losses * weights, 1) / tf.reduce_sum(weights, 1)

    def compute_output_spec(self, token_ids: Any, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor(token_ids.shape[:1], "float32")


class ElmoEncoder(Encoder):
    """An encoder without windows, which takes the arguments of `Word2VecEncoder`."""

    learning_rate = 3e-3

    def __init__(
        self, settings: EncoderSettings, texts: Sequence[str], config: dict[str, Any] | None = None
    ) -> None:
        self._dropout = settings.encoder_dropout or 0.0
        self._words = config["words"] if config else train_vocabulary(texts, _MAX_WORDS)
        self.tokenizer = DictionaryTokenizer(self._words)
        self.max_length = settings.max_length or 512

    @property
    def stored_config(self) -> dict[str, Any]:
        return {"words": self._words}

    def create_layer(self) -> keras.layers.Layer:
        return BidirectionalLanguageModel(
            vocabulary_size=self.tokenizer.vocabulary_size,
            embedding_dim=_EMBEDDING_DIM,
            num_layers=_NUM_LAYERS,
            dropout=self._dropout,
            name=LAYER_NAME,
        )

    def create_pretraining_model(self, layer: keras.layers.Layer) -> keras.Model:
        inputs = create_model_inputs()
        return keras.Model(inputs, {"loss": _LanguageModelLoss(layer, name=LAYER_NAME)(**inputs)})

    def freeze(self, layer: keras.layers.Layer, layer_count: int) -> None:
        layer.embeddings.trainable = False
        for lstm in layer.lstms:
            lstm.trainable = False

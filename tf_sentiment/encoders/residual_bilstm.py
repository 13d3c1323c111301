"""Word embeddings under three BiLSTM layers, a residual connection and a scalar mix.

o1 = BiLSTM(e), o2 = BiLSTM(o1), o3 = BiLSTM(o1 + o2); the mix is over (e, e), o1, o2 and o3.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.word_lists import read_lines
from tf_sentiment.encoders.encoder import LAYER_NAME, EncoderOutput, create_model_inputs
from tf_sentiment.encoders.word2vec import Word2VecEncoder, WordEmbedding
from tf_sentiment.layers.dropout import apply_dropout, derive_layer_seed, resolve_seed
from tf_sentiment.layers.embedding_dropout import EmbeddingDropout
from tf_sentiment.layers.lstm import BiLSTM
from tf_sentiment.layers.scalar_mix import ScalarMix
from tf_sentiment.text import segmentation
from tf_sentiment.text.tokenizers.base import Tokenizer
from tf_sentiment.text.tokenizers.word_level import SegmentingTokenizer, WhitespaceTokenizer

VOCABULARY_SIZE = 50_000
# The attention's gradients scale with gamma squared, so they vanish at the source's 0.001.
_INITIAL_GAMMA = 1.0


@keras.saving.register_keras_serializable("tf_sentiment")
class ResidualBiLSTM(WordEmbedding):
    """Outputs (e, e), o1, o2, o3 and their mix, then the six LSTMs' last h and their last c.

    Args:
        row_dropout: The dropout rate of the embedding matrix's rows.
        dropout: The dropout rate of the embeddings.
        residual_link: Whether the third layer reads o1 + o2 instead of o2.
        scalar_mix: If false, o3 replaces the mix.
        initial_gamma: The initial value of the mix's trainable multiplier.
        **kwargs: The arguments of `WordEmbedding`. Each LSTM has `embedding_dim` units.

    Example:
        >>> encoder = ResidualBiLSTM(vocabulary_size=99, embedding_dim=8)
        >>> *hidden_states, h, c = encoder(token_ids, segment_ids, padding_mask)
    """

    def __init__(
        self,
        *,
        row_dropout: float = 0.0,
        dropout: float = 0.0,
        residual_link: bool = True,
        scalar_mix: bool = True,
        initial_gamma: float = _INITIAL_GAMMA,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.residual_link, self.scalar_mix = residual_link, scalar_mix
        self.row_dropout, self.dropout, self.initial_gamma = row_dropout, dropout, initial_gamma
        dim, policy = self.embedding_dim, self.dtype_policy
        self.embedding_dropout = EmbeddingDropout(row_dropout, dtype=policy, name="rows")
        self.bilstms = [BiLSTM(dim, dtype=policy, name=f"o{n}") for n in (1, 2, 3)]
        for layer, input_dim in zip(self.bilstms, (dim, 2 * dim, 2 * dim), strict=True):
            layer.build((None, None, input_dim))
        if scalar_mix:
            self.mix = ScalarMix(initial_gamma, dtype=policy, name="mix")
            self.mix.build([(None, None, 2 * dim)] * 4)
        self.built = True

    def call(  # type: ignore[override]
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> list[tf.Tensor]:
        seed, dropout_rate = resolve_seed(seed, training), self.dropout if training else 0.0
        x = self.embedding_dropout(super().call(token_ids)[0], token_ids, seed, training=training)
        x = apply_dropout(x, derive_layer_seed(seed, "embeddings"), dropout_rate)
        outputs, states = [tf.concat([x, x], -1)], []
        for layer in self.bilstms:
            output, *last_states = layer(x, mask=padding_mask, training=training)
            x = x + output if self.residual_link and len(outputs) > 1 else output
            outputs.append(output)
            states += last_states
        mix = self.mix(outputs) if self.scalar_mix else outputs[-1]
        return [*outputs, mix, tf.concat(states[::2], -1), tf.concat(states[1::2], -1)]

    def compute_output_spec(self, token_ids: Any, *_: Any, **__: Any) -> list[keras.KerasTensor]:
        shapes = [(*token_ids.shape, 2 * self.embedding_dim)] * 5
        shapes += [(token_ids.shape[0], 6 * self.embedding_dim)] * 2
        return [keras.KerasTensor(shape, self.compute_dtype) for shape in shapes]

    def get_config(self) -> dict[str, Any]:
        names = ("row_dropout", "dropout", "residual_link", "scalar_mix", "initial_gamma")
        return super().get_config() | {name: getattr(self, name) for name in names}


def read_vocabulary(file: str) -> list[str]:
    words = read_lines(file)
    if tuple(words[:3]) != segmentation.RESERVED_TOKENS or len(words) < 4:
        reserved = ", ".join(segmentation.RESERVED_TOKENS)
        raise UserError(f"{file} must hold one word per line, after {reserved}. Fix the file.")
    return words


class RecurrentEncoder(Word2VecEncoder):
    """Splits segmented texts at whitespace, and segments raw texts in the graph."""

    is_contextual = True

    def _fit_vocabulary(self, texts: Sequence[str]) -> dict[str, Any]:
        """`names` is `None` for texts that are already segmented."""
        file = self._settings.vocabulary_file
        words = read_vocabulary(file) if file else None
        is_segmented = segmentation.is_segmented(texts)
        segmented = None if is_segmented else segmentation.SegmentedTexts(texts, words)
        lines = segmented.texts if segmented else map(str.split, texts)
        tokens = (token for line in lines for token in line)
        words = words or segmentation.build_vocabulary(tokens, VOCABULARY_SIZE)
        return {"words": words, "names": segmented.names if segmented else None}

    def _create_tokenizer(self) -> tuple[Tokenizer, dict[int, int]]:
        words, names = self._config["words"], self._config["names"]
        tokenizer = (
            WhitespaceTokenizer(words) if names is None else SegmentingTokenizer(words, names)
        )
        return tokenizer, {index: index for index in range(len(words))}

    @property
    def file_hashes(self) -> dict[str, str]:
        digest = hashlib.sha256("\n".join(self._config["words"]).encode()).hexdigest()
        return super().file_hashes | {"vocabulary_file": digest}

    def create_layer(self) -> keras.layers.Layer:
        dropout_rate = self._settings.encoder_dropout or 0.0
        return ResidualBiLSTM(
            vocabulary_size=self.tokenizer.vocabulary_size,
            embedding_dim=self._config["width"],
            row_dropout=self._settings.row_dropout if dropout_rate else 0.0,
            dropout=dropout_rate,
            residual_link=self._settings.residual_link,
            scalar_mix=self._settings.scalar_mix,
            initial_gamma=self._settings.initial_gamma or _INITIAL_GAMMA,
            name=LAYER_NAME,
        )

    def encode(self) -> EncoderOutput:
        inputs = create_model_inputs()
        *hidden_states, h, c = self.create_layer()(**inputs)
        return EncoderOutput(inputs, hidden_states, (h, c))

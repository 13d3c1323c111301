"""Static word embeddings: from a file, from a transformer, or trained by skip-gram."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.vector_files import read_vectors
from tf_sentiment.encoders.encoder import LAYER_NAME, Encoder
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.encoders.skip_gram import train_skip_gram
from tf_sentiment.settings import EncoderSettings
from tf_sentiment.text import cleaning, unicode_ops
from tf_sentiment.text.preprocessor import Preprocessor, map_in_chunks
from tf_sentiment.text.tokenizers.base import Tokenizer
from tf_sentiment.text.tokenizers.dictionary import DictionaryTokenizer, train_vocabulary

_VECTOR_RMS = 0.5


@keras.saving.register_keras_serializable("tf_sentiment")
class WordEmbedding(keras.layers.Layer):
    """Outputs a list of one tensor, `[batch, length, embedding_dim]`, from `token_ids` alone.

    Args:
        vocabulary_size: The number of rows of the embedding matrix.
        embedding_dim: The number of its columns.
    """

    def __init__(self, *, vocabulary_size: int, embedding_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size, self.embedding_dim = shape = vocabulary_size, embedding_dim
        normal = keras.initializers.RandomNormal(stddev=0.1)
        self.embeddings = self.add_weight(shape, normal, autocast=False, name="table")
        self.built = True

    def call(self, token_ids: tf.Tensor, **_: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cast(tf.gather(self.embeddings.value, token_ids), self.compute_dtype)]

    def compute_output_spec(self, token_ids: Any, *_: Any, **__: Any) -> list[keras.KerasTensor]:
        return [keras.KerasTensor((*token_ids.shape, self.embedding_dim), self.compute_dtype)]

    def get_config(self) -> dict[str, Any]:
        config = {"vocabulary_size": self.vocabulary_size, "embedding_dim": self.embedding_dim}
        return super().get_config() | config


def _standardize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Centers and scales them. A model cannot distinguish small and nearly parallel vectors."""
    if len(vectors) > 1:  # Centering a single vector would zero it.
        vectors = vectors - vectors.mean(0)
    root_mean_squares = np.sqrt(np.square(vectors).mean(1, keepdims=True))
    return vectors * (_VECTOR_RMS / np.maximum(root_mean_squares, 1e-6))


def train_vectors(
    token_ids: np.ndarray, row_splits: np.ndarray, settings: EncoderSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct `token_ids` and their standardized skip-gram vectors."""
    ids, vectors = train_skip_gram(token_ids, row_splits, settings.vector_width, settings.seed)
    return ids, _standardize_vectors(vectors)


def derive_vectors(words: Sequence[str], encoder_name: str, width: int) -> np.ndarray:
    """Returns the first `width` principal components of each word's mean token embedding."""
    try:
        encoder = PretrainedTransformer(encoder_name)
    except UserError as error:
        message = str(error).replace("--encoder=", "--vectors_encoder=")
        raise UserError(f"{message} Or pass --vectors_encoder= for skip-gram vectors.") from error
    embeddings = encoder.read_token_embeddings().astype(np.float32)
    if width > embeddings.shape[1]:
        raise UserError(
            f"--vector_width={width} exceeds the embedding size of --vectors_encoder="
            f"{encoder_name}. Pass at most {embeddings.shape[1]}."
        )
    # The space gives a byte-level tokenizer the form that a word has inside a sentence.
    code_points = unicode_ops.decode_utf8(tf.constant([f" {word}" for word in words]))
    ids = encoder.tokenizer.tokenize(code_points).ids
    means = tf.math.unsorted_segment_mean(
        embeddings[ids.values.numpy()], ids.value_rowids(), len(words)
    ).numpy()
    means -= means.mean(0)
    components = np.linalg.eigh(means.T @ means).eigenvectors[:, ::-1]
    return _standardize_vectors(means @ components[:, :width])


class Word2VecEncoder(Encoder):
    """An encoder without windows: `max_length` applies only to `--truncate`.

    Args:
        settings: May name a `vectors_file` or a `vectors_encoder`.
        texts: The training texts, for the vocabulary and the vectors.
        config: An earlier run's `stored_config`, which replaces the fitted vocabulary.
    """

    is_contextual = False
    learning_rate = 1e-3

    def __init__(
        self, settings: EncoderSettings, texts: Sequence[str], config: dict[str, Any] | None = None
    ) -> None:
        self._settings, self._texts = settings, texts
        use_file = settings.vectors_file and not config
        self._file = read_vectors(settings.vectors_file) if use_file else None
        embedding_dim = self._file.values.shape[1] if self._file else settings.vector_width
        self._config = config or {"width": embedding_dim, **self._fit_vocabulary(texts)}
        self.tokenizer, self._word_indices = self._create_tokenizer()
        self.max_length = settings.max_length or 512

    def _fit_vocabulary(self, texts: Sequence[str]) -> dict[str, Any]:
        return {"words": self._file.words if self._file else train_vocabulary(texts)}

    def _create_tokenizer(self) -> tuple[Tokenizer, dict[int, int]]:
        """Also returns the index into the vocabulary's `words` for each token id."""
        tokenizer = DictionaryTokenizer(self._config["words"])
        return tokenizer, tokenizer.word_indices

    @property
    def stored_config(self) -> dict[str, Any]:
        return self._config

    @property
    def file_hashes(self) -> dict[str, str]:
        return {"vectors_file": self._file.sha256} if self._file else {}

    def create_layer(self) -> keras.layers.Layer:
        size, dim = self.tokenizer.vocabulary_size, self._config["width"]
        return WordEmbedding(vocabulary_size=size, embedding_dim=dim, name=LAYER_NAME)

    def initialize(self, layer: keras.layers.Layer) -> None:
        embeddings, settings = layer.embeddings.numpy(), self._settings
        words = {i: self._config["words"][index] for i, index in self._word_indices.items()}
        if self._file:
            file_rows = {word: row for row, word in reversed([*enumerate(self._file.words)])}
            rows = {i: file_rows[word] for i, word in words.items() if word in file_rows}
            embeddings[list(rows)] = self._file.values[list(rows.values())]
        elif name := settings.vectors_encoder:
            embeddings[list(words)] = derive_vectors([*words.values()], name, embeddings.shape[1])
        else:
            pattern = cleaning.get_mask_pattern(settings.clean, settings.hide)
            rows = map_in_chunks(Preprocessor(self.tokenizer, pattern), self._texts)["token_ids"]
            ids, vectors = train_vectors(rows.values.numpy(), rows.row_splits.numpy(), settings)
            embeddings[ids] = vectors
        layer.embeddings.assign(embeddings)

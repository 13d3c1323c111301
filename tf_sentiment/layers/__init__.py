"""The models' Keras layers. Importing this package registers them for `.keras` loading."""

from tf_sentiment.layers.attentive_decoder import AttentiveDecoder
from tf_sentiment.layers.dense import Dense, ParallelDense
from tf_sentiment.layers.dropout import SeededDropout
from tf_sentiment.layers.embedding_dropout import EmbeddingDropout
from tf_sentiment.layers.lstm import LSTM, BiLSTM
from tf_sentiment.layers.scalar_mix import ScalarMix
from tf_sentiment.layers.soft_attention import SoftAttention
from tf_sentiment.layers.sru import SRU, BiSRU

__all__ = [
    "LSTM",
    "SRU",
    "AttentiveDecoder",
    "BiLSTM",
    "BiSRU",
    "Dense",
    "EmbeddingDropout",
    "ParallelDense",
    "ScalarMix",
    "SeededDropout",
    "SoftAttention",
]

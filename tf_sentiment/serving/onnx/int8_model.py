"""Runs a compressed model: TensorFlow tokenizes and decodes, and ONNX Runtime runs the network."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core.devices import count_cores
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import DETAILED_SIGNATURE
from tf_sentiment.serving.batching import bind_signature, is_one_of_several_batches
from tf_sentiment.serving.onnx.session import (
    ENCODER_INPUTS,
    TOKENS_PER_RUN,
    name_encoder_output,
    open_session,
)
from tf_sentiment.text.preprocessor import Tensors

ENCODER_FILE, HEAD_FILE = "encoder.onnx", "head.onnx"
FEATURES_SIGNATURE = "features"
FIRST_TOKEN_MARKER = "first_token_only"  # A feature, if the head reads no other token.


class Int8Model:
    """Loads the `directory` that `export_int8` wrote. A call equals the `detailed` signature's.

    Without a `HEAD_FILE`, as in format version 1, the head is part of the decoding.
    """

    def __init__(self, directory: StoragePath) -> None:
        self._saved_model = tf.saved_model.load(str(directory))
        self._preprocess, self._decode = (
            bind_signature(self._saved_model.signatures[name])
            for name in (FEATURES_SIGNATURE, DETAILED_SIGNATURE)
        )
        encoder = (directory / ENCODER_FILE).read_bytes()
        self._one_core_encoder = open_session(encoder)
        self._all_core_encoder = open_session(encoder, count_cores())
        self._head: Any = None
        if (directory / HEAD_FILE).exists():
            self._head = open_session((directory / HEAD_FILE).read_bytes())
            self._head_inputs = [x.name for x in self._head.get_inputs()]
            self._head_outputs = [x.name for x in self._head.get_outputs()]

    def _encode_windows(self, features: Tensors) -> dict[str, np.ndarray]:
        session = self._one_core_encoder if is_one_of_several_batches() else self._all_core_encoder
        source, mask, *ids = (features[name].numpy() for name in ENCODER_INPUTS)
        size, runs = max(TOKENS_PER_RUN // mask.shape[1], 1), []
        for start in range(0, len(mask), size):
            length = mask[start : start + size].sum(1).max()
            feed = *(x[start : start + size, :length].copy() for x in (source, mask)), *ids
            arrays = session.run(None, dict(zip(ENCODER_INPUTS, feed, strict=True)))
            if FIRST_TOKEN_MARKER in features:
                arrays = [x[arrays[0] % ids[0].shape[1] == 0] for x in arrays]
            runs.append(arrays)
        if not runs:
            slots, *states = session.get_outputs()
            runs = [[np.zeros(0, np.int32), *(np.zeros((0, x.shape[1]), "f4") for x in states)]]
        columns = enumerate(zip(*runs, strict=True))
        return {name_encoder_output(index): np.concatenate(x) for index, x in columns}

    def _run_head(self, features: Tensors, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        row_count, length = features["token_ids"].shape
        if not row_count:  # ONNX reads a 0 in a shape as "unchanged", so the graph would fail.
            specs = self._saved_model.signatures[DETAILED_SIGNATURE].structured_input_signature[1]
            shapes = {name: specs[name].shape[1:] for name in self._head_outputs}
            return {k: np.zeros([0, *(x or length for x in v)], "f4") for k, v in shapes.items()}
        feed = {x: arrays[x] if x in arrays else features[x].numpy() for x in self._head_inputs}
        return dict(zip(self._head_outputs, self._head.run(None, feed), strict=True))

    def __call__(self, **inputs: tf.Tensor) -> Tensors:
        features = self._preprocess(**inputs)
        arrays = self._encode_windows(features)
        arrays = self._run_head(features, arrays) if self._head else arrays
        return self._decode(**features, **{name: tf.constant(x) for name, x in arrays.items()})

"""Writes the warmup requests that TensorFlow Serving runs when it loads a model.

They are `PredictionLog` messages. The package that defines those pins an older TensorFlow, so the
wire format of the enclosing fields is encoded here.
"""

import tensorflow as tf

from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import DEFAULT_SIGNATURE
from tf_sentiment.tasks.schemas.base import Schema

FILE = "assets.extra/tf_serving_warmup_requests"
_TEXTS = ["", "What a day! 真好吃。", "The soup was cold, and the staff were kind. " * 8]


def _encode_field(number: int, *values: bytes) -> bytes:
    """Returns a length-delimited protocol buffer field."""
    content, prefix = b"".join(values), [number << 3 | 2]
    size = len(content)
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + content


def write_warmup_requests(schema: Schema, directory: StoragePath) -> None:
    fields = [_encode_field(1, _encode_field(3, DEFAULT_SIGNATURE.encode()))]  # model_spec
    for spec in schema.INPUTS:
        # Any input other than the text is one of the classes.
        values = _TEXTS if spec.name == "text" else schema.classes[-1:] * len(_TEXTS)
        tensor = _encode_field(2, tf.make_tensor_proto(values).SerializeToString())
        fields.append(_encode_field(2, _encode_field(1, spec.name.encode()), tensor))  # inputs
    tf.io.gfile.makedirs(str(directory / FILE.partition("/")[0]))
    with tf.io.TFRecordWriter(str(directory / FILE)) as file:
        file.write(_encode_field(6, _encode_field(1, *fields)))  # predict_log.request

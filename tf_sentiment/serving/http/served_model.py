"""A predictor under its name in URLs, with the signatures of its SavedModel."""

from typing import Any

import tensorflow as tf
from google.protobuf import json_format
from starlette.exceptions import HTTPException
from tensorflow.core.protobuf import saved_model_pb2

from tf_sentiment.core import run_format
from tf_sentiment.core.errors import summarize_error
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions

VERSION = "1"
_WARMUP_TEXTS = ["What a day! 真好吃。", "The soup was cold, and the staff were kind. " * 8]


def _read_signatures(predictor: Predictor) -> dict[str, Any]:
    """Returns each `SignatureDef` by name, in the JSON form of TensorFlow Serving's metadata."""
    path = run_format.find_saved_model(predictor.directory)[0] / "saved_model.pb"
    definitions = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs[0]
    return {
        name: json_format.MessageToDict(
            definitions.signature_def[name],
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )
        for name in (run_format.DEFAULT_SIGNATURE, run_format.DETAILED_SIGNATURE)
    }


class ServedModel:
    """Loads and warms up `predictor`, so that the first request is as fast as later ones."""

    def __init__(self, name: str, predictor: Predictor) -> None:
        self.name, self.predictor, self.schema = name, predictor, predictor.task.schema
        self.input_names = [spec.name for spec in self.schema.INPUTS]
        # Any input other than the text is one of the classes, as a span model's sentiment is.
        self.input_classes = self.schema.classes if len(self.input_names) > 1 else [""]
        for class_name in self.input_classes:
            inputs = self.create_inputs(_WARMUP_TEXTS, class_name)
            for detailed in (False, True):
                predictor.run_signature(inputs, detailed)
        self.signatures = _read_signatures(predictor)

    def create_inputs(self, texts: list[str], class_name: str) -> Inputs:
        return {x: texts if x == "text" else [class_name] * len(texts) for x in self.input_names}

    def predict_batch(self, inputs: Inputs, detailed: bool) -> Predictions:
        try:
            return self.predictor.run_signature(inputs, detailed)
        except tf.errors.InvalidArgumentError as error:
            message = f"The model rejected the inputs: {summarize_error(error)}."
            raise HTTPException(400, message) from error

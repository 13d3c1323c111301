"""The Keras model class of every paper, and its preprocessing of raw texts."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.encoder import FEATURE_NAMES, Encoder
from tf_sentiment.settings import EncoderSettings
from tf_sentiment.tasks.schemas.row_errors import RowError
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.task import Task, deserialize_task, serialize_task
from tf_sentiment.text.preprocessor import Preprocessor


def list_strings(name: str, values: Iterable[str]) -> list[str]:
    """Returns the argument `name` as a list. One string becomes a list of that string."""
    if isinstance(values, pd.DataFrame | Mapping):  # Iterating would yield the column names.
        raise UserError(f"{name} is a {type(values).__name__}. Pass one of its columns.")
    strings = [values] if isinstance(values, str) else list(values)
    for row, value in enumerate(strings, 1):
        if not isinstance(value, str):
            raise UserError(f"{name}, row {row}: the value is {value!r:.80}. Pass a string.")
    return list(map(str, strings))


@dataclasses.dataclass(frozen=True)
class TextPipeline:
    """Everything that determines a model's inputs."""

    settings: EncoderSettings
    task: Task
    encoder: Encoder

    @functools.cached_property
    def _preprocessor(self) -> Preprocessor:
        return factory.create_preprocessor(self.settings, self.encoder)

    def compute_features(self, inputs: dict[str, list[str]]) -> Mapping[str, tf.Tensor]:
        """Returns one row of padded features for each row of `inputs`."""
        task, texts, errors = self.task, inputs["text"], []
        expected = [spec.name for spec in task.schema.INPUTS]
        if list(inputs) != expected or any(len(x) != len(texts) for x in inputs.values()):
            raise UserError(f"This model takes one {' and one '.join(expected)} for each row.")
        if isinstance(task, SpanTask):  # It would omit blank texts and whole-text sentiments.
            task = dataclasses.replace(task, whole_text_accuracies={})
            errors.append(RowError([not x.strip() for x in texts], "the text is blank", "Omit it"))
        inputs = task.schema.normalize_inputs(inputs)
        task.schema.check_inputs(inputs, "texts", range(1, len(texts) + 1), *errors)
        with tf.device("CPU"):
            tensors = {name: tf.constant(values, tf.string) for name, values in inputs.items()}
            return task.preprocess_inputs(tensors, self._preprocessor)

    def to_json(self) -> str:
        settings = {x: getattr(self.settings, x) for x in EncoderSettings.__dataclass_fields__}
        task, encoder = serialize_task(self.task), self.encoder.stored_config
        return json.dumps({"settings": settings, "task": task, "encoder": encoder})

    @classmethod
    def from_json(cls, text: str) -> Self:
        content = json.loads(text)
        settings = EncoderSettings(**content["settings"])
        encoder = factory.create_encoder(settings, [], content["encoder"])
        return cls(settings, deserialize_task(content["task"]), encoder)


@keras.saving.register_keras_serializable("tf_sentiment")
class TextModel(keras.Model):
    """A functional model whose optional inputs may be omitted, and which preprocesses raw texts.

    It takes a dictionary of `token_ids`, `segment_ids` and `padding_mask`, each `[batch, length]`.
    Its `.keras` file includes the tokenizer and the labels.

    Args:
        inputs: A dictionary of `keras.Input`, as for `keras.Model`.
        outputs: As for `keras.Model`.

    Example:
        >>> model = tf_sentiment.load_keras_model("runs/polarity")
        >>> logits = model.predict(model.preprocess(["What a day!"]))["logits"]
        >>> model.pipeline.task.labels[logits[0].argmax()]
    """

    pipeline: TextPipeline | None = None

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping):  # Keras requires a key even for an optional input.
            inputs = {name: inputs.get(name) for name in self.input}
        return super().__call__(inputs, *args, **kwargs)

    def preprocess(
        self,
        texts: Iterable[str],
        sentiment: str | Iterable[str] | None = None,
        *,
        return_offsets: bool = False,
    ) -> dict[str, np.ndarray]:
        """Returns the model's inputs, padded to the longest of `texts`.

        Args:
            texts: Raw texts.
            sentiment: For `tweet_span`, one sentiment for all texts or one for each.
            return_offsets: Whether to add each token's `starts` and `ends`, in code points.
        """
        if self.pipeline is None:
            raise UserError("This model has no tokenizer. Call preprocess on the original model.")
        inputs = {"text": list_strings("texts", texts)}
        if sentiment is not None:
            repeat_count = len(inputs["text"]) if isinstance(sentiment, str) else 1
            inputs["sentiment"] = list_strings("sentiment", sentiment) * repeat_count
        features = self.pipeline.compute_features(inputs)
        names = (*FEATURE_NAMES, "starts", "ends") if return_offsets else FEATURE_NAMES
        return {name: features[name].numpy() for name in names}

    def get_config(self) -> dict[str, Any]:
        # One string, because Keras would serialize each entry of a vocabulary as an object.
        return super().get_config() | {"pipeline": self.pipeline and self.pipeline.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        pipeline = config.pop("pipeline", None)
        model = super().from_config(config, custom_objects)
        model.pipeline = pipeline and TextPipeline.from_json(pipeline)
        return model

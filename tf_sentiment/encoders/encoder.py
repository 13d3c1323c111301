"""The abstract encoder, and the inputs of every model."""

import contextvars
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sentiment.text.preprocessor import Tensors
from tf_sentiment.text.tokenizers.base import Tokenizer

LAYER_NAME = "encoder"
NAME_SCHEMES = ("hf://", "kaggle://", "http://", "https://")  # These are not file systems.
FEATURE_NAMES = ("token_ids", "segment_ids", "padding_mask")  # The required inputs of a model.
_CONSUMED_STATES = contextvars.ContextVar[tuple[int, ...]]("consumed_states", default=())
# Within `run_model`, the indices of the encoder's outputs that the head reads. Otherwise empty.
get_consumed_states = _CONSUMED_STATES.get


class EncoderOutput(NamedTuple):
    """The symbolic inputs and outputs of an encoder layer."""

    inputs: dict[str, keras.KerasTensor]
    hidden_states: list[keras.KerasTensor]  # Each `[batch, length, hidden]`; embeddings first.
    final_states: tuple[keras.KerasTensor, keras.KerasTensor] | None = None  # An LSTM's h and c.


class Encoder:
    """A tokenizer, and a factory of Keras layers that map its tokens to hidden states.

    Example:
        >>> inputs, hidden_states, _ = encoder.encode()
        >>> model = keras.Model(inputs, {"logits": Dense(2)(hidden_states[-1][:, 0])})
    """

    tokenizer: Tokenizer
    max_length: int
    learning_rate: float  # The default of `--learning_rate`.
    is_contextual = True  # Whether a token's last hidden state depends on the other tokens.

    @property
    def file_hashes(self) -> dict[str, str]:
        """The hashes of the user's files that it was created from, by flag."""
        return {}

    @property
    def stored_config(self) -> dict[str, Any]:
        """The JSON that recreates it without the training texts or the published files."""
        return {}

    def create_layer(self) -> keras.layers.Layer:
        """Returns a new layer named `LAYER_NAME`, whose weights `initialize` must then load."""
        raise NotImplementedError

    def initialize(self, layer: keras.layers.Layer) -> None:
        """Loads the pretrained weights into `layer`."""

    def create_pretraining_model(self, layer: keras.layers.Layer) -> keras.Model | None:
        """Returns a model that outputs each row's `loss`, if `layer` is pretrained on the texts."""
        return None

    def freeze(self, layer: keras.layers.Layer, layer_count: int) -> None:
        """Marks the weights that are not fine-tuned. `layer_count` is `--frozen_layers`."""

    def get_extra_variables(self, layer: keras.layers.Layer) -> list[tf.Variable]:
        """Returns the variables that a SavedModel needs besides `layer.weights`."""
        return []

    def encode(self) -> EncoderOutput:
        """Applies a new layer to new symbolic inputs."""
        inputs = create_model_inputs()
        return EncoderOutput(inputs, self.create_layer()(**inputs))

    def encode_first_token(self) -> EncoderOutput:
        """As `encode`, for a head that reads only `hidden_states[-1][:, 0]`."""
        return self.encode()


def choose_learning_rate(num_layers: int, hidden_dim: int) -> float:
    """Returns a higher learning rate for a smaller encoder."""
    size = num_layers * hidden_dim**2
    return 2e-5 if size > 1e7 else 5e-5 if size > 3e6 else 1e-4


def create_model_inputs() -> dict[str, keras.KerasTensor]:
    """Rows are padded on the right. `seed` determines the dropout masks; `None` draws one."""
    return {
        "token_ids": keras.Input((None,), dtype="int32", name="token_ids"),
        "segment_ids": keras.Input((None,), dtype="int32", name="segment_ids"),
        "padding_mask": keras.Input((None,), dtype="bool", name="padding_mask"),
        "seed": keras.Input((), dtype="int32", name="seed", optional=True),
    }


def create_layout_inputs() -> dict[str, keras.KerasTensor]:
    """Returns the optional inputs with which compiled training packs a transformer's windows.

    `sliding_window.split_windows` describes `window_layout`. `token_capacity` holds no values: its
    length is the number of tokens to compute, which XLA must know from a shape.
    """
    shapes = {"window_layout": (None, 3), "token_capacity": (0,)}
    return {
        name: keras.Input(shape, dtype="int32", name=name, optional=True)
        for name, shape in shapes.items()
    }


def find_consumed_states(model: keras.Model) -> tuple[int, ...]:
    """Returns the indices of the encoder's outputs that `model` reads or returns."""
    nodes = (node for operation in model.operations for node in operation._inbound_nodes)
    tensors = [*model.outputs, *(x for node in nodes for x in node.input_tensors)]
    sources = (x._keras_history for x in tensors)
    return tuple(sorted({x.tensor_index for x in sources if x.operation.name == LAYER_NAME}))


def run_model(model: keras.Model, features: Tensors, seed: tf.Tensor | None = None) -> Tensors:
    """Calls `model` on padded `features`: in training mode with a `seed`, or else in inference."""
    inputs = {name: features.get(name) for name in model.input}
    inputs["seed"] = tf.fill(tf.shape(features["token_ids"])[:1], 0 if seed is None else seed)
    token = _CONSUMED_STATES.set(find_consumed_states(model))
    try:
        return model(inputs, training=seed is not None)
    finally:
        _CONSUMED_STATES.reset(token)

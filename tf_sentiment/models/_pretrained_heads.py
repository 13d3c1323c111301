"""Models that keep a published classifier's head: for its own labels, or to test hypotheses."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from keras import KerasTensor

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.labels import normalize_label
from tf_sentiment.encoders.encoder import LAYER_NAME, Encoder, create_model_inputs
from tf_sentiment.encoders.pretrained.classifier import POOLER_LAYER_NAME
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.layers import Dense, SeededDropout
from tf_sentiment.layers.entailment import PAIRS_LAYER_NAME, EntailmentLogits, HypothesisPairs
from tf_sentiment.settings import ClassifierSettings
from tf_sentiment.tasks.hypotheses import MAX_HYPOTHESES, plan_hypotheses
from tf_sentiment.text import unicode_ops

_ENTAILMENT_LAYER_NAME = "pooler_logits"


def _require_transformer(encoder: Encoder) -> PretrainedTransformer:
    if not isinstance(encoder, PretrainedTransformer):
        raise UserError("This --head needs a Hugging Face sequence classifier as --encoder.")
    return encoder


def apply_pooler(encoder: Encoder, hidden_states: KerasTensor) -> KerasTensor:
    activation = _require_transformer(encoder).classifier_config.activation
    dense = Dense(hidden_states.shape[-1], activation=activation, name=POOLER_LAYER_NAME)
    return dense(hidden_states[:, 0])


def _tokenize_hypotheses(hypotheses: list[str], encoder: Encoder) -> list[list[int]]:
    """Returns each one as a second segment."""
    if len(hypotheses) > MAX_HYPOTHESES:
        raise UserError(
            f"These labels and aspects need {len(hypotheses)} hypotheses for each text, over the "
            f"limit of {MAX_HYPOTHESES}. Use fewer, or train another --head."
        )
    with tf.device("CPU"):
        rows = encoder.tokenizer.tokenize(unicode_ops.decode_utf8(tf.constant(hypotheses))).ids
    special = encoder.tokenizer.special_ids
    segments = [[*special.pair_prefix, *row, special.end] for row in rows.to_list()]
    for index, (hypothesis, segment) in enumerate(zip(hypotheses, segments, strict=True)):
        if 2 * (len(segment) + 2) > encoder.max_length:
            raise UserError(
                f"The hypothesis {hypothesis!r:.80} fills over half of the encoder's "
                f"{encoder.max_length} tokens. Shorten its description or the template."
            )
        if segment in segments[:index]:
            raise UserError(
                f"The encoder cannot tell {hypothesis!r} from "
                f"{hypotheses[segments.index(segment)]!r}. Pass --descriptions in its language."
            )
    return segments


def build_entailment_model(
    settings: ClassifierSettings, encoder: Encoder, labels: list[str], aspects: Sequence[str] = ()
) -> keras.Model:
    """Its logits are `[batch, aspect, label]`, or `[batch, label]` without `aspects`."""
    transformer, inputs = _require_transformer(encoder), create_model_inputs()
    config = transformer.classifier_config
    class_ids = config.get_entailment_ids()
    plan = plan_hypotheses(labels, aspects, settings, has_contradiction=class_ids[1] >= 0)
    pairing = HypothesisPairs(_tokenize_hypotheses(plan.hypotheses, encoder), name=PAIRS_LAYER_NAME)
    inputs["column_mask"] = keras.Input(
        (len(aspects) or 1,), dtype="bool", name="column_mask", optional=True
    )
    pairs = pairing(inputs["token_ids"], inputs["padding_mask"], inputs["column_mask"])
    (x,) = transformer.create_layer(first_token_only=True)(*pairs, inputs["seed"])
    x = apply_pooler(encoder, x)
    x = SeededDropout(settings.dropout, name="pooled_dropout")(x, inputs["seed"])
    x = Dense(len(config.labels), dtype="float32", name=_ENTAILMENT_LAYER_NAME)(x)
    arguments = class_ids, len(aspects) or 1, plan.weights, plan.biases, plan.shared_indices
    logits = EntailmentLogits(*arguments, name="logits")(x)
    return keras.Model(inputs, {"logits": logits if aspects else logits[:, 0]}, name="entailment")


def initialize_model(model: keras.Model, encoder: Encoder, labels: Sequence[str]) -> None:
    """Loads every pretrained weight. A published label's weights go to the label of its name."""
    layers = {layer.name: layer for layer in model.layers}
    encoder.initialize(layers[LAYER_NAME])
    if POOLER_LAYER_NAME not in layers or not isinstance(encoder, PretrainedTransformer):
        return
    pooler, (kernel, bias) = encoder.read_classifier_weights()
    layers[POOLER_LAYER_NAME].set_weights(pooler)
    if _ENTAILMENT_LAYER_NAME in layers:
        layers[_ENTAILMENT_LAYER_NAME].set_weights([kernel, bias])
        return
    published = list(map(normalize_label, encoder.classifier_config.labels))
    new_kernel, new_bias = (x.copy() for x in layers["logits"].get_weights())
    for index, key in enumerate(map(normalize_label, labels)):
        if key in published:
            source = published.index(key)
            new_kernel[:, index], new_bias[index] = kernel[:, source], bias[source]
    layers["logits"].set_weights([new_kernel, new_bias])

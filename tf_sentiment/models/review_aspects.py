"""An attentive decoder that steps over the aspects, on residual BiLSTMs or any other encoder."""

import keras
from keras import ops

from tf_sentiment.encoders.encoder import Encoder, EncoderOutput
from tf_sentiment.layers import AttentiveDecoder, Dense, ParallelDense, SeededDropout
from tf_sentiment.models._pretrained_heads import build_entailment_model
from tf_sentiment.settings import AspectSettings as Settings
from tf_sentiment.settings import CpuSavings
from tf_sentiment.tasks.aspects import AspectsTask as Task

__all__ = ["HEAD_LEARNING_RATE", "Settings", "Task", "build", "labelled_weights"]

HEAD_LEARNING_RATE = 1e-3
CPU_SAVINGS = CpuSavings(frozen_fraction=5 / 6)
# Where the small encoder is a base one's first layers, these are more accurate than training them.
TRUNCATED_ENCODER_DEFAULTS = {"encoder_layers": 6, "frozen_layers": 6, "min_steps": 2000}
MAX_ENTAILMENT_ROWS = 200  # Up to this size, `--head=entailment` is more accurate, and automatic.


def _compute_masked_mean(x: keras.KerasTensor, mask: keras.KerasTensor) -> keras.KerasTensor:
    weights = ops.cast(mask, "float32")[:, :, None]
    return ops.sum(ops.cast(x, "float32") * weights, 1) / ops.sum(weights, 1)


def _apply_decoder(
    settings: Settings, num_aspects: int, encoded: EncoderOutput
) -> list[keras.KerasTensor]:
    """Returns each aspect's hidden vector and attention weights."""
    inputs, hidden_states, final_states = encoded
    memory, mask = hidden_states[-1], inputs["padding_mask"]
    h, c = final_states or [_compute_masked_mean(memory, mask)] * 2

    # The BiLSTM's memory is initially near zero. Unscaled, a transformer's would saturate the
    # attention on random tokens, from which training does not recover.
    scale = 1.0 if final_states else 0.1
    decoder = AttentiveDecoder(num_aspects, settings.units, settings.dropout, scale, name="decoder")
    x, attention = decoder(
        memory,
        Dense(settings.units, name="first_h")(h),
        Dense(settings.units, name="first_c")(c),
        mask,
        inputs["seed"],
    )
    return [Dense(settings.units, activation="relu", name="hidden")(x), attention]


def _apply_pooled_head(
    settings: Settings, num_aspects: int, encoded: EncoderOutput
) -> keras.KerasTensor:
    """Applies a dense layer per aspect to the mean hidden state and any final LSTM states."""
    inputs, hidden_states, final_states = encoded
    mean = _compute_masked_mean(hidden_states[-1], inputs["padding_mask"])
    x = keras.layers.Concatenate()([mean, *(final_states or ())])
    x = SeededDropout(settings.dropout, name="pooled_dropout")(x, inputs["seed"])
    return ParallelDense(num_aspects, settings.units, name="each_aspect")(x)


def build(settings: Settings, task: Task, encoder: Encoder) -> keras.Model:
    if settings.head == "entailment":
        return build_entailment_model(settings, encoder, task.labels, task.aspects)
    encoded, outputs = encoder.encode(), {}
    if settings.attentive_decoder:
        x, outputs["attention"] = _apply_decoder(settings, len(task.aspects), encoded)
    else:
        x = _apply_pooled_head(settings, len(task.aspects), encoded)
    outputs["logits"] = Dense(len(task.labels), dtype="float32", name="logits")(x)
    return keras.Model(encoded.inputs, outputs, name="review_aspects")


def labelled_weights(task: Task) -> dict[str, tuple[int, list[str]]]:
    return {
        "decoder/embeddings": (0, task.aspects),
        "each_aspect/kernel": (0, task.aspects),
        "each_aspect/bias": (0, task.aspects),
        "logits/kernel": (1, task.labels),
        "logits/bias": (0, task.labels),
    }

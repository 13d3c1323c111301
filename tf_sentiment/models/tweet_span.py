"""A start and an end logit for every token, from BERT's last two layers concatenated."""

import keras

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.layers import Dense, ScalarMix, SeededDropout
from tf_sentiment.settings import CpuSavings
from tf_sentiment.settings import SpanSettings as Settings
from tf_sentiment.tasks.span import SpanTask as Task

__all__ = ["HEAD_LEARNING_RATE", "Settings", "Task", "build"]

HEAD_LEARNING_RATE = 1e-3
CPU_SAVINGS = CpuSavings(frozen_fraction=1 / 3, step_fraction=1 / 2)
_MIXED_LAYER_COUNT = 4


def build(settings: Settings, task: Task, encoder: Encoder) -> keras.Model:
    if not encoder.is_contextual:
        raise UserError(
            f"--encoder={settings.encoder} gives a word the same vector for every sentiment, "
            "so it cannot find spans. Choose a transformer."
        )
    inputs, states, _ = encoder.encode()

    def add_head(x: keras.KerasTensor, *names: str) -> dict[str, keras.KerasTensor]:
        name, normal = names[0], keras.initializers.TruncatedNormal(stddev=0.02)
        dropout = SeededDropout(settings.dropout, settings.dropout_masks, name=f"{name}_dropout")
        dense = Dense(len(names), kernel_initializer=normal, dtype="float32", name=f"{name}_dense")
        logits = dense(dropout(x, inputs["seed"]))
        return dict(zip(names, keras.ops.unstack(logits, axis=-1), strict=True))

    if settings.head == "two_layers":
        features = keras.layers.Concatenate()([states[-1], states[-2]])
        outputs = add_head(features, "start_scores", "end_scores")
    elif settings.head == "layer_per_end":
        outputs = add_head(states[-1], "start_scores") | add_head(states[-2], "end_scores")
    elif settings.head == "last_layer":
        outputs = add_head(states[-1], "start_scores", "end_scores")
    elif settings.head == "mixed_layers":
        features = ScalarMix(name="mix")(states[-_MIXED_LAYER_COUNT:])
        outputs = add_head(features, "start_scores", "end_scores")
    else:
        outputs = add_head(states[-1], "tag_logits")
    return keras.Model(inputs, outputs, name="tweet_span")

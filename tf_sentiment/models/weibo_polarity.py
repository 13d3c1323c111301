"""RoBERTa-BiSRU-AT, and the baselines that its paper compares it with."""

import keras
from keras import KerasTensor, ops

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.layers import BiLSTM, BiSRU, Dense, SeededDropout, SoftAttention
from tf_sentiment.models._pretrained_heads import apply_pooler, build_entailment_model
from tf_sentiment.settings import CpuSavings
from tf_sentiment.settings import PolaritySettings as Settings
from tf_sentiment.tasks.polarity import PolarityTask as Task

__all__ = ["HEAD_LEARNING_RATE", "Settings", "Task", "build", "labelled_weights"]

HEAD_LEARNING_RATE = 1e-4
CPU_SAVINGS = CpuSavings(frozen_fraction=1 / 3, step_fraction=1 / 2, easy_row_rate=0.2)
MAX_ENTAILMENT_ROWS = 1000  # Up to this size, `--head=entailment` is more accurate, and automatic.


def _apply_convolutions(x: KerasTensor, mask: KerasTensor, units: int) -> KerasTensor:
    x = ops.where(mask[:, :, None], x, 0)  # The kernels must read zeros past a text's end.
    feature_maps = [
        keras.layers.Conv1D(units // 2 or 1, size, padding="same", activation="relu")(x)
        for size in (3, 4, 5)
    ]
    return keras.layers.Concatenate()(feature_maps)


def _compute_masked_max(x: KerasTensor, mask: KerasTensor) -> KerasTensor:
    return ops.max(ops.where(mask[:, :, None], x, -1e4), axis=1)


def build(settings: Settings, task: Task, encoder: Encoder) -> keras.Model:
    if settings.head == "entailment":
        return build_entailment_model(settings, encoder, task.labels)
    encode = (
        encoder.encode_first_token if settings.head in ("pretrained", "cls") else encoder.encode
    )
    inputs, hidden_states, _ = encode()
    x, mask, seed = hidden_states[-1], inputs["padding_mask"], inputs["seed"]
    outputs = {}

    if settings.head == "pretrained":
        pooled = apply_pooler(encoder, x)
    elif settings.head == "cls":
        if not encoder.is_contextual:
            raise UserError(
                f"--head=cls reads one token, whose vector under --encoder={settings.encoder} is "
                "independent of the text. Choose another head."
            )
        pooled = x[:, 0]
    else:
        x = SeededDropout(settings.dropout, name="input_dropout")(x, seed)
        if settings.head == "crnn":
            x = _apply_convolutions(x, mask, settings.units)
        if settings.head.startswith("bisru"):
            x = BiSRU(settings.units, return_sequences=True, name="bisru")(x, mask=mask)
        else:
            x, *_ = BiLSTM(settings.units, name="bilstm")(x, mask=mask)
        if settings.head.endswith("attention"):
            attention = SoftAttention(
                settings.attention_width, return_attention_scores=True, name="attention"
            )
            pooled, outputs["attention"] = attention(x, mask=mask)
        else:
            pooled = _compute_masked_max(x, mask)

    pooled = SeededDropout(settings.dropout, name="pooled_dropout")(pooled, seed)
    # The pooled vector is unbounded, so a larger initial kernel makes the logits oscillate.
    normal = keras.initializers.TruncatedNormal(stddev=0.02)
    dense = Dense(len(task.labels), kernel_initializer=normal, dtype="float32", name="logits")
    outputs["logits"] = dense(pooled)
    return keras.Model(inputs, outputs, name="weibo_polarity")


def labelled_weights(task: Task) -> dict[str, tuple[int, list[str]]]:
    return {"logits/kernel": (1, task.labels), "logits/bias": (0, task.labels)}

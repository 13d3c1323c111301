"""The reference for the aspects paper's model: stock Keras layers, padded batches and `fit`."""

import time
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from experiments.benchmarks.processes import summarize_timing
from tf_sentiment.encoders.factory import create_encoder
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.layers.scalar_mix import ScalarMix
from tf_sentiment.settings import AspectSettings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.text.preprocessor import Preprocessor


def _build_model(
    vocabulary_size: int, aspect_count: int, class_count: int, settings: AspectSettings
) -> keras.Model:
    ids = keras.Input((None,), dtype="int32")
    mask, hidden_dim, units = ops.not_equal(ids, 0), settings.vector_width, settings.units
    x = layers.Dropout(settings.encoder_dropout)(layers.Embedding(vocabulary_size, hidden_dim)(ids))
    outputs, states = [ops.concatenate([x, x], -1)], []
    for depth in range(3):
        recurrent = layers.LSTM(hidden_dim, return_sequences=True, return_state=True)
        output, *last = layers.Bidirectional(recurrent)(x, mask=mask)
        x = x + output if depth else output
        outputs.append(output)
        states += last
    memory = ScalarMix()(outputs)
    keys = layers.Dense(units, use_bias=False)(memory)

    state = [layers.Dense(units)(ops.concatenate(states[start::2], -1)) for start in (0, 1)]
    cell, attend = layers.LSTMCell(units), layers.Attention(use_scale=True)
    embed, drop = layers.Embedding(aspect_count, units), layers.Dropout(settings.dropout)
    context, steps = 0 * memory[:, 0], []
    for aspect in range(aspect_count):
        h, state = cell(ops.concatenate([drop(embed(0 * ids[:, 0] + aspect)), context], -1), state)
        context = attend([drop(h)[:, None], memory, keys], mask=[None, mask, mask])[:, 0]
        steps.append(ops.concatenate([h, context], -1))
    hidden = layers.Dense(units, "relu")(ops.stack(steps, 1))
    return keras.Model(ids, layers.Dense(class_count, "softmax", dtype="float32")(hidden))


def train_model(settings: AspectSettings, steps: int | None, precision: str) -> dict[str, Any]:
    """With `steps`, projects the seconds from that many, after one that traces the graph."""
    data: Any = dataset_splits.load_splits(AspectsTask, settings)
    encoder = create_encoder(settings, data.task.schema.get_inputs(data.train)["text"])
    preprocessor = Preprocessor(encoder.tokenizer, max_length=settings.max_length)
    examples = data.task.build_examples(data.train, preprocessor, settings)
    row_count, class_count = len(data.train.cells), len(data.task.labels)
    dataset = (
        tf.data.Dataset.from_tensor_slices((examples["token_ids"], examples["labels"]))
        .shuffle(row_count, seed=settings.seed)
        .batch(settings.batch_size)
        .map(lambda ids, labels: ((ids + 1).to_tensor(), tf.one_hot(labels, class_count)))
        .prefetch(2)
    )
    with precision_scope(precision):
        sizes = encoder.tokenizer.vocabulary_size + 1, len(data.task.aspects), class_count
        model = _build_model(*sizes, settings)
    model.compile(
        keras.optimizers.RMSprop(global_clipnorm=settings.clip_norm, use_ema=True),
        keras.losses.CategoricalFocalCrossentropy(),
    )
    epochs, timed_rows = settings.epochs or 1, row_count
    if steps:
        model.fit(dataset.take(1), verbose=0, shuffle=False)
        dataset, timed_rows = dataset.take(steps), min(row_count, steps * settings.batch_size)
    passes, start = 1 if steps else epochs, time.perf_counter()
    history = model.fit(dataset, epochs=passes, verbose=0, shuffle=False).history
    throughput = timed_rows * passes / (time.perf_counter() - start)
    return {**summarize_timing(row_count, epochs, throughput, steps), "loss": history["loss"][-1]}

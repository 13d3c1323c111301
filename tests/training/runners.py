"""Builds a training step and its runner over seven rows of a sample."""

import numpy as np

from tests.helpers import create_mirrored_strategy, create_table, read_sample
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.encoders.factory import create_encoder
from tf_sentiment.models import build_model, import_model_module
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.training.compiled_runner import CompiledRunner
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.dynamic_runner import DynamicShapeRunner
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.train_step import TrainStep

ROW_COUNT = 7  # A batch of four leaves a short one.
DEFAULTS = {"batch_size": 4, "dropout": 0, "encoder_dropout": 0, "clip_norm": 0.5}
DEFAULTS |= {"optimizer": "radam", "learning_rate": 0.01, "head_learning_rate": 0.01}


def create_runner(experiment, tiny_bert, replicas=1, interval=4, **overrides):
    """Returns the `TrainStep` and its `Runner`, which plans `interval` steps per call."""
    module = import_model_module(experiment)
    options = {"encoder": str(tiny_bert), "max_steps": interval, "validation_steps": interval}
    settings = module.Settings(**DEFAULTS | options | overrides)
    cells = read_sample(f"{experiment}.csv")[::18][:ROW_COUNT].reset_index(drop=True)
    schema_type, flags = module.Task.SCHEMA_TYPE, vars(settings)
    table, columns, _ = schema_type.parse_training_table(create_table(**cells), flags)
    task = module.Task.from_data(schema_type.from_table(table, columns, flags), table, settings)
    encoder = create_encoder(settings, task.schema.get_inputs(table)["text"])
    examples = task.build_examples(table, Preprocessor(encoder.tokenizer), settings)
    strategy, precision = create_mirrored_strategy(replicas), overrides.get("precision", "float32")
    with strategy.scope():
        model = build_model(experiment, settings, task, encoder, precision)
        encoder.initialize(model.get_layer(LAYER_NAME))
    encoder.freeze(model.get_layer(LAYER_NAME), settings.frozen_layers or 0)
    step = TrainStep(model, task.compute_loss, settings, strategy, bool(settings.xla))
    schedule = Schedule(settings, len(examples["row"]))
    runner_type = CompiledRunner if settings.xla else DynamicShapeRunner
    return step, runner_type(step, examples, schedule, settings, WorkerGroup(strategy))


def flatten_weights(step, group_names=("model", "average")):
    groups = step.get_checkpoint_groups()
    slices = (x for name in group_names for x in groups[name].values())
    return np.concatenate([variable.numpy()[index].ravel() for variable, index in slices])

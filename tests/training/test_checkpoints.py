"""Checkpoints: their stored keys, restoring by name, corruption and asynchronous writes."""

import dataclasses
import json
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.serialization import serialize
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.settings import OptimizerSettings
from tf_sentiment.training.checkpoints import CheckpointManager, TrainerState
from tf_sentiment.training.stacking import VariableSlice
from tf_sentiment.training.train_step import TrainStep

STATE_JSON = {
    "step": 1, "rows": 2, "seconds": 3.0, "checkpoint_seconds": 4.0, "loss_scale": 5.0,
    "counters": {"real_tokens": 6}, "owes_validation": True, "best_step": 1, "best_score": 0.7,
    "validations_without_gain": 8, "plateaus": 9, "losses": [[1, 0.5]], "scores": [[1, 0.7]],
}  # fmt: skip


def create_manager(directory, variable, asynchronous=False):
    group = {"kernel": VariableSlice(variable)}
    return CheckpointManager(StoragePath(directory), asynchronous, model=group)


def create_step(*layer_names):
    """Every kernel has the same shape, so only its name or position identifies it."""
    layers = [keras.layers.Dense(2, use_bias=False, name=name) for name in layer_names]
    inputs = outputs = keras.Input((2,))
    for layer in layers:
        outputs = layer(outputs)
    settings, strategy = OptimizerSettings(weight_average=0.9), tf.distribute.get_strategy()
    return TrainStep(keras.Model(inputs, outputs), None, settings, strategy, xla=False)


def get_layer_variables(step, layer_name):
    """Returns a layer's kernel, its two moments and its moving average."""
    kernel = step.model.get_layer(layer_name).kernel
    index = list(map(id, step.variables)).index(id(kernel))
    return [kernel, *step.optimizer.get_moments(kernel), step.average.variables[index]]


def read_layer_values(step, layer_name):
    return [variable.numpy()[0, 0] for variable in get_layer_variables(step, layer_name)]


def restore_step(directory, step):
    return CheckpointManager(StoragePath(directory), **step.get_checkpoint_groups()).resume(1)


@pytest.fixture
def named_checkpoint(tmp_path):
    step = create_step(LAYER_NAME, "head")
    variables = get_layer_variables(step, LAYER_NAME) + get_layer_variables(step, "head")
    for value, variable in enumerate(variables, 1):
        variable.assign(np.full((2, 2), value))
    step.optimizer.iterations.assign(9)
    CheckpointManager(StoragePath(tmp_path), **step.get_checkpoint_groups()).save(TrainerState(1))
    return tmp_path


def test_restore_matches_weights_by_name_if_order_differs(named_checkpoint):
    step = create_step("head", LAYER_NAME)
    assert step.model.weights[0].path == "head/kernel"
    restore_step(named_checkpoint, step)
    assert read_layer_values(step, LAYER_NAME) == [1, 2, 3, 4]
    assert read_layer_values(step, "head") == [5, 6, 7, 8]
    assert step.optimizer.iterations.numpy() == 9


@pytest.mark.parametrize(
    ("layer_names", "message"),
    [((LAYER_NAME, "other"), "no weights named other/kernel"), ((LAYER_NAME,), "more weights")],
)
def test_restore_rejects_different_model(named_checkpoint, layer_names, message):
    with pytest.raises(UserError, match=f"step-00000001 has {message}"):
        restore_step(named_checkpoint, create_step(*layer_names))


def test_version_1_checkpoint_restores_by_position(tmp_path):
    def create_kernels(*values):
        return [tf.Variable(tf.fill((2, 2), float(value))) for value in values]

    step = create_step("head", LAYER_NAME)
    scalars = [tf.Variable(9, dtype=step.optimizer.iterations.dtype), tf.Variable(0.001)]
    tf.train.Checkpoint(
        model=create_kernels(1, 5),
        optimizer=scalars + create_kernels(2, 3, 6, 7),
        average=create_kernels(4, 8),
    ).write(str(tmp_path / "step-00000001/state"))
    content = {key: value for key, value in STATE_JSON.items() if key != "counters"}
    (tmp_path / "step-00000001/progress.json").write_text(json.dumps(content))

    state = restore_step(tmp_path, step)
    assert read_layer_values(step, "head") == [1, 2, 3, 4]
    assert read_layer_values(step, LAYER_NAME) == [5, 6, 7, 8]
    assert serialize(state) == content | {"counters": {}}
    assert (state.validation_pending, state.validations_since_best) == (True, 8)


def test_stacked_slices_restore_by_name(tmp_path):
    stack = keras.Variable([[1.0], [2.0], [3.0]])
    slices = {name: VariableSlice(stack, index) for index, name in enumerate("abc")}
    CheckpointManager(StoragePath(tmp_path), model=slices).save(TrainerState(step=1))
    slices = {name: VariableSlice(stack, "bca".index(name)) for name in "cab"}
    CheckpointManager(StoragePath(tmp_path), model=slices).restore(1)
    assert stack.numpy().tolist() == [[2.0], [3.0], [1.0]]


def test_state_file_has_stored_keys(tmp_path):
    state = TrainerState(*STATE_JSON.values())
    assert len(dataclasses.fields(state)) == len(STATE_JSON)
    create_manager(tmp_path, keras.Variable(1.0)).save(state)
    actual = json.loads((tmp_path / "step-00000001/progress.json").read_text())
    assert actual == STATE_JSON | {"weight_names": {"model": ["kernel"]}}


@pytest.mark.parametrize("corrupt", [lambda x: x[: len(x) // 2], lambda x: x[:-9] + b"different"])
def test_resume_skips_corrupt_checkpoint(corrupt, tmp_path, caplog):
    variable = keras.Variable(np.ones(1000, np.float32))
    checkpoints = create_manager(tmp_path, variable)
    for step in (1, 2, 3, 4):
        variable.assign(np.full(1000, step))
        checkpoints.save(TrainerState(step=step, best_step=1))
    assert [path.name[-1] for path in sorted(tmp_path.iterdir())] == ["1", "3", "4"]
    for path in (tmp_path / "step-00000004").iterdir():
        content = path.read_bytes()
        path.write_bytes(corrupt(content))
        caplog.clear()
        state = checkpoints.resume(checkpoints.find_latest_valid_step())
        assert state.step == variable.numpy()[0] == 3
        assert "step-00000004 is corrupt" in caplog.text
        path.write_bytes(content)

    # Restoring the best checkpoint needs the weight names in its state file.
    path = tmp_path / "step-00000001/progress.json"
    path.write_bytes(corrupt(path.read_bytes()))
    assert checkpoints.find_latest_valid_step() == 0


def test_asynchronous_checkpoint_holds_values_at_save_time(tmp_path, monkeypatch):
    variable, may_write = keras.Variable(np.ones(1000, np.float32)), threading.Event()
    checkpoints = create_manager(tmp_path, variable, asynchronous=True)
    write = checkpoints._write_snapshot
    monkeypatch.setattr(checkpoints, "_write_snapshot", lambda *x: may_write.wait() and write(*x))
    state = TrainerState(step=1)
    checkpoints.save(state)
    tf.function(lambda: variable.assign_add(tf.ones(1000)), jit_compile=True)()
    state.record_step(1, 0.5, 1)
    may_write.set()
    checkpoints.wait_for_write()
    assert checkpoints.resume(checkpoints.find_latest_valid_step()) == TrainerState(step=1)
    assert (variable.numpy() == 1).all()


def test_wait_for_write_raises_asynchronous_error(tmp_path):
    (tmp_path / "file").touch()
    checkpoints = create_manager(tmp_path / "file", keras.Variable(1.0), asynchronous=True)
    checkpoints.save(TrainerState(step=1))
    with pytest.raises(OSError):
        checkpoints.wait_for_write()

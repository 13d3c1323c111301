import numpy as np
import pytest

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.models import import_model_module
from tf_sentiment.reporting.baselines import Baselines
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.task import score_predictions


@pytest.mark.parametrize("experiment", ["tweet_span", "weibo_polarity", "review_aspects"])
def test_reloaded_linear_baseline_beats_trivial_baseline(experiment, tmp_path):
    module, path = import_model_module(experiment), tmp_path / "baselines.npz"
    file = f"sample:{experiment}.csv"
    data = load_splits(module.Task, module.Settings(train_file=file, valid_file=file))
    Baselines.fit(data.task, data.train, "").save(StoragePath(path))
    with np.load(path) as arrays:
        assert set(arrays) == {"hide", "counts", "features", "rarity", "weights", "biases"}
    predictions = Baselines.load(StoragePath(path)).predict(data.task, data.train)
    trivial, linear = (
        score_predictions(data.task, data.train, x)[data.task.MONITORED_METRIC]
        for x in predictions.values()
    )
    assert 0.2 < trivial < linear - 0.2


@pytest.mark.parametrize("size", [0, 60, None], ids=["empty", "truncated", "missing_arrays"])
def test_load_rejects_corrupt_file(size, tmp_path):
    path = tmp_path / "baselines.npz"
    np.savez(path, counts=np.ones(3))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(UserError, match="truncated or corrupt.*delete it"):
        Baselines.load(StoragePath(path))

"""Every head predicts in int8 as it does in float32."""

import numpy as np
import pytest

from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.encoders import factory
from tf_sentiment.models import create_model
from tf_sentiment.serving.batching import predict_in_batches
from tf_sentiment.serving.export import create_predict_function, create_stages
from tf_sentiment.serving.onnx import int8_export
from tf_sentiment.serving.onnx.int8_model import HEAD_FILE, Int8Model

TEXTS = ["", "what a lovely day", "the bus is late . " * 9, *["the bus , the day"] * 30]
POLARITY = "weibo_polarity", {"labels": ["a", "b"], "units": 4}
ASPECTS = "review_aspects", {"labels": ["a", "b"], "aspects": ["x", "y", "z"], "units": 4}


def raise_conversion_error(*_, **__):
    raise ValueError("Unsupported op.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings", "is_converted"),
    [
        (POLARITY, {"head": "bilstm_attention"}, True),
        (POLARITY, {"head": "crnn"}, True),
        (POLARITY, {"head": "cls"}, True),
        (POLARITY, {"head": "bisru_attention"}, False),
        (ASPECTS, {"attentive_decoder": False}, True),
    ],
)
def test_int8_matches_float32(task, settings, is_converted, tiny_bert, tmp_path, monkeypatch):
    if not is_converted:
        monkeypatch.setattr(int8_export, "convert_head", raise_conversion_error)
    model = create_model(task[0], encoder=tiny_bert, max_length=16, **task[1], **settings)
    logits = model.get_layer("logits")
    logits.kernel.assign(np.random.default_rng(0).normal(size=logits.kernel.shape) / 2)
    pipeline, path = model.pipeline, StoragePath(tmp_path / "int8")
    preprocessor = factory.create_preprocessor(pipeline.settings, pipeline.encoder)
    int8_export.export_int8(pipeline.task, preprocessor, model, path)
    assert (path / HEAD_FILE).exists() == is_converted

    stages, int8_model = create_stages(pipeline.task, preprocessor), Int8Model(path)
    expected, actual = (
        predict_in_batches(function, {"text": TEXTS})["probabilities"]
        for function in (create_predict_function(pipeline.task, stages, model), int8_model)
    )
    np.testing.assert_allclose(actual, expected, atol=0.03)
    assert predict_in_batches(int8_model, {"text": []})["probabilities"] == []

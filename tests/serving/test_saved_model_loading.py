import pytest
import tensorflow as tf

from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.models import create_model
from tf_sentiment.serving.export import export_saved_model
from tf_sentiment.text.preprocessor import Preprocessor


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        ("weibo_polarity", {"head": "bisru_attention"}),
        ("weibo_polarity", {"head": "bilstm_attention"}),
        ("review_aspects", {"aspects": ["food", "price"]}),
    ],
)
@pytest.mark.slow
def test_saved_model_loads_without_warnings(experiment, options, tiny_bert, tmp_path, caplog):
    model = create_model(experiment, encoder=tiny_bert, labels=["a", "b"], units=16, **options)
    task, encoder, path = model.pipeline.task, model.pipeline.encoder, tmp_path / "saved_model"
    export_saved_model(task, Preprocessor(encoder.tokenizer), model, encoder, StoragePath(path))
    with caplog.at_level("WARNING", "absl"):
        saved_model = tf.saved_model.load(str(path))
    assert not [message for message in caplog.messages if "custom gradients" in message]
    for signature in saved_model.signatures.values():
        assert len(signature(text=tf.constant(["good", "a bad day"]))["probabilities"]) == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="100,000 characters"):
            signature(text=tf.constant(["x" * 100_001]))

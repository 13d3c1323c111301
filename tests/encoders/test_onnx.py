import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.encoders import sliding_window
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.serving.onnx.conversion import convert_encoder
from tf_sentiment.serving.onnx.session import ENCODER_INPUTS, open_session

IDS = np.random.default_rng(0).integers(5, 200, (2, 9), np.int32)
MASK = np.arange(9) < np.array([[9], [4]])


@pytest.mark.parametrize(
    ("model_type", "changes", "indices"),
    [("bert", {}, [0, 1, 3]), ("albert", {"embedding_size": 16}, [2, 3])],
)
def test_int8_states_match_selected_layers(model_type, changes, indices, tmp_path):
    helpers.create_torch_model(model_type, num_hidden_layers=3, **changes).save_pretrained(tmp_path)
    helpers.write_vocabulary(tmp_path)
    encoder = PretrainedTransformer(str(tmp_path))
    layer = encoder.create_layer()
    encoder.initialize(layer)
    expected = [x.numpy()[MASK] for x in helpers.run_encoder(encoder, IDS, mask=MASK)]

    windows = sliding_window.split_windows(tf.constant(MASK), 0 * IDS, layer.max_length)
    feed = dict(zip(ENCODER_INPUTS, (*map(np.asarray, windows), IDS, 0 * IDS), strict=True))
    graph = convert_encoder(layer, indices, int8=True).SerializeToString()
    slots, *states = open_session(graph).run(None, feed)

    np.testing.assert_array_equal(slots, np.flatnonzero(MASK))
    for index, state in zip(indices, states, strict=True):
        errors = [np.abs(state - x).mean() for x in expected]
        assert np.argmin(errors) == index
        assert errors[index] < 0.05

import keras
import keras_nlp
import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.encoders import sliding_window
from tf_sentiment.encoders.pretrained import checkpoint_files
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.encoders.transformer import TransformerEncoder
from tf_sentiment.layers.precision import precision_scope

IDS = np.random.default_rng(0).integers(5, 200, (3, 11))
MASK = np.arange(11) < np.array([[11], [6], [3]])
SEGMENTS = (np.arange(11) >= np.array([[8], [4], [3]])) * MASK


def run_backbone(backbone):
    inputs = {"token_ids": IDS, "segment_ids": SEGMENTS, "padding_mask": MASK.astype(int)}
    output = backbone({name: inputs[name] for name in backbone.input})
    return np.asarray(output["sequence_output"] if isinstance(output, dict) else output)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "distilbert"])
def test_outputs_match_keras_nlp(model_type, tmp_path, monkeypatch):
    # keras-nlp gives BERT the tanh form of GELU whatever the config says.
    changes = {
        "bert": {"hidden_act": "gelu_new"},
        "roberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    }
    head = "AutoModelForPreTraining" if model_type == "bert" else "AutoModelForMaskedLM"
    model = helpers.create_torch_model(model_type, head, **changes.get(model_type, {}))
    if model_type == "roberta":
        model.roberta.embeddings.token_type_embeddings.weight.data.zero_()
    model.save_pretrained(tmp_path)
    helpers.write_vocabulary(tmp_path)
    monkeypatch.delattr(checkpoint_files, "read_tensors")  # These layouts load through keras-nlp.

    actual = helpers.run_encoder(PretrainedTransformer(str(tmp_path)), IDS, SEGMENTS, MASK)
    expected = run_backbone(keras_nlp.models.Backbone.from_preset(str(tmp_path)))
    assert len(actual) == 3
    np.testing.assert_allclose(actual[-1].numpy()[MASK], expected[MASK], atol=1e-4)


def test_keras_hub_preset_matches_backbone(tmp_path):
    words = helpers.build_vocabulary()
    backbone = keras_nlp.models.BertBackbone(len(words), 2, 2, 16, 24, max_sequence_length=32)
    backbone.set_weights(
        [np.random.default_rng(1).normal(size=w.shape) / 3 for w in backbone.weights]
    )
    backbone.save_to_preset(str(tmp_path))
    keras_nlp.models.BertTokenizer(words, lowercase=True).save_to_preset(str(tmp_path))

    encoder = PretrainedTransformer(str(tmp_path))
    actual = helpers.run_encoder(encoder, IDS, SEGMENTS, MASK)[-1].numpy()
    np.testing.assert_allclose(actual[MASK], run_backbone(backbone)[MASK], atol=1e-4)
    assert (encoder.max_length, encoder.tokenizer.vocabulary_size) == (32, len(words))


def test_layers_argument_keeps_first_layers(tiny_bert, tiny_encoder):
    actual = helpers.run_encoder(PretrainedTransformer(str(tiny_bert), layers=1), IDS)
    assert len(actual) == 2
    np.testing.assert_array_equal(actual[-1], helpers.run_encoder(tiny_encoder, IDS)[1])


def test_bfloat16_approximates_float32(tiny_encoder):
    with precision_scope("bfloat16"):
        actual = helpers.run_encoder(tiny_encoder, IDS, SEGMENTS, MASK)[-1]
    assert actual.dtype == tf.bfloat16
    expected = helpers.run_encoder(tiny_encoder, IDS, SEGMENTS, MASK)[-1]
    np.testing.assert_allclose(tf.cast(actual, tf.float32), expected, atol=0.1)


def test_new_layer_is_randomly_initialized_and_needs_no_seed():
    layer = TransformerEncoder(
        vocabulary_size=200, num_layers=2, num_heads=2, hidden_dim=16, intermediate_dim=32
    )
    kernels = [block.qkv[0].numpy() for block in layer.blocks]
    assert np.std(kernels) == pytest.approx(0.02, rel=0.2) and not np.array_equal(*kernels)
    states = layer(tf.constant(IDS, tf.int32), tf.constant(SEGMENTS, tf.int32), tf.constant(MASK))
    np.testing.assert_allclose(states[-1].numpy()[MASK].std(-1), 1, atol=1e-3)


def test_stored_architecture_has_stable_keys(tiny_encoder):
    architecture = tiny_encoder.stored_config["architecture"]
    expected = {"layers": 2, "width": 32, "heads": 2, "inner": 48, "positions": 64}
    assert expected.items() <= architecture.items()


def test_config_round_trip(tiny_encoder):
    layer = tiny_encoder.create_layer()
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    assert (copy.architecture, copy.max_length) == (layer.architecture, layer.max_length)


@pytest.mark.parametrize("lengths", [[40, 9, 3, 12], [40, 40, 40, 39], [40, 40, 40, 40]])
def test_packed_fused_gradients_match_pytorch(lengths, tmp_path):
    import torch

    model = helpers.create_torch_model("bert")
    model.save_pretrained(tmp_path)
    helpers.write_vocabulary(tmp_path)
    generator = np.random.default_rng(0)
    ids, mask = generator.integers(5, 200, (4, 40)), np.arange(40) < np.array(lengths)[:, None]
    upstream = (generator.normal(size=(4, 40, 32)) * mask[:, :, None]).astype(np.float32)
    model(torch.tensor(ids), torch.tensor(mask)).last_hidden_state.backward(torch.tensor(upstream))

    encoder = PretrainedTransformer(str(tmp_path))
    layer = encoder.create_layer()
    encoder.initialize(layer)
    with tf.GradientTape() as tape:
        output = layer(
            token_ids=tf.constant(ids, tf.int32),
            segment_ids=tf.zeros([4, 40], tf.int32),
            padding_mask=tf.constant(mask),
            seed=tf.zeros([4], tf.int32),
            training=True,
        )[-1]
    block, reference = layer.blocks[0], model.encoder.layer[0]
    pairs = [
        (layer.token_embeddings, model.embeddings.word_embeddings.weight.grad),
        (layer.norm[0], model.embeddings.LayerNorm.weight.grad),
        (block.merge[0], reference.attention.output.dense.weight.grad.T),
        (block.up[1], reference.intermediate.dense.bias.grad),
        (block.down[1], reference.output.dense.bias.grad),
        (block.norm_2[0], reference.output.LayerNorm.weight.grad),
    ]
    actual = tape.gradient(output, [weight for weight, _ in pairs], tf.constant(upstream))
    for gradient, (_, expected) in zip(actual, pairs, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(gradient), expected, atol=2e-3, rtol=1e-3)


def test_windows_cover_every_token_and_repeat_special_tokens():
    generator = np.random.default_rng(0)
    for _ in range(40):
        limit, suffixes = int(generator.integers(8, 30)), generator.integers(1, 4, 3)
        lengths = 1 + generator.integers(0, 100, 3) + suffixes
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        segments = (positions > (lengths - suffixes)[:, None]) & mask
        windows = sliding_window.split_windows(
            tf.constant(mask), tf.constant(segments, tf.int32), limit
        )

        actual = [row[keep] for row, keep in zip(*(x.numpy() for x in windows), strict=True)]
        assert set(np.concatenate(actual)) == set(np.flatnonzero(mask))
        for slots in actual:
            row, columns = slots[0] // len(positions), slots % len(positions)
            assert columns[0] == 0 and len(columns) <= limit
            assert list(columns[-suffixes[row] :]) == list(range(lengths[row]))[-suffixes[row] :]
            assert (np.diff(columns[1 : -suffixes[row]]) == 1).all()
            assert len(columns) == lengths[row] or lengths[row] > limit


def test_long_row_averages_overlapping_windows(tiny_bert):
    encoder = PretrainedTransformer(str(tiny_bert), max_length=10)
    row = np.arange(5, 21)
    actual = helpers.run_encoder(encoder, [row])[-1][0]
    left, right = helpers.run_encoder(encoder, [[*row[:9], row[-1]], [row[0], *row[7:]]])[-1]
    np.testing.assert_allclose(actual[1:7], left[1:7], atol=1e-5)
    np.testing.assert_allclose(actual[7:9], (left[7:9] + right[1:3]) / 2, atol=1e-5)
    np.testing.assert_allclose(actual[9:15], right[3:9], atol=1e-5)
    np.testing.assert_allclose(actual[0], (left[0] + right[0]) / 2, atol=1e-5)


def test_bucket_size_does_not_change_hidden_states(tiny_encoder, monkeypatch):
    ids = np.random.default_rng(0).integers(5, 50, (4, 150))
    mask = np.arange(150) < np.array([[9], [150], [2], [30]])
    expected = helpers.run_encoder(tiny_encoder, ids, mask=mask)
    monkeypatch.setattr(sliding_window, "SLOTS_PER_BUCKET", 70)
    np.testing.assert_allclose(
        helpers.run_encoder(tiny_encoder, ids, mask=mask), expected, atol=1e-5
    )

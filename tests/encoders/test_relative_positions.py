"""MPNet, DeBERTa-v3 and ModernBERT, against Hugging Face's implementations."""

import io
import json

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

import tf_sentiment
from tests import helpers
from tests.text.test_tokenizers import tokenize
from tests.workflows.test_export import LONG_TEXT, export_run
from tests.workflows.test_untrained_runs import predict_probabilities
from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.encoders.transformer import FrozenStates
from tf_sentiment.serving.onnx.frozen_layers import FrozenLayerCache
from tf_sentiment.text.tokenizers import loading

CONFIGS = {
    "mpnet": {},
    "deberta-v2": {
        **{"relative_attention": True, "share_att_key": True, "position_biased_input": False},
        **{"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "position_buckets": 16},
        "pooler_hidden_size": 32,
    },
    "modernbert": {"local_attention": 8, "pad_token_id": 0},
}
LENGTH = 140  # Past MPNet's last bucket.
IDS = np.random.default_rng(0).integers(5, 200, (3, LENGTH), np.int32)
MASK = np.arange(LENGTH) < np.array([[LENGTH], [30], [2]])
TEXTS = list(helpers.read_sample("tweet_span.csv").text)
each_family = pytest.mark.parametrize("model_type", CONFIGS)


def write_tokenizer(model_type, directory):
    """Writes the kind of file that the family's published checkpoints have."""
    if model_type == "mpnet":
        helpers.write_vocabulary(directory, ["<s>", "<pad>", "</s>", *helpers.build_vocabulary()])
    elif model_type == "modernbert":
        tokenizer = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc")
        tokenizer.train_from_iterator(TEXTS, 300, show_progress=False)
        tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]"])
        tokenizer.add_tokens(["lovely"])
        tokenizer.save(str(directory / "tokenizer.json"))
    else:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=300, minloglevel=2,
            pad_id=0, bos_id=1, eos_id=2, unk_id=3, character_coverage=1.0, hard_vocab_limit=False,
            pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]", unk_piece="[UNK]",
        )  # fmt: skip
        (directory / "spm.model").write_bytes(model.getvalue())


def write_checkpoint(model_type, directory, head="AutoModelForMaskedLM", **overrides):
    config = {"num_hidden_layers": 4, "max_position_embeddings": 150, "vocab_size": 2000}
    config |= CONFIGS[model_type] | overrides
    model = helpers.create_torch_model(model_type, head, **config)
    model.save_pretrained(directory)
    write_tokenizer(model_type, directory)
    return model


def load_layer(directory):
    encoder = PretrainedTransformer(str(directory))
    layer = encoder.create_layer()
    encoder.initialize(layer)
    return layer


@each_family
def test_states_and_gradients_match_hugging_face(model_type, tmp_path):
    import torch

    model = write_checkpoint(model_type, tmp_path).base_model
    output = model(torch.tensor(IDS), torch.tensor(MASK).long(), output_hidden_states=True)
    normalize = getattr(model, "final_norm", lambda x: x)
    first, *inner, _ = output.hidden_states
    expected = [first, *map(normalize, inner), output.last_hidden_state]
    upstream = np.random.default_rng(1).normal(size=(*IDS.shape, 32)) * MASK[:, :, None]
    output.last_hidden_state.backward(torch.tensor(upstream).float())

    layer = load_layer(tmp_path)
    with tf.GradientTape() as tape:
        trained = layer(IDS, 0 * IDS, MASK, seed=tf.zeros([3], tf.int32), training=True)
    for states in (trained, layer(IDS, 0 * IDS, MASK)):
        for actual, reference in zip(states, expected, strict=True):
            np.testing.assert_allclose(actual.numpy()[MASK], reference.detach()[MASK], atol=2e-4)
    gradient = tape.gradient(trained[-1], layer.token_embeddings, tf.constant(upstream, "float32"))
    reference = model.get_input_embeddings().weight.grad
    np.testing.assert_allclose(tf.convert_to_tensor(gradient), reference, atol=5e-3, rtol=1e-3)


@each_family
@pytest.mark.slow
def test_cached_int8_layers_approximate_float(model_type, tmp_path):
    write_checkpoint(model_type, tmp_path, scale=0.05)
    layer = load_layer(tmp_path)
    expected = layer(IDS, 0 * IDS, MASK)[-1].numpy()[MASK]
    cache = FrozenLayerCache(layer, 3, 0)
    layer.frozen_states = FrozenStates(3, cache, cache.dtype)
    assert 0 < np.abs(layer(IDS, 0 * IDS, MASK)[-1].numpy()[MASK] - expected).mean() < 0.04


@each_family
@pytest.mark.slow
def test_compiled_training_exports_and_quantizes(model_type, tmp_path):
    write_checkpoint(model_type, tmp_path, scale=0.02, max_position_embeddings=64)
    settings = {"train_file": "sample:tweet_span.csv", "encoder": tmp_path, "folds": 0}
    settings |= {
        "max_steps": 3,
        "validation_steps": 3,
        "dropout": 0.0,
        "learning_rate": 1e-3,
        "frozen_layers": 1,
    }
    settings["batch_size"] = 200  # Every row, since the two paths compose batches differently.
    for name, xla in (("default", False), ("compiled", True)):
        tf_sentiment.train(
            "tweet_span", output_dir=tmp_path / name, xla=xla, precision="float32", **settings
        )
    helpers.check_portable(tmp_path / "default")
    helpers.call_command(
        "compress", f"--model={tmp_path}/default", f"--output_dir={tmp_path}/int8", "--margin=1"
    )
    inputs = {"text": [*TEXTS[:5], LONG_TEXT], "sentiment": ["positive"] * 6}
    expected, compiled, int8 = (
        tf_sentiment.load(tmp_path / name).predict_inputs(inputs)["confidence"]
        for name in ("default", "compiled", "int8")
    )
    np.testing.assert_allclose(compiled, expected, rtol=2e-3)
    np.testing.assert_allclose(int8, expected, rtol=0.1)
    config, _ = export_run(tmp_path / "default", tmp_path / "onnx")  # It verifies its outputs.
    assert config["precision"] == "float32"


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_deberta_token_ids_match_hugging_face(is_saved_again, tmp_path):
    import transformers

    write_tokenizer("deberta-v2", tmp_path)
    reference = transformers.DebertaV2Tokenizer.from_pretrained(tmp_path)
    if is_saved_again:
        reference.save_pretrained(tmp_path)
    tokenizer = loading.load_tokenizer(tmp_path)
    # U+0085 is whitespace here, and an unknown token for Hugging Face.
    texts = [*TEXTS, *(x.replace("\x85", "") for x in helpers.generate_edge_case_texts(500))]
    start, end, pair_prefix = tokenizer.special_ids
    actual = [[start, *ids, end] for ids in tokenize(tokenizer, texts)[0]]
    assert actual == reference(texts).input_ids and not pair_prefix


@pytest.mark.parametrize("model_type", ["mpnet", "deberta-v2"])
@pytest.mark.slow
def test_imported_classifier_matches_hugging_face(model_type, tmp_path):
    import torch
    import transformers

    model = write_checkpoint(model_type, tmp_path, "AutoModelForSequenceClassification")
    helpers.call_command("import_model", f"--source={tmp_path}", f"--output_dir={tmp_path}/run")
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[:4], padding=True)
    logits = model(torch.tensor(batch.input_ids), torch.tensor(batch.attention_mask)).logits
    actual = predict_probabilities(tmp_path / "run", TEXTS[:4])
    np.testing.assert_allclose(actual, logits.softmax(-1).detach(), atol=1e-4)
    assert export_run(tmp_path / "run", tmp_path / "onnx")[0]["precision"] == "float32"


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("deberta-v2", {"conv_kernel_size": 3}),
        ("deberta-v2", {"share_att_key": False}),
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}),
    ],
)
def test_unsupported_variant_is_named(model_type, changes, tmp_path):
    config = {"model_type": model_type, **helpers.TINY_CONFIG, **CONFIGS[model_type], **changes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"{next(iter(changes))}=.* is not supported"):
        PretrainedTransformer(str(tmp_path))

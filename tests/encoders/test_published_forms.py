"""Each checkpoint format reproduces Hugging Face's output, or is rejected."""

import json
import pickle
import re
import zipfile

import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf
import torch

from tests import helpers
from tests.encoders.test_transformer import IDS, MASK, SEGMENTS
from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer

_TF1_ALBERT_RENAMES = {
    r"albert_layer_groups\.0\.albert_layers\.0": "transformer.group_0.inner_group_0",
    r"attention\.(query|key|value)": r"attention_1.self.\1",
    r"attention\.dense": "attention_1.output.dense",
    r"attention\.LayerNorm": "LayerNorm",
    r"full_layer_layer_norm": "LayerNorm_1",
    r"ffn_output": "ffn_1.intermediate.output.dense",
    r"ffn\.": "ffn_1.intermediate.dense.",
}
_TF1_RENAMES = {
    **_TF1_ALBERT_RENAMES,
    r"layer\.(\d+)": r"layer_\1",
    r"_embeddings\.weight": "_embeddings",
    r"(LayerNorm(_1)?)\.weight": r"\1.gamma",
    r"(LayerNorm(_1)?)\.bias": r"\1.beta",
    r"\.weight": ".kernel",
}


def save_tf1(model, directory):
    tensors = {"global_step": np.int64(1)}
    for name, tensor in model.state_dict().items():
        for pattern, replacement in _TF1_RENAMES.items():
            if model.config.model_type == "albert" or pattern not in _TF1_ALBERT_RENAMES:
                name = re.sub(pattern, replacement, name)
        name = "bert/" + name.replace(".", "/")
        tensors[name] = tensor.numpy().T if name.endswith("kernel") else tensor.numpy()
        tensors[f"{name}/adam_m"] = 0 * tensors[name]
    tf.raw_ops.SaveV2(
        prefix=str(directory / "bert_model.ckpt"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    config = model.config.to_dict()
    name = f"{config.pop('model_type')}_config.json"
    if config["hidden_act"] == "gelu_new":
        config["hidden_act"] = "gelu"
    (directory / name).write_text(json.dumps(config))


def save_checkpoint(model, directory, file_format):
    helpers.write_vocabulary(directory)
    (directory / "tokenizer_config.json").write_text("{}")
    if file_format == "tf1":
        save_tf1(model, directory)
    elif file_format in ("safetensors", "shards"):
        model.save_pretrained(
            directory, max_shard_size="40KB" if file_format == "shards" else "1GB"
        )
    else:
        model.config.save_pretrained(directory)
        state = model.state_dict()
        if file_format == "legacy_bin":
            state = {k.replace("Norm.weight", "Norm.gamma"): v for k, v in state.items()}
            state = {k: v.T.contiguous().T if v.ndim == 2 else v for k, v in state.items()}
        torch.save(
            state,
            directory / "pytorch_model.bin",
            _use_new_zipfile_serialization=file_format == "bin",
        )


ERNIE_CONFIG = {"hidden_act": "relu", "type_vocab_size": 4, "use_task_id": True}
MASKED_LM = "AutoModelForMaskedLM"


@pytest.mark.parametrize(
    ("model_type", "file_format", "head", "overrides"),
    [
        ("bert", "safetensors", "AutoModel", {"hidden_act": "relu", "layer_norm_eps": 1e-2}),
        ("bert", "safetensors", MASKED_LM, {}),  # No pooler.
        ("bert", "shards", "AutoModel", {"type_vocab_size": 4}),
        ("bert", "bin", MASKED_LM, {}),
        ("bert", "legacy_bin", "AutoModelForPreTraining", {}),
        ("bert", "tf1", "AutoModel", {}),
        ("roberta", "safetensors", MASKED_LM, {"type_vocab_size": 1}),
        ("xlm-roberta", "bin", "AutoModel", {"type_vocab_size": 1}),
        ("distilbert", "bin", "AutoModel", {}),
        ("ernie", "safetensors", "AutoModel", ERNIE_CONFIG),
        ("ernie", "legacy_bin", MASKED_LM, ERNIE_CONFIG),
        ("albert", "bin", MASKED_LM, {"embedding_size": 16, "hidden_act": "relu"}),
        ("albert", "tf1", "AutoModel", {"embedding_size": 16}),
    ],
)
def test_hidden_states_match_hugging_face(model_type, file_format, head, overrides, tmp_path):
    model = helpers.create_torch_model(model_type, head, **overrides)
    save_checkpoint(model, tmp_path, file_format)
    inputs = {"input_ids": IDS, "attention_mask": MASK}
    if getattr(model.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = SEGMENTS.astype(np.int64)
    with torch.no_grad():
        tensors = {name: torch.tensor(x) for name, x in inputs.items()}
        expected = model.base_model(**tensors, output_hidden_states=True).hidden_states

    actual = helpers.run_encoder(PretrainedTransformer(str(tmp_path)), IDS, SEGMENTS, MASK)
    for states, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(states.numpy()[MASK], reference.numpy()[MASK], atol=3e-5)


@pytest.mark.parametrize("file_format", ["safetensors", "bin"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_checkpoint_matches_hugging_face(file_format, dtype, tmp_path):
    model = helpers.create_torch_model("bert").to(dtype)
    save_checkpoint(model, tmp_path, file_format)
    expected = model.float()(torch.tensor(IDS)).last_hidden_state.detach()
    actual = helpers.run_encoder(PretrainedTransformer(str(tmp_path)), IDS)[-1]
    np.testing.assert_allclose(actual, expected, atol=3e-5)


def assert_rejected(directory, message):
    with pytest.raises(UserError, match=message):
        helpers.run_encoder(PretrainedTransformer(str(directory)), IDS)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model_type": "deberta"}, "deberta"),
        ({"hidden_act": "mish"}, "hidden_act=mish"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"num_hidden_layers": 3}, "2/qkv_kernel"),
        ({"intermediate_size": 64}, "up_kernel"),
        ({"vocab_size": 50}, "tokenizer has"),
    ],
)
def test_unsupported_or_mismatched_config_is_rejected(overrides, message, tmp_path):
    save_checkpoint(helpers.create_torch_model("bert"), tmp_path, "bin")
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    assert_rejected(tmp_path, message)


def test_missing_unexpected_and_truncated_weights_are_rejected(tmp_path):
    model = helpers.create_torch_model("bert")
    save_checkpoint(model, tmp_path, "safetensors")
    path, state = tmp_path / "model.safetensors", model.state_dict()
    safetensors.torch.save_file({**state, "encoder.layer.0.adapter.weight": torch.ones(2)}, path)
    assert_rejected(tmp_path, "adapter")
    del state["encoder.layer.1.output.dense.bias"]
    safetensors.torch.save_file(state, path)
    assert_rejected(tmp_path, "layer.1.output.dense.bias")
    path.write_bytes(path.read_bytes()[:5000])
    assert_rejected(tmp_path, "could not be read")
    path.unlink()
    assert_rejected(tmp_path, "no weights")


@pytest.mark.parametrize("is_zip", [False, True])
def test_pickle_executes_no_code(is_zip, tmp_path):
    marker = tmp_path / "marker"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker), "w")

    save_checkpoint(helpers.create_torch_model("bert"), tmp_path, "bin")
    path, content = tmp_path / "pytorch_model.bin", pickle.dumps({"weight": FileCreator()})
    if is_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", content)
    else:
        path.write_bytes(content)
    assert_rejected(tmp_path, "references .*open")
    assert not marker.exists()

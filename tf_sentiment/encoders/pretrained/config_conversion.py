"""Converts Hugging Face, TF1 and keras-nlp configs to a `TransformerConfig`."""

from collections.abc import Mapping
from typing import Any

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.encoders.transformer_config import TransformerConfig

MODEL_TYPES = (
    *("bert", "roberta", "xlm-roberta", "distilbert", "ernie", "albert"),
    *("mpnet", "deberta-v2", "modernbert"),  # DeBERTa-v3 has the type deberta-v2.
)
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_approximate"), "gelu_tanh"
    ),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
_RENAMED_KEYS = {
    "distilbert": {
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "dim": "hidden_size",
        "hidden_dim": "intermediate_size",
        "activation": "hidden_act",
    },
    "modernbert": {"hidden_activation": "hidden_act", "norm_eps": "layer_norm_eps"},
}
_POSITION_ENCODINGS = {
    "mpnet": "relative_bias",
    "deberta-v2": "disentangled",
    "modernbert": "rotary",
}
# The values that differ from BERT's where a config omits them.
_DEFAULT_VALUES: dict[str, dict[str, Any]] = {
    "albert": {"hidden_act": "gelu_new"},
    "distilbert": {"type_vocab_size": 0},
    "mpnet": {"type_vocab_size": 0},
    "deberta-v2": {"type_vocab_size": 0, "layer_norm_eps": 1e-7},
    "modernbert": {"type_vocab_size": 0, "layer_norm_eps": 1e-5},
}
# Config keys that change the computation, each with its only supported value.
_REQUIRED_VALUES = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "num_hidden_groups": 1,
    "inner_group_num": 1,
    "ln_type": "postln",
}


def get_model_type(config: Mapping[str, Any]) -> str:
    """A TF1 config has no `model_type`, and only ALBERT's has `num_hidden_groups`."""
    return config.get("model_type") or ("albert" if "num_hidden_groups" in config else "bert")


def get_position_offset(config: Mapping[str, Any]) -> int:
    """Returns the first position id, which is `pad_token_id + 1` for RoBERTa and MPNet."""
    model_type = get_model_type(config)
    if model_type == "mpnet":
        return 2
    return config.get("pad_token_id", 1) + 1 if "roberta" in model_type else 0


def _find_deberta_differences(config: Mapping[str, Any]) -> list[str]:
    """Returns the keys whose values are not those of DeBERTa-v3."""
    score_types = config.get("pos_att_type") or []
    score_types = score_types.split("|") if isinstance(score_types, str) else score_types
    hidden_size, length = config["hidden_size"], config["max_position_embeddings"]
    head_size = hidden_size // config["num_attention_heads"]
    is_supported = {
        "relative_attention": config.get("relative_attention"),
        "share_att_key": config.get("share_att_key"),
        "position_biased_input": config.get("position_biased_input") is False,
        "pos_att_type": sorted(score_types) == ["c2p", "p2c"],
        "norm_rel_ebd": config.get("norm_rel_ebd") == "layer_norm",
        "position_buckets": config.get("position_buckets", -1) > 1,
        "max_relative_positions": config.get("max_relative_positions", -1) in (-1, length),
        "conv_kernel_size": not config.get("conv_kernel_size"),
        "embedding_size": config.get("embedding_size", hidden_size) == hidden_size,
        "attention_head_size": config.get("attention_head_size", head_size) == head_size,
    }
    return [key for key, value in is_supported.items() if not value]


def _parse_modernbert_fields(config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns its fields of `TransformerConfig`, and the keys whose values are not supported."""
    interval, unsupported = config.get("global_attn_every_n_layers", 3), []
    if layer_types := config.get("layer_types"):
        is_global = [x == "full_attention" for x in layer_types]
        interval = [*is_global, True].index(True, 1)
        if is_global != [index % interval == 0 for index in range(len(is_global))]:
            unsupported.append("layer_types")
    fields = {"pre_norm": True, "gated_activation": True, "global_layer_interval": interval}
    fields["local_radius"] = config.get("local_attention", 128) // 2
    for scope, layer_type in (("global", "full_attention"), ("local", "sliding_attention")):
        rope = (config.get("rope_parameters") or {}).get(layer_type) or {}
        if rope.get("rope_type", "default") != "default":
            unsupported.append("rope_parameters")
        key = f"{scope}_rope_theta"
        if wavelength := rope.get("rope_theta") or config.get(key):
            fields[f"{scope}_wavelength"] = wavelength
        elif key in config:
            unsupported.append(key)
    return fields, unsupported + ["rope_scaling"] * bool(config.get("rope_scaling"))


def _convert_config(config: Mapping[str, Any], source: str) -> TransformerConfig:
    model_type, is_tf1 = get_model_type(config), "model_type" not in config
    renamed_keys = _RENAMED_KEYS.get(model_type, {})
    renamed = {renamed_keys[key]: value for key, value in config.items() if key in renamed_keys}
    config = {**_DEFAULT_VALUES.get(model_type, {}), **config, **renamed}
    activation = config.get("hidden_act", "gelu")
    if model_type == "albert" and is_tf1 and activation == "gelu":
        activation = "gelu_new"  # In ALBERT's TF1 code, `gelu` is the tanh approximation.
    fields, keys = _parse_modernbert_fields(config) if model_type == "modernbert" else ({}, [])
    keys += _find_deberta_differences(config) if model_type == "deberta-v2" else []
    keys += [key for key, value in _REQUIRED_VALUES.items() if config.get(key, value) != value]
    keys += [] if activation in _ACTIVATIONS else ["hidden_act"]
    if unsupported := [f"{key}={config.get(key)}" for key in dict.fromkeys(keys)]:
        raise UserError(
            f"{source}: {format_list(unsupported)} is not supported. Choose another encoder."
        )
    return TransformerConfig(
        vocabulary_size=config["vocab_size"],
        max_sequence_length=config["max_position_embeddings"] - get_position_offset(config),
        num_segments=max(config.get("type_vocab_size", 2), 1),
        num_layers=config["num_hidden_layers"],
        hidden_dim=config["hidden_size"],
        num_heads=config["num_attention_heads"],
        intermediate_dim=config["intermediate_size"],
        activation=_ACTIVATIONS[activation],
        layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
        embedding_dim=config["embedding_size"] if model_type == "albert" else None,
        position_encoding=_POSITION_ENCODINGS.get(model_type, "absolute"),
        **fields,
    )


def parse_transformer_config(config: Mapping[str, Any], source: str) -> TransformerConfig:
    """Parses a Hugging Face or TF1 config. Raises `UserError` for an unsupported architecture."""
    model_type = get_model_type(config)
    if model_type not in MODEL_TYPES:
        raise UserError(
            f"{source} is a {model_type} model, which is not supported. "
            f"Choose an encoder of one of these types: {format_list(MODEL_TYPES)}."
        )
    try:
        return _convert_config(config, source)
    except KeyError as error:
        raise UserError(f"{source}: the config lacks {error}. Add it.") from error


def get_backbone_config(backbone: Any) -> dict[str, Any]:
    """Returns the Hugging Face config that is equivalent to a keras-nlp `backbone`."""
    config = backbone.get_config()
    block = next(layer for layer in backbone.layers if hasattr(layer, "intermediate_dim"))
    return {
        "model_type": "albert" if "embedding_dim" in config else "bert",
        "vocab_size": config["vocabulary_size"],
        "max_position_embeddings": config["max_sequence_length"],
        "type_vocab_size": config.get("num_segments", 1),
        "num_hidden_layers": config["num_layers"],
        "hidden_size": config["hidden_dim"],
        "embedding_size": config.get("embedding_dim"),
        "num_attention_heads": config["num_heads"],
        "intermediate_size": config["intermediate_dim"],
        "num_hidden_groups": config.get("num_groups", 1),
        "inner_group_num": config.get("num_inner_repetitions", 1),
        "hidden_act": block.activation.__name__,
        "layer_norm_eps": block.layer_norm_epsilon,
    }

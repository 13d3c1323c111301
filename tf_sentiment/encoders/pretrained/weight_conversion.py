"""Converts Hugging Face, TF1 and keras-nlp weights for `TransformerEncoder`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.encoders.pretrained import offset_buckets
from tf_sentiment.encoders.pretrained.config_conversion import (
    get_model_type,
    get_position_offset,
    parse_transformer_config,
)
from tf_sentiment.encoders.transformer_config import TransformerConfig

# Each module's name in Hugging Face, TF1 (with dots for slashes) and keras-nlp checkpoints.
_EMBEDDING_MODULES = {
    "token": r"word_embeddings|token_embedding",
    "position": r"position_embeddings?",
    "segment": r"token_type_embeddings|segment_embedding",
    "task": r"task_type_embeddings",
    "norm": r"embeddings\.LayerNorm|embeddings_layer_norm",
    "widen": r"embedding_hidden_mapping_in|embedding_projection",
}
_BLOCK_MODULES = {
    "query": r".*\.(query|query_proj|q_lin|q)",
    "key": r".*\.(key|key_proj|k_lin|k)",
    "value": r".*\.(value|value_proj|v_lin|v)",
    "merge": r"attention(_1)?(\.output)?\.dense|.*\.(out_lin|attention_output|o)",
    "norm_1": r"(attention\.(output\.)?)?LayerNorm|(sa|self_attention)_layer_norm",
    "up": r"(ffn_1\.)?intermediate\.dense|ffn|ffn\.lin1|feedforward_intermediate_dense",
    "down": r"(ffn_1\.intermediate\.)?output\.dense|ffn_output|ffn\.lin2|feedforward_output_dense",
    "norm_2": r"output\.LayerNorm|LayerNorm_1|(full_layer|output|feedforward)_layer_norm",
}
# The further modules of one model type.
_FAMILY_MODULES = {
    "mpnet": {"offset": r"relative_attention_bias"},
    "deberta-v2": {"offset": r"rel_embeddings", "norm_offset": r"encoder\.LayerNorm"},
    "modernbert": {"token": r"tok_embeddings", "norm": r"embeddings\.norm", "final": r"final_norm"},
}
_MODERNBERT_BLOCK_MODULES = {
    "qkv": r"attn\.Wqkv",
    "merge": r"attn\.Wo",
    "norm_1": r"attn_norm",
    "up": r"mlp\.Wi",
    "down": r"mlp\.Wo",
    "norm_2": r"mlp_norm",
}
_BLOCK_PATTERN = re.compile(r"(?:^|[._])(?:layers?|inner_group)[._](\d+)\.(?!inner_group)(.+)")
_SUFFIX_PATTERN = re.compile(r"(.+?)(?:\.(weight|kernel|gamma|embeddings|bias|beta))?")
# `_weight` is used only in DeBERTa-v3's pretraining.
_IGNORED_PATTERN = re.compile(
    r"((position|token_type)_ids|(adam|lamb)_[mv]|Optimizer(_\d)?|embeddings\._weight)$"
)


def _convert_weight_name(name: str, model_type: str) -> tuple[str, bool] | None:
    """Returns the key for the checkpoint weight `name`, and whether it is stored transposed."""
    stem, suffix = _SUFFIX_PATTERN.fullmatch(name).groups()  # type: ignore[union-attr]
    block = _BLOCK_PATTERN.search(stem)
    if block:
        prefix = f"{block[1]}/"
        patterns = _MODERNBERT_BLOCK_MODULES if model_type == "modernbert" else _BLOCK_MODULES
        modules = [x for x, pattern in patterns.items() if re.fullmatch(pattern, block[2])]
    else:
        prefix = ""
        patterns = _EMBEDDING_MODULES | _FAMILY_MODULES.get(model_type, {})
        modules = [x for x, pattern in patterns.items() if re.search(rf"(^|\.)({pattern})$", stem)]
    if not modules:
        return None
    module, is_bias = modules[0], suffix in ("bias", "beta")
    if module in ("token", "position", "segment", "task", "offset"):
        return f"{module}_embeddings", False
    if module.startswith(("norm", "final")):
        return f"{prefix}{module}_{'beta' if is_bias else 'gamma'}", False
    return f"{prefix}{module}_{'bias' if is_bias else 'kernel'}", suffix == "weight"


def map_weight_names(
    names: Iterable[str], config: Mapping[str, Any], source: str
) -> dict[str, tuple[str, bool]]:
    """Maps keys to (name, is_transposed). Ignores heads; rejects unexpected encoder weights."""
    matches: dict[str, tuple[str, bool]] = {}
    unexpected = []
    for checkpoint_name in names:
        name = checkpoint_name.replace("/", ".")
        if _IGNORED_PATTERN.search(name):
            continue
        key, is_transposed = _convert_weight_name(name, get_model_type(config)) or ("", False)
        if key and key not in matches:
            matches[key] = checkpoint_name, is_transposed
        elif key or re.search(r"(^|\.)(embeddings|encoder|transformer)\.(?!pooler)", name):
            unexpected.append(checkpoint_name)
    if unexpected:
        raise UserError(
            f"{source} has unexpected encoder weights: {format_list(unexpected, 3)}. "
            "Choose another encoder."
        )
    return matches


def _expand_offset_embeddings(
    weights: Mapping[str, np.ndarray], architecture: TransformerConfig
) -> np.ndarray:
    rows, max_offset = weights["offset_embeddings"], architecture.max_sequence_length
    if architecture.position_encoding == "relative_bias":
        return offset_buckets.expand_mpnet_biases(rows, max_offset)
    rows = rows.astype(np.float32) - rows.mean(1, np.float32, keepdims=True)
    rows /= np.sqrt(rows.var(1, keepdims=True) + architecture.layer_norm_epsilon)
    rows = rows * weights["norm_offset_gamma"] + weights["norm_offset_beta"]
    return offset_buckets.expand_deberta_embeddings(rows, max_offset)


def _create_modernbert_defaults(
    config: Mapping[str, Any], architecture: TransformerConfig
) -> dict[str, np.ndarray]:
    """Returns neutral values for the biases that `config` disables, and the first layer's norm."""
    dim = architecture.hidden_dim
    block_sizes = {
        "attention_bias": {"qkv_bias": 3 * dim, "merge_bias": dim},
        "mlp_bias": {"up_bias": architecture.up_projection_dim, "down_bias": dim},
        "norm_bias": {"norm_1_beta": dim, "norm_2_beta": dim},
    }
    sizes = {
        f"{index}/{name}": size
        for index in range(architecture.num_layers)
        for key, group in block_sizes.items()
        for name, size in group.items()
        if not config.get(key)
    }
    sizes |= {} if config.get("norm_bias") else {"norm_beta": dim, "final_beta": dim}
    zeros = {key: np.zeros(size) for key, size in (sizes | {"0/norm_1_beta": dim}).items()}
    return zeros | {"0/norm_1_gamma": np.ones(dim)}


def convert_weights(
    tensors: Mapping[str, np.ndarray], config: Mapping[str, Any], source: str
) -> dict[str, np.ndarray]:
    """Renames and transposes `tensors`, and fuses the query, key and value projections."""
    weights = {
        key: tensors[name].T if transposed else tensors[name]
        for key, (name, transposed) in map_weight_names(tensors, config, source).items()
    }
    for query_key in [key for key in weights if "/query_" in key]:
        keys = [query_key.replace("query", module) for module in ("query", "key", "value")]
        if all(key in weights for key in keys):
            # keras-nlp has a separate axis for the attention heads.
            row_count = len(weights[query_key]) if query_key.endswith("kernel") else 1
            projections = [weights.pop(key).reshape(row_count, -1) for key in keys]
            weights[query_key.replace("query", "qkv")] = np.concatenate(projections, axis=1)

    if "position_embeddings" in weights:
        embeddings = weights["position_embeddings"][get_position_offset(config) :]
        if config.get("use_task_id"):  # ERNIE adds task 0's vector to every token.
            if "task_embeddings" not in weights:
                raise UserError(f"{source} lacks the task embeddings that use_task_id requires.")
            embeddings = embeddings.astype(np.float32) + weights["task_embeddings"][0]
        weights["position_embeddings"] = embeddings

    architecture = parse_transformer_config(config, source)
    if architecture.num_segments == 1:
        dim = architecture.embedding_dim or architecture.hidden_dim
        weights.setdefault("segment_embeddings", np.zeros((1, dim)))
    if architecture.position_encoding in ("relative_bias", "disentangled"):
        try:
            weights["offset_embeddings"] = _expand_offset_embeddings(weights, architecture)
        except KeyError as error:
            raise UserError(f"{source} has no weight for {error}. Download it again.") from error
    if architecture.pre_norm:
        weights |= _create_modernbert_defaults(config, architecture)
    return weights

"""Loads an encoder into transformers, for the references."""

from typing import Any

import transformers


def load_model(
    model_type: Any, encoder: str, layer_count: int | None, seed: int = 1, **options: Any
) -> tuple[Any, Any]:
    """Returns the model, with its first `layer_count` layers or all, and its tokenizer."""
    transformers.logging.set_verbosity_error()
    transformers.set_seed(seed)
    options.setdefault("dtype", "float32")  # Weights stored in float16 would not train.
    options |= {"num_hidden_layers": layer_count} if layer_count else {}
    # The checkpoint may have a head for other labels.
    model = model_type.from_pretrained(encoder, ignore_mismatched_sizes=True, **options)
    return model, transformers.AutoTokenizer.from_pretrained(encoder)


def get_max_length(model: Any) -> int:
    return min(model.config.max_position_embeddings, 512)

"""The head of a Hugging Face sequence classifier: a pooler over the first token, then logits."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.encoders.pretrained.config_conversion import get_model_type

POOLER_LAYER_NAME = "pooler"
_LAYER_PATTERNS = (
    r"pre_classifier|classifier\.dense|(\w+\.)?pooler(\.dense)?",
    r"classifier(\.out_proj)?",
)
_REMEDY = "Choose a single-label model whose architecture ends in ForSequenceClassification."


@dataclasses.dataclass(frozen=True)
class ClassifierConfig:
    source: str
    labels: list[str]
    activation: str  # The pooler's.

    def get_entailment_ids(self) -> list[int]:
        """Returns the entailment class, and the contradiction class or -1."""
        keys = [label.lower() for label in self.labels]
        ids = [
            next((index for index, key in enumerate(keys) if key.startswith(prefix)), -1)
            for prefix in ("entail", "contradict")
        ]
        if ids[0] < 0:
            raise UserError(
                f"{self.source} has the classes {format_list(map(repr, self.labels))}, and none is "
                "named entailment. Choose an entailment (NLI) model as --encoder, or name the "
                "class under id2label in its config.json."
            )
        return ids


def parse_classifier_config(config: Mapping[str, Any], source: str) -> ClassifierConfig:
    """Raises `UserError` unless `config` describes a head with one softmax."""
    architectures = config.get("architectures") or []
    if not any(name.endswith("ForSequenceClassification") for name in architectures):
        kind = f" It is a {architectures[0]}." if architectures else ""
        raise UserError(f"{source} has no classification head.{kind} {_REMEDY}")
    # transformers omits `id2label` if it is the default, which has two labels.
    default = {index: f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    names = {int(index): str(name) for index, name in (config.get("id2label") or default).items()}
    if config.get("problem_type") == "multi_label_classification":
        raise UserError(f"{source} has a multi-label head, which is not supported. {_REMEDY}")
    if config.get("problem_type") == "regression" or len(names) < 2:
        raise UserError(f"{source} has a regression head, which is not supported. {_REMEDY}")
    model_type = get_model_type(config)
    if model_type == "modernbert":
        raise UserError(
            f"{source} has ModernBERT's classification head, which is not supported. Fine-tune its "
            "encoder under another --head, or choose another classifier."
        )
    activations = {"distilbert": "relu", "deberta-v2": config.get("pooler_hidden_act", "gelu")}
    activation = activations.get(model_type, "tanh")
    return ClassifierConfig(source, [names[index] for index in sorted(names)], activation)


def select_classifier_weights(
    tensors: Mapping[str, np.ndarray], config: ClassifierConfig
) -> list[list[np.ndarray]]:
    """Returns the kernel and the bias of the pooler, and of the logits."""
    layers = []
    for pattern in _LAYER_PATTERNS:
        # RoBERTa may also store an unused pooler, whose name sorts after the classifier's.
        names = sorted(x for x in tensors if re.fullmatch(rf"({pattern})\.(bias|weight)", x))[:2]
        if len(names) < 2:
            raise UserError(f"{config.source} has no weights for a classification head. {_REMEDY}")
        layers.append([np.asarray(tensors[name], np.float32).T for name in reversed(names)])
    if len(layers[1][1]) != len(config.labels):
        raise UserError(
            f"{config.source} has {len(layers[1][1])} logits but {len(config.labels)} labels. "
            "Correct id2label in its config.json."
        )
    return layers

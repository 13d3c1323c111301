"""The names that identify a model's weights in checkpoints and SavedModels."""

import collections
import re
from collections.abc import Sequence

import keras

from tf_sentiment.core.errors import UserError, format_list


def get_weight_names(model: keras.Model) -> list[str]:
    """Returns a unique name for each of `model.weights`, which is the same in every process.

    Keras numbers unnamed layers per process (`conv1d_7`), so these are renumbered per model.
    """
    automatic_names = collections.defaultdict(list)
    for layer in model._flatten_layers(include_self=False):
        stem = re.sub(r"_\d+$", "", layer.name)
        if stem.replace("_", "") == type(layer).__name__.strip("_").lower():
            automatic_names[stem].append(layer.name)
    renamed = {
        name: f"{stem}_{index}" if index else stem
        for stem, names in automatic_names.items()
        for index, name in enumerate(sorted(set(names), key=lambda name: (len(name), name)))
    }
    counts: collections.Counter[str] = collections.Counter()
    weight_names = []
    for weight in model.weights:
        name = "/".join(renamed.get(scope, scope) for scope in weight.path.split("/"))
        weight_names.append(f"{name}#{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return weight_names


def find_stored_indices(
    names: Sequence[str], stored_names: Sequence[str] | None, source: object
) -> list[int]:
    """Returns the index in `source` of each of `names`.

    Format version 1 has no `stored_names`, and stores weights in the order of `names`.
    """
    indices = {name: index for index, name in enumerate(stored_names or names)}
    if missing := [name for name in names if name not in indices]:
        raise UserError(
            f"{source} has no weights named {format_list(missing, 3)}. Use the model definition "
            "that it was trained with."
        )
    return [indices[name] for name in names]

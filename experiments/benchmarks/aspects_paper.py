"""Compares the aspects paper's model with the same model in stock Keras layers."""

import dataclasses
import tempfile
from typing import Any

from experiments.benchmarks.processes import Result, run_in_subprocess
from experiments.benchmarks.training import train_actual
from experiments.training_command import parse_settings
from tf_sentiment.core.devices import choose_precision
from tf_sentiment.settings import AspectSettings


def compare_aspects_speed(peer_steps: int | None, **options: Any) -> Result:
    """Compares rows per second, not seconds, since the `paper` recipe may stop early.

    The reference is also timed in float32, and its faster precision is used.
    """
    defaults = parse_settings("review_aspects", AspectSettings, ["--recipe=paper"])
    with tempfile.TemporaryDirectory() as scratch:
        options |= {"encoder": defaults.encoder, "output_dir": options["output_dir"] or scratch}
        settings = dataclasses.replace(defaults, **options, folds=0)
        actual = train_actual("review_aspects", dataclasses.asdict(settings))
    target, key = f"{__package__}.keras_baseline.train_model", "train_rows_per_second"
    references = {
        precision: run_in_subprocess(target, settings, peer_steps, precision)
        for precision in dict.fromkeys(("float32", choose_precision()))
    }
    reference = max(references.values(), key=lambda x: x[key])
    return {
        "encoder": settings.encoder,
        "epochs": settings.epochs,
        "precision": choose_precision(),
        "ours": actual,
        "peer": reference,
        "times_faster": actual[key] / reference[key],
        "peers": references,
    }

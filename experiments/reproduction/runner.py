"""Runs a study seed by seed, and saves its results after each."""

import itertools
import logging
from typing import Any

from experiments.reproduction.claims import evaluate_claim
from experiments.reproduction.study import Study
from experiments.reproduction.trials import Trial, run_trial
from experiments.training_command import parse_settings
from tf_sentiment.core import filesystem
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.models import import_model_module

_log = logging.getLogger("tf_sentiment.reproduce")


def _summarize_trials(study: Study, scale: str, trials: list[Trial]) -> dict[str, Any]:
    claims = []
    for condition, claim in itertools.product(study.conditions, study.claims):
        compared = (
            [x for x in trials if (x["condition"], x["row"]) == (condition, row)]
            for row in (claim.row, claim.reference_row)
        )
        result = evaluate_claim(claim, study.metrics[-1], study.zero_margin, *compared)
        claims.append({"condition": condition} | result)
    omitted_keys = {"draws", "seconds", "call_seconds"} | (
        set() if study.is_timed else {"train_seconds"}
    )
    return {
        "study": study.name,
        "scale": scale,
        "part": study.split,
        "scores": study.metrics,
        "margin": study.zero_margin,
        "claims": claims,
        "runs": [{key: x[key] for key in x if key not in omitted_keys} for x in trials],
    }


def run_study(
    study: Study,
    scale: str,
    seed_count: int,
    flags: list[str],
    directory: StoragePath,
    output: StoragePath,
) -> dict[str, Any]:
    """`flags` override the study's. Trials are stored in `directory`, and results in `output`."""
    settings_type, metric = import_model_module(study.experiment).Settings, study.metrics[-1]
    # All flags are parsed first, so that an error in the last row is reported before training.
    configurations = []
    for seed, condition, row in itertools.product(
        range(1, seed_count + 1), study.conditions, study.rows
    ):
        arguments = [*study.get_flags(scale, condition, row), *flags, f"--seed={seed}"]
        settings = parse_settings(study.experiment, settings_type, arguments)
        configurations.append(({"condition": condition, "row": row.name, "seed": seed}, settings))
    trials: list[Trial] = []
    for number, (identity, settings) in enumerate(configurations, 1):
        name = ", ".join(f"{key}: {value}" for key, value in identity.items() if value)
        _log.info(f"\nRun {number} of {len(configurations)}: {name}")
        trial = run_trial(study.experiment, settings, study.split, metric, directory)
        trials.append(identity | trial)
        _log.info(f"{study.split}: {metric} {trial[metric]:.4f}")
        if number % (len(configurations) // seed_count) == 0:
            filesystem.write_json(output, _summarize_trials(study, scale, trials))
    return filesystem.read_json(output)

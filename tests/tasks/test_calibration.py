import numpy as np
import pytest
from scipy import special

from tf_sentiment.tasks.calibration import fit_platt, fit_temperature

LOGITS = 2 * np.random.default_rng(0).normal(size=(5000, 3))


def test_fit_temperature_recovers_logit_scale():
    true_ids = (LOGITS + np.random.default_rng(1).gumbel(size=LOGITS.shape)).argmax(1)
    assert fit_temperature(3 * LOGITS, true_ids) == pytest.approx(3, rel=0.08)


def test_fit_temperature_is_regularized_on_few_rows():
    assert fit_temperature(LOGITS[:5], LOGITS[:5].argmax(1)) > 0.5


def test_fit_platt_recovers_slope_and_offset():
    is_correct = np.random.default_rng(1).random(5000) < special.expit(0.5 * LOGITS[:, 0] - 1)
    assert fit_platt(LOGITS[:, 0], is_correct) == pytest.approx([0.5, -1], abs=0.08)


def test_ignoring_a_rare_class_does_not_lower_the_temperature():
    logits, true_ids = np.tile([0.7, 0.0], (1000, 1)), np.repeat([0, 1], [980, 20])
    assert fit_temperature(logits, true_ids) == fit_temperature(logits, 0 * true_ids) == 1


def test_underconfident_model_is_sharpened():
    true_ids = (LOGITS + np.random.default_rng(1).gumbel(size=LOGITS.shape)).argmax(1)
    assert fit_temperature(LOGITS / 2, true_ids) == pytest.approx(0.5, rel=0.08)

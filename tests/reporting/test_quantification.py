"""Adjusted counts and group comparisons, checked by seeded simulation."""

import numpy as np
import pytest
from scipy import special

from tf_sentiment.reporting import count_summary
from tf_sentiment.reporting.count_summary import Target
from tf_sentiment.reporting.quantification import CountEstimator

IS_FIRST = np.array([True, False])
# Negative, neutral and positive. Neutral rows cause most of the false negative predictions.
THREE_CLASS_RATES = np.array([[0.8, 0.15, 0.05], [0.25, 0.6, 0.15], [0.01, 0.09, 0.9]])
IS_NEGATIVE = np.array([True, False, False])


def create_rates(tpr, fpr):
    return np.array([[tpr, 1 - tpr], [fpr, 1 - fpr]])


def sample_confusion(generator, row_count, prevalences, rates):
    return generator.multinomial(generator.multinomial(row_count, prevalences), rates)


def summarize(confusion, counts, is_positive=IS_FIRST, months=None):
    target = Target("a", counts, is_positive, CountEstimator(confusion, is_positive), False, True)
    return count_summary.summarize_targets([target], months or {})[0]


def test_uncertain_adjustment_does_not_erase_every_prediction():
    estimator = CountEstimator(np.array([[105, 94], [99, 2743]]), IS_FIRST)
    assert 5 < estimator.estimate_counts(np.array([[24, 776]])).value[0] < 24


def test_estimate_inverts_the_error_rates():
    estimator = CountEstimator(np.array([[50, 50], [18, 882]]), IS_FIRST)
    counts = np.array([[68, 932], [260, 740], [0, 1000], [1000, 0], [0, 0]])
    value, low, high = estimator.estimate_counts(counts)
    assert value[[0, 2, 3, 4]].tolist() == [100, 0, 1000, 0]
    assert 450 < value[1] <= 500  # Adjusted is 500, and scaled by precision and recall 382.
    assert (low <= value).all() and (value <= high).all() and (high <= counts.sum(1)).all()
    assert high[2] > 10 and low[3] < 990


@pytest.mark.parametrize(
    ("labelled_rows", "file_rows", "prevalence"),
    [(300, 30, 0.3), (300, 3000, 0.1), (3000, 800, 0.01), (3000, 100_000, 0.6)],
)
def test_interval_covers_true_count_under_label_shift(labelled_rows, file_rows, prevalence):
    generator, results = np.random.default_rng(0), []
    for _ in range(100):
        rates = create_rates(generator.uniform(0.5, 0.95), generator.uniform(0.005, 0.05))
        confusion = sample_confusion(generator, labelled_rows, [0.1, 0.9], rates)
        actual = sample_confusion(generator, file_rows, [prevalence, 1 - prevalence], rates)
        summary = summarize(confusion, actual.sum(0, keepdims=True))
        results.append(
            summary.is_measured and summary.total.low <= actual[0].sum() <= summary.total.high
        )
    assert np.mean(results) >= 0.93


def test_small_sample_covers_or_is_unmeasured_when_final_model_differs():
    generator, results = np.random.default_rng(0), []
    for prevalence in [0.07, 0.07, 0.06, 0.04, 0.03] * 100:
        rates = np.array([generator.uniform(0.01, 0.7), generator.uniform(0.001, 0.04)])
        final_rates = special.expit(special.logit(rates) + generator.normal(0.3, 0.7, 2))
        prevalences = [prevalence, 1 - prevalence]
        confusion = sample_confusion(generator, 100, prevalences, create_rates(*rates))
        actual = sample_confusion(generator, 3000, prevalences, create_rates(*final_rates))
        summary = summarize(confusion, actual.sum(0, keepdims=True))
        total = summary.total
        results.append(not summary.is_measured or total.low <= actual[0].sum() <= total.high)
    assert np.mean(results) >= 0.95


def test_interval_covers_when_other_labels_shift():
    generator, results = np.random.default_rng(0), []
    for prevalences in [[0.1, 0.8, 0.1], [0.1, 0.05, 0.85]] * 30:
        confusion = sample_confusion(generator, 3000, [0.3, 0.3, 0.4], THREE_CLASS_RATES)
        actual = sample_confusion(generator, 5000, prevalences, THREE_CLASS_RATES)
        summary = summarize(confusion, actual.sum(0, keepdims=True), IS_NEGATIVE)
        results.append(
            summary.is_measured and summary.total.low <= actual[0].sum() <= summary.total.high
        )
    assert np.mean(results) >= 0.93


@pytest.mark.parametrize(
    ("confusion", "is_measurable", "missing_rows"),
    [
        ([[4, 6], [6, 288]], True, 0),
        ([[5, 0], [0, 95]], False, 100),
        ([[95, 0], [0, 5]], False, 100),
        ([[3, 7], [9, 81]], False, 400),
        ([[0, 40], [0, 960]], False, None),
        ([[50, 50], [50, 50]], False, None),
        ([[0, 0], [0, 0]], False, None),
    ],
)
def test_measurability_needs_labels_and_separated_rates(confusion, is_measurable, missing_rows):
    estimator = CountEstimator(np.array(confusion), IS_FIRST)
    assert (estimator.is_measurable, estimator.count_missing_rows()) == (
        is_measurable,
        missing_rows,
    )


def test_count_far_below_expected_false_positives_is_unmeasured():
    confusion = np.array([[80, 20], [90, 810]])
    assert not summarize(confusion, np.array([[2, 2998]])).is_measured
    assert summarize(confusion, np.array([[280, 2720]])).is_measured


def test_random_groups_are_rarely_called_different():
    generator, page_count, false_positives = np.random.default_rng(0), 100, 0
    estimator = CountEstimator(np.array([[60, 40], [20, 880]]), IS_FIRST)
    months = {index: index for index in range(12)}
    for _ in range(page_count):
        sizes = generator.integers(1, 500, len(months))
        counts = (generator.multinomial(sizes, [x, 1 - x]) for x in (0.03, 0.1, 0.3))
        targets = [Target("a", x, IS_FIRST, estimator, False, True) for x in counts]
        summaries = count_summary.summarize_targets(targets, months)
        false_positives += any(x.trend or any(y.difference for y in x.groups) for x in summaries)
    assert false_positives <= 0.05 * page_count


def test_difference_is_detected_although_intervals_overlap():
    summary = summarize(np.array([[8, 7], [6, 280]]), np.array([[60, 940], [110, 890]]))
    first, second = summary.groups
    assert (first.difference, second.difference) == (-1, 1) and first.high > second.low


def test_difference_caused_by_other_labels_is_not_reported():
    confusion = (1000 * THREE_CLASS_RATES).round().astype(int)
    true_counts = np.array([[500, 4000, 500], [500, 500, 4000]])
    counts = (true_counts @ THREE_CLASS_RATES).round().astype(int)
    assert counts[0, 0] > 2 * counts[1, 0]
    assert [x.difference for x in summarize(confusion, counts, IS_NEGATIVE).groups] == [0, 0]

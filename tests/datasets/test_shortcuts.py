import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tf_sentiment.datasets import ngrams, shortcuts
from tf_sentiment.text import cleaning, unicode_ops

WORDS = [f"w{n}" for n in range(300)]


def generate_posts(markers, seed=0, class_fractions=(0.5, 0.5)):
    """Each text has a weakly predictive word. Most texts of the last class also have a marker."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(len(class_fractions), 1500, p=class_fractions)
    texts = []
    for label in labels:
        words = [*generator.choice(WORDS, 8), f"hint{label}x{generator.integers(40)}", "[嗯]"]
        if markers and (label == len(class_fractions) - 1) == (generator.random() < 0.99):
            words.insert(generator.integers(9), generator.choice(markers))
        texts.append(" ".join(words))
    return texts, pd.DataFrame({"label": labels.astype(str)}, dtype=object)


@pytest.mark.parametrize("class_fractions", [(0.5, 0.5), (0.6, 0.25, 0.15)])
@pytest.mark.parametrize(
    "markers", [["zzq"], ["★"], ["[泪]", "[抓狂]"], ["via app", ":-("], ["转发微博"], ["(*)"]]
)
def test_inserted_markers_are_found_and_masked(markers, class_fractions):
    texts, labels = generate_posts(markers, class_fractions=class_fractions)
    (shortcut,) = shortcuts.find_shortcuts(texts, labels)
    assert sorted(shortcut.markers) == sorted(markers) and shortcut.accuracy > 0.97
    assert "shortcut" in str(shortcut) and shortcut.label == str(len(class_fractions) - 1)

    pattern = shortcuts.build_mask_pattern(texts, labels, [shortcut])
    assert not shortcuts.find_shortcuts(ngrams.mask_pattern(texts, pattern), labels)
    code_points = unicode_ops.decode_utf8(tf.constant([f"zzqs {markers[0].upper()} w1"]))
    in_graph = (
        unicode_ops.encode_utf8(cleaning.mask_matches(code_points, pattern)).numpy()[0].decode()
    )
    assert in_graph.split() == ["zzqs", "w1"]


def test_markers_with_same_delimiters_are_generalized():
    texts, labels = generate_posts(["[泪]", "[抓狂]"])
    pattern = shortcuts.build_mask_pattern(texts, labels, shortcuts.find_shortcuts(texts, labels))
    assert ngrams.mask_pattern(["好[哈哈]吃"], pattern) == ["好 吃"]


@pytest.mark.parametrize("class_fractions", [(0.5, 0.5), (0.03, 0.97)])
def test_weakly_predictive_words_are_not_shortcuts(class_fractions):
    texts, labels = generate_posts([], class_fractions=class_fractions)
    assert shortcuts.find_shortcuts([f"the {text}." for text in texts], labels) == []

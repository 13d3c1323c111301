import random

import numpy as np
import pandas as pd
import pytest

from tf_sentiment.datasets import near_duplicates
from tf_sentiment.datasets.near_duplicates import find_seen_texts, find_text_groups

VARIANTS = ["{}", "{}!!", "RT @someone: {}", "{} https://example.com/a?b=1", "@you {} via @news"]


def generate_texts(count, length, seed):
    generator = random.Random(seed)
    return [" ".join(f"w{generator.randrange(5000)}" for _ in range(length)) for _ in range(count)]


def count_groups(*texts):
    return find_text_groups(pd.Series(texts)).nunique()


@pytest.mark.parametrize("seed", range(5))
def test_variants_share_a_group_and_other_texts_do_not(seed):
    rows = [
        (index, template.format(text))
        for index, text in enumerate(generate_texts(100, 20, seed))
        for template in [*VARIANTS, "{} #mood", "so true {}"]
    ]
    frame = pd.DataFrame(rows, columns=["source", "text"]).sample(frac=1, random_state=seed)
    groups = find_text_groups(frame.text)
    assert groups.nunique() == 100 and (groups.groupby(frame.source).nunique() == 1).all()


def test_short_texts_are_grouped_only_by_decorations():
    assert count_groups(*(x.format("good film") for x in VARIANTS)) == 1
    assert count_groups("good film", "bad film", "not a good film") == 3
    assert count_groups("今天很开心", "今天很开心！！", "@小明：今天很开心", "今天很难过") == 2
    assert count_groups(":)", ":(", "@a", "@b", "😀", "😡", "") == 7


def test_template_does_not_become_one_group():
    template = generate_texts(1, 40, 0)[0]
    assert count_groups(*(f"{template} n{n}" for n in range(200))) == 200


def test_candidates_per_text_are_bounded(monkeypatch):
    """Every text shares half of its words, so unbounded buckets would grow with the file."""
    sizes, index_type = [], near_duplicates.rensa.RMinHashLSH

    class RecordingIndex:
        def __init__(self, *arguments):
            self._index = index_type(*arguments)
            self.insert = self._index.insert

        def query(self, minhash):
            sizes.append(len(candidates := self._index.query(minhash)))
            return candidates

    monkeypatch.setattr(near_duplicates.rensa, "RMinHashLSH", RecordingIndex)
    template = generate_texts(1, 20, 0)[0]
    assert count_groups(*(f"{template} {x}" for x in generate_texts(3000, 4, 1))) == 3000
    assert np.mean(sizes[2000:]) < 1.3 * np.mean(sizes[500:1000])


def test_seen_texts_match_the_hashes_of_either_format():
    texts, trained = pd.Series(["Good, film", "RT @a: good film", "bad"]), pd.Series(["good, film"])
    current = near_duplicates.hash_canonical_texts(trained).to_numpy()
    version_1 = near_duplicates.hash_texts(trained).to_numpy()
    assert find_seen_texts(texts, current).tolist() == [True, True, False]
    assert find_seen_texts(texts, version_1).tolist() == [True, False, False]

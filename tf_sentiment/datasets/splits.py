"""Stratified splits and folds that keep each group of duplicates together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def split_rows(
    group_ids: pd.Series,
    strata: pd.Series,
    fractions: Sequence[float],
    seed: int,
    trained_groups: ArrayLike = (),
) -> list[pd.Index]:
    """Returns the row numbers of the training split, then of one held-out split per fraction.

    The training split and the first held-out split get at least one text of each stratum. Rows with
    the same `group_ids` count as one text, and those of `trained_groups` are never held out.
    """
    text_ids = pd.Series(pd.factorize(group_ids)[0], group_ids.index)
    generator = np.random.default_rng(seed)
    split_ids = np.full(text_ids.max() + 1, -1)  # By text ID. 0 is training, and -1 unassigned.
    split_ids[text_ids[np.isin(group_ids, trained_groups)]] = 0
    for stratum in strata.value_counts().sort_index().sort_values(kind="stable").index:
        members, row_counts = np.unique(text_ids[strata == stratum], return_counts=True)
        order = generator.permutation(len(members))
        members, row_counts = members[order], row_counts[order]
        # A text that also occurs in a rarer stratum is assigned already.
        unassigned = list(np.flatnonzero(split_ids[members] < 0))
        if unassigned and not (split_ids[members] == 0).any():
            split_ids[members[unassigned.pop()]] = 0
        for split_id, fraction in enumerate(fractions, 1):
            row_count = row_counts[split_ids[members] == split_id].sum()
            target_count = max(round(fraction * row_counts.sum()), split_id == 1)
            while unassigned and row_count < target_count:
                index = unassigned.pop()
                split_ids[members[index]] = split_id
                row_count += row_counts[index]
        split_ids[members[unassigned]] = 0
    row_split_ids = split_ids[text_ids.to_numpy()]
    return [text_ids.index[row_split_ids == split_id] for split_id in range(len(fractions) + 1)]


def assign_folds(group_ids: pd.Series, strata: pd.Series, fold_count: int, seed: int) -> pd.Series:
    """Returns each row's fold. The groups of each stratum go to the folds in turn."""
    group_strata = strata.groupby(group_ids, sort=False).first().sample(frac=1, random_state=seed)
    order = group_strata.sort_values(kind="stable").index
    return pd.Series(order.get_indexer(group_ids) % fold_count, group_ids.index)


def sample_rows(strata: pd.Series, row_count: int, seed: int) -> pd.Index:
    """Returns a stratified sample, which includes every stratum if `row_count` allows it."""
    shuffled = strata.sample(frac=1, random_state=seed)
    by_stratum = shuffled.groupby(shuffled)
    quantiles = by_stratum.cumcount() / by_stratum.transform("size")
    return quantiles.sort_values(kind="stable").index[:row_count].sort_values()

"""Reports, or on request skips, the rows that cannot be used."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.table import Table

_log = logging.getLogger(__name__)
_MAX_DESCRIBED_CELLS = 8


@dataclasses.dataclass(frozen=True)
class RowError:
    """One defect, and a boolean mask of the rows that have it."""

    mask: ArrayLike
    cause: str
    remedy: str = "Fix the row"


def find_invalid_cells(table: Table, columns: Iterable[str]) -> Iterator[RowError]:
    """Yields the rows in which a cell of `columns` has no usable value."""
    if table.invalid_cells is not None:
        descriptions = table.get_invalid_cells(columns).to_numpy()
        is_invalid = descriptions != ""
        cause = "; ".join(pd.unique(descriptions[is_invalid])[:_MAX_DESCRIBED_CELLS])
        yield RowError(is_invalid.any(1), cause, "Correct the cells")


def drop_rows(table: Table, errors: Iterable[RowError], skip_bad_rows: bool) -> Table:
    """Returns the rows that have no error. Without `skip_bad_rows`, an error raises `UserError`."""
    is_valid = np.ones(len(table.cells), bool)
    for error in errors:
        mask = np.asarray(error.mask, bool)
        if mask.any():
            description = f"{table.format_location(table.cells.index[mask])}: {error.cause}."
            if not skip_bad_rows:
                raise UserError(f"{description} {error.remedy} or pass --skip_bad_rows.")
            _log.warning(f"Skipping {description}")
        is_valid &= ~mask
    if not is_valid.any():
        raise UserError(f"{table.name} has no labelled rows to use. Check the file.")
    return table.select_rows(is_valid)

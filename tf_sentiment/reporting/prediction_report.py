"""Renders the page of `predict --report`, which summarizes a file's predictions."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.aspect_columns import find_not_mentioned_label
from tf_sentiment.datasets.labels import normalize_label
from tf_sentiment.datasets.table import Table
from tf_sentiment.reporting import count_summary, html
from tf_sentiment.reporting.count_summary import Summary, Target
from tf_sentiment.reporting.error_rates import Confusion
from tf_sentiment.reporting.quantification import MIN_LABELLED_ROWS, CountEstimator
from tf_sentiment.reporting.trend_chart import build_trend_chart
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.ratings import parse_ratings
from tf_sentiment.tasks.task import Predictions, Task
from tf_sentiment.text.readability import NO_LABEL_REASON, describe_reasons

MAX_GROUPS = 1000
_MAX_QUOTED_GROUPS, _MAX_LISTED_LABELS, _QUOTES_PER_LABEL = 12, 12, 3
_MAX_DETAIL_ROWS = 5000  # Groups with a section of their own, times aspects.
_COMPLAINT_PATTERN = "-1|neg|(very )?(negative|bad|poor)|complaint|差|差评|负面|负向|消极|不满意?"
_FIVE_POINT_SCALES = (1, 5), (-2, 2)  # Their two lowest points are complaints.
_DATE_PATTERN = r"^(\d{4})[-/](\d\d?)[-/]\d\d?(?:[ T].*)?$"
_KEY = ["group", "label_column", "label"]


def _find_complaint_labels(classes: list[str], requested: str) -> list[str]:
    if requested:
        if labels := [x for x in classes if normalize_label(x) == normalize_label(requested)]:
            return labels
        raise UserError(f"--complaint_label must be one of {format_list(map(repr, classes))}.")
    not_mentioned = find_not_mentioned_label([x for x in classes if not x.startswith("-2")])
    classes = [x for x in classes if x not in ("", not_mentioned)]
    ratings = parse_ratings(classes)
    if ratings is not None:
        for minimum, maximum in _FIVE_POINT_SCALES:
            if ratings.min() >= minimum and ratings.max() == maximum and len(ratings) >= 4:
                return [x for x, y in zip(classes, ratings, strict=True) if y <= minimum + 1]
    return [x for x in classes if re.fullmatch(_COMPLAINT_PATTERN, normalize_label(x))]


class PredictionReport:
    """Accumulates counts and a few quotes, so its memory does not grow with the file.

    Args:
        task: The model's task.
        group_by: A column whose values are summarized separately. A date counts under its month.
        complaint_label: The label that ranks the aspects. By default, any negative one.
        confusion: The model's errors on held-out rows. Without it, no count is measured.
    """

    def __init__(
        self,
        task: Task,
        group_by: str = "",
        complaint_label: str = "",
        confusion: Confusion | None = None,
    ) -> None:
        self._schema, self._formatter, self._group_by = task.schema, get_formatter(task), group_by
        classes, self._confusion = task.schema.classes, confusion or Confusion()
        self._complaint_labels = _find_complaint_labels(classes, complaint_label)
        label = "" if "" in classes else find_not_mentioned_label(classes)
        is_mention = len(task.schema.label_columns) == 1 or label in self._complaint_labels
        self._not_mentioned_label = None if is_mention else label
        self._group_sizes = Counter[str]()
        self._label_counts = Counter[tuple[str, str, str]]()  # By `_KEY`.
        self._unlabelled_counts = Counter[tuple[str, str]]()  # By group and reason.
        self._quotes, self._quoted_cells = pd.DataFrame(), pd.DataFrame()

    def _get_group_names(self, table: Table) -> pd.Series:
        if not self._group_by:
            return pd.Series("", table.cells.index)
        if self._group_by not in table.cells:
            raise UserError(
                f"{table.name} has no column {self._group_by!r}. Pass --group_by with one of: "
                f"{format_list(map(repr, table.cells), 25)}."
            )
        cells = table.cells[self._group_by].str.strip()
        dates = cells.str.extract(_DATE_PATTERN)
        return (dates[0] + "-" + dates[1].str.zfill(2)).fillna(cells)

    def count_groups(self, table: Table) -> None:
        """Call this for every chunk before `add_chunk`, so that an error precedes prediction."""
        self._group_sizes.update(self._get_group_names(table).tolist())
        if len(self._group_sizes) > MAX_GROUPS:
            raise UserError(
                f"--group_by={self._group_by} has more than the limit of {MAX_GROUPS:,} values. "
                "Choose a coarser column."
            )

    def add_chunk(self, table: Table, inputs: Table, predictions: Predictions) -> None:
        """`inputs` holds the input columns of `table`, under the training headers."""
        groups, texts = self._get_group_names(table), inputs.cells[self._schema.columns["text"]]
        reasons = pd.Series(predictions[NO_LABEL_REASON], inputs.cells.index, object)
        self._unlabelled_counts.update(x for x in zip(groups, reasons, strict=True) if x[1])
        frame = self._formatter.to_prediction_frame(inputs, predictions)
        frame = frame.assign(group=frame.row.map(groups), text=frame.row.map(texts))
        frame = frame[frame.row.map(reasons) == ""]
        self._label_counts.update(frame.value_counts(_KEY).to_dict())
        largest = [name for name, _ in self._group_sizes.most_common(_MAX_QUOTED_GROUPS)]
        frame = frame.assign(group=frame.group.where(frame.group.isin(largest), "\0others"))
        frame = pd.concat([self._quotes, frame])
        frame = frame.sort_values("confidence", ascending=False, kind="stable")
        self._quotes = frame.drop_duplicates([*_KEY, "text"]).groupby(_KEY).head(_QUOTES_PER_LABEL)
        cells = pd.concat([self._quoted_cells, inputs.cells])
        self._quoted_cells = cells.loc[self._quotes.row.unique()]

    def _build_targets(self, group_names: list[str], labels: list[str]) -> list[Target]:
        """Returns a target for each aspect or, if there is one label column, each of `labels`."""
        columns, complaints = self._schema.label_columns, self._complaint_labels
        # All the other labels share the last index, which bounds the size of the matrices.
        indices = {x: index for index, x in enumerate(dict.fromkeys([*labels, *complaints]))}
        size, group_indices = len(indices) + 1, {x: index for index, x in enumerate(group_names)}
        counts = {name: np.zeros((len(group_names), size), int) for name in columns}
        for (group, column, label), count in self._label_counts.items():
            counts[column][group_indices[group], indices.get(label, -1)] += count
        confusions = {name: np.zeros((size, size), int) for name in columns}
        for (column, target, prediction), count in self._confusion.items():
            confusions[column][indices.get(target, -1), indices.get(prediction, -1)] += count

        def build_target(name: str, column: str, counted: list[str], is_compared: bool) -> Target:
            is_positive = np.isin(np.arange(size), [indices[label] for label in counted])
            estimator = CountEstimator(confusions[column], is_positive) if self._confusion else None
            is_exact = not self._schema.class_columns
            return Target(name, counts[column], is_positive, estimator, is_exact, is_compared)

        if len(columns) > 1:
            return [build_target(name, name, complaints, True) for name in columns if complaints]
        # Comparing one of two labels also compares the other.
        compared = complaints or (labels[1:] if len(labels) == 2 else labels)
        if len(complaints) > 1:
            targets = [build_target(" or ".join(complaints), columns[0], complaints, True)]
            return targets + [build_target(x, columns[0], [x], False) for x in labels]
        return [build_target(x, columns[0], [x], x in compared) for x in indices]

    def _select_quotes(self, labels: list[str], top_columns: dict[str, list[str]]) -> pd.DataFrame:
        """Returns the quotes for the whole file, whose `group` is missing, and for each group."""
        frame, has_one_column = self._quotes, len(self._schema.label_columns) == 1
        frame = frame[frame.label.isin(labels) & (frame.label != self._not_mentioned_label)]
        overall = frame.drop_duplicates(["label_column", "label", "text"])
        overall = overall.groupby(["label_column", "label"]).head(_QUOTES_PER_LABEL)
        # A group has one quote per label, or one complaint for each of its top three aspects.
        frame = frame[frame.label.isin(self._complaint_labels) | has_one_column]
        pairs = zip(frame.group, frame.label_column, strict=True)
        frame = frame.loc[[column in top_columns.get(group, ()) for group, column in pairs]]
        frame = pd.concat([overall.assign(group=None), frame.groupby(_KEY).head(1)])
        order = [*self._complaint_labels, *labels]
        return frame.sort_values("label", key=lambda x: x.map(order.index), kind="stable")

    def _list_quoted_columns(self, summaries: list[Summary], group_index: int) -> list[str]:
        if len(self._schema.label_columns) == 1:
            return self._schema.label_columns
        return [x.target.name for x in summaries if x.groups[group_index].predicted][:3]

    def render(self, title: str, highlight: html.Highlighter, warning: str = "") -> str:
        sizes, reasons = self._group_sizes.copy(), Counter[str]()
        for (name, reason), count in self._unlabelled_counts.items():
            sizes[name] -= count
            reasons[reason] += count
        label_totals, column_totals = Counter[str](), Counter[tuple[str, str]]()
        for (_, column, label), count in self._label_counts.items():
            label_totals[label] += count
            column_totals[column, label] += count
        # A label that the model never predicts is listed too: its true count need not be zero.
        by_frequency = sorted(self._schema.classes, key=lambda label: -label_totals[label])
        labels = [x for x in self._schema.classes if x in by_frequency[:_MAX_LISTED_LABELS]]

        group_names, columns = sorted(sizes), self._schema.label_columns
        months, has_aspects = count_summary.parse_months(group_names), len(columns) > 1
        summaries = count_summary.summarize_targets(
            self._build_targets(group_names, labels), months
        )
        summaries = count_summary.rank_summaries(summaries) if has_aspects else summaries
        compared = [x for x in summaries if x.target.is_compared]
        # Predicted counts are charted only if no error rates exist to contradict them.
        charted = [x for x in compared if x.is_measured or not self._confusion]

        detail_count = max(_MAX_QUOTED_GROUPS, _MAX_DETAIL_ROWS // len(columns) * has_aspects)
        detailed = dict(self._group_sizes.most_common(detail_count if self._group_by else 0))
        rankings = {
            index: count_summary.rank_summaries(summaries, index)
            for index, name in enumerate(group_names)
            if name in detailed
        }
        top_columns = {group_names[i]: self._list_quoted_columns(x, i) for i, x in rankings.items()}
        frame, table = self._select_quotes(labels, top_columns), Table(title, self._quoted_cells)
        quotes = defaultdict(list)
        for quote in html.build_quotes(frame, table, self._schema.columns["text"], highlight):
            group = quote["group"] if isinstance(quote["group"], str) else None
            quotes[group, quote["label_column"]].append(quote)
        return html.render_template(
            "prediction_report.html",
            title=title,
            warning=warning,
            row_count=sizes.total(),
            unlabelled_count=reasons.total(),
            reasons=describe_reasons(reasons),
            has_aspects=has_aspects,
            has_error_rates=bool(self._confusion),
            is_exact=not self._schema.class_columns,
            min_labelled_rows=MIN_LABELLED_ROWS,
            labels=labels,
            other_labels=[x for x in label_totals.most_common() if x[0] not in labels],
            complaint_labels=self._complaint_labels,
            not_mentioned_label=self._not_mentioned_label,
            columns=[x.target.name for x in summaries] if has_aspects and summaries else columns,
            column_totals=column_totals,
            label_counts=self._label_counts,
            summaries=summaries,
            compared=compared,
            leaders=count_summary.find_top_summaries(summaries),
            differences=count_summary.list_differences(summaries),
            group_by=self._group_by,
            group_names=group_names,
            group_sizes=sizes,
            file_group_sizes=self._group_sizes,
            rankings=rankings,
            top_columns=top_columns,
            periods=[[group_names[i] for i in x] for x in count_summary.split_months(months)],
            trends=[(x, build_trend_chart(x.groups, months)) for x in charted if months],
            quotes=quotes,
        )

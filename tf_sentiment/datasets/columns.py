"""Finds the column for each role: by flag, or by header and content if they are unambiguous."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets import column_content
from tf_sentiment.datasets.column_content import looks_like_labels, looks_like_text
from tf_sentiment.datasets.table import Table

_log = logging.getLogger(__name__)
_MAX_LISTED_COLUMNS, _MAX_NAME_WORDS = 50, 3


@dataclasses.dataclass(frozen=True)
class ColumnSpec:
    """Describes a column that a task reads: `ColumnSpec("topic", "topic_column", ("topic",))`.

    Args:
        name: The column's role, which is its key in the result of `find_columns`.
        flag: The flag that selects the column, or "" if there is none.
        headers: The known headers of the column.
        detector: Tests whether cells are typical of the role. If None, only headers are matched.
        primary_header_count: How many of the first `headers` take precedence over the others.
        validator: A weaker test, which a column with a known header must pass to be a candidate.
    """

    name: str
    flag: str
    headers: tuple[str, ...]
    detector: Callable[[Sequence[str]], bool] | None = None
    primary_header_count: int = 1
    validator: Callable[[Sequence[str]], bool] = lambda cells: True

    @property
    def primary_headers(self) -> tuple[str, ...]:
        return self.headers[: self.primary_header_count]


_TEXT_NOUNS = ("review", "tweet", "comment", "sentence", "post", "message", "feedback")
TEXT = ColumnSpec(
    "text",
    "text_column",
    (
        *("text", "texts", "content", "body", "full_text", "评论", "文本", "内容", "评论内容"),
        *(noun + end for noun in _TEXT_NOUNS for end in ("", "s", "_text", "_body", "_content")),
    ),
    looks_like_text,
    validator=column_content.can_be_text,
)
LABEL = ColumnSpec(
    "label",
    "label_column",
    (
        *("label", "labels", "sentiment", "polarity", "标签", "情感"),
        *("class", "category", "target", "emotion", "rating", "stars", "score", "评分"),
    ),
    looks_like_labels,
    primary_header_count=6,
)

# Matched against a header's last word. Such a column is never chosen without a flag.
_METADATA_NAME = re.compile(
    r"id|index|(user|file)?name|author|user|reviewer|customer|email|url|link|file|path|date|time|"
    r"timestamp|year|month|address|location|city|country|region|lang(uage)?|gender|source|split|"
    r"brand|product|shop|store|.*(用户|姓名|名称|昵称|作者|时间|日期|地址|品牌)"
)
_IDENTIFIER = re.compile(r"[a-z\d]|[A-Za-z]+[_\d]\w*", re.ASCII)  # `x`, `Q1`, `x_valid`.
# A generated name, a missing value or a common label: in a first row, no evidence of a header.
_NOT_A_NAME = re.compile(
    r"unnamed: \d+|#?n/?a|nan|null|none|-|pos(itive)?|neg(ative)?|neu(tral)?|mixed|good|bad|yes|no|"
    r"[正负]面|中[性立]|[好中差]评|积极|消极",
    re.IGNORECASE,
)
# Such a column is chosen only if it is the sole candidate.
_CAPTION_NAME = re.compile(r"title|headline|subject|summary|.*标题")


def normalize_header(header: str) -> str:
    """Removes differences of case, character width and word separators."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", unicodedata.normalize("NFKC", header)).lower()


_KNOWN_HEADERS = frozenset(map(normalize_header, TEXT.headers + LABEL.headers))


def is_known_header(header: str) -> bool:
    """Returns whether `header` is a known name of the text or label column."""
    return normalize_header(header) in _KNOWN_HEADERS


def _match_names(headers: Sequence[str], names: Iterable[str]) -> list[str]:
    """Returns the `headers` that match one of `names`, then their duplicates, such as `text.1`."""
    keys = {header: normalize_header(header) for header in headers}
    normalized_names = dict.fromkeys(map(normalize_header, names))
    matches = [header for name in normalized_names for header in headers if keys[header] == name]
    return matches + [f"{header}.1" for header in matches if f"{header}.1" in keys]


def _match_last_word(pattern: re.Pattern[str], header: str) -> bool:
    """Longer headers are survey questions, whose last word says nothing about the column."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower())
    return 0 < len(words) <= _MAX_NAME_WORDS and bool(pattern.fullmatch(words[-1]))


def _list_candidates(table: Table, spec: ColumnSpec, headers: Sequence[str]) -> list[str]:
    """Returns the `headers` whose columns could hold `spec.name`."""
    named = _match_names(headers, spec.headers)
    primary = _match_names(headers, spec.primary_headers)
    if (detector := spec.detector) is None:
        return primary or named

    def is_typical(header: str) -> bool:
        """Error cells and formulas without values could hold anything."""
        invalid_count = (table.get_invalid_cells([header])[header] != "").sum()
        is_unknown = invalid_count and invalid_count >= (~table.find_blank_rows(header)).sum()
        return is_unknown or detector(table.cells[header].tolist())

    def is_valid(header: str) -> bool:
        return spec.validator(table.cells[header].tolist())

    if confirmed := list(filter(is_typical, primary)):
        # `label` as 0/1 beside `sentiment` as negative/positive is one labelling.
        groupings = {table.cells[header].factorize()[0].tobytes() for header in confirmed}
        return confirmed[:1] if spec is LABEL and len(groupings) == 1 else confirmed

    if spec is TEXT:
        label_headers = _match_names(headers, LABEL.primary_headers)
        headers = [header for header in headers if header not in label_headers]
    typical = list(filter(is_typical, headers))
    if set(typical) & set(named):
        patterns = _METADATA_NAME, _CAPTION_NAME
        typical = [x for x in typical if not any(_match_last_word(y, x) for y in patterns)]
    candidates = [x for x in headers if x in typical or (x in named and is_valid(x))]
    if not candidates and spec is TEXT:  # Texts of one or two words.
        candidates = [x for x in headers if is_valid(x) and not table.find_blank_rows(x).all()]
    return candidates or primary


def _format_flag(flag: str, value: str) -> str:
    """Quotes `value` for a POSIX shell. Unlike `shlex.quote`, it always adds quotes."""
    escaped = value.replace("'", "'\\''")
    return f"--{flag}='{escaped}'"


def _make_error(table: Table, spec: ColumnSpec, cause: str, headers: Sequence[str]) -> UserError:
    if not spec.flag:
        names = format_list(map(repr, headers), _MAX_LISTED_COLUMNS)
        return UserError(f"{table.name}: {cause}. Check its name against: {names}.")
    options = [_format_flag(spec.flag, header) for header in headers[:_MAX_LISTED_COLUMNS]]
    if len(headers) > _MAX_LISTED_COLUMNS:
        options.append(f"one of {len(headers) - _MAX_LISTED_COLUMNS:,} more columns")
    return UserError(f"{table.name}: {cause}. Pass {' or '.join(options)}")


def _check_header_exists(table: Table, text_header: str) -> None:
    """Raises an error if the header row could be a text with its other cells."""
    is_sentence = (
        column_content.count_words(text_header) > 2 and text_header.strip()[-1] not in "?:？："
    )

    def is_column_name(header: str) -> bool:
        """Returns whether `header` is a known name, or is unlike the cells below it."""
        if is_known_header(header) or _METADATA_NAME.fullmatch(normalize_header(header)):
            return True
        if header == text_header:
            return bool(_IDENTIFIER.fullmatch(header))
        cells, word_count = table.cells[header].tolist(), column_content.count_words(header)
        if not word_count or _NOT_A_NAME.fullmatch(header.strip()):
            return False
        if looks_like_labels(cells) and (
            not is_sentence or word_count > max(map(column_content.count_words, set(cells))) + 2
        ):
            return True
        return not column_content.can_be_text(cells)

    if not any(map(is_column_name, table.cells)):
        names = (
            "text" if x == text_header else f"column_{n}" for n, x in enumerate(table.cells, 1)
        )
        raise UserError(
            f"{table.name} may have no header row: its first row could be data. If it is, pass "
            f"--column_names={','.join(names)} to keep it. If it does name the columns, pass "
            f"{_format_flag(TEXT.flag, text_header)}"
        )


def _match_training_header(
    table: Table, spec: ColumnSpec, headers: Sequence[str], training_header: str
) -> list[str]:
    """Returns the columns that match `training_header`, which a flag may have selected."""
    matches = _match_names(headers, [training_header])
    if training_header in matches and not (spec.flag and f"{training_header}.1" in matches):
        matches = [training_header]
    elif spec is TEXT and is_known_header(training_header):
        return []  # `Review` is not the column `review` of a file with the same layout.
    return [header for header in matches if spec.validator(table.cells[header].tolist())]


def _choose_column(
    table: Table, spec: ColumnSpec, headers: Sequence[str], training_header: str | None
) -> str:
    """Returns the header for `spec`, or raises a `UserError` that lists the candidates."""
    matches = []
    if training_header is not None:
        matches = _match_training_header(table, spec, headers, training_header)
    candidates = matches or _list_candidates(table, spec, headers)
    is_named = bool(matches or _match_names(candidates, spec.headers))
    if spec is TEXT and candidates and not is_named:
        word_counts = [column_content.compute_mean_word_count(table.cells[x]) for x in candidates]
        _check_header_exists(table, candidates[word_counts.index(max(word_counts))])
    if len(candidates) > 1:
        raise _make_error(table, spec, f"several columns could hold the {spec.name}", candidates)
    needs_name = training_header is not None and spec is not TEXT
    if not is_named and (
        not candidates or needs_name or _match_last_word(_METADATA_NAME, candidates[0])
    ):
        cause = f"no column was found for the {spec.name}"
        raise _make_error(table, spec, cause, headers or list(table.cells))
    return candidates[0]


def find_columns(
    table: Table,
    specs: Sequence[ColumnSpec],
    flags: Mapping[str, str],
    training_headers: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Maps role names to headers.

    Args:
        table: The rows of a file, or its first chunk.
        specs: The columns to find.
        flags: The values of the column flags, by flag name.
        training_headers: The training file's headers, by role name. They take precedence over the
            known headers, and only the text is then found by content alone.
    """
    headers_by_role: dict[str, str] = {}
    training_headers = training_headers or {}
    for spec in sorted(specs, key=lambda x: (not flags.get(x.flag), x.detector is not None)):
        headers = [header for header in table.cells if header not in headers_by_role.values()]
        if requested := flags.get(spec.flag):
            matches = [requested] if requested in headers else _match_names(headers, [requested])
            if len(matches) != 1:
                cause = f"there is no column {requested!r} for the {spec.name}"
                raise _make_error(table, spec, cause, matches or headers or list(table.cells))
            header = matches[0]
        elif not spec.flag and not training_headers and spec.headers[0] in headers:
            header = spec.headers[0]  # The caller took this name from the table or from a flag.
        else:
            header = _choose_column(table, spec, headers, training_headers.get(spec.name))
        headers_by_role[spec.name] = header
    return {spec.name: headers_by_role[spec.name] for spec in specs}


def log_columns(headers: Mapping[str, str]) -> None:
    _log.info(f"Columns: {', '.join(f'{role} from {x!r}' for role, x in headers.items())}")

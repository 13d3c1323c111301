"""Converts labels and aspects to an entailment model's hypotheses, and its scores to labels.

Sentiment labels share up to three hypotheses: positive, negative and, for an aspect, that it is
mentioned. Neutral, mixed and not mentioned follow from those, as models entail them poorly. Any
other named label has a hypothesis of its own. A label without a name, such as `3`, has none:
training learns its weights on the shared ones.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.labels import normalize_label
from tf_sentiment.settings import HypothesisSettings

MAX_HYPOTHESES = 64  # For each text. Each costs one pass of the encoder.
DEFAULT_ASPECT_LABELS = ("conflict", "negative", "neutral", "none", "positive")
POSITIVE, NEGATIVE, MENTION = SHARED_HYPOTHESES = ("positive", "negative", "mention")
_NEUTRAL, _MIXED, _ABSENT, _UNNAMED = "neutral", "mixed", "absent", "unnamed"
_ROLE_PATTERNS = {
    POSITIVE: r"pos|positive|good|正面|正向|积极|好评",
    NEGATIVE: r"neg|negative|bad|负面|负向|消极|差评",
    _NEUTRAL: r"neu|neutral|中性|中立|中评",
    _MIXED: r"mixed|conflict(ing)?|both",
    _ABSENT: r"|-|none|absent|(not|un|no)[ _-]?(mention(ed)?|applicable)|无|未提及|未提到|未涉及",
    _UNNAMED: r"([a-z]|label|class|category|aspect)?[ _-]?[\d\W_]*( ?stars?|星|分)?|yes|no",
}
type RoleWeights = dict[str, tuple[list[float], float]]
# For each role: its weights on the log odds of entailment and of contradiction of each shared
# hypothesis, and its bias. Models entail little, so contradicting the opposite counts most. These
# are rounded logistic regressions, symmetric in positive and negative: see docs/few_labels.md.
_POLARITY_WEIGHTS: RoleWeights = {
    POSITIVE: ([0.25, -0.1, 0.1, 0.35], 1.0),
    NEGATIVE: ([0.1, 0.35, 0.25, -0.1], 1.0),
    _NEUTRAL: ([0, 0, 0, 0], 0.0),
    _MIXED: ([0.4, 0.3, 0.4, 0.3], 2.4),
}
_ASPECT_WEIGHTS: RoleWeights = {
    POSITIVE: ([0.2, -0.2, 0.2, 0.2, 0.4, 0], 0.5),
    NEGATIVE: ([0.2, 0.2, 0.2, -0.2, 0.4, 0], 1.6),
    _NEUTRAL: ([0.1, -0.2, 0.1, -0.2, 0.4, 0], -0.8),
    _MIXED: ([0.4, 0.3, 0.4, 0.3, 0.1, 0], 2.4),
    _ABSENT: ([0, 0, 0, 0, 0, 0], 0.0),
}
_TWO_CLASS_WEIGHTS: RoleWeights = {  # For a model that has no contradiction class.
    POSITIVE: ([1, 0, 0, 0, 0, 0], 0.0),
    NEGATIVE: ([0, 0, 1, 0, 0, 0], 0.0),
    _NEUTRAL: ([0, 0, 0, 0, 0.1, 0], 0.0),
    _MIXED: ([1, 0, 1, 0, 0, 0], 0.0),
    _ABSENT: ([0, 0, 0, 0, 0, 0], 0.0),
}
_SENTIMENT_TEMPLATE, _LABEL_TEMPLATE = "The sentiment is {label}.", "This example is {label}."
_ASPECT_TEMPLATE, _MENTION_TEMPLATE = "The {aspect} is {label}.", "This is about the {aspect}."
_ASPECT_WORDS = {POSITIVE: "good", NEGATIVE: "bad"}
_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")


@dataclasses.dataclass(frozen=True)
class HypothesisPlan:
    """Each label column has the same number of hypotheses, and each of those has two features.

    Attributes:
        hypotheses: The sentences, by label column.
        weights: `[feature, label]`.
        biases: `[label]`.
        shared_indices: Each of `SHARED_HYPOTHESES`' index in a column, or -1 if it is not used.
        has_unnamed_labels: Whether some label's weights are zero until training.
    """

    hypotheses: list[str]
    weights: np.ndarray
    biases: np.ndarray
    shared_indices: list[int]
    has_unnamed_labels: bool


def parse_descriptions(flag_value: str, names: Sequence[str]) -> dict[str, str]:
    """Returns the description of each of `names` that has one in `NAME=TEXT;NAME=TEXT`."""
    descriptions, known = {}, {normalize_label(name) for name in names}
    for entry in filter(str.strip, flag_value.split(";")):
        name, _, description = (x.strip() for x in entry.partition("="))
        if not description or normalize_label(name) not in known:
            raise UserError(
                f"--descriptions has the entry {entry.strip()!r}. Write NAME=TEXT;NAME=TEXT, where "
                f"each NAME is one of {format_list(map(repr, names), 25)}."
            )
        descriptions[normalize_label(name)] = description
    return {x: descriptions[key] for x in names if (key := normalize_label(x)) in descriptions}


def _find_role(name: str) -> str | None:
    key = normalize_label(name)
    return next((role for role, x in _ROLE_PATTERNS.items() if re.fullmatch(x, key)), None)


def list_unnamed(names: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    """Returns the labels or aspects that say nothing to a model, such as `0` and `LABEL_1`."""
    return [name for name in names if _find_role(descriptions.get(name, name)) == _UNNAMED]


def _format_name(name: str) -> str:
    """Returns `food prices` for `Food#Prices`, `food_prices` and `FoodPrices`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_#]+", " ", name).replace("/", " or ").split()
    return " ".join(word.lower() if word.istitle() else word for word in words)


def _check_template(flag: str, template: str, fields: Sequence[str]) -> str:
    """Returns `template`, in which Hugging Face's `{}` stands for the last of `fields`."""
    template = template.replace("{}", f"{{{fields[-1]}}}")
    if template and set(re.findall(r"\{(.*?)\}", template)) != set(fields):
        placeholders = " and ".join(f"{{{field}}}" for field in fields)
        raise UserError(f"--{flag}={template} must contain {placeholders}, and no other braces.")
    return template


def _fill_template(template: str, aspect: str, label: str = "") -> str:
    """A label's description that is a whole sentence replaces the template."""
    template = label if label.endswith(_SENTENCE_ENDS) else template.replace("{label}", label)
    if aspect and "{aspect}" not in template:
        raise UserError(f"The description {label!r} is a sentence, so it must contain {{aspect}}.")
    return template.replace("{aspect}", aspect)


def plan_hypotheses(
    labels: Sequence[str],
    aspects: Sequence[str],
    settings: HypothesisSettings,
    has_contradiction: bool = True,
) -> HypothesisPlan:
    """`aspects` is empty for polarity."""
    descriptions = parse_descriptions(settings.descriptions, [*labels, *aspects])
    fields = ["aspect", "label"] if aspects else ["label"]
    template = _check_template("hypothesis_template", settings.hypothesis_template, fields)
    mention_template = _check_template("mention_template", settings.mention_template, ["aspect"])
    role_weights = _ASPECT_WEIGHTS if aspects else _POLARITY_WEIGHTS
    names = [descriptions.get(label, _format_name(label)) for label in labels]
    roles = [_find_role(name) for name in names]
    # Other labels have no fixed scale to be compared with, except against "not mentioned".
    has_sentiments = _UNNAMED in roles or all(x in role_weights for x in roles)
    kept_roles = [*role_weights, _UNNAMED] if has_sentiments else [_ABSENT] * bool(aspects)
    roles = [role if role in kept_roles else None for role in roles]

    if aspects:
        sentiment_template = label_template = template or _ASPECT_TEMPLATE
    else:
        sentiment_template = template or _SENTIMENT_TEMPLATE
        is_sentiment = any(_find_role(name) in (POSITIVE, NEGATIVE) for name in names)
        label_template = sentiment_template if template or is_sentiment else _LABEL_TEMPLATE
    words = {POSITIVE: POSITIVE, NEGATIVE: NEGATIVE} | (_ASPECT_WORDS if aspects else {})
    if template:  # The user's template takes the user's words.
        words |= {role: name for role, name in zip(roles, names, strict=True) if role in words}
    shared = [(sentiment_template, words[x]) for x in (POSITIVE, NEGATIVE) if has_sentiments]
    shared += [(mention_template or _MENTION_TEMPLATE, "")] * bool(aspects and has_sentiments)
    direct_ids = [index for index, role in enumerate(roles) if role is None]
    column = shared + [(label_template, names[index]) for index in direct_ids]

    role_weights = role_weights if has_contradiction else _TWO_CLASS_WEIGHTS
    weights, biases = np.zeros((2 * len(column), len(labels))), np.zeros(len(labels))
    for index, role in enumerate(roles):
        if role is None:
            weights[2 * (len(shared) + direct_ids.index(index)), index] = 1.0
        elif role != _UNNAMED and shared:
            values, biases[index] = role_weights[role]
            weights[: 2 * len(shared), index] = values[: 2 * len(shared)]
    aspect_names = [descriptions.get(x, _format_name(x)).rstrip(".。") for x in aspects] or [""]
    hypotheses = [
        _fill_template(x, aspect, label) for aspect in aspect_names for x, label in column
    ]
    shared_indices = [x if x < len(shared) else -1 for x in range(len(SHARED_HYPOTHESES))]
    return HypothesisPlan(hypotheses, weights, biases, shared_indices, _UNNAMED in roles)

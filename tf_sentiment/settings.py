"""Every setting, with its default and its help. Commands define their flags from these classes.

Each class is one group of flags. A field's name is public: it is the flag, the keyword of
`tf_sentiment.train`, and the key in `run.json`. This module does not import TensorFlow, so `--help`
and a mistyped flag respond at once.
"""

import dataclasses
import json
import math
import re
from dataclasses import dataclass
from typing import Any

from tf_sentiment.core.errors import UserError

WORD_VECTOR_ENCODERS = ("word2vec", "bilstm")
JSON_FLAG_SUFFIX = ":json"  # `--NAME:json=VALUE` gives a flag's value as a JSON string.


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Declares a settings field.

    Args:
        default: The default value. `None` means that the value is resolved automatically.
        help: The flag's help.
        **rules: `choices`; the bounds `least` (inclusive), `above` and `below` (exclusive); and
            `carried`, "always" or "if unset", for a value that `--init_from` inherits.
    """
    return dataclasses.field(default=default, metadata={"help": help, **rules})


def override_default(parent: type["ValidatedSettings"], name: str, default: Any) -> Any:
    """Returns the field `name` of `parent` with another default."""
    return dataclasses.field(default=default, metadata=parent.__dataclass_fields__[name].metadata)


def _find_violation(value: Any, **rules: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if "choices" in rules and value not in rules["choices"]:
        return f"one of {', '.join(rules['choices'])}"
    if "least" in rules and value < rules["least"]:
        return f"at least {rules['least']}"
    if "above" in rules and value <= rules["above"]:
        return f"above {rules['above']}"
    if "below" in rules and value >= rules["below"]:
        return f"below {rules['below']}"
    return None


def _format_flag(name: str, value: Any) -> str:
    """A flagfile is read as stripped lines, which loses trailing whitespace and line breaks."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.isprintable() and text == text.rstrip():
        return f"--{name}={text}"
    return f"--{name}{JSON_FLAG_SUFFIX}={json.dumps(text)}"


@dataclass(frozen=True, kw_only=True)
class ValidatedSettings:
    """Checks each field against its rules."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if violation := _find_violation(getattr(self, field.name), **field.metadata):
                raise UserError(f"--{field.name}={getattr(self, field.name)} must be {violation}.")

    def as_flagfile(self) -> str:
        """Returns every setting that has a value, in the syntax of `--flagfile`."""
        values = dataclasses.asdict(self).items()
        return "".join(f"{_format_flag(name, x)}\n" for name, x in values if x is not None)


@dataclass(frozen=True, kw_only=True)
class CpuSavings:
    """A model's `CPU_SAVINGS`: the defaults of a long run on a CPU without `--frozen_layers`."""

    frozen_fraction: float = 0.0  # Of the encoder's layers.
    step_fraction: float = 1.0  # Of `min_steps`.
    easy_row_rate: float = 1.0


@dataclass(frozen=True, kw_only=True)
class SeedSettings(ValidatedSettings):
    """Randomness."""

    seed: int = setting(
        1, "Seed of the split, the row order, initialization and dropout.", least=0, below=2**31
    )


@dataclass(frozen=True, kw_only=True)
class RunSettings(ValidatedSettings):
    """Run directories."""

    output_dir: str = setting("", "The run directory. The same command resumes it.")
    init_from: str = setting("", "A run directory whose weights initialize the model.")
    teacher: str = setting("", "A run directory whose predictions are distilled into the model.")
    unlabelled_file: str = setting("", "Additional texts, which the teacher labels.")


@dataclass(frozen=True, kw_only=True)
class DataSettings(SeedSettings):
    """Input files and splits."""

    train_file: str = setting("", "Labelled training rows, or sample:NAME for a shipped sample.")
    valid_file: str = setting("", "Validation rows. Default: split from train_file.")
    test_file: str = setting("", "Test rows, scored once after training.")
    text_column: str = setting("", "The text column, if the file is ambiguous.")
    label_column: str = setting("", "The label column, if the file is ambiguous.")
    column_names: str = setting(
        "", "Column names of files without a header row, such as text,label."
    )
    encoding: str = setting("utf-8", "Encoding of text files that have no byte-order mark.")
    skip_bad_rows: bool = setting(False, "Skip and list invalid rows instead of stopping.")
    split: str = setting(
        "",
        "Ratios of train_file as train:valid or train:valid:test, such as 98:1:1. "
        "Default: a tenth, up to 1,000 rows, for validation.",
    )
    max_train_rows: int | None = setting(None, "Train on a random sample of this size.", least=1)
    folds: int | None = setting(
        None,
        "Cross-validate with this many folds, then train on every row; 0 for one validation "
        "split. Default: 5 if that split would be too small to measure the classes.",
        least=0,
    )
    min_fold_steps: int = setting(
        125,
        "A fold trains for the final model's epochs, up to this many steps or half of that model's "
        "steps, whichever is more.",
        least=1,
    )
    group_near_duplicates: bool | None = setting(
        None, "Keep variants of one text, such as retweets, in one split. Default: on."
    )


@dataclass(frozen=True, kw_only=True)
class TextSettings(ValidatedSettings):
    """Text preprocessing."""

    truncate: bool = setting(
        False, "Truncate texts at max_length instead of using sliding windows."
    )
    clean: str = setting(
        "none",
        "What to mask in the text: Weibo's bracketed codes, or all symbols and emoticons.",
        choices=("none", "emoticon_codes", "paper"),
        carried="if unset",
    )
    hide: str = setting("", "An RE2 pattern of additional text to mask.", carried="if unset")
    emoji_names: bool | None = setting(
        None, "Replace each emoji by its name before tokenization. Default: on.", carried="if unset"
    )
    drop_shortcuts: bool = setting(False, "Add to --hide the n-grams that alone leak a label.")


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(TextSettings, SeedSettings):
    """Encoder."""

    encoder: str = setting(
        "",
        "A Hugging Face name, KerasHub preset, TF Hub handle or directory; or word2vec, elmo or "
        "bilstm. Default: chosen by the language of the texts.",
        carried="always",
    )
    encoder_size: str = setting("base", "Size of the default encoder.", choices=("base", "small"))
    encoder_layers: int | None = setting(
        None, "Keep only this many of the encoder's first layers.", least=1, carried="always"
    )
    frozen_layers: int | None = setting(
        None,
        "Freeze the embeddings and this many transformer layers. Default: per model for a long "
        "run on a CPU, all of the small Chinese aspects encoder, or else 0.",
        least=0,
        carried="if unset",
    )
    max_length: int | None = setting(
        None,
        "Maximum sequence length in tokens. Default: the encoder's limit, up to 512.",
        least=8,
        carried="if unset",
    )
    encoder_dropout: float | None = setting(
        None, "Dropout rate in the encoder. Default: 0.1, or 0 with --dropout=0.", least=0, below=1
    )
    vectors_file: str = setting(
        "", "Word2vec or GloVe text vectors for word2vec or bilstm. Default: trained on the texts."
    )
    vectors_encoder: str = setting(
        "",
        "A transformer whose token embeddings initialize the vectors of word2vec or bilstm, unless "
        "there is a vectors_file; or base for the default one of the texts' language.",
    )
    vector_width: int = setting(
        300, "Dimension of trained word vectors.", least=1, carried="always"
    )
    vocabulary_file: str = setting(
        "", "One word per line, for bilstm or a TF Hub encoder without one.", carried="always"
    )
    row_dropout: float = setting(0.1, "Dropout rate of bilstm's embedding rows.", least=0, below=1)
    residual_link: bool = setting(
        True, "Feed bilstm's third layer the sum of the first two.", carried="always"
    )
    scalar_mix: bool = setting(
        True, "Output a scalar mix of bilstm's layers instead of the last.", carried="always"
    )
    initial_gamma: float | None = setting(
        None, "Initial multiplier of bilstm's scalar mix. Default: 1.", above=0
    )
    pretraining_epochs: int = setting(3, "Language-model epochs for --encoder=elmo.", least=1)


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings(ValidatedSettings):
    """Optimizer."""

    optimizer: str = setting("adamw", "The optimizer.", choices=("adamw", "radam", "rmsprop"))
    learning_rate: float | None = setting(
        None, "Peak learning rate of the encoder. Default: 5e-5 for base-size encoders.", above=0
    )
    head_learning_rate: float | None = setting(
        None, "Peak learning rate of the layers above the encoder. Default: per model.", above=0
    )
    layer_decay: float = setting(
        1.0,
        "A transformer layer's learning rate as a fraction of the next layer's. The last layer has "
        "learning_rate.",
        above=0,
    )
    schedule: str = setting(
        "linear",
        "Learning rate schedule after warm-up. plateau restores the best checkpoint and divides "
        "the learning rate by 10; the second plateau also disables dropout; the third stops.",
        choices=("linear", "constant", "plateau"),
    )
    patience: int = setting(4, "Validations without improvement that count as a plateau.", least=1)
    warmup: float = setting(0.1, "Fraction of steps for learning rate warm-up.", least=0, below=1)
    weight_decay: float = setting(0.01, "Decoupled weight decay of the matrices.", least=0)
    weight_average: float = setting(
        0.0, "Decay of an exponential moving average of the weights; 0 for none.", least=0, below=1
    )
    clip_norm: float = setting(1.0, "Maximum global gradient norm; 0 for no clipping.", least=0)


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(ValidatedSettings):
    """Devices and precision."""

    strategy: str = setting(
        "auto",
        "Distribution strategy. auto uses the workers of TF_CONFIG, a TPU, or every GPU.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
    )
    xla: bool | None = setting(
        None, "Compile the whole step, for one or two fixed shapes. Default: on a GPU or TPU."
    )
    precision: str = setting(
        "auto",
        "Compute precision of training. auto uses the fastest that the hardware supports.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    cache_frozen_layers: bool | None = setting(
        None,
        "Compute the frozen layers once for each text, in int8 and without dropout. Default: for a "
        "long run on a CPU.",
    )
    frozen_cache_dir: str = setting(
        "", "A local directory in which runs share cached frozen layers. Default: memory."
    )
    easy_row_rate: float | None = setting(
        None,
        "The probability that an epoch includes a row which the linear baseline classifies by a "
        "wide margin. Default: per model for a long run on a CPU, or else 1.",
        above=0,
    )
    token_budget: int | None = setting(
        None,
        "Maximum tokens of one replica's micro-batch; a larger batch accumulates gradients. "
        "Default: what fits the accelerator's memory, or 4096 on a CPU.",
        least=1,
    )


@dataclass(frozen=True, kw_only=True)
class TrainerSettings(OptimizerSettings, DeviceSettings, SeedSettings):
    """Training loop."""

    epochs: int | None = setting(
        None, "Default: the fewest that reach min_steps, up to 10.", least=1
    )
    min_steps: int = setting(500, "The step count that determines the default epochs.", least=1)
    max_steps: int | None = setting(None, "Train for this many steps instead of epochs.", least=1)
    batch_size: int = setting(32, "Rows per step, over all replicas.", least=1)
    validation_epochs: float = setting(1.0, "Epochs between validations.", above=0)
    validation_steps: int | None = setting(None, "Steps between validations, instead.", least=1)
    checkpoint_steps: int | None = setting(
        None, "Steps between checkpoints. Default: one every five minutes.", least=1
    )


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings, DataSettings, EncoderSettings, TrainerSettings):
    """Model."""

    dropout: float = setting(0.1, "Dropout rate above the encoder.", least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split and not re.fullmatch(r"[1-9]\d*(:[1-9]\d*){1,2}", self.split):
            raise UserError(
                f"--split={self.split} must be integer ratios, such as 90:10 or 98:1:1."
            )
        if self.folds == 1:
            raise UserError("--folds=1 holds out nothing. Pass 2 or more, or 0 for one split.")
        if self.folds and (conflicts := self.list_fold_conflicts()):
            raise UserError(
                f"--folds={self.folds} replaces the validation split, which {conflicts[0]} needs. "
                "Omit one of them."
            )
        if self.unlabelled_file and not self.teacher:
            raise UserError("--unlabelled_file needs a teacher. Use it with `compress --student`.")
        if self.vectors_file and self.encoder not in WORD_VECTOR_ENCODERS:
            raise UserError("--vectors_file needs --encoder=word2vec or --encoder=bilstm.")

    def list_fold_conflicts(self) -> list[str]:
        """Returns the flags that rule out cross-validation."""
        flags = [f"--{x}" for x in ("valid_file", "split", "teacher") if getattr(self, x)]
        return flags + ["--schedule=plateau"] * (self.schedule == "plateau")


@dataclass(frozen=True, kw_only=True)
class SpanSettings(Settings):
    """Span extraction."""

    sentiment_column: str = setting("", "The sentiment column, if the file is ambiguous.")
    head: str = setting(
        "two_layers",
        "The layers that compute the start and end logits.",
        choices=("two_layers", "layer_per_end", "last_layer", "mixed_layers", "tagging"),
        carried="always",
    )
    label_repair: str = setting(
        "nearest",
        "For a training label that splits a word: include the word, include it if the label "
        "covers half of it, or keep the label.",
        choices=("grow", "nearest", "none"),
    )
    undo_shift: bool = setting(False, "Correct training labels that show Kaggle's offset shift.")
    soft_targets: float = setting(
        0.0, "Fraction of a target distributed by Jaccard with the label.", least=0, below=1
    )
    dropout_masks: int = setting(1, "Number of dropout masks that the head averages.", least=1)
    decoding: str = setting(
        "likeliest",
        "Predict the most probable span, or the one with the highest expected Jaccard.",
        choices=("likeliest", "expected_jaccard"),
    )
    whole_words: bool = setting(True, "Extend predicted spans to word boundaries.")
    whitespace_rule: bool = setting(
        False, "Apply Kaggle's offset shift to predictions, which splits words."
    )
    whole_text_threshold: float = setting(
        0.95,
        "A sentiment skips the encoder if the whole text scores this Jaccard on its training rows. "
        "Above 1, none does.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class HypothesisSettings(ValidatedSettings):
    """Hypotheses of the entailment head."""

    descriptions: str = setting(
        "",
        'What labels or aspects mean, as in "0=negative;1=positive" or "ui=user interface".',
        carried="if unset",
    )
    hypothesis_template: str = setting(
        "",
        'Default: "The sentiment is {label}.", "This example is {label}." for other labels, or '
        '"The {aspect} is {label}."',
        carried="if unset",
    )
    mention_template: str = setting(
        "", 'For aspects. Default: "This is about the {aspect}."', carried="if unset"
    )


@dataclass(frozen=True, kw_only=True)
class ZeroShotSettings(HypothesisSettings):
    """Zero-shot model."""

    output_dir: str = setting("", "The new run directory.")
    encoder: str = setting(
        "", "A Hugging Face entailment (NLI) model. Default: chosen by the language."
    )
    language: str = setting(
        "", "The texts' ISO 639 code, such as zh. Default: en, if the names are in Latin script."
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(Settings, HypothesisSettings):
    """Class weights."""

    class_balance: float = setting(
        0.5, "Weights a class's loss by its frequency to the minus this power; 0 for none.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class PolaritySettings(ClassifierSettings):
    """Polarity."""

    head: str = setting(
        "bisru_attention",
        "The layers above the encoder. pretrained keeps a published classifier's. Unless this or "
        "--encoder is given, a small English file gets entailment.",
        choices=(
            *("bisru_attention", "bisru", "bilstm_attention", "bilstm", "crnn", "cls"),
            *("entailment", "pretrained"),
        ),
        carried="always",
    )
    units: int = setting(256, "Recurrent units per direction.", least=1, carried="always")
    attention_width: int = setting(512, "Hidden size of the attention.", least=1, carried="always")


@dataclass(frozen=True, kw_only=True)
class AspectSettings(ClassifierSettings):
    """Aspects."""

    # Reviews are long and their files short, so they need many small steps.
    batch_size: int = override_default(Settings, "batch_size", 8)
    min_steps: int = override_default(Settings, "min_steps", 800)
    min_fold_steps: int = override_default(Settings, "min_fold_steps", 1000)

    aspect_columns: str = setting("", "Comma-separated aspect columns, if the file is ambiguous.")
    aspect_name_column: str = setting(
        "", "In a file with one row per text and aspect, the column that names the aspect."
    )
    labels_file: str = setting("", "A file that lists the aspect columns, one per line.")
    blank_labels: str = setting(
        "auto",
        "Meaning of a blank label. auto uses not_mentioned if that is unambiguous, or else stops.",
        choices=("auto", "not_mentioned", "unlabelled"),
    )
    head: str = setting(
        "decoder",
        "The layers above the encoder. Unless this or --encoder is given, a small English file "
        "gets entailment.",
        choices=("decoder", "entailment"),
        carried="always",
    )
    units: int = setting(
        300, "Hidden size of the decoder and classifier.", least=1, carried="always"
    )
    attentive_decoder: bool = setting(
        True, "If false, each aspect has a dense layer over the mean vector.", carried="always"
    )
    focal_alpha: str = setting("1", "One weight for all classes, or pairs such as 0=2,-2=0.5.")
    focal_gamma: float = setting(0.0, "Exponent of the focal loss; 0 is cross-entropy.", least=0)
    decision_offsets: bool = setting(True, "Fit logit offsets that maximize validation macro F1.")


@dataclass(frozen=True, kw_only=True)
class CompressionSettings(ValidatedSettings):
    """Compression."""

    model: str = setting("", "The teacher's run directory.")
    output_dir: str = setting("", "The new run directory. The same command resumes it.")
    student: str = setting(
        "", "The encoder to distil into, or small for the default. Without it, only quantize."
    )
    student_layers: int | None = setting(None, "Keep only the student's first layers.", least=1)
    unlabelled_file: str = override_default(Settings, "unlabelled_file", "")
    margin: float = setting(0.005, "Maximum validation score that int8 may lose.", least=0)
    epochs: int | None = setting(None, "The student's epochs. Default: by data size.", least=1)
    max_steps: int | None = override_default(Settings, "max_steps", None)
    learning_rate: float | None = override_default(Settings, "learning_rate", None)
    train_file: str = setting(
        "", "The teacher's training file, if it has moved; or labelled rows, if it has none."
    )
    valid_file: str = setting(
        "", "The teacher's validation file, if it has moved; or labelled rows, if it has none."
    )
    test_file: str = setting("", "A file to score every model on. Default: the teacher's.")
    encoder: str = setting(
        "", "The encoder's directory, if it has moved and the run holds no tokenizer.json."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("student_layers", "unlabelled_file", "epochs", "max_steps", "learning_rate"):
            if getattr(self, name) and not self.student:
                raise UserError(f"--{name} needs a --student. Add --student=small, or omit it.")

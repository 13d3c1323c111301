"""Compares dictionary segmentation in the graph with jieba outside it."""

import collections
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from experiments.benchmarks.processes import Result, measure_seconds
from tf_sentiment.encoders.factory import create_encoder
from tf_sentiment.reporting import bootstrap
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.settings import AspectSettings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.text.preprocessor import Preprocessor, map_in_chunks
from tf_sentiment.text.segmentation import SegmentedTexts
from tf_sentiment.text.tokenizers.base import Tokenizer
from tf_sentiment.text.tokenizers.word_level import WhitespaceTokenizer


def _tokenize_texts(tokenizer: Tokenizer, texts: list[str]) -> list[str]:
    """Returns each text's token ids, separated by spaces."""
    rows = map_in_chunks(Preprocessor(tokenizer), texts)["token_ids"].numpy()
    return [" ".join(map(str, row[1:-1])) for row in rows]


def _compute_token_recall(actual: list[str], reference: list[str]) -> float:
    """Returns the fraction of the reference's tokens that `actual` has in the same text."""
    rows = zip(actual, reference, strict=True)
    pairs = [[collections.Counter(x.split()) for x in row] for row in rows]
    return sum((a & b).total() for a, b in pairs) / sum(b.total() for _, b in pairs)


def compare_segmenter(**options: Any) -> Result:
    """Scores each side's tokens with a linear model, which has no variance between seeds."""
    settings = AspectSettings(encoder="bilstm", folds=0, **options)
    data: Any = dataset_splits.load_splits(AspectsTask, settings)
    task, test = data.task, data.eval_splits["test"]
    train_texts, test_texts = (task.schema.get_inputs(x)["text"] for x in (data.train, test))
    encoder = create_encoder(settings, train_texts)
    words, texts = encoder.stored_config["words"], train_texts + test_texts

    def segment_with_jieba() -> list[str]:
        segmented = list(map(" ".join, SegmentedTexts(texts, words).texts))
        return _tokenize_texts(WhitespaceTokenizer(words), segmented)

    sides = {
        "graph": lambda: _tokenize_texts(encoder.tokenizer, texts),
        "outside": segment_with_jieba,
    }
    metric = task.MONITORED_METRIC
    results, test_tokens, predictions = {}, {}, {}
    for name, segment in sides.items():
        tokens = segment()
        test_tokens[name] = tokens[len(train_texts) :]
        model = make_pipeline(
            TfidfVectorizer(token_pattern=r"\d+", ngram_range=(1, 2), sublinear_tf=True),
            MultiOutputClassifier(LinearSVC(C=0.5, class_weight="balanced", random_state=0)),
        ).fit(tokens[: len(train_texts)], task.schema.get_class_ids(data.train))
        labels = np.array(task.labels)[model.predict(test_tokens[name])].tolist()
        predictions[name] = LabelledPredictions(task, test, {"labels": labels})
        results[name] = {
            "rows_per_second": round(len(texts) / measure_seconds(segment)),
            "tokens_a_text": np.mean([len(row.split()) for row in test_tokens[name]]),
            "linear_macro_f1": predictions[name].compute_scores()[metric],
        }
    scores = (
        y[metric] for x in predictions.values() for y in (x.compute_scores(), x.bootstrap_metrics())
    )
    return results | {
        "shared_tokens": _compute_token_recall(*test_tokens.values()),
        "lead_interval": bootstrap.run_paired_test(*scores)["lead_interval"],
    }

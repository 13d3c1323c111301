"""The parser of predict requests and the batcher, without a model."""

import asyncio
import json
import random
import threading

import pytest

from tf_sentiment.core.errors import UserError
from tf_sentiment.serving.http.batcher import Batcher
from tf_sentiment.serving.http.protocol import PredictRequest, format_response, parse_request

TEXT, PAIR = ["text"], ["text", "sentiment"]


@pytest.mark.parametrize(
    "content",
    [
        {"instances": ["a", {"b64": "5aW9"}]},
        {"instances": [{"text": {"b64": "YQ"}}, {"text": "好"}], "signature_name": ""},
        {"inputs": [{"b64": "YQ=="}, "好"], "signature_name": "serving_default"},
        {"inputs": {"text": ["a", "好"], "id": 3}},
    ],
)
def test_formats_are_equivalent(content):
    expected = {"text": ["a", "好"]}, "serving_default", "instances" in content
    assert parse_request(json.dumps(content).encode(), TEXT) == expected


@pytest.mark.parametrize(
    ("body", "names", "message"),
    [
        (b"", TEXT, "JSON Parse error"),
        (b"[" * 100_000, TEXT, "JSON Parse error"),
        (b'{"instances": [NaN]}', TEXT, "JSON Parse error"),
        (b'{"instances": ["\\ud800"]}', TEXT, "JSON Parse error"),
        (b'{"instances": ["\xff"]}', TEXT, "JSON Parse error"),
        (b"[]", TEXT, "either 'instances' or 'inputs'"),
        (b'{"instances": ["a"], "inputs": ["a"]}', TEXT, "either 'instances' or 'inputs'"),
        (b'{"instances": []}', TEXT, "one or more rows"),
        (b'{"instances": ["a", 1]}', TEXT, "row 2: text must be a string"),
        (b'{"instances": [{"b64": "/w=="}]}', TEXT, "not UTF-8 text in base64"),
        (b'{"instances": [{"text": "a", "id": "1"}]}', TEXT, "exactly the keys text"),
        (b'{"instances": ["a"]}', PAIR, "exactly the keys text, sentiment"),
        (b'{"inputs": "a"}', TEXT, "text must be a list"),
        (b'{"inputs": {"text": ["a"], "sentiment": ["b", "c"]}}', PAIR, "equal lengths"),
        (b'{"inputs": ["a"], "signature_name": "x"}', TEXT, "'x' is unknown"),
        (b'{"inputs": ["%b", ""], "signature_name": "detailed"}' % (b"a" * 60_000), TEXT, "pads 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_body_is_rejected(body, names, message):
    with pytest.raises(UserError, match=message):
        parse_request(body, names)


def test_random_json_is_parsed_or_rejected():
    generator, parsed_count = random.Random(0), 0

    def generate_value(depth):
        kind, size = generator.randrange(3 if depth else 1), generator.randrange(3)
        if kind == 0:
            return generator.choice(["a", "YQ==", "好", "detailed", 1, 1e400, None, True])
        if kind == 1:
            return [generate_value(depth - 1) for _ in range(size)]
        return {key: generate_value(depth - 1) for key in generator.sample([*PAIR, "b64"], size)}

    for _ in range(5000):
        keys = generator.sample(["instances", "inputs", "signature_name"], generator.randint(1, 2))
        body = json.dumps({key: generate_value(3) for key in keys}).encode()
        names = generator.choice([TEXT, PAIR])
        try:
            inputs = parse_request(body, names).inputs
        except UserError:
            continue
        parsed_count += 1
        assert list(inputs) == names and len(set(map(len, inputs.values()))) == 1
        assert inputs["text"] and all(isinstance(x, str) for y in inputs.values() for x in y)
    assert parsed_count > 10


def test_detailed_rows_are_padded_and_only_output_is_unnamed():
    request = PredictRequest({}, "detailed", is_row_format=False)
    actual = format_response(request, {"attention": [[[1.0]], [[0.5, 0.5]]]}, ["attention"])
    assert actual == {"outputs": [[[1.0, 0.0]], [[0.5, 0.5]]]}


class RecordingModel:
    """Converts texts to upper case, and blocks each batch until `released` is set."""

    def __init__(self):
        self.batches, self.released = [], threading.Event()

    def predict(self, inputs, detailed):
        self.released.wait()
        self.batches.append("".join(inputs["text"]))
        if "!" in inputs["text"]:
            raise ValueError("Invalid text.")
        return {"upper": [text.upper() for text in inputs["text"]]}


def run_jobs(first, *others, detailed=False, cancelled_index=None):
    """Submits `others` while a batch of `first` runs. Each character is a row; four fit a batch."""
    model = RecordingModel()

    async def submit_all():
        batcher = Batcher(max_batch_bytes=4 * 17)
        futures = [batcher.submit(model.predict, {"text": list(first)}, detailed)]
        await asyncio.sleep(0)
        futures += [batcher.submit(model.predict, {"text": list(x)}, detailed) for x in others]
        if cancelled_index is not None:
            futures[cancelled_index].cancel()
        model.released.set()
        return await asyncio.gather(*futures, return_exceptions=True)

    results = asyncio.run(submit_all())
    return model.batches, ["".join(x["upper"]) if isinstance(x, dict) else type(x) for x in results]


def test_requests_accumulate_while_a_batch_runs():
    assert run_jobs("a", "b", "cd", "e") == (["a", "bcde"], ["A", "B", "CD", "E"])


def test_large_request_does_not_starve_small_ones():
    batches, results = run_jobs("abcdefghijkl", "x", "y")
    assert batches == ["abcd", "xyef", "ghij", "kl"] and results == ["ABCDEFGHIJKL", "X", "Y"]


def test_failure_affects_only_its_request():
    assert run_jobs("a", "b", "!", "c")[1] == ["A", "B", ValueError, "C"]


def test_detailed_requests_share_no_batch():
    assert run_jobs("a", "b", "c", detailed=True)[0] == ["a", "b", "c"]


@pytest.mark.parametrize(("index", "batches"), [(0, ["abcd", "xy"]), (1, ["abcd", "yef"])])
def test_cancelled_rows_are_not_predicted(index, batches):
    assert run_jobs("abcdef", "x", "y", cancelled_index=index)[0] == batches


def test_models_share_no_batch():
    models = RecordingModel(), RecordingModel()

    async def submit_all():
        batcher = Batcher(max_batch_bytes=100)
        texts = enumerate(["a", "b", "c" * 200, "d", "e"])
        futures = [batcher.submit(models[i % 2].predict, {"text": [x]}, False) for i, x in texts]
        for model in models:
            model.released.set()
        await asyncio.gather(*futures)

    asyncio.run(submit_all())
    assert [model.batches for model in models] == [["a", "c" * 200, "e"], ["bd"]]

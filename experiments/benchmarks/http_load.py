"""Loads the `serve` command over HTTP: its speed beside a reference, and its correctness."""

import collections
import contextlib
import json
import math
import random
import time
import urllib.parse
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from experiments.benchmarks import http_client
from experiments.benchmarks.http_client import CLIENT_COUNT, Reply, Server, encode_request
from experiments.benchmarks.prediction import read_encoded_rows
from tf_sentiment.core.devices import choose_precision, count_cores
from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH
from tf_sentiment.serving.http.settings import ServerSettings
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.saved_run import SavedRun

Json = dict[str, Any]
_ROUND_COUNT, _SPEED_ROWS, _SOAK_REQUESTS = 5, 3000, 20_000
_INVALID_FRACTION, _MEMORY_SAMPLE_COUNT = 0.05, 20
_TOLERANCE = 0.01  # Of a probability, whose rounding depends on the other texts of its batch.


def _read_instances(model: str, file: str, encoding: str) -> list[Json]:
    """Returns rows with distinct texts, shuffled, omitting those that need no encoder pass."""
    run = SavedRun(model)
    names = [spec.name for spec in run.task.schema.INPUTS]
    rows = (dict(zip(names, x, strict=True)) for x in read_encoded_rows(run, file, encoding))
    instances = list({row["text"]: row for row in rows if row["text"].strip()}.values())
    random.Random(0).shuffle(instances)
    return instances


def _get_path(predictor: Predictor) -> str:
    return f"/v1/models/{urllib.parse.quote(predictor.directory.name)}:predict"


def _start_serve(model: str) -> contextlib.AbstractContextManager[Server]:
    return http_client.start_server("experiments.serve", f"--model={model}", "--port=0")


def _time_requests(servers: Sequence[Server], requests: list[bytes]) -> tuple[float, list[float]]:
    """Returns the total seconds, and the seconds of each request."""
    replies: list[Reply] = []
    start = time.perf_counter()
    http_client.send_requests(servers, requests, lambda _, reply: replies.append(reply))
    seconds = time.perf_counter() - start
    if failed := [reply for reply in replies if reply.status != 200]:
        raise UserError(f"{len(failed):,} requests failed, the first with {failed[0]!r:.300}.")
    return seconds, [reply.seconds for reply in replies]


def _start_tuned_reference(
    model: str, requests: list[bytes], stack: contextlib.ExitStack
) -> tuple[list[Server], Json]:
    """Tries one process on all cores and one process per core, in each precision of the CPU."""
    settings, core_count = SavedRun(model).settings, count_cores()

    def start_processes(stack: contextlib.ExitStack, precision: str, count: int) -> list[Server]:
        arguments = settings.encoder, settings.encoder_layers or 0, precision, core_count // count
        command = f"{__package__}.hf_server", *map(str, arguments)
        servers = [stack.enter_context(http_client.start_server(*command)) for _ in range(count)]
        _time_requests(servers, requests[: 2 * CLIENT_COUNT])
        return servers

    speeds = {}
    for precision in sorted({"float32", choose_precision()}):
        for count in sorted({1, min(core_count, CLIENT_COUNT)}):
            with contextlib.ExitStack() as trial_stack:
                seconds = _time_requests(start_processes(trial_stack, precision, count), requests)[
                    0
                ]
            speeds[precision, count] = round(len(requests) / seconds, 1)
    best = max(speeds, key=speeds.__getitem__)
    tuning = {
        "encoder": settings.encoder,
        "encoder_layers": settings.encoder_layers,
        "peer_precision": best[0],
        "peer_processes": best[1],
        "peer_trials": [
            {"precision": precision, "processes": count, "requests_per_second": speed}
            for (precision, count), speed in speeds.items()
        ],
    }
    return start_processes(stack, *best), tuning


def _summarize_rounds(rounds: list[tuple[float, list[float]]]) -> Json:
    latencies = [x for _, round_latencies in rounds for x in round_latencies]
    median, tail = 1000 * np.percentile(latencies, [50, 99])
    return {
        "requests_per_second": round(len(latencies) / sum(x for x, _ in rounds), 1),
        "requests_per_second_by_round": [round(len(x) / seconds, 1) for seconds, x in rounds],
        "p50_milliseconds": round(float(median), 1),
        "p99_milliseconds": round(float(tail), 1),
    }


def compare_serve_speed(model: str, test_file: str, encoding: str, rows: int | None) -> Json:
    """Sends each of `rows` texts once to each server. The first tenth warm up and tune them."""
    predictor = Predictor(model)
    instances = _read_instances(model, test_file, encoding)[: rows or _SPEED_ROWS]
    if len(instances) < 2 * _ROUND_COUNT:
        raise UserError(f"{test_file} has too few distinct texts. Pass a larger file or --rows.")
    requests = [encode_request(_get_path(predictor), {"instances": [x]}) for x in instances]
    warmup, requests = requests[: len(requests) // 10], requests[len(requests) // 10 :]
    rounds = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        reference, tuning = _start_tuned_reference(model, warmup, stack)
        sides = [("ours", [stack.enter_context(_start_serve(model))]), ("peer", reference)]
        for _, servers in sides:
            _time_requests(servers, warmup)
        for index in range(_ROUND_COUNT):
            for name, servers in sides[:: -1 if index % 2 else 1]:
                rounds[name].append(_time_requests(servers, requests[index::_ROUND_COUNT]))
    ratios = [peer[0] / ours[0] for ours, peer in zip(rounds["ours"], rounds["peer"], strict=True)]
    results = {name: _summarize_rounds(x) for name, x in rounds.items()}
    actual, expected = (results[name]["requests_per_second"] for name in ("ours", "peer"))
    return {
        "requests": len(requests),
        "clients": CLIENT_COUNT,
        "int8": predictor.is_int8,
        **tuning,
        **results,
        "times_faster": round(actual / expected, 2),
        "times_faster_by_round": [round(x, 2) for x in ratios],
    }


def _create_invalid_requests(path: str, instance: Json) -> list[tuple[bytes, int]]:
    """Returns requests with their expected statuses."""
    oversized = b" " * (ServerSettings().max_body_bytes + 1)
    texts = 7, None, math.nan, "\ud800", {"b64": "!"}, "x" * (MAX_TEXT_LENGTH + 1)
    bodies: list[Any] = [b"", b'{"instances": [', b"[" * 50_000, b'{"instances": ["\xff"]}', {}]
    bodies += [{"instances": [instance, instance | {"text": text}]} for text in texts]
    bodies.append({"instances": [instance | {"sentiment": "no such sentiment"}]})
    return [
        *((encode_request(path, body), 400) for body in bodies),
        *((encode_request(path, oversized, chunked), 413) for chunked in (False, True)),
    ]


def _compute_difference(actual: Json, expected: Json, text: str) -> float:
    """Returns the largest difference in probability, or infinity for a span of another text."""
    if "start" in actual and text[actual["start"] : actual["end"]] != actual["selected_text"]:
        return math.inf
    name = "probabilities" if "probabilities" in expected else "confidence"
    return float(np.abs(np.subtract(actual[name], expected[name])).max())


def compare_serve_soak(model: str, test_file: str, encoding: str, rows: int | None) -> Json:
    """Sends `rows` requests, repeating the file's texts if necessary, and checks every reply.

    A reply is `swapped` if it does not match its own text but one that was in flight at about the
    same time. It is a `near_tie` if the probabilities match but the label or span differs.
    """
    predictor, request_count = load_predictor(model), rows or _SOAK_REQUESTS
    instances = _read_instances(model, test_file, encoding)[:request_count]
    columns = predictor.predict_inputs({x: [row[x] for row in instances] for x in instances[0]})
    names = predictor.task.OUTPUT_NAMES
    expected = [{x: columns[x][index] for x in names} for index in range(len(instances))]
    path, generator = _get_path(predictor), random.Random(0)
    valid = [(encode_request(path, {"instances": [x]}), 200) for x in instances]
    invalid = _create_invalid_requests(path, instances[0])
    plan = [
        generator.choice(invalid)
        if generator.random() < _INVALID_FRACTION
        else valid[i % len(valid)]
        for i in range(request_count)
    ]
    replies: dict[int, Reply] = {}
    megabytes = {}
    with _start_serve(model) as server:

        def record_reply(index: int, reply: Reply) -> None:
            if len(replies) % max(request_count // _MEMORY_SAMPLE_COUNT, 1) == 0:
                megabytes[len(replies)] = psutil.Process(server.process_id).memory_info().rss / 1e6
            replies[index] = reply

        start = time.perf_counter()
        http_client.send_requests([server], (request for request, _ in plan), record_reply)
        seconds = time.perf_counter() - start
        megabytes[request_count] = psutil.Process(server.process_id).memory_info().rss / 1e6

    differences = [0.0]

    def compare_with(actual: Json, index: int) -> float:
        index %= len(instances)
        return _compute_difference(actual, expected[index], instances[index]["text"])

    def classify_reply(index: int, reply: Reply) -> str:
        if reply.status != plan[index][1]:
            return "wrong" if reply.status else "lost"
        content = json.loads(reply.body)
        if reply.status != 200:
            return "rejected" if content.get("error") else "wrong"
        (actual,) = content["predictions"]
        if (difference := compare_with(actual, index)) <= _TOLERANCE:
            differences.append(difference)
            is_equal = actual[names[0]] == expected[index % len(instances)][names[0]]
            return "correct" if is_equal else "near_tie"
        others = range(index - 2 * CLIENT_COUNT, index + 2 * CLIENT_COUNT)
        return "swapped" if min(compare_with(actual, x) for x in others) <= _TOLERANCE else "wrong"

    counts = collections.Counter(classify_reply(*x) for x in replies.items())
    return {
        "requests": request_count,
        "distinct_texts": len(instances),
        "int8": predictor.is_int8,
        "seconds": round(seconds, 1),
        **{x: counts[x] for x in ("correct", "near_tie", "rejected", "wrong", "lost", "swapped")},
        "tolerance": _TOLERANCE,
        "largest_accepted_difference": round(max(differences), 6),
        "resident_megabytes_by_request": {str(k): round(v, 1) for k, v in megabytes.items()},
    }

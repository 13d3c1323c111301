"""The `serve` command in a subprocess, as users run it."""

import concurrent.futures
import contextlib
import gzip
import http.client
import json
import re
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.helpers import read_sample, run_failing_command, start_command

pytestmark = pytest.mark.slow
MAX_BODY_BYTES, MAX_QUEUE_BYTES = 200_000, 400_000
POLARITY_PATH, SPAN_PATH = "/v1/models/posts:predict", "/v1/models/spans:predict"
TEXTS = ["so good positive", "", "真好 negative", "the bus stops here . " * 30, "awful negative"]


@contextlib.contextmanager
def start_server(*flags):
    with start_command("serve", *flags, "--port=0") as process:
        try:
            (port,) = re.findall(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())
            yield process, int(port)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def runs(polarity_run, span_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    (directory / "posts").symlink_to(polarity_run)
    (directory / "spans").symlink_to(span_run)
    return directory


@pytest.fixture(scope="module")
def port(runs):
    limits = f"--max_body_bytes={MAX_BODY_BYTES}", f"--max_queue_bytes={MAX_QUEUE_BYTES}"
    flags = *limits, "--max_batch_bytes=300", "--max_request_rows=100"
    with start_server(f"--model={runs / 'posts'}", f"--model={runs / 'spans'}", *flags) as server:
        yield server[1]
        server[0].terminate()
        assert server[0].wait() == 0 and server[0].stderr.read() == ""


def connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def read_response(connection):
    response = connection.getresponse()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.load(response) if is_json else response.read().decode()


def send_request(port, path, body=None, **headers):
    with connect(port) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return read_response(connection)


def send_partial_body(connection, body, declared_size):
    connection.request("POST", POLARITY_PATH, body, {"Content-Length": declared_size})


def wait_until_queued(port, is_expected):
    deadline = time.monotonic() + 120
    while not is_expected(send_request(port, "/health")[1]["queue_bytes"]):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("name", ["posts", "spans"])
def test_outputs_equal_those_of_each_signature(name, port, runs):
    inputs = {"text": TEXTS} | ({"sentiment": ["Negative"] * 5} if name == "spans" else {})
    instances = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    saved_model = tf.saved_model.load(str(runs / name / "saved_model"))
    metadata = send_request(port, f"/v1/models/{name}/metadata")[1]["metadata"]
    for signature_name, signature in saved_model.signatures.items():
        expected = signature(**{key: tf.constant(x) for key, x in inputs.items()})
        path, body = f"/v1/models/{name}/versions/1:predict", {"signature_name": signature_name}
        columns = send_request(port, path, body | {"inputs": inputs})[1]["outputs"]
        rows = send_request(port, path, body | {"instances": instances})[1]["predictions"]
        definition = metadata["signature_def"]["signature_def"][signature_name]
        assert set(columns) == set(rows[0]) == set(expected) == set(definition["outputs"])
        for key, tensor in expected.items():
            assert [row[key] for row in rows] == columns[key]
            if tensor.dtype == tf.string:
                assert columns[key] == [x.decode() for x in tensor.numpy()]
            else:
                np.testing.assert_allclose(columns[key], tensor, atol=1e-4, err_msg=key)


def test_status_health_and_description(port):
    (status,) = send_request(port, "/v1/models/posts")[1]["model_version_status"]
    assert (status["version"], status["state"]) == ("1", "AVAILABLE")
    assert send_request(port, "/health")[1]["models"]["spans"] == {"task": "span", "int8": False}
    paths = send_request(port, "/openapi.json")[1]["paths"]
    for path in (POLARITY_PATH, SPAN_PATH):
        operation = paths[path]["post"]
        example = operation["requestBody"]["content"]["application/json"]["example"]
        (actual,) = send_request(port, path, example, Content_Type="text/plain")[1]["predictions"]
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]["anyOf"][0]
        assert set(actual) == set(schema["properties"]["predictions"]["items"]["required"])


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/models/absent", None, 404, "Latest(absent)"),
        ("/v1/models/posts/versions/2:predict", {"inputs": ["a"]}, 404, "Specific(posts, 2)"),
        ("/v1/models/posts:classify", {}, 400, "Malformed request"),
        (POLARITY_PATH, None, 400, "Malformed request"),
        ("/absent", None, 404, "Not Found"),
        (POLARITY_PATH, b"\xff", 400, "JSON Parse error"),
        (POLARITY_PATH, {"inputs": ["a", "a" * 100_001]}, 400, "row 2: the text is longer"),
        (POLARITY_PATH, {"inputs": ["a"] * 101}, 413, "the limit is 100"),
        (POLARITY_PATH, [b" " * 70_000] * 3, 413, "200,000 bytes"),  # A list is sent chunked.
        (SPAN_PATH, {"inputs": {"text": ["a"], "sentiment": ["x"]}}, 400, "unknown sentiment 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_has_status_and_message(path, body, status, message, port):
    actual_status, content = send_request(port, path, body)
    assert actual_status == status and message in content["error"]


def test_gzip_body_is_limited_after_decompression(port):
    bodies = gzip.compress(b'{"inputs": ["a"]}'), gzip.compress(b" " * 10**6), b"plain"
    statuses = [send_request(port, POLARITY_PATH, x, Content_Encoding="gzip")[0] for x in bodies]
    assert statuses == [200, 413, 400]


def test_foreign_host_header_is_rejected(port):
    hosts = "example.test", f"localhost:{port}", f"[::1]:{port}"
    assert [send_request(port, "/health", Host=x)[0] for x in hosts] == [400, 200, 200]


def test_concurrent_requests_get_their_own_responses(port):
    texts = read_sample("tweet_span.csv").text.tolist()[:100]

    def predict_span(index):
        sentiment = "unknown" if index % 7 == 0 else "positive"
        body = {"instances": [{"text": texts[index], "sentiment": sentiment}]}
        return send_request(port, SPAN_PATH, body)

    inputs = {"text": texts, "sentiment": ["positive"] * len(texts)}
    expected = send_request(port, SPAN_PATH, {"inputs": inputs})[1]["outputs"]["selected_text"]
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        for index, (status, content) in enumerate(pool.map(predict_span, range(len(texts)))):
            assert status == (400 if index % 7 == 0 else 200)
            assert status == 400 or content["predictions"][0]["selected_text"] == expected[index]


def test_limits_apply_before_the_body_and_disconnects_free_the_queue(port):
    with connect(port) as first, connect(port) as second, connect(port) as oversized:
        send_partial_body(oversized, b"", MAX_BODY_BYTES + 1)
        assert read_response(oversized)[0] == 413
        for connection in (first, second):
            send_partial_body(connection, b" " * 180_000, 180_001)
        wait_until_queued(port, lambda size: size == 2 * (180_000 + 16_000))
        status, content = send_request(port, POLARITY_PATH, {"inputs": ["a"]})
        assert status == 503 and "queue is full" in content["error"]
        assert send_request(port, "/?text=a")[0] == 503
    wait_until_queued(port, lambda size: size == 0)
    with connect(port) as abandoned:
        abandoned.request("POST", POLARITY_PATH, json.dumps({"inputs": ["good " * 80] * 100}))
    assert send_request(port, POLARITY_PATH, {"inputs": ["a"]})[0] == 200
    wait_until_queued(port, lambda size: size == 0)


def upload_file(port, name, content, **fields):
    parts = [(f'name="{key}"', value.encode()) for key, value in fields.items()]
    parts.append((f'name="file"; filename="{name}"', content))
    template = b"--part\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
    body = b"".join(template % (header.encode(), value) for header, value in parts) + b"--part--"
    return send_request(port, "/", body, Content_Type="multipart/form-data; boundary=part")


@pytest.mark.parametrize(
    ("content", "fields", "message", "correction"),
    [
        ("text\n真好吃\n".encode("gb18030"), {}, "“Encoding”", {"encoding": "gb18030"}),
        ("text\ngood\n".encode("utf-16-le"), {}, "“Encoding”", {"encoding": "utf-16-le"}),
        (b"q1,q2\nso very good,a long wait\n", {}, "“Text column”", {"text_column": "q2"}),
        (b"text\ngood\n", {"text_column": "x"}, "“Text column”", {}),
        (b"so very good,1\nbad food,0\n", {}, "such as text,", {"column_names": "text,label"}),
        (b"good,1\nbad,0\n", {"column_names": "a,b,c"}, "“Column names” has 3", None),
        (b"good,1\nbad,0\n", {"column_names": "a, a"}, "“Column names” has a blank", None),
        (b"text\n" + b"good\n" * 201, {}, "up to 200 rows", None),
        (b"text\n", {}, "no rows", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_upload_error_names_a_control_and_no_flag(content, fields, message, correction, port):
    status, page = upload_file(port, "a.csv", content, **fields)
    (alert,) = re.findall(r'role="alert">(.*)</div>', page)
    assert status == 400 and message in alert and "--" not in alert, alert
    if correction is not None:
        assert upload_file(port, "a.csv", content, **correction)[0] == 200


def test_upload_selects_a_sheet(port, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        for sheet in ("first", "second"):
            pd.DataFrame({"text": [f"{sheet} sheet"]}).to_excel(writer, sheet_name=sheet)
    content = (tmp_path / "a.xlsx").read_bytes()
    assert "under “Sheet”" in upload_file(port, "a.xlsx", content)[1]
    status, page = upload_file(port, "a.xlsx", content, sheet="second")
    assert status == 200 and "first" not in page.partition("<h2>")[2]


def test_sigterm_finishes_requests_in_flight(runs):
    body = json.dumps({"instances": ["so good"] * 500}).encode()
    with (
        start_server(f"--model={runs / 'posts'}", "--body_timeout=5") as (process, port),
        connect(port) as finished,
        connect(port) as stalled,
    ):
        for connection in (finished, stalled):
            send_partial_body(connection, body[:10], len(body))
        wait_until_queued(port, lambda size: size == 2 * (10 + 16_000))
        with connect(port) as idle:
            idle.request("GET", "/health")
            read_response(idle)
            process.send_signal(signal.SIGTERM)
            assert idle.sock.recv(1) == b""  # The shutdown has begun.
        finished.send(body[10:])
        status, content = read_response(finished)
        assert status == 200 and len(content["predictions"]) == 500
        assert read_response(stalled)[0] == 408
        assert process.wait() == 0 and process.stderr.read() == ""


def test_port_in_use_and_equal_names_are_user_errors():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flag = f"--port={listener.getsockname()[1]}"
        assert f"{flag}: " in run_failing_command("serve", "--model=a", flag)
    message = run_failing_command("serve", "--model=a/run", "--model=b/run", "--port=0")
    assert "both be served as 'run'" in message

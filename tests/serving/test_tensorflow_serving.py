"""What TensorFlow Serving requires of a SavedModel. No server runs here."""

import shutil

import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2

from tests.helpers import check_portable, generate_edge_case_texts

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


def read_proto_field(message, number):
    """Returns the values of field `number` in a serialized message."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


@pytest.fixture(scope="module")
def version_directory(span_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "sentiment" / "1"
    return shutil.copytree(span_run / "saved_model", directory)


@pytest.fixture(scope="module")
def saved_model(version_directory):
    return tf.saved_model.load(str(version_directory), tags=["serve"])


@pytest.mark.parametrize("run_fixture", ["span_run", "polarity_run", "aspects_run"])
def test_saved_model_is_portable(run_fixture, request):
    check_portable(request.getfixturevalue(run_fixture))


def test_warmup_request_runs_from_version_directory(version_directory, saved_model):
    (record,) = tf.data.TFRecordDataset(str(version_directory / WARMUP_FILE)).as_numpy_iterator()
    (request,) = read_proto_field(*read_proto_field(record, 6), 1)
    (signature_name,) = read_proto_field(*read_proto_field(request, 1), 3)
    inputs = {}
    for entry in read_proto_field(request, 2):
        tensor = tensor_pb2.TensorProto.FromString(*read_proto_field(entry, 2))
        inputs[read_proto_field(entry, 1)[0].decode()] = tf.constant(tf.make_ndarray(tensor))
    assert saved_model.signatures[signature_name.decode()](**inputs)["confidence"].shape == (3,)


def test_long_text_is_batched_separately_and_order_is_kept(saved_model):
    def serve(texts):
        inputs = {"text": tf.constant(texts), "sentiment": tf.fill([len(texts)], "positive")}
        return saved_model.signatures["serving_default"](**inputs)["selected_text"].numpy().tolist()

    short_texts = [*generate_edge_case_texts(20), *[""] * 20_000, "what a lovely day"]
    # Padding every row to this length would exhaust the memory.
    long_text = "the bus stops here . " * 500 + "wonderful"
    expected = [*serve(short_texts[:9]), *serve([long_text]), *serve(short_texts[9:])]
    assert serve([*short_texts[:9], long_text, *short_texts[9:]]) == expected


@pytest.mark.parametrize(
    ("text", "sentiments", "message"),
    [("x" * 100_001, ["positive"], "100,000 characters"), ("a", ["a", "b"], "as many|same number")],
    ids=["too_long", "unequal_lengths"],
)
def test_invalid_request_is_rejected(text, sentiments, message, saved_model):
    serve = saved_model.signatures["serving_default"]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        serve(text=tf.constant([text]), sentiment=tf.constant(sentiments))

"""How a SavedModel's work depends on its input, from a trace of the ops that it executes."""

import re

import pytest
import tensorflow as tf

from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import DEFAULT_SIGNATURE, DETAILED_SIGNATURE
from tf_sentiment.models import create_model
from tf_sentiment.serving.export import export_saved_model
from tf_sentiment.text.preprocessor import Preprocessor

POLARITY = {"labels": list("abc"), "units": 16}
ASPECTS = POLARITY | {"aspects": ["food", "price"]}
MODELS = {
    "bisru": ("weibo_polarity", POLARITY | {"head": "bisru_attention"}),
    "bilstm": ("weibo_polarity", POLARITY | {"head": "bilstm_attention"}),
    "decoder": ("review_aspects", ASPECTS),
    "pooled": ("review_aspects", ASPECTS | {"attentive_decoder": False}),
    "span": ("tweet_span", {"sentiments": ["positive"]}),
}


@pytest.fixture(scope="module", params=MODELS)
def trace_ops(request, tiny_bert, tmp_path_factory):
    """Returns a function from a signature name and texts to the statistics of each executed op."""
    experiment, options = MODELS[request.param]
    model = create_model(experiment, encoder=tiny_bert, **options)
    task, encoder = model.pipeline.task, model.pipeline.encoder
    path = StoragePath(tmp_path_factory.mktemp("scaling") / "saved_model")
    export_saved_model(task, Preprocessor(encoder.tokenizer), model, encoder, path)

    v1 = tf.compat.v1  # Only a session reports allocations per op.
    session = v1.Session(graph=tf.Graph(), config=v1.ConfigProto(device_count={"GPU": 0}))
    with session.graph.as_default():
        signatures = v1.saved_model.load(session, ["serve"], str(path)).signature_def

    def trace(signature_name, texts):
        signature, metadata = signatures[signature_name], v1.RunMetadata()
        inputs = {"text": texts, "sentiment": ["positive"] * len(texts)}
        session.run(
            [x.name for x in signature.outputs.values()],
            {x.name: inputs[name] for name, x in signature.inputs.items()},
            v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE),
            metadata,
        )
        return [op for device in metadata.step_stats.dev_stats for op in device.node_stats]

    yield trace
    session.close()


@pytest.mark.parametrize("signature_name", [DEFAULT_SIGNATURE, DETAILED_SIGNATURE])
def test_allocated_bytes_are_linear_in_text_length(trace_ops, signature_name):
    def count_allocated_bytes(word_count):
        ops = trace_ops(signature_name, ["good " * word_count])
        return sum(memory.total_bytes for op in ops for memory in op.memory)

    assert 2 < count_allocated_bytes(1000) / count_allocated_bytes(250) < 5


def get_output_shapes(trace_ops, op_pattern, row_count, word_count):
    """`op_pattern` matches the end of an op's type, so also that of its oneDNN replacement."""
    return {
        tuple(dimension.size for dimension in op.output[0].tensor_description.shape.dim)
        for op in trace_ops(DETAILED_SIGNATURE, ["good " * word_count] * row_count)
        if re.search(rf"= \w*({op_pattern})\(", op.timeline_label)
    }


def test_similar_batches_share_onednn_matmul_primitives(trace_ops):
    op_pattern = "BatchMatMulV2|FusedMatMul|Einsum"
    expected = get_output_shapes(trace_ops, op_pattern, 5, 7)
    assert expected
    assert get_output_shapes(trace_ops, op_pattern, 7, 9) == expected


@pytest.mark.parametrize("trace_ops", ["bisru", "bilstm", "decoder", "span"], indirect=True)
def test_similar_lengths_share_onednn_softmax_primitives(trace_ops):
    op_pattern = "(?<!Log)Softmax"
    expected = get_output_shapes(trace_ops, op_pattern, 5, 7)
    assert expected
    assert get_output_shapes(trace_ops, op_pattern, 5, 9) == expected

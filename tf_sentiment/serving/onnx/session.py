"""Opens ONNX Runtime sessions, and names the inputs of the converted graphs."""

import onnxruntime

ENCODER_INPUTS = ("window_source", "window_mask", "token_ids", "segment_ids")
TOKENS_PER_RUN = 256  # The activations of this many stay in a core's cache.


def name_encoder_output(index: int) -> str:
    """Output 0 holds the tokens' slots. The next stage reads each output under this name."""
    return f"encoded_{index}"


def open_session(model: bytes, thread_count: int = 1) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # For a program that imported it before this package.
    options = onnxruntime.SessionOptions()
    # Threads that spin between calls would occupy the cores that TensorFlow needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3  # Errors only.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

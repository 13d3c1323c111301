"""One short script for each command."""

import tf_sentiment  # noqa: F401 (turns off telemetry before a benchmark imports ONNX Runtime)

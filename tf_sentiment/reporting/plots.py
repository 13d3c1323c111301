"""The report's plots. They contain no user text, since the font might lack its script."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

_COLOR = "#1f5fa8"


def _create_axes(x_label: str, y_label: str) -> Any:
    margins = {"left": 0.16, "bottom": 0.16, "right": 0.97, "top": 0.97}  # Auto layout is slow.
    axes = Figure((4.6, 2.9)).subplots(gridspec_kw=margins)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_data_url(axes: Any) -> str:
    image = io.BytesIO()
    axes.figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def plot_curve(points: Sequence[Sequence[float]], y_label: str) -> str:
    axes = _create_axes("Step", y_label)
    axes.plot(*zip(*points, strict=True), color=_COLOR, marker="o" if len(points) < 30 else "")
    axes.set_xlim(left=0)
    return _encode_data_url(axes)


def plot_reliability(bins: Sequence[Mapping[str, float]]) -> str:
    """A marker's area shows its bin's fraction of the predictions."""
    axes = _create_axes("Confidence", "Accuracy")
    axes.plot([0, 1], [0, 1], color="#999999", linewidth=1, linestyle="--")
    x, y, fractions = ([entry[key] for entry in bins] for key in ("confidence", "right", "share"))
    axes.scatter(x, y, [8 + 400 * f for f in fractions], color=_COLOR, alpha=0.8, clip_on=False)
    return _encode_data_url(axes)

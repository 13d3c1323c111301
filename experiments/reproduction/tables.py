"""Renders a study's results as Markdown and as a plot, and inserts both into the docs."""

import io
import re
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tf_sentiment.core import filesystem

Results = dict[str, Any]
_COLORS = ("#1f5fa8", "#d9822b")
_RESULTS_BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _format_table(rows: list[dict[str, str]]) -> str:
    lines = (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _format_difference(value: float, claim: Results) -> str:
    return f"{100 * value:+.0f}%" if claim["measure"] else f"{100 * value:+.2f}"


def _describe_claim(claim: Results) -> dict[str, str]:
    claimed = "better" if claim["margin"] is None else f"within {100 * claim['margin']:g}"
    difference = _format_difference(claim["lead"], claim)
    low, high = (_format_difference(x, claim) for x in claim["interval"])
    return {
        "Claim": claim["text"],
        "Claimed": claimed if claim["size"] is None else _format_difference(claim["size"], claim),
        "Measured (95% CI)": difference if low == high else f"{difference} ({low} to {high})",
        "Conclusion": claim["verdict"],
    }


def _describe_row(trials: pd.DataFrame, scores: list[str]) -> dict[str, str]:
    first = trials.iloc[0]
    cells = {"Row": first.row, "Encoder": first.encoder}
    cells |= {name: f"{100 * trials[name].mean():.1f}" for name in scores}
    if len(trials) > 1:
        cells[scores[-1]] += f" ± {100 * trials[scores[-1]].std():.1f}"
    if "train_seconds" in trials:
        cells["Parameters (head)"] = f"{first.parameters / 1e6:.1f}M ({first.head_parameters:,})"
        cells["Seconds"] = f"{trials.train_seconds.median():,.1f}"
    return cells


def format_markdown(results: Results) -> str:
    runs, scores, first = pd.DataFrame(results["runs"]), results["scores"], results["runs"][0]
    hardware = first["hardware"]
    devices = ", ".join(hardware["accelerators"]) or f"{hardware['cores']} CPU cores"
    blocks = [
        f"`--scale={results['scale']}`: {first['train_rows']:,} training rows, "
        f"{first['scored_rows']:,} {results['part']} rows, seeds "
        f"{', '.join(map(str, runs.seed.unique()))}; {devices}, {hardware['fastest_precision']}."
    ]
    margin = results.get("margin")
    blocks[0] += f" A difference under {100 * margin:g} is immaterial.\n" if margin else "\n"
    for condition, trials in runs.groupby("condition", sort=False):
        blocks += [f"**{condition}**\n"] if condition else []
        rows = [_describe_row(x, scores) for _, x in trials.groupby("row", sort=False)]
        blocks.append(_format_table(rows))
        if claims := [_describe_claim(x) for x in results["claims"] if x["condition"] == condition]:
            blocks.append(_format_table(claims))
    return "\n".join(blocks)


def render_plot(results: Results) -> bytes:
    """Returns an SVG of each seed's score, beside the median training time of a timed study."""
    runs, score = pd.DataFrame(results["runs"]), results["scores"][-1]
    names, conditions = list(runs.row.unique()), runs.groupby("condition", sort=False)
    figure = Figure((8, 1.2 + 0.32 * len(names)), layout="constrained")
    panels = figure.subplots(1, 1 + ("train_seconds" in runs), sharey=True, squeeze=False)[0]
    score_axes = panels[0]
    for number, (condition, trials) in enumerate(conditions):
        height, color = 0.7 / len(conditions), _COLORS[number % len(_COLORS)]
        positions = trials.row.map(names.index) + height * (number - (len(conditions) - 1) / 2)
        score_axes.scatter(100 * trials[score], positions, 16, color, alpha=0.7, label=condition)
        for time_axes in panels[1:]:
            seconds = trials.train_seconds.groupby(positions).median()
            time_axes.barh(seconds.index, seconds, height, color=color)
            time_axes.set(xlabel="training seconds")
    score_axes.set_xlabel(f"{score}, a dot for each seed")
    score_axes.set_yticks(range(len(names)), names)
    score_axes.invert_yaxis()
    if len(conditions) > 1:
        figure.legend(loc="outside upper right", ncols=len(conditions), frameon=False)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def update_docs(docs: Path, results_dir: Path) -> list[Path]:
    """Fills each `<!-- results: NAME -->` block from `NAME.json`. Returns the changed pages."""

    def render_block(match: re.Match[str]) -> str:
        source = results_dir / f"{match[2]}.json"
        if not source.exists():
            return match[0]
        results, image = filesystem.read_json(source), f"images/{match[2]}.svg"
        filesystem.write_bytes(docs / image, render_plot(results))
        image_link = f"![The table's rows, plotted]({image})"
        return f"{match[1]}{format_markdown(results)}\n{image_link}\n{match[3]}"

    changed = []
    for page in sorted(docs.glob("*.md")):
        before = page.read_text(encoding="utf-8")
        if (after := _RESULTS_BLOCK.sub(render_block, before)) != before:
            filesystem.write_text(page, after)
            changed.append(page)
    return changed

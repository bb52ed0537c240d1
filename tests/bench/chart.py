#!/usr/bin/env python3
"""Draws one type and layout of compare.py's JSON: a bar for each row and library."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from peers.peer import Result

COLOURS = ("#1b6ca8", "#d9822b", "#8a8f98", "#5a9b6b")


def draw(results: list[Result], title: str, path: Path) -> None:
    times = {"deformd": [result["microseconds"] for result in results]}
    for peer in results[0]["peers"]:
        times[peer] = [result["peers"].get(peer, 0) for result in results]
    # Text stays text, and the file changes only when the figures do.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "deformd"})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.45 * len(results)), layout="constrained")
    height = 0.85 / len(times)
    for index, (library, values) in enumerate(times.items()):
        places = [row + (index - (len(times) - 1) / 2) * height for row in range(len(results))]
        bars = axes.barh(places, values, height, label=library, color=COLOURS[index])
        axes.bar_label(bars, fmt="%.0f", fontsize=7, padding=2)
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.invert_yaxis()
    axes.set(title=title, xlabel="microseconds (shorter is better)")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    parser.add_argument("--dtype", default="float16")
    parser.add_argument("--layout", default="nchw")
    parser.add_argument("--title", default="")
    options = parser.parse_args()
    wanted = (options.dtype, options.layout)
    results = json.loads(options.results.read_text())
    chosen = [result for result in results if (result["dtype"], result["layout"]) == wanted]
    if not chosen:
        parser.error(f"{options.results} has no {options.dtype} {options.layout} row")
    draw(chosen, options.title, options.picture)


if __name__ == "__main__":
    main()

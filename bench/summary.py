#!/usr/bin/env python3
"""Print a result file of compare.py as Markdown: a table of speed-ups for each of its groups."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chart import number
from results import BadReportError, Figure, Report, group_of, load_report, means_of

HEADING = ["Workload", "µs", "Rate", "Of the ceiling", "Peer", "Its µs", "Speed-up"]


def line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def speedup_text(speedup: float | None) -> str:
    """A loss is bold, so that none hides among the gains."""
    if speedup is None:
        return ""
    text = f"{speedup:.2f}"
    return f"**{text}**" if float(text) < 1 else text


def own_cells(figure: Figure) -> list[str]:
    if figure["status"] != "ok":
        return [figure["status"], "", ""]
    key, unit = ("tflops", "TFLOP/s") if figure["bound"] == "matrix" else ("kv_gbps", "GB/s")
    share = "" if figure["ceiling_share"] is None else f"{figure['ceiling_share']:.0%}"
    return [number(figure["seconds"] * 1e6), f"{number(figure[key])} {unit}", share]


def row(ratio: dict[str, Any], figures: dict[tuple[str, str], Figure]) -> str:
    workload = ratio["workload"]
    peer = figures.get((ratio["peer"], workload), {})
    theirs = number(peer["seconds"] * 1e6) if "seconds" in peer else ""
    cells = [workload, *own_cells(figures[ratio["kernel"], workload])]
    return line(
        [*cells, ratio["peer"] or "none has a time", theirs, speedup_text(ratio["speedup"])]
    )


def markdown_of(report: Report) -> str:
    figures = {(each["contender"], each["workload"]): each for each in report["figures"]}
    lines = []
    for mean in means_of(report["ratios"]):
        own = [ratio for ratio in report["ratios"] if group_of(ratio) == mean["group"]]
        lines += [f"### {mean['group']}", "", line(HEADING), "|---" * len(HEADING) + "|"]
        lines += [row(ratio, figures) for ratio in own]
        if mean["timed"] > 1:
            label = "Geometric mean" + f" of {mean['timed']}" * (mean["timed"] < len(own))
            lines.append(line([label, *[""] * (len(HEADING) - 2), speedup_text(mean["speedup"])]))
        lines.append("")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file from compare.py --json")
    path = parser.parse_args().results
    try:
        report = load_report(path, needs_ratios=True)
        if not report["ratios"]:
            raise BadReportError(f"{path}: it has no peer, and so no speed-up")
    except BadReportError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    sys.stdout.buffer.write(markdown_of(report).encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())

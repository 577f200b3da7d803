#!/usr/bin/env python3
"""Draw the result files of compare.py as one SVG chart."""

import argparse
import math
import sys
import textwrap
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from results import BadReportError, Figure, Report, device_name, load_report, write_whole

WIDTH, MARGIN = 920, 20
NAMES_END, PLOT_START, PLOT_END = 272, 280, 775  # columns of the workload's panel
ROW, BAR, GROUP_GAP = 17, 13, 12
INK, FAINT, RULE = "#1f2328", "#6e7781", "#d8dee4"
# omniattn's kernels have a hue for each backend, and peers are grey.
HUES = {"cuda": "#0f8a5f", "vulkan": "#2563c9", "reference": "#9a6700"}
PEER_HUE = "#a9b1ba"


@dataclass
class Panel:
    bound: str
    title: str
    rate: str  # a figure's key
    limit: str  # a ceiling's


PANELS = [
    Panel("matrix", "TFLOP/s over the visible scores", "tflops", "matrix_tflops"),
    Panel("memory", "GB/s of keys and values", "kv_gbps", "read_gbps"),
]


def add(parent: ET.Element, tag: str, **attributes: float | str) -> ET.Element:
    return ET.SubElement(
        parent,
        tag,
        {
            key.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
            for key, value in attributes.items()
        },
    )


def write(parent: ET.Element, x: float, y: float, text: str, **style: float | str) -> None:
    add(parent, "text", x=x, y=y, **style).text = "".join(filter(str.isprintable, text))


def shorten(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 1] + "…"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def tick_step(largest: float) -> float:
    """1, 2 or 5 times a power of ten, for up to nine ticks."""
    power = 10.0 ** math.floor(math.log10(largest / 9))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power * 9 >= largest)


def hue_of(figure: Figure) -> str:
    backend = figure["contender"].split("/")[0].split(":")[0]
    return PEER_HUE if figure["peer"] else HUES.get(backend, INK)


def draw_row(svg: ET.Element, y: float, figure: Figure, rate: str, scale: float) -> None:
    baseline = y + BAR - 2.5
    name = shorten(figure["contender"], 19)
    write(svg, NAMES_END, baseline, name, text_anchor="end", fill=FAINT if figure["peer"] else INK)
    if figure["status"] != "ok":
        reason = shorten(f"{figure['status']}: {figure['message']}", 95)
        write(svg, PLOT_START + 5, baseline, reason, fill=FAINT, font_style="italic")
        return
    length = figure[rate] * scale
    add(svg, "rect", x=PLOT_START, y=y, width=max(length, 1), height=BAR, fill=hue_of(figure))
    slowest = PLOT_START + length / (1 + figure["spread"])
    whisker = f"M{slowest:.1f} {y + 3.5:.1f}v6m0 -3H{PLOT_START + length:.1f}"
    add(svg, "path", d=whisker, stroke=INK, fill="none")
    weight = "normal" if figure["peer"] else "bold"
    write(svg, PLOT_END + 71, baseline, number(figure[rate]), text_anchor="end", font_weight=weight)
    share = figure["ceiling_share"]
    share_text = "" if share is None else f"{share:.0%}"
    write(svg, WIDTH - MARGIN, baseline, share_text, text_anchor="end", fill=FAINT)


def draw_group(
    svg: ET.Element, y: float, figures: Sequence[Figure], rate: str, scale: float
) -> float:
    """One workload. Gives the height at which the next starts."""
    add(svg, "path", d=f"M{MARGIN} {y:.1f}H{WIDTH - MARGIN}", stroke=RULE)
    y += GROUP_GAP / 2 + (ROW - BAR) / 2
    lines = textwrap.wrap(figures[0]["workload"].replace(",", ", "), 19)
    for index, line in enumerate(lines):
        write(svg, MARGIN, y + BAR - 2.5 + index * ROW, line, font_weight="bold")
    for index, figure in enumerate(figures):
        draw_row(svg, y + index * ROW, figure, rate, scale)
    return y + ROW * max(len(figures), len(lines)) + GROUP_GAP / 2 - (ROW - BAR) / 2


def draw_panel(
    svg: ET.Element, y: float, panel: Panel, groups: list[list[Figure]], ceilings: dict[str, float]
) -> float:
    rates = [each[panel.rate] for group in groups for each in group if each["status"] == "ok"]
    largest = max([*rates, *ceilings.values()], default=0) or 1
    scale = (PLOT_END - PLOT_START) / largest
    write(svg, MARGIN, y, panel.title, font_size=13, font_weight="bold")
    write(svg, WIDTH - MARGIN, y + 18, "of ceiling", text_anchor="end", fill=FAINT)
    grid = add(svg, "g")  # under the bars, though its height is not yet known
    top = bottom = y + 24
    for group in groups:
        bottom = draw_group(svg, bottom, group, panel.rate, scale)
    step = tick_step(largest)
    for tick in (step * index for index in range(int(largest / step) + 1)):
        x = PLOT_START + tick * scale
        add(grid, "path", d=f"M{x:.1f} {top:.1f}V{bottom:.1f}", stroke=RULE, stroke_width=0.5)
        write(grid, x, top - 6, number(tick), text_anchor="middle", fill=FAINT)
    for index, (device, ceiling) in enumerate(ceilings.items(), start=1):
        x, end = PLOT_START + ceiling * scale, bottom + index * ROW
        add(svg, "path", d=f"M{x:.1f} {top:.1f}V{end + 3:.1f}", stroke=INK, stroke_dasharray="4 3")
        owner = f" of {shorten(device, 30)}" if len(ceilings) > 1 else ""
        write(svg, x - 5, end, f"measured ceiling{owner}: {number(ceiling)}", text_anchor="end")
    if not ceilings:
        write(svg, PLOT_END, bottom + ROW, "no ceiling was measured", text_anchor="end", fill=FAINT)
    return bottom + ROW * max(len(ceilings), 1) + 30


def place_of(figure: Figure) -> tuple[bool, bool]:
    """Kernels stand above the peers that use the same interface."""
    return figure["contender"].startswith(("vulkan", "ggml")), figure["peer"]


def group_by_workload(reports: Sequence[Report]) -> list[list[Figure]]:
    """Of a contender that several files have, the last stands."""
    groups: dict[str, dict[str, Figure]] = {}
    for report in reports:
        for figure in report["figures"]:
            groups.setdefault(figure["workload"], {})[figure["contender"]] = figure
    return [sorted(group.values(), key=place_of) for group in groups.values()]


def bound_of_group(group: Sequence[Figure]) -> str:
    return str(next((each["bound"] for each in group if each["status"] == "ok"), "matrix"))


def draw_chart(reports: Sequence[Report]) -> str:
    groups = group_by_workload(reports)
    devices = dict.fromkeys(device_name(figure) for group in groups for figure in group)
    title = shorten("Attention on " + (", ".join(filter(None, devices)) or "no device"), 90)
    svg = ET.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    add(svg, "title").text = title
    add(svg, "rect", width="100%", height="100%", fill="#ffffff")
    body = add(svg, "g", font_family="Helvetica, Arial, sans-serif", font_size=11, fill=INK)
    write(body, MARGIN, 32, title, font_size=17, font_weight="bold")
    legend = (
        "Longer is faster. omniattn is in colour, and its peers in grey. A whisker is the spread."
    )
    write(body, MARGIN, 51, legend, fill=FAINT, font_size=12)
    y = 84.0
    for panel in PANELS:
        ceilings: dict[str, float] = {}
        for each in (ceiling for report in reports for ceiling in report["ceilings"]):
            if each[panel.limit]:
                ceilings[each["device"]] = max(each[panel.limit], ceilings.get(each["device"], 0))
        if own := [group for group in groups if bound_of_group(group) == panel.bound]:
            y = draw_panel(body, y, panel, own, ceilings)
    height = math.ceil(y - 12)
    svg.attrib |= {"width": str(WIDTH), "height": str(height), "viewBox": f"0 0 {WIDTH} {height}"}
    ET.indent(svg, space="")
    return ET.tostring(svg, encoding="unicode") + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files from compare.py --json")
    parser.add_argument("--svg", required=True, type=Path, metavar="FILE")
    parser.add_argument(
        "--workload", action="append", metavar="NAME", help="repeatable; by default all"
    )
    options = parser.parse_args()
    try:
        reports = [load_report(path) for path in options.results]
        known = {workload["name"] for report in reports for workload in report["workloads"]}
        wanted = set(options.workload or known)
        if unknown := wanted - known:
            raise BadReportError(f"--workload {min(unknown)}: no file has it")
        for report in reports:
            report["figures"] = [each for each in report["figures"] if each["workload"] in wanted]
        write_whole(options.svg, draw_chart(reports))
    except (BadReportError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())

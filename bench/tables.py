"""Prints a comparison."""

from collections.abc import Iterable, Sequence
from typing import Any

from ceilings import Ceiling
from results import Figure, Report


def print_table(heading: Sequence[str], body: Iterable[Sequence[str]]) -> None:
    rows = [heading, *body]
    if len(rows) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def cell(value: float | None, style: str, unit: float = 1) -> str:
    return "-" if value is None else format(value / unit, style)


FIGURE_COLUMNS = {
    "us": ("seconds", ".1f", 1e-6),
    "spread": ("spread", ".1%", 1),
    "TFLOP/s": ("tflops", ".4g", 1),
    "KV GB/s": ("kv_gbps", ".4g", 1),
    "ceiling": ("ceiling_share", ".0%", 1),
    "error": ("out_error", ".1e", 1),
    "work MiB": ("workspace_bytes", ".2f", 2**20),
    "first s": ("first_result_seconds", ".2f", 1),
}


def figure_row(figure: Figure) -> list[str]:
    cells = {
        title: cell(figure.get(key), style, unit)
        for title, (key, style, unit) in FIGURE_COLUMNS.items()
    }
    if figure.get("ceiling_share") is not None:
        cells["ceiling"] += f" {figure['bound']}"
    note = figure.get("settings", "")
    if figure["status"] != "ok":
        note = " ".join(f"{figure['status']}: {figure['message']}".split())
    return [figure["workload"], figure["contender"], *cells.values(), note]


def ratio_row(ratio: dict[str, Any]) -> list[str]:
    speedup = f"{ratio['speedup']:.3f}x" if ratio["speedup"] else "-"
    missing = ", ".join(ratio["peers_without_time"])
    notes = [f"no time for {missing}"] if missing else []
    notes += ["on another device"] if ratio["same_device"] is False else []
    return [ratio["kernel"], ratio["workload"], speedup, ratio["peer"] or "-", "; ".join(notes)]


def mean_row(mean: dict[str, Any]) -> list[str]:
    speedups = [f"{mean[key]:.3f}x" if mean[key] else "-" for key in ("speedup", "least_speedup")]
    return [mean["group"], *speedups, f"{mean['timed']} of {mean['workloads']}"]


def cost_row(cost: dict[str, Any]) -> list[str]:
    ratio = f"{cost['time_ratio']:.3f}x" if cost["time_ratio"] else "-"
    return [cost["kernel"], cost["workload"], ratio, cost["baseline"]]


def describe_limit(ceiling: Ceiling, limit: str, unit: str) -> str:
    if not ceiling[limit]:
        return "not measured"
    return f"{ceiling[limit]:.4g} {unit} (by {ceiling[f'{limit}_probe']})"


def print_report(report: Report) -> None:
    devices = {
        each["contender"]: each["device"] for each in report["figures"] if each.get("device")
    }
    for name, device in devices.items():
        versions = [f"{key} {device[key]}" for key in ("torch", "cudnn", "ggml") if key in device]
        print(f"{name}: {device['name']},", device.get("driver") or ", ".join(versions))
    for name, reason in report["absent_peers"].items():
        print(f"{name}: left out, since {reason}")
    for ceiling in report["ceilings"]:
        matrix = describe_limit(ceiling, "matrix_tflops", "TFLOP/s")
        memory = describe_limit(ceiling, "read_gbps", "GB/s")
        print(f"ceilings of {ceiling['device']}: matrix {matrix}; memory {memory}")
    print_table(["workload", "contender", *FIGURE_COLUMNS, ""], map(figure_row, report["figures"]))
    print_table(["kernel", "workload", "speed-up", "over", ""], map(ratio_row, report["ratios"]))
    print_table(["group", "geometric mean", "least", "workloads"], map(mean_row, report["means"]))
    print_table(["kernel", "workload", "time", "of that on"], map(cost_row, report["costs"]))

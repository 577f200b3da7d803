#!/usr/bin/env python3
"""Compiles the default pipelines for AMD's and Intel's chips, and judges the machine code.

Fails if the validation layer objects, if a chip's matrix instructions are missing, or if a head
size up to 128 spills. chip_compile must be on PATH. docs/chips.md explains the columns.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Each chip's matrix instruction and the types that it takes.
MATRIX_UNITS: dict[str, tuple[str, set[str]]] = {
    "navi21": ("", set()),
    "navi31": ("v_wmma", {"f16"}),
    "gfx1201": ("v_wmma", {"f16", "bf16"}),
    "tgl": ("", set()),
    "dg2": ("dpas", {"f16", "bf16"}),
    "bmg": ("dpas", {"f16", "bf16"}),
    "strix1": ("v_wmma", {"f16"}),
    "mtl": ("", set()),
    "lnl": ("dpas", {"f16", "bf16"}),
}
USUAL_CHIPS = list(MATRIX_UNITS)[:6]
# Decode has other tiles for more rows than a case's usual 4.
PASSES = ["forward", "decode", "decode=16", "decode=32", "decode=64", "backward"]
LARGEST_WITHOUT_SPILLS = 128

# One instruction of RADV's listing, or of ANV's, after any predicate.
INSTRUCTION = re.compile(
    r"\t([a-z]\w+|\(invalid).*; [0-9a-f]{8}|(?:\([+-]f\S+\) )?([a-z]\w*)[\w. ]*\(\d+\) "
)
SPILL_STATISTICS = ("Spilled VGPRs", "Spilled SGPRs", "Spills")
SCRATCH_STATISTICS = ("Scratch size", "Scratch Memory Size")

COLUMNS = {
    "chip": "<7",
    "case": "<12",
    "pipeline": "<9",
    "kernel": "<8",
    "lanes": ">5",
    "registers": ">9",
    "spills": ">6",
    "scratch": ">7",
    "shared": ">6",
    "waves": ">5",
    "instructions": ">12",
    "matrix": ">6",
}


@dataclass
class Pipeline:
    chip: str
    case: str
    role: str  # the pass, "dq", "dkv" or "helper"
    shader: str
    statistics: dict[str, float]
    listing: list[str]

    @property
    def head_size(self) -> int:
        return int(re.split(r"\D", self.case)[0])

    @property
    def dtype(self) -> str:
        return next((name for name in ("bf16", "f32") if f"+{name}" in self.case), "f16")

    def statistic(self, *names: str) -> int:
        """The sum of those that this driver reports, which must be one at least."""
        values = [self.statistics[name] for name in names if name in self.statistics]
        if not values:
            sys.exit(f"chips.py: {self.chip}'s driver reports none of {', '.join(names)}")
        return int(sum(values))

    def count(self, prefix: str) -> int:
        matches = (INSTRUCTION.match(line) for line in self.listing)
        return sum((m[1] or m[2]).startswith(prefix) for m in matches if m)

    def matrix_instructions(self) -> int:
        return self.count("v_wmma") + self.count("dpas")

    def registers(self) -> int:
        if "VGPRs" in self.statistics:
            return self.statistic("VGPRs")
        # ANV counts in units of 32 bytes, and Xe2's registers have 64.
        return self.statistic("Max live registers") // (2 if self.chip in ("bmg", "lnl") else 1)

    def lanes(self) -> int:
        if "Max dispatch width" in self.statistics:
            return self.statistic("Max dispatch width")
        return 32 if any(re.search(r"\b(exec|vcc)_lo\b", line) for line in self.listing) else 64

    def faults(self) -> Iterator[str]:
        instruction, dtypes = MATRIX_UNITS[self.chip]
        wants_matrices = self.role != "helper" and "+portable" not in self.case
        if wants_matrices and self.dtype in dtypes and self.count(instruction) == 0:
            yield f"has no {instruction}"
        if self.head_size <= LARGEST_WITHOUT_SPILLS or self.role == "helper":
            if self.statistic(*SPILL_STATISTICS) != 0:
                yield "spills"
            elif self.statistic(*SCRATCH_STATISTICS) != 0:
                yield "keeps an array in memory"


def roles_of(case: str) -> list[str]:
    if "+backward" in case:
        return ["dq", "dkv"]
    decode = re.search(r"\+(decode(=\d+)?)", case)
    return [decode[1] if decode else "forward"]


def read_pipelines(chip: str, lines: Iterable[str]) -> Iterator[Pipeline]:
    """A driver prints a pipeline's machine code before the library logs its statistics."""
    case = ""
    roles: list[str] = []
    listing: list[str] = []
    for line in lines:
        if line.startswith("case: "):
            case = line.removeprefix("case: ")
            roles = roles_of(case)
        elif line.startswith(("disasm:", "Native code for")):
            listing = []
        elif logged := re.match(r"log: pipeline (\w+): (.*)", line):
            pairs = (pair.split("=") for pair in logged[2].split("; "))
            statistics = {name: float(value) for name, value in pairs}
            role = "helper" if logged[1].startswith("utility") else roles.pop(0)
            yield Pipeline(chip, case, role, logged[1], statistics, listing)
            listing = []
        else:
            listing.append(line)


def compile_cases(chip: str, cases: list[str]) -> tuple[list[Pipeline], list[str]]:
    """The pipelines, and the errors. A case that repeats an earlier one's pipeline adds none."""
    process = subprocess.run(
        [Path(__file__).with_name("mesa-chip"), chip, "chip_compile", chip, *cases],
        env={**os.environ, "RADV_DEBUG": "cs,asm", "INTEL_DEBUG": "cs"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    lines = process.stdout.splitlines()
    pipelines = list(read_pipelines(chip, lines))
    errors = [line for line in lines if line.startswith("error: ")]
    if process.returncode != 0 or not pipelines:
        errors = errors or [f"exit status {process.returncode}", *lines[-3:]]
    return pipelines, [f"{chip}: {error}" for error in errors]


def print_row(*cells: object) -> None:
    padded = (format(str(cell), style) for cell, style in zip(cells, COLUMNS.values(), strict=True))
    print(" ".join(padded), flush=True)


def print_pipeline(pipeline: Pipeline) -> None:
    print_row(
        pipeline.chip,
        re.sub(r"\+(forward|decode(=\d+)?|backward)", "", pipeline.case),
        pipeline.role,
        pipeline.shader.split("_")[0],
        pipeline.lanes(),
        pipeline.registers(),
        pipeline.statistic(*SPILL_STATISTICS),
        pipeline.statistic(*SCRATCH_STATISTICS),
        pipeline.statistic("LDS size", "Workgroup Memory Size"),
        int(pipeline.statistics.get("Subgroups per SIMD", 0)) or "",
        pipeline.statistic("Instructions"),
        pipeline.matrix_instructions(),
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", nargs="+", choices=MATRIX_UNITS, default=USUAL_CHIPS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[64, 128, 256])
    parser.add_argument(
        "--types", nargs="+", choices=["f16", "bf16", "f32"], default=["f16", "bf16"]
    )
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    parser.add_argument("--cases", nargs="+", help="chip_compile's, in place of the defaults")
    parser.add_argument("--listings", type=Path, help="a folder for the machine code")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    cases = arguments.cases or [
        f"{size}+{dtype}+{name}"
        for dtype in arguments.types
        for size in arguments.sizes
        for name in arguments.passes
    ]
    # Unpacks Mesa, which the runs below would race to do.
    subprocess.run([Path(__file__).with_name("mesa-chip"), "tgl", "true"], check=True)
    print_row(*COLUMNS)
    failures: list[str] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for pipelines, errors in pool.map(lambda chip: compile_cases(chip, cases), arguments.chips):
            failures += errors
            for pipeline in pipelines:
                name = f"{pipeline.chip} {pipeline.case} {pipeline.role}"
                failures += [f"{name} {fault}" for fault in pipeline.faults()]
                if pipeline.role == "helper":
                    continue
                print_pipeline(pipeline)
                if arguments.listings:
                    arguments.listings.mkdir(parents=True, exist_ok=True)
                    path = arguments.listings / (name.replace(" ", "_") + ".txt")
                    path.write_text("\n".join(pipeline.listing))
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times Coreyear's accounting beside its peers, whole process, and prints Markdown tables.

usage: accounting.py ingest COREYEAR EXPORT PEER   an export of sacct, beside PEER (`PEER EXPORT DIRECTORY`)
       accounting.py queries COREYEAR EXPORT       beside the real Slurm on PATH, which holds the jobs of EXPORT
       accounting.py scale COREYEAR                one and ten million jobs from the demo's generator
       accounting.py invoices COREYEAR             a year of monthly invoices for 200 PIs, beside `usage`
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MONTH = "-S 2025-06-01 -E 2025-07-01"
YEAR = "start=2025-01-01 end=2026-01-01"
QUERIES = (
    "sacct -j 1500000",
    f"sacct -u u0016 {MONTH}",
    f"sacct -u u0231 {MONTH}",
    f"sacct -a -X {MONTH}",
    f"sacct -a {MONTH}",
    f"sreport cluster AccountUtilizationByUser {YEAR}",
    f"sreport cluster utilization {YEAR}",
    f"sreport user top {YEAR}",
    "sreport job sizesbyaccount start=2025-06-01 end=2025-07-01",
    "sshare -a",
)
SCALE_QUERIES = (
    "sacct -j 600000",
    f"sacct -u heron3 {MONTH}",
    "sshare -a",
    "usage --by account,month",
    "sacct -a -S 2025-01-01 -E 2026-01-01 -o ALL",
)

RATES = """
[[billing.rate]]
per = "core-equivalent-hour"
price = "0.02"
[[billing.rate]]
per = "gpu-hour"
price = "0.90"
"""


class Timing(NamedTuple):
    seconds: float
    mib: int


def once(command: list[str], output: Path) -> Timing:
    with output.open("wb") as out:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Timing(seconds, usage.ru_maxrss // 1024)


def median(run: Callable[[], Timing], most_runs: int = 21, budget_seconds: float = 10) -> Timing:
    """Repeats a run until it has had its turns or used up its time."""
    timings = [run()]
    while len(timings) < most_runs and sum(timing.seconds for timing in timings) < budget_seconds:
        timings.append(run())
    return Timing(statistics.median(timing.seconds for timing in timings), max(timing.mib for timing in timings))


def mib_on_disk(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file()) // 2**20


class Site:
    def __init__(self, binary: str, scratch: Path, name: str = "data") -> None:
        self.binary, self.data, self.output = binary, scratch / name, scratch / "ours"

    def run(self, line: str) -> Timing:
        return once([self.binary, "--data", str(self.data), *line.split()], self.output)

    def load_afresh(self, export: str | Path, init: str = "") -> Timing:
        shutil.rmtree(self.data, ignore_errors=True)
        self.run(f"init --timezone UTC {init}")
        return self.run(f"ingest {export}")

    def first_and_later(self, query: str) -> tuple[Timing, Timing]:
        """The first run after the kept sums are deleted, and the median of the runs after it."""
        shutil.rmtree(self.data / "cache", ignore_errors=True)
        return self.run(query), median(lambda: self.run(query))


def ingest(scratch: Path, binary: str, export: str, peer: str) -> None:
    site = Site(binary, scratch)
    ours = median(lambda: site.load_afresh(export), 5, 60)
    size, again = mib_on_disk(site.data), site.run(f"ingest {export}")
    theirs = median(lambda: once([peer, export, str(scratch / "peer")], scratch / "theirs"), 3, 90)
    print("| | Seconds | Peak MiB | MiB on disk |\n|---|--:|--:|--:|")
    print(f"| Coreyear | {ours.seconds:.2f} | {ours.mib} | {size} |")
    print(f"| Coreyear, the same file again | {again.seconds:.2f} | {again.mib} | {mib_on_disk(site.data)} |")
    print(f"| Peer | {theirs.seconds:.2f} | {theirs.mib} | {mib_on_disk(scratch / 'peer')} |")
    print(f"\nRatio: {theirs.seconds / ours.seconds:.1f}")


def queries(scratch: Path, binary: str, export: str) -> None:
    site, theirs_file = Site(binary, scratch), scratch / "theirs"
    site.load_afresh(export, "--slurm-conf /etc/slurm/slurm.conf")
    cluster = subprocess.check_output(["sacctmgr", "-nP", "show", "cluster", "format=Cluster"], text=True).strip()
    once(["sacctmgr", "-Q", "dump", cluster, f"file={scratch / 'tree'}"], theirs_file)
    site.run(f"accounts import {scratch / 'tree'}")
    once(["sacctmgr", "-P", "show", "event", "All_Time", "format=Cluster,NodeName,Start,End,State,TRES"], theirs_file)
    site.run(f"ingest {theirs_file}")
    print("| Command | Slurm ms | Coreyear ms | Ratio | First run ms | Peak MiB | Same output |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for query in QUERIES:
        theirs = median(lambda: once(query.split(), theirs_file))  # noqa: B023
        first, ours = site.first_and_later(query)
        same = "yes" if site.output.read_bytes() == theirs_file.read_bytes() else "no"
        print(
            f"| `{query}` | {1000 * theirs.seconds:.0f} | {1000 * ours.seconds:.1f} "
            f"| {theirs.seconds / ours.seconds:.1f} | {1000 * first.seconds:.0f} "
            f"| {max(first.mib, ours.mib)} | {same} |",
            flush=True,
        )


def scale(scratch: Path, binary: str) -> None:
    os.environ["COREYEAR_NOW"] = "2026-01-01T00:00:00Z"
    columns: list[list[Timing]] = []
    for years in (1, 10):
        site, export = Site(binary, scratch, f"data{years}"), scratch / "export"
        site.run(f"demo --export {export} --seed 7 --users 1000 --jobs {years * 1_000_000} --days {years * 365}")
        os.sync()
        loaded = site.load_afresh(export)
        export.unlink()
        os.sync()
        site.output = Path(os.devnull)
        columns.append([loaded, *(site.first_and_later(query)[1] for query in SCALE_QUERIES)])
    print("| Command | 1 million, s | MiB | 10 million, s | MiB | Growth |\n|---|--:|--:|--:|--:|--:|")
    for name, small, large in zip(("ingest", *SCALE_QUERIES), *columns, strict=True):
        print(
            f"| `{name}` | {small.seconds:.3f} | {small.mib} | {large.seconds:.3f} | {large.mib} "
            f"| {large.seconds / small.seconds:.1f} |"
        )


def invoices(scratch: Path, binary: str) -> None:
    os.environ["COREYEAR_NOW"] = "2026-01-01T00:00:00Z"
    site, export, clean = Site(binary, scratch), scratch / "export", scratch / "clean"
    site.run(f"demo --export {export} --seed 7 --users 1000 --jobs 1000000 --days 365")
    site.load_afresh(export)
    settings = site.data / "coreyear.toml"
    settings.write_text(settings.read_text().replace('# start = "2026-09-01"', 'start = "2025-01-01"') + RATES)
    usage = site.first_and_later("usage --by account,month")
    site.run("invoice charges")
    shutil.copytree(site.data, clean)

    def draft(*, keep_sums: bool) -> Timing:
        shutil.rmtree(site.data)
        shutil.copytree(clean, site.data, ignore=None if keep_sums else shutil.ignore_patterns("cache"))
        os.sync()
        return site.run("invoice draft --month 2025-01 --through 2025-12 --output csv")

    drafting = median(lambda: draft(keep_sums=False), 5), median(lambda: draft(keep_sums=True), 5)
    drafts = [line.split(",") for line in site.output.read_text().splitlines()[1:]]
    print(f"{len(drafts)} invoices for {len({cells[2] for cells in drafts})} PIs\n")
    print("| | `usage` ms | `invoice draft` ms | Times as long |\n|---|--:|--:|--:|")
    for name, base, ours in zip(("First run", "With kept sums"), usage, drafting, strict=True):
        print(f"| {name} | {1000 * base.seconds:.0f} | {1000 * ours.seconds:.0f} | {ours.seconds / base.seconds:.1f} |")
    drawing = site.run(f"invoice export --month 2025-06 --into {scratch / 'pdf'}")
    print(f"\nEach PDF takes {1000 * drawing.seconds / len(list((scratch / 'pdf').iterdir())):.1f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["ingest", binary, export, peer]:
                ingest(Path(scratch), binary, export, peer)
            case ["queries", binary, export]:
                queries(Path(scratch), binary, export)
            case ["scale", binary]:
                scale(Path(scratch), binary)
            case ["invoices", binary]:
                invoices(Path(scratch), binary)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()

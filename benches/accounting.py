#!/usr/bin/env python3
"""Times Coreyear's accounting beside its peers, whole process, and prints Markdown tables.

usage: accounting.py ingest COREYEAR EXPORT PEER   an export of sacct, beside PEER (`PEER EXPORT DIRECTORY`)
       accounting.py queries COREYEAR EXPORT       beside the real Slurm on PATH, which holds the jobs of EXPORT
       accounting.py invoices COREYEAR             a year of monthly invoices for 200 PIs, beside `usage`
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from parts import Site, Timing, median, mib_on_disk, once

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


def invoices(scratch: Path, binary: str) -> None:
    os.environ["COREYEAR_NOW"] = "2026-01-01T00:00:00Z"
    site, export, clean = Site(binary, scratch), scratch / "export", scratch / "clean"
    site.run(f"demo --export {export} --seed 7 --users 1000 --jobs 1000000 --days 365")
    site.load_afresh(export)
    site.start_billing("2025-01-01")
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
            case ["invoices", binary]:
                invoices(Path(scratch), binary)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures `coreyear replay`, and prints Markdown tables.

usage: replay.py COREYEAR [speed] [policies] [starts] [year]

speed     EASY on five real traces, beside ../shared/peers/easy-backfill
policies  `predictive` beside EASY on those traces
starts    estimates of start times on those traces, under EASY
year      a million generated jobs under full site policy
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from parts import SHARED, TRACES, Site, median, once, trace_name
from workloads import SLURM_CONF

SIMULATOR_DAYS_AN_HOUR = 17
NODE_COUNTS = (134, 76)


def rows(site: Site, line: str) -> Any:
    return json.loads(site.text(f"replay {line} --output json"))


def speed(site: Site) -> None:
    print("| Trace | Jobs | Slowdown | Peer's | Seconds | Peer's | Ratio |\n|---" + "|--:" * 6 + "|")
    for trace in TRACES:
        figures, out = rows(site, f"{trace} --policy easy")[0], site.output.with_name("theirs")
        ours = median(partial(site.run, f"replay {trace} --policy easy"), 3).seconds
        theirs = once([str(SHARED / "peers/easy-backfill"), str(trace)], out).seconds
        slowdowns = (figures["mean_bounded_slowdown"], json.loads(out.read_text())["mean_bounded_slowdown"])
        cells = " | ".join(f"{figure:.2f}" for figure in (*slowdowns, ours, theirs))
        print(f"| {trace_name(trace)} | {figures['jobs']:,} | {cells} | {theirs / ours:.1f} |")


def policies(site: Site) -> None:
    print("| Trace | EASY's slowdown | Predictive's | Ratio | EASY's longest wait, s | Predictive's | Ratio |")
    print("|---" + "|--:" * 6 + "|")
    for trace in TRACES:
        easy, ours = rows(site, f"{trace} --policy easy,predictive")[:2]
        (a, b), (c, d) = ((easy[key], ours[key]) for key in ("mean_bounded_slowdown", "max_wait_seconds"))
        print(f"| {trace_name(trace)} | {a:.2f} | {b:.2f} | {b / a:.3f} | {c:,} | {d:,} | {d / c:.2f} |")


def starts(site: Site) -> None:
    print(
        "| Trace | Jobs | Median error, s | From limits | Ratio | Started within the range |\n|---" + "|--:" * 5 + "|"
    )
    for trace in TRACES:
        row = rows(site, f"{trace} --policy easy --by start")[0]
        counts = " | ".join(
            f"{row[key]:,}" for key in ("jobs", "median_error_seconds", "median_error_by_limits_seconds")
        )
        print(f"| {trace_name(trace)} | {counts} | {row['error_ratio']:.2f} | {100 * row['in_range_part']:.0f} % |")


def year(site: Site) -> None:
    os.environ["COREYEAR_NOW"] = "2026-01-01T00:00:00Z"
    site.run("demo --export export --seed 11 --users 1000 --jobs 1000000 --days 365")
    print(
        "| Nodes | Utilization | Mean wait, s | Seconds | Peak MiB | Times the simulator's pace |\n" + "|--:" * 6 + "|"
    )
    for nodes in NODE_COUNTS:
        Path("slurm.conf").write_text(SLURM_CONF.format(nodes=nodes, gpu_nodes=nodes // 4))
        site.load_afresh("export", "--slurm-conf slurm.conf")
        site.edit_settings({}, "\n[cluster.queue.limits]\nrunning_per_user = 200\n")
        timing = site.run("replay --output json")
        row, pace = json.loads(site.output.read_text())[0], 365 / (timing.seconds / 3600) / SIMULATOR_DAYS_AN_HOUR
        figures = f"{row['utilization']:.2f} | {row['mean_wait_seconds']:,.0f} | {timing.seconds:.1f} | {timing.mib}"
        print(f"| {nodes + nodes // 4} | {figures} | {pace:,.0f} |", flush=True)


def main(arguments: list[str]) -> None:
    parts = {"speed": speed, "policies": policies, "starts": starts, "year": year}
    if not arguments or any(name not in parts for name in arguments[1:]):
        sys.exit(__doc__)
    binary = str(Path(arguments[0]).resolve())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in arguments[1:] or parts:
            parts[part](Site(binary, Path(scratch)))
            print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

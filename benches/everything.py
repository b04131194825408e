#!/usr/bin/env python3
"""Times each feature through each interface on each workload, and prints Markdown tables. It needs `duckdb`.

Times are medians in milliseconds, with peak MiB in brackets: the command's under Directory, else the service's.
"""

import argparse
import json
import os
import random
import shutil
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from parts import SHARED, Service, Site, Timing, duckdb, median, once
from workloads import SLURM_CONF, WORKLOADS, enrol

QUERY = "SELECT account, count(*), sum(elapsed_seconds) FROM jobs GROUP BY account"
PERIOD, SACCT_PERIOD = "from={first}&to={after}", "-S {first} -E {after}"


class Feature(NamedTuple):
    """How each interface gives it, with blanks for what `subjects` finds."""

    name: str
    command: str
    api: str = ""
    page: str = ""
    # The JSON that the API takes for a change.
    body: str | None = None
    # The same from DuckDB, over Coreyear's own files.
    peer: str = ""
    is_served: bool = True
    # The queue's commands need the service, so under Directory they go through its socket.
    needs_queue: bool = False
    # Who asks the service. On the directory, everyone is staff.
    who: str = "staff"

    def about(self, found: dict[str, str]) -> "Feature":
        command, api, page, who = (text.format(**found) for text in (self.command, self.api, self.page, self.who))
        return self._replace(command=command, api=api, page=page, who=who, body=self.body and self.body.format(**found))


FEATURES = (
    Feature("A job and its steps", "sacct -j {job}", "jobs?search={job}&" + PERIOD, "/jobs?search={job}&" + PERIOD),
    Feature("Its whole array", "sacct -j {array}"),
    Feature("A job's efficiency", "seff {job}", "jobs/{job}", "/jobs/{job}"),
    Feature(
        "The busiest user's month",
        "sacct -X -u {user} " + SACCT_PERIOD,
        "jobs?user={user}&" + PERIOD,
        "/jobs?user={user}&" + PERIOD,
        who="{user}",
    ),
    Feature("Everyone's month", "sacct -X -a " + SACCT_PERIOD, "jobs?" + PERIOD, "/jobs?" + PERIOD),
    Feature(
        "Usage of all time",
        "usage --by account,month",
        "usage?by=account,month",
        peer="SELECT account, date_trunc('month', start_time), sum(alloc_cpus * elapsed_seconds) FROM jobs GROUP BY ALL",
    ),
    Feature("Utilization", "sreport cluster utilization start={first} end={after}", "days?" + PERIOD, "/"),
    Feature("Usage by user", "sreport cluster AccountUtilizationByUser start={first} end={after}"),
    Feature("The share tree", "sshare -a", "shares", "/shares"),
    Feature("A user's fair-share", "fairshare {user}", "fairshare?user={user}", "/me", who="{user}"),
    Feature("A user's usage", "usage --by month --user {user}", "usage?by=month", who="{user}"),
    Feature("A user's waste", "efficiency --user {user} --from {first}", "efficiency?from={first}", who="{user}"),
    Feature("A group's usage", "usage --by user --account {account}", "usage?by=user&pi={pi}", who="{pi}"),
    Feature("Awards", "allocations", "awards", "/group", who="{pi}"),
    Feature("A month's waste", "efficiency --from {first} --to {after}", "efficiency?" + PERIOD, "/waste"),
    Feature("The scan for digests", "outreach scan", "outreach/scan", body="{{}}"),
    Feature("A monthly report", "report show --pi {pi} --month {month}", "reports/{month}?pi={pi}", who="{pi}"),
    Feature("Fees", "fees --year {year}", "fees?year={year}", "/people"),
    Feature("Drafting invoices", "invoice draft --month {month}", "billing/draft", body='{{"month": "{month}"}}'),
    Feature("Listing invoices", "invoice list", "invoices", "/billing"),
    Feature("SQL", f"sql '{QUERY}'", f"sql?query={quote(QUERY)}", f"/sql?query={quote(QUERY)}", peer=QUERY),
    Feature("A job, node by node", "jobperf {job}", "jobs/{job}/samples"),
    Feature("Storage", "diskusage_report --all", "storage"),
    Feature("Submitting", "sbatch --hold --time 1 --wrap true", is_served=False, needs_queue=True),
    Feature("The queue", "squeue", "queue", needs_queue=True),
    Feature("Nodes", "sinfo", "nodes", needs_queue=True),
    Feature("Listing imports", "imports list", "imports", "/health"),
    Feature("Replaying a month", "replay --from {first} --to {after}", is_served=False),
    Feature("Checking the store", "check", is_served=False),
)


def subjects(site: Site) -> dict[str, str]:
    """The last whole month, its busiest user, and the job with the most steps."""

    def row(query: str) -> dict[str, str]:
        return dict(*json.loads(site.text(f'sql --output json "{query}"')))

    after = date.fromisoformat(row("SELECT max(start_time) AS last FROM jobs")["last"][:10]).replace(day=1)
    first = (after - timedelta(days=1)).replace(day=1)
    month = f"start_time >= '{first}' AND start_time < '{after}'"
    found = row(
        f"SELECT user_name AS user, account FROM jobs WHERE {month} GROUP BY 1, 2 ORDER BY count(*) DESC LIMIT 1"
    )
    found |= row(f"SELECT max(job_id) AS job FROM jobs WHERE {month}")
    found |= row("SELECT job_id AS job FROM steps WHERE job_id < '2' GROUP BY 1 HAVING count(*) > 1000 LIMIT 1")
    found["array"] = found["job"].partition("_")[0]
    found["pi"] = found["account"].partition("-")[2] or found["account"]
    return found | {"first": str(first), "after": str(after), "month": f"{first:%Y-%m}", "year": str(first.year)}


def cell(timing: Timing | None) -> str:
    return f"{1000 * timing.seconds:,.0f} ({timing.mib})" if timing else ""


def settled(run: Callable[[], Timing]) -> Timing:
    return median(run, 7, 0.5)


def load(site: Site, files: list[Path], *, with_peer: bool) -> Timing:
    is_trace = files[0].suffix == ".gz"
    # The largest trace's machine had 93,312 processors.
    Path("slurm.conf").write_text(SLURM_CONF.format(nodes=2916 if is_trace else 256, gpu_nodes=65))
    site.run("init --timezone UTC --slurm-conf slurm.conf")
    os.sync()
    timings = [site.run(f"ingest {file}") for file in files]
    whole = Timing(sum(timing.seconds for timing in timings), max(timing.mib for timing in timings))
    line = f"Loading: {cell(whole)}."
    if len(files) > 1:
        first, last = (median(iter(hundred).__next__, 100) for hundred in (timings[:100], timings[-100:]))
        line += f" Of {len(files):,} imports, each of the first hundred: {cell(first)}; of the last: {cell(last)}."
    elif with_peer and is_trace:
        ours = settled(partial(site.run, f"replay {files[0]} --policy easy"))
        theirs = once([str(SHARED / "peers/easy-backfill"), str(files[0])], Path("theirs"))
        line += f" Replay: {cell(ours)}, {theirs.seconds / ours.seconds:.1f} times as fast as `easy-backfill`."
    elif with_peer:
        theirs = duckdb(f"COPY (FROM read_csv('{files[0]}', delim = '|', all_varchar = true)) TO 'peer.parquet'")
        line += f" DuckDB, parsing no field: {cell(theirs)}, {theirs.seconds / whole.seconds:.1f} times as long."
    print(line + "\n", flush=True)
    return whole


def time_care(site: Site, found: dict[str, str]) -> None:
    """Loads everyone's storage and a day of samples from a hundred nodes, and times an undo and a backup."""
    stored = "SELECT user_name AS owner, 'scratch' AS filesystem, count(*) AS bytes FROM jobs GROUP BY 1"
    Path("storage.csv").write_text(site.text(f'sql --output csv "{stored}"'))
    site.run("ingest storage.csv")
    duckdb(f"""COPY (SELECT 'c' || n AS node, strftime(TIMESTAMP '{found["first"]}' + to_seconds(30 * t), '%Y-%m-%dT%H:%M:%S')
        AS time, 30 AS seconds, hash(n, t) % 32 AS cpus_busy FROM range(2880) times(t), range(1, 101) nodes(n))
        TO 'samples.csv'""")
    number = json.loads(site.text("ingest samples.csv --output json"))[0]["import"]
    undoing, loading = site.run(f"imports undo {number}"), site.run("ingest samples.csv")
    print(f"Loading 288,000 samples: {cell(loading)}. Undoing that: {cell(undoing)}.", end=" ")
    print(f"A backup: {cell(site.run('backup backup'))}.\n", flush=True)
    shutil.rmtree("backup")


def served(service: Service, feature: Feature, token: str) -> list[Timing | None]:
    runs: list[tuple[object, Callable[[], Timing]]] = [
        (feature.is_served, partial(service.run, token, feature.command)),
        (feature.api, partial(service.ask, token, f"/api/v1/{feature.api}", feature.body)),
        (feature.page, partial(service.ask, token, feature.page)),
    ]
    timings: list[Timing | None] = []
    for is_offered, run in runs:
        service.forget_peak()
        if is_offered:
            # This makes the kept sums.
            run()
        timings.append(settled(run) if is_offered else None)
    return timings


def measure(site: Site, *, with_peers: bool) -> dict[str, Timing]:
    found = subjects(site)
    tokens = enrol(site, [found["user"], found["pi"]])
    site.start_billing(found["first"])
    site.edit_settings({"pretend_nodes = false": "pretend_nodes = true"})
    time_care(site, found)
    features = [feature.about(found) for feature in FEATURES]
    files = [row["jobs"] for row in json.loads(site.text("files --output json"))]
    jobs = f"CREATE VIEW jobs AS FROM read_parquet({files}, union_by_name = true);"

    def on_directory(feature: Feature) -> tuple[Timing, Timing]:
        return site.run_cold(feature.command), settled(partial(site.run, feature.command))

    direct = {feature.name: on_directory(feature) for feature in features if not feature.needs_queue}
    peers = [with_peers and each.peer and settled(partial(duckdb, jobs + each.peer)) for each in features]
    print("| Feature | First run | Directory | Service | API | Page | DuckDB, times as long |\n|---" + "|--:" * 6 + "|")
    with site.serving() as service:
        for feature, peer in zip(features, peers, strict=True):
            first, later = direct[feature.name] = direct.get(feature.name) or on_directory(feature)
            cells = " | ".join(map(cell, (first, later, *served(service, feature, tokens[feature.who]))))
            print(f"| {feature.name} | {cells} | {f'{peer.seconds / later.seconds:.1f}' if peer else ''} |", flush=True)
    return {name: later for name, (_, later) in direct.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coreyear", type=Path)
    parser.add_argument("workloads", nargs="*", help=f"all, unless some are named: {', '.join(WORKLOADS)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--keep", type=Path, help="a directory in which to leave each workload's data, for profiling")
    given = parser.parse_args()
    if not set(given.workloads) <= set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    binary, keep, columns = str(given.coreyear.resolve()), given.keep and given.keep.resolve(), {}
    print(f"Seed {given.seed}.")
    for name in given.workloads or WORKLOADS:
        print(f"\n## {name}\n")
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            site = Site(binary, Path(scratch))
            try:
                loading = load(site, WORKLOADS[name](site, given.seed), with_peer=not given.no_peers)
                columns[name] = {"Loading": loading} | measure(site, with_peers=not given.no_peers)
            finally:
                if keep:
                    shutil.move(site.data, keep / name)
    print(f"\n## On the directory\n\n| Feature | {' | '.join(columns)} |\n|---" + "|--:" * len(columns) + "|")
    for row in ("Loading", *(feature.name for feature in FEATURES)):
        print(f"| {row} | {' | '.join(cell(column[row]) for column in columns.values())} |")


if __name__ == "__main__":
    main()

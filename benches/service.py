#!/usr/bin/env python3
"""Times the portal's pages beside the commands that give the same figures, then loads the service with clients during
an import, and prints Markdown tables. Run it on an idle machine.

usage: service.py COREYEAR [JOBS]    JOBS come from the demo's generator, and are a million unless given
"""

import itertools
import os
import pwd
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import quote

from parts import Service, Site, Timing, median
from workloads import SLURM_CONF, enrol, generated

CLIENTS = 100
IMPORTS = 4
# Put before job ids, they make ids that the store does not have.
NEW_PREFIXES = itertools.count(11)
USER, PI = "avocet", "alder"
TODAY = datetime.now(UTC)
YEAR_AGO, MONTH_AGO = f"{TODAY - timedelta(days=335):%Y-%m}-01", f"{TODAY - timedelta(days=30):%F}"
LAST_MONTH = f"{TODAY.replace(day=1) - timedelta(days=1):%Y-%m}"
QUERY = "SELECT account, count(*), sum(elapsed_seconds) FROM jobs GROUP BY account"
HEAVY_QUERY = "SELECT count(*) FROM jobs a, jobs b WHERE (a.elapsed_seconds + b.elapsed_seconds) % 7 = 3"
# Whose page it is, its address, and the commands that together give its figures.
PAGES = (
    (USER, "/", ["sinfo", "squeue", f"usage --by day --from {MONTH_AGO}"]),
    (USER, "/shares", ["sshare -a"]),
    (USER, "/jobs", [f"sacct -X -u {USER} -S {MONTH_AGO}"]),
    ("staff", "/jobs", [f"sacct -X -a -S {MONTH_AGO}"]),
    ("staff", "/jobs/100500", ["jobperf 100500"]),
    (
        USER,
        "/me",
        [
            f"fairshare {USER}",
            f"usage --by month --user {USER} --from {YEAR_AGO}",
            f"efficiency --by family --user {USER}",
        ],
    ),
    (
        PI,
        "/group",
        [
            "allocations",
            f"usage --by month --account rrg-{PI} --from {YEAR_AGO}",
            f"usage --by user --account rrg-{PI} --from {MONTH_AGO}",
            f"efficiency --by family --pi {PI}",
            f"invoice list --pi {PI}",
        ],
    ),
    (PI, f"/api/v1/reports/{LAST_MONTH}", [f"report show --pi {PI} --format html"]),
    ("staff", "/waste", ["outreach list", "efficiency --by user", "outreach effect"]),
    ("staff", f"/sql?query={quote(QUERY)}", [f"sql '{QUERY}'"]),
)
BENCH_NODE = "NodeName=here CPUs=1 RealMemory=512\nPartitionName=bench Nodes=here\n"

Tokens = dict[str, str]


def fill(site: Site, jobs: int) -> Tokens:
    Path("slurm.conf").write_text(SLURM_CONF.format(nodes=256, gpu_nodes=65) + BENCH_NODE)
    site.load_afresh(generated(site, 7, jobs)[0], "--slurm-conf slurm.conf")
    site.edit_settings({"pretend_nodes = false": "pretend_nodes = true"})
    tokens = enrol(site, [USER, PI])
    # Done now, so that the service's own first scan has little left to do while it is timed.
    site.run("outreach scan")
    return tokens


def median_ms(run: Callable[[], Timing]) -> float:
    """After a run that fills the kept sums."""
    run()
    return 1000 * median(run, 9, 0.5).seconds


def pages(site: Site, service: Service, tokens: Tokens) -> None:
    print("| Page | For | Commands | Page ms | Commands ms | Times as long |\n|---|---|---|--:|--:|--:|")
    for user, path, lines in PAGES:
        page = median_ms(partial(service.ask, tokens[user], path))
        commands = sum(median_ms(partial(site.run, line)) for line in lines)
        names = ", ".join(f"`{line.split()[0]}`" for line in lines)
        figures = f"{page:.0f} | {commands:.0f} | {page / commands:.1f}"
        print(f"| `{path.partition('?')[0]}` | {user} | {names} | {figures} |", flush=True)


def crowd(site: Site, service: Service, jobs: int, kind: str, requests: list[Callable[[], str]]) -> None:
    """Each client makes one request after another, with no pause, while new jobs are imported again and again."""
    site.run(f"demo --export more.psv --seed 8 --users 1000 --jobs {max(jobs // 10, 100)} --days 30")
    export, stop = Path("more.psv").read_bytes(), threading.Event()
    service.forget_peak()

    def client(number: int) -> list[tuple[str, float]]:
        answers = []
        for request in itertools.islice(itertools.cycle(requests), number % len(requests), None):
            began = time.perf_counter()
            answers.append((request(), time.perf_counter() - began))
            if stop.is_set():
                break
        return answers

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        try:
            for _ in range(IMPORTS):
                prefix = next(NEW_PREFIXES)
                Path("more.psv").write_bytes(re.sub(rb"(?m)^(\d[^|]*)\|", b"%d\\1|%d" % (prefix, prefix), export))
                site.run("ingest more.psv")
        finally:
            stop.set()
    answers = [answer for done in clients for answer in done.result()]
    failures = Counter(status for status, _ in answers if status != "200")
    seconds = [took for _, took in answers]
    print(
        f"| {kind} | {len(answers)} | {dict(failures) or 0} | {statistics.median(seconds):.2f} "
        f"| {max(seconds):.2f} | {service.peak_mib()} |",
        flush=True,
    )


def crowds(site: Site, service: Service, tokens: Tokens, jobs: int) -> None:
    def command(user: str, line: str) -> str:
        status = service.exit_status(tokens[user], line)
        return f"exit {status}" if status else "200"

    print(f"\n| {CLIENTS} clients of | Requests | Failed | Median s | Slowest s | Service's peak MiB |")
    print("|---|--:|--:|--:|--:|--:|")
    crowd(site, service, jobs, "Pages", [partial(service.status, tokens[user], path) for user, path, _ in PAGES])
    lines = [(user, line) for user, _, lines in PAGES for line in lines]
    crowd(site, service, jobs, "Commands", [partial(command, user, line) for user, line in lines])


def scheduler(site: Site, service: Service, tokens: Tokens) -> None:
    site.run("accounts add bench")
    site.run(f"accounts add bench --user {pwd.getpwuid(os.getuid()).pw_name}")

    def row(label: str) -> None:
        submissions, starts = [], []
        for _ in range(9):
            with tempfile.NamedTemporaryFile("r", dir=Path.cwd()) as mark:
                began = time.time()
                line = f"sbatch -A bench -p bench --mem 64M -t 1 -o /dev/null --wrap 'date +%s.%N >{mark.name}'"
                submissions.append(1000 * site.run(line).seconds)
                while site.text("squeue -h -p bench"):
                    time.sleep(0.02)
                starts.append(1000 * (float(mark.read()) - began))
        figures = f"{statistics.median(submissions):.0f} | {statistics.median(starts):.0f} | {max(starts):.0f}"
        print(f"| {label} | {figures} |", flush=True)

    print("\n| Scheduler | `sbatch` ms | To the job's first line, ms | Slowest, ms |\n|---|--:|--:|--:|")
    row("Alone")
    # Stopping the service ends the query.
    query = threading.Thread(
        target=service.status, args=(tokens["staff"], f"/api/v1/sql?query={quote(HEAVY_QUERY)}"), daemon=True
    )
    query.start()
    time.sleep(1)
    row("Beside a heavy query")
    if not query.is_alive():
        print("\nThe query ended before the last job did.")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    jobs = int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(str(Path(sys.argv[1]).resolve()), Path(scratch))
        os.chdir(scratch)
        tokens = fill(site, jobs)
        with site.serving() as service:
            pages(site, service, tokens)
            crowds(site, service, tokens, jobs)
            service.wait_until_quiet()
            scheduler(site, service, tokens)


if __name__ == "__main__":
    main()

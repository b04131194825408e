#!/usr/bin/env python3
"""Times the portal's pages beside the commands that give the same figures, then loads the service with clients during
an import, and prints Markdown tables. Run it on an idle machine.

usage: service.py COREYEAR [JOBS]    JOBS come from the demo's generator, and are a million unless given
"""

import http.client
import itertools
import os
import pwd
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import quote

CLIENTS = 100
LOAD_SECONDS = 15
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
SLURM_CONF = """ClusterName=sample
NodeName=c[1-256] CPUs=32 RealMemory=128000
NodeName=g[1-65] CPUs=32 RealMemory=128000 Gres=gpu:a100_40gb:4
NodeName=here CPUs=1 RealMemory=512
PartitionName=cpu Nodes=c[1-256] Default=YES
PartitionName=gpu Nodes=g[1-65]
PartitionName=bench Nodes=here
"""


class Site:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.scratch, self.command = scratch, [str(binary), "--data", str(scratch / "data")]
        self.port, self.pid, self.tokens = 0, 0, dict[str, str]()

    def run(self, line: str) -> str:
        done = subprocess.run([*self.command, *shlex.split(line)], cwd=self.scratch, capture_output=True, check=False)
        if done.returncode:
            sys.exit(f"coreyear {line}: {done.stderr.decode()}")
        return done.stdout.decode().strip()

    def fill(self, jobs: int) -> None:
        (self.scratch / "slurm.conf").write_text(SLURM_CONF)
        self.run("init --timezone UTC --slurm-conf slurm.conf")
        settings = self.scratch / "data/coreyear.toml"
        text = settings.read_text().replace("pretend_nodes = false", "pretend_nodes = true")
        settings.write_text(text.replace("staff = []", 'staff = ["staff"]'))
        self.run(f"demo --export jobs.psv --seed 7 --users 1000 --jobs {jobs} --days 365")
        self.run("ingest jobs.psv")
        (self.scratch / "roster.csv").write_text(f"username,category,pi\n{PI},faculty,\n{USER},graduate,{PI}\n")
        self.run("members import roster.csv")
        self.tokens = {user: self.run(f"tokens create bench --user {user}") for user in (USER, PI, "staff")}
        # Done now, so that the service's own first scan has little left to do while it is timed.
        self.run("outreach scan")

    @contextmanager
    def serving(self) -> Iterator[None]:
        log = self.scratch / "serve.log"
        command = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as service:
            try:
                while not (found := re.search(r"127\.0\.0\.1:(\d+)\.\n", log.read_text())):
                    if service.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.05)
                self.port, self.pid = int(found[1]), service.pid
                yield
            finally:
                service.terminate()

    def get(self, user: str, path: str) -> str:
        """The status, or the kind of failure."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self.tokens[user]}"})
            response = connection.getresponse()
            response.read()
            return str(response.status)
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__
        finally:
            connection.close()

    def cpu_ticks(self) -> int:
        return sum(map(int, Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    def wait_until_quiet(self) -> None:
        """Every timer runs at the start."""
        for _ in range(20):
            before = self.cpu_ticks()
            time.sleep(0.5)
            if self.cpu_ticks() - before < 5:
                return

    def peak_mib(self) -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) // 1024


def timed(act: Callable[[], object]) -> float:
    began = time.perf_counter()
    act()
    return 1000 * (time.perf_counter() - began)


def median_ms(act: Callable[[], object]) -> float:
    """Of up to nine runs or half a second, after one that fills the kept sums."""
    act()
    times = [timed(act)]
    while len(times) < 9 and sum(times) < 500:
        times.append(timed(act))
    return statistics.median(times)


def pages(site: Site) -> None:
    print("| Page | For | Commands | Page ms | Commands ms | Times as long |\n|---|---|---|--:|--:|--:|")
    for user, path, lines in PAGES:
        if (status := site.get(user, path)) != "200":
            sys.exit(f"{path} gave {status}")
        page = median_ms(partial(site.get, user, path))
        commands = sum(median_ms(partial(site.run, line)) for line in lines)
        names = ", ".join(f"`{line.split()[0]}`" for line in lines)
        figures = f"{page:.0f} | {commands:.0f} | {page / commands:.1f}"
        print(f"| `{path.partition('?')[0]}` | {user} | {names} | {figures} |", flush=True)


def crowd(site: Site, jobs: int) -> None:
    """Each client asks for one page after another, with no pause, while new jobs are imported again and again."""
    site.run(f"demo --export more.psv --seed 8 --users 1000 --jobs {max(jobs // 10, 100)} --days 30")
    export, stop = (site.scratch / "more.psv").read_bytes(), threading.Event()

    def client(number: int) -> list[tuple[str, float]]:
        answers = []
        for user, path, _ in itertools.islice(itertools.cycle(PAGES), number % len(PAGES), None):
            began = time.perf_counter()
            answers.append((site.get(user, path), time.perf_counter() - began))
            if stop.is_set():
                break
        return answers

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        imports, end = 0, time.monotonic() + LOAD_SECONDS
        try:
            while time.monotonic() < end:
                imports += 1
                # Ids that the store does not have.
                (site.scratch / "more.psv").write_bytes(
                    re.sub(rb"(?m)^(\d[^|]*)\|", b"%d\\1|%d" % (imports + 10, imports + 10), export)
                )
                site.run("ingest more.psv")
        finally:
            stop.set()
    answers = [answer for done in clients for answer in done.result()]
    failures = Counter(status for status, _ in answers if status != "200")
    seconds = [took for _, took in answers]
    print("\n| Clients | Imports | Requests | Failed | Median s | Slowest s | Service's peak MiB |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    print(
        f"| {CLIENTS} | {imports} | {len(answers)} | {dict(failures) or 0} | {statistics.median(seconds):.2f} "
        f"| {max(seconds):.2f} | {site.peak_mib()} |",
        flush=True,
    )


def scheduler(site: Site) -> None:
    site.run("accounts add bench")
    site.run(f"accounts add bench --user {pwd.getpwuid(os.getuid()).pw_name}")

    def row(label: str) -> None:
        submissions, starts = [], []
        for _ in range(9):
            with tempfile.NamedTemporaryFile("r", dir=site.scratch) as mark:
                began = time.time()
                line = f"sbatch -A bench -p bench --mem 64M -t 1 -o /dev/null --wrap 'date +%s.%N >{mark.name}'"
                submissions.append(timed(partial(site.run, line)))
                while site.run("squeue -h -p bench"):
                    time.sleep(0.02)
                starts.append(1000 * (float(mark.read()) - began))
        figures = f"{statistics.median(submissions):.0f} | {statistics.median(starts):.0f} | {max(starts):.0f}"
        print(f"| {label} | {figures} |", flush=True)

    print("\n| Scheduler | `sbatch` ms | To the job's first line, ms | Slowest, ms |\n|---|--:|--:|--:|")
    row("Alone")
    # Stopping the service ends the query.
    query = threading.Thread(target=site.get, args=("staff", f"/api/v1/sql?query={quote(HEAVY_QUERY)}"), daemon=True)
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
        site = Site(Path(sys.argv[1]).resolve(), Path(scratch))
        site.fill(jobs)
        with site.serving():
            site.wait_until_quiet()
            pages(site)
            crowd(site, jobs)
            site.wait_until_quiet()
            scheduler(site)


if __name__ == "__main__":
    main()

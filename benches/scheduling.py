#!/usr/bin/env python3
"""Time the queue beside Slurm, and print Markdown tables. Run it as root on an idle machine.

usage: benches/scheduling.py COREYEAR [scheduler] [crowd]

scheduler  sbatch against real Slurm, on the same cluster, with the method of ../shared/slurm-reference/benchmark
crowd      sbatch with 100,000 jobs waiting on the niagara preset and 200 clients polling squeue
"""

import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parts import SHARED

JOBS = 500
USERS = range(62_000, 62_100)
POLLERS = 200
POLL_SECONDS = 2
SLURM_SETTINGS = {
    "default": "",
    "high-throughput guide": (
        "SchedulerParameters=batch_sched_delay=20,bf_continue,bf_interval=300,bf_min_age_reserve=10800,"
        "bf_resolution=600,bf_yield_interval=1000000,partition_job_depth=500,sched_max_job_start=200,"
        "sched_min_interval=2000000"
    ),
    "no delays": "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0",
}
MEASURES = {
    "held": "Submitted/s, held",
    "running": "Submitted/s, running",
    "completed": "Completed/s",
    "latency": "Seconds to the first line",
}


def sh(command: str, uid: int | None = None) -> str:
    return subprocess.run(
        command, shell=True, check=True, text=True, stdout=subprocess.PIPE, user=uid, group=uid
    ).stdout


def timed(command: str) -> float:
    began = time.perf_counter()
    sh(command)
    return time.perf_counter() - began


def drain() -> None:
    while sh("squeue -h -o %i"):
        time.sleep(0.05)


def first_line_seconds(attempt: int) -> float:
    time.sleep(0.5 + attempt * 0.43)  # Arrive at different points of the scheduler's cycle.
    with tempfile.NamedTemporaryFile("r") as started:
        began = time.time()
        sh(f"sbatch -o /dev/null --wrap 'date +%s.%N >{started.name}'")
        drain()
        return float(started.read()) - began


def measure(only_submission: bool = False, with_latency: bool = True) -> dict[str, float]:
    """Whichever queue is first in the path. One client submits jobs that do nothing, one after another."""
    figures = {"latency": statistics.median(map(first_line_seconds, range(5)))} if with_latency else {}
    began = time.perf_counter()
    figures["running"] = JOBS / timed(f"for i in $(seq {JOBS}); do sbatch -Q -o /dev/null --wrap true; done")
    if only_submission:
        sh("scancel -n wrap")
        drain()
        return figures
    drain()
    figures["completed"] = JOBS / (time.perf_counter() - began)
    figures["held"] = JOBS / timed(f"for i in $(seq {JOBS}); do sbatch -Q -H -J held -o /dev/null --wrap true; done")
    sh("scancel -n held")
    drain()
    return figures


def measure_slurm() -> None:
    """Runs inside the reference cluster. The guide's settings give up latency and completion on purpose."""
    conf = Path("/etc/slurm/slurm.conf")
    base = conf.read_text().replace("PrologFlags=Contain\n", "")
    results = {}
    for label in ("no delays", "default", "high-throughput guide"):
        conf.write_text(f"{base}{SLURM_SETTINGS[label]}\n")
        sh("scontrol reconfigure")
        time.sleep(2)
        results[label] = measure(only_submission=label.startswith("high"), with_latency=label == "no delays")
    print(json.dumps(results))


@contextmanager
def service(binary: Path, *setup: str) -> Iterator[None]:
    """A service on a new site, with its commands first in the path and where any user can run them."""
    with tempfile.TemporaryDirectory() as name:
        scratch, before = Path(name), dict(os.environ)
        scratch.chmod(0o755)
        shutil.copy(binary, scratch / "coreyear")
        for small in ("coreyear-queue", "coreyear-launcher"):
            shutil.copy(binary.with_name(small), scratch)
        os.environ.update(COREYEAR_DATA=f"{name}/data", PATH=f"{name}/data/bin:{name}:{os.environ['PATH']}")
        for command in setup:
            sh(f"coreyear {command} >/dev/null 2>&1")
        sh(f"sed -i 's/pretend_nodes = false/pretend_nodes = true/' {name}/data/coreyear.toml; sync")
        with subprocess.Popen(["coreyear", "serve", "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE) as process:
            try:
                if not any(line.startswith(b"Serving") for line in process.stderr or []):
                    sys.exit("the service did not start")
                yield
            finally:
                subprocess.run([f"{name}/data/bin/scancel", "-t", "PD,R"], check=False)
                time.sleep(1)
                process.terminate()
                os.environ.update(before)


def scheduler(binary: Path) -> None:
    site, cluster = SHARED / "slurm-reference/recorded/site", SHARED / "slurm-reference/cluster"
    imports = [f"accounts import {site}/{name}" for name in ("qos.psv", "sacctmgr-dump.cfg")]
    with service(binary, f"init --slurm-conf {site}/slurm.conf", *imports):
        ours = measure()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SLURM_REFERENCE_DIR"] = f"{scratch}/slurm"
        try:
            sh(f"{cluster} up")
            slurm: dict[str, dict[str, float]] = json.loads(sh(f"{cluster} exec python3 {Path(__file__).resolve()} -"))
        finally:
            sh(f"{cluster} down")
    print("| Measure | Coreyear | Slurm at its best | With settings | Times better |\n|---|--:|--:|---|--:|")
    for key, title in MEASURES.items():
        figures = [(result[key], label) for label, result in slurm.items() if key in result]
        best, label = min(figures) if key == "latency" else max(figures)
        ratio = best / ours[key] if key == "latency" else ours[key] / best
        print(f"| {title} | {ours[key]:.3g} | {best:.3g} | {label} | {ratio:.1f} |")


def submission_ms(account: str) -> list[float]:
    """Each of 500 submissions of a job that has to wait."""
    command = ["sbatch", "-Q", "-A", account, "-J", "probe", "-N", "200", "-t", "24:00:00", "--wrap", "true"]
    times = []
    for _ in range(JOBS):
        began = time.perf_counter()
        subprocess.run(command, check=True)
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.005)
    sh("scancel -n probe")
    return times


@contextmanager
def polling(command: str) -> Iterator[None]:
    loop = f"sleep $0; while :; do {command} >/dev/null; sleep {POLL_SECONDS}; done"
    starts = [(str(POLL_SECONDS * index / POLLERS), USERS[index % len(USERS)]) for index in range(POLLERS)]
    pollers = [
        subprocess.Popen(["sh", "-c", loop, delay], user=uid, group=uid, process_group=0) for delay, uid in starts
    ]
    try:
        time.sleep(2 * POLL_SECONDS)
        yield
    finally:
        for poller in pollers:
            os.killpg(poller.pid, signal.SIGKILL)
            poller.wait()


def crowd(binary: Path) -> None:
    chance = random.Random(1)
    with service(binary, "init --preset niagara"):
        # They leave 100 nodes idle, so that backfill has something to try every job against.
        for nodes in (1000, 400):
            sh(f"sbatch -Q -A rrg-root -N {nodes} -t 24:00:00 -o /dev/null --wrap 'sleep 3600'")
        rows = {"Nothing else waiting": submission_ms("rrg-root")}
        for uid in USERS:
            sizes = [f"-N {chance.randint(101, 1000)} -t {chance.randint(15, 1440)}" for _ in range(10)]
            sh("; ".join(f"sbatch -Q -A rrg-{uid} -a 1-100 {size} -D / --wrap true" for size in sizes), uid)
        waiting = len(sh("squeue -h -r -t PD -o %i").split())
        rows[f"{waiting:,} waiting"] = submission_ms("rrg-root")
        for command in ("squeue --me", "squeue"):
            with polling(command):
                rows[f"and {POLLERS} clients running `{command}` with {POLL_SECONDS} s pauses"] = submission_ms(
                    "rrg-root"
                )
    idle = statistics.mean(rows["Nothing else waiting"])
    print("| Queue | Median ms | Mean ms | 99th percentile ms | Mean, times idle |\n|---|--:|--:|--:|--:|")
    for label, times in rows.items():
        median, mean, tail = statistics.median(times), statistics.mean(times), statistics.quantiles(times, n=100)[98]
        print(f"| {label} | {median:.1f} | {mean:.1f} | {tail:.1f} | {mean / idle:.2f} |")


def main(arguments: list[str]) -> None:
    parts = {"scheduler": scheduler, "crowd": crowd}
    if arguments == ["-"]:
        return measure_slurm()
    if not arguments or any(name not in parts for name in arguments[1:]):
        sys.exit(__doc__)
    for name in arguments[1:] or parts:
        parts[name](Path(arguments[0]).resolve())
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

#!/usr/bin/env python3
"""Times telemetry, the waste scan and the monthly reports, and prints Markdown tables. It needs `duckdb`.

usage: support.py COREYEAR [samples] [reports] [collect]
"""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts import Site, Timing, duckdb, median, mib_on_disk

NODES = 1500
CLUSTER = f"""timezone = "UTC"
[[cluster]]
name = "lab"
node = [{{ names = "n[1-{NODES}]", cpus = 40, memory = "188G" }}]
partition = [{{ name = "main", nodes = "n[1-{NODES}]", default = true, whole_node = true }}]
"""
# Each node runs twelve jobs of two hours, each as busy as its number says, with noise.
GENERATE = f"""
COPY (SELECT 'n' || n AS node, strftime(TIMESTAMP '2026-09-01' + to_seconds(30 * t), '%Y-%m-%dT%H:%M:%S') AS time,
        30 AS seconds, round(hash(n * 12 + (t - 1) // 240) % 39 + random(), 2) AS cpus_busy,
        20000 + hash(n * 12 + (t - 1) // 240) % 90000 + floor(random() * 500)::INT AS memory_used_mib,
        192512 AS memory_total_mib, round(random() * 40, 2) AS load
      FROM range(1, 2881) times(t), range(1, {NODES + 1}) nodes(n) ORDER BY t, n) TO 'samples.csv';
COPY (SELECT n * 12 + k AS JobID, 'u' || n % 300 AS "User", 'g' || n % 60 AS Account, 'main' AS "Partition",
        'COMPLETED' AS State, strftime(TIMESTAMP '2026-09-01' + to_hours(2 * k), '%Y-%m-%dT%H:%M:%S') AS "Start",
        strftime(TIMESTAMP '2026-09-01' + to_hours(2 * k + 2), '%Y-%m-%dT%H:%M:%S') AS "End", 'n' || n AS NodeList,
        1 AS NNodes, 'cpu=40,mem=188G,node=1' AS AllocTRES
      FROM range(12) turns(k), range(1, {NODES + 1}) nodes(n)) TO 'jobs.psv' (DELIMITER '|', QUOTE '');
"""
PEER = """
COPY (FROM 'samples.csv') TO 'samples.parquet' (COMPRESSION zstd);
COPY (SELECT JobID, avg(cpus_busy) / 40 AS busy, max(memory_used_mib) AS memory
      FROM read_csv('jobs.psv', delim = '|') JOIN 'samples.parquet'
        ON node = NodeList AND time > "Start" AND time <= "End" GROUP BY 1) TO 'peer.csv';
"""


def samples(binary: str, scratch: Path) -> None:
    os.environ["COREYEAR_NOW"] = "2026-09-02T01:00:00Z"
    duckdb(GENERATE)
    site = Site(binary, scratch)

    def ours() -> Timing:
        shutil.rmtree(site.data, ignore_errors=True)
        site.run("init --timezone UTC")
        (site.data / "coreyear.toml").write_text(CLUSTER)
        lines = ("ingest jobs.psv", "ingest samples.csv", "efficiency --by job --from 2026-09-01 --output csv")
        steps = [site.run(line) for line in lines]
        return Timing(sum(step.seconds for step in steps), max(step.mib for step in steps))

    own, theirs = median(ours, 3, 20), median(lambda: duckdb(PEER), 3, 20)
    with site.output.open() as found, Path("peer.csv").open() as expected:
        busy = {row["job_id"]: float(row["cpu_efficiency"]) for row in csv.DictReader(found)}
        agree = sum(abs(busy.get(row["JobID"], 9) - float(row["busy"])) < 0.001 for row in csv.DictReader(expected))
    print("| | Seconds | kB for each node-day |\n|---|--:|--:|")
    print(f"| Coreyear | {own.seconds:.2f} | {mib_on_disk(site.data) * 2**20 / NODES / 1000:.0f} |")
    print(f"| DuckDB | {theirs.seconds:.2f} | {Path('samples.parquet').stat().st_size / NODES / 1000:.0f} |")
    print(f"\nPeak: {own.mib} and {theirs.mib} MiB. Jobs whose CPU use agrees: {agree} of {NODES * 12}")


def reports(binary: str, scratch: Path) -> None:
    os.environ["COREYEAR_NOW"] = "2026-01-01T00:00:00Z"
    site = Site(binary, scratch)
    site.run("demo --export export --seed 7 --users 1000 --jobs 1000000 --days 365")
    site.load_afresh("export")
    print("| Command | Seconds | Peak MiB |\n|---|--:|--:|")
    for line in ("efficiency --from 2025-12-01", "outreach scan", "report send --month 2025-11 --anyway"):
        timing = site.run(line)
        print(f"| `{line}` | {timing.seconds:.2f} | {timing.mib} |")


def collect(binary: str, scratch: Path) -> None:
    """At one sample a second, with the service away; the cost at the default of 30 s is a thirtieth."""
    os.environ.pop("COREYEAR_NOW", None)
    Path("token").write_text("none")
    line = f"collect --server http://127.0.0.1:1 --token-file token --spool {scratch}/spool --interval 1"
    process, seconds = subprocess.Popen([binary, *line.split()], stderr=subprocess.DEVNULL), 10
    time.sleep(seconds)
    process.terminate()
    usage = os.wait4(process.pid, 0)[2]
    spooled = sum(file.stat().st_size for file in (scratch / "spool").iterdir())
    each = 1000 * (usage.ru_utime + usage.ru_stime) / seconds
    print(f"{each:.1f} ms of CPU for each sample: {each / 300:.3f} % of a core at 30 s. Spooled: {spooled} bytes")


def main(arguments: list[str]) -> None:
    parts = {"samples": samples, "reports": reports, "collect": collect}
    if not arguments or any(name not in parts for name in arguments[1:]):
        sys.exit(__doc__)
    binary = str(Path(arguments[0]).resolve())
    for name in arguments[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            parts[name](binary, Path(scratch))
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

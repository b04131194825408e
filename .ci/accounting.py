"""Checks Coreyear against Slurm's recorded answers, and other people's tools against Coreyear.

usage: accounting.py COREYEAR SLURM-REFERENCE
"""

import csv
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

# Slurm's sums by month stopped at 1 March when this was recorded, which no dump shows.
# The same figures are checked below for the months that it had summed.
UNANSWERABLE = "cases/sreport-utilization-quarter.out"


def shell(line: str) -> str:
    return subprocess.check_output(["bash", "-euo", "pipefail", "-c", line], text=True)


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: {found!r} is not {expected!r}")
    print(f"ok: {what}")


def compare_recordings(binary: Path, reference: Path) -> None:
    recordings = [reference / "recorded", reference / "recorded-history"]
    done = subprocess.run([reference / "compare", binary, *recordings], capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr, sep="", end="")
    expect("cases that differ from Slurm", re.findall(r"^differs (\S+):", done.stdout, re.MULTILINE), [UNANSWERABLE])
    expect("the comparison ran to its end", "cases match Slurm" in done.stdout, True)


def check_tools(history: Path, manual: Path) -> None:
    shell(f"coreyear init --slurm-conf {history}/site/slurm.conf --timezone UTC; coreyear links bin")
    shell(f"coreyear ingest {history}/site/events.psv {history}/dumps/jobs.psv")
    with (history / "dumps/jobs.psv").open() as dump:
        rows = list(csv.DictReader(dump, delimiter="|"))
    runs = [row for row in rows if "." not in row["JobID"]]
    latest = {row["JobID"]: row for row in runs}.values()

    def cpu_seconds(jobs: list[dict[str, str]]) -> int:
        return sum(int(job["NCPUS"]) * int(job["ElapsedRaw"]) for job in jobs)

    summed = shell("sreport -t percent cluster utilization start=2025-01-01 end=2025-03-01")
    expect("the summed months", summed.split()[-7:-1], (history / UNANSWERABLE).read_text().split()[-7:-1])

    shell("slurm2sql jobs.db -- -a -S 2025-01-01")
    totals = sqlite3.connect("jobs.db").execute("SELECT count(*), sum(NCPUS * Elapsed) FROM allocations").fetchone()
    expect("slurm2sql", totals, (len(latest), cpu_seconds(list(latest))))

    # Job 1000002 used 14:28.94 of 2 x 767 s, and 4,492,247,040 bytes of 8,000 MiB.
    cells = shell("reportseff --parsable --format JobID,State,CPUEff,MemEff 1000002").splitlines()[1].split("|")
    expect("reportseff", cells, ["1000002", "FAILED", "56.6", "53.6"])

    shell("coreyear files --output csv > files.csv")
    query = manual.read_text().split("```sql\n-- DuckDB\n")[1].split("```")[0]
    by_user = duckdb.execute(query).fetchall()
    totals = (sum(row[1] for row in by_user), round(sum(row[2] for row in by_user) * 3600))
    expect("the manual's DuckDB query", totals, (len(runs), cpu_seconds(runs)))


def main() -> None:
    binary, reference = (Path(argument).resolve() for argument in sys.argv[1:])
    manual = Path(__file__).resolve().parent.parent / "docs/sql.md"
    compare_recordings(binary, reference)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ |= {"COREYEAR_DATA": f"{scratch}/data", "TZ": "UTC"}
        os.environ["PATH"] = f"{scratch}/bin:{binary.parent}:{os.environ['PATH']}"
        check_tools(reference / "recorded-history", manual)


if __name__ == "__main__":
    main()

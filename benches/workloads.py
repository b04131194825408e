"""Job records of several sizes and shapes. Each function writes its files into the current directory, and names them."""

import itertools
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from parts import TRACES, Site, duckdb, trace_name

EXPORT = Path("export.psv")
SLURM_CONF = """ClusterName=sample
PriorityType=priority/multifactor
PriorityWeightFairshare=100000
PriorityWeightAge=1000
NodeName=c[1-{nodes}] CPUs=32 RealMemory=128000
NodeName=g[1-{gpu_nodes}] CPUs=32 RealMemory=128000 Gres=gpu:a100_40gb:4
PartitionName=cpu Nodes=c[1-{nodes}] Default=YES
PartitionName=gpu Nodes=g[1-{gpu_nodes}]
"""
ARRAY_TASKS = 250_000
IMPORTS_A_DAY = 2

Workload = Callable[[Site, int], list[Path]]


def generated(site: Site, seed: int, jobs: int = 1_000_000, days: int = 365, users: int = 1000) -> list[Path]:
    site.run(f"demo --export {EXPORT} --seed {seed} --users {users} --jobs {jobs} --days {days}")
    return [EXPORT]


def rewritten(query: str) -> list[Path]:
    """`rows` is the export, with `raw` for the job's number and `step` for what follows it."""
    duckdb(f"""
        CREATE VIEW rows AS SELECT *, split_part(JobIDRaw, '.', 1)::INT AS raw,
            regexp_extract(JobIDRaw, '[.].*') AS step FROM read_csv('{EXPORT}', delim = '|', all_varchar = true);
        COPY (SELECT * EXCLUDE (raw, step) FROM ({query})) TO 'rewritten' (DELIMITER '|', QUOTE '', HEADER)""")
    return [Path("rewritten").replace(EXPORT)]


def one_busy_user(site: Site, seed: int) -> list[Path]:
    generated(site, seed)
    return rewritten("""SELECT * REPLACE (if(raw % 2 = 0 AND step = '', 'avocet', "User") AS "User",
        if(raw % 2 = 0, 'rrg-alder', Account) AS Account) FROM rows""")


def huge_arrays(site: Site, seed: int) -> list[Path]:
    """Each is submitted at once by one person, and its last task keeps the array's id."""
    generated(site, seed)
    return rewritten(f"""
        WITH tasks AS (SELECT *, (raw - 100001) % {ARRAY_TASKS} AS place FROM rows),
            arrays AS (SELECT raw - place AS id, min(Submit) AS sent FROM tasks GROUP BY 1)
        SELECT * EXCLUDE (place, id, sent) REPLACE (id || '_' || if(place = 0, {ARRAY_TASKS}, place) || step AS JobID,
            if(step = '', 'avocet', NULL) AS "User", 'rrg-alder' AS Account, if(step = '', 'sweep', JobName) AS JobName,
            if(step = '', sent, Submit) AS Submit) FROM tasks JOIN arrays ON id = raw - place ORDER BY raw, step""")


def many_steps(site: Site, seed: int) -> list[Path]:
    generated(site, seed, 10_000)
    return rewritten("""
        FROM rows UNION ALL
        SELECT rows.* REPLACE (replace(JobID, 'batch', n::TEXT) AS JobID, raw || '.' || n AS JobIDRaw)
        FROM rows, range(100000) numbers(n) WHERE JobIDRaw = '109500.batch' ORDER BY raw, step""")


def tiny_imports(site: Site, seed: int) -> list[Path]:
    days, files = 3 * 365, list[Path]()
    generated(site, seed, 50 * IMPORTS_A_DAY * days, days)
    with EXPORT.open() as export:
        heading = next(export)
        # Each job has three rows.
        while rows := list(itertools.islice(export, 150)):
            files.append(Path(f"export{len(files)}.psv"))
            files[-1].write_text(heading + "".join(rows))
    return files


def trace(path: Path, _site: Site, _seed: int) -> list[Path]:
    return [path]


def enrol(site: Site, people: list[str]) -> dict[str, str]:
    """Puts every user in the roster and gives every account an award. Returns tokens for these people and `staff`."""
    pi = "coalesce(nullif(split_part(account, '-', 2), ''), account)"
    sheets = {
        "members": f"""SELECT user_name AS username, CASE WHEN user_name = min({pi}) THEN 'faculty' ELSE 'graduate' END
            AS category, nullif(min({pi}), user_name) AS pi FROM jobs WHERE user_name IS NOT NULL GROUP BY 1
            UNION SELECT {pi}, 'faculty', NULL FROM jobs WHERE account NOT LIKE '%-%'""",
        "allocations": """SELECT account, CAST(min(start_time) AS DATE) AS start, '2040-01-01' AS "end", 100 AS core_years
            FROM jobs WHERE account IS NOT NULL GROUP BY 1""",
    }
    for command, query in sheets.items():
        Path("sheet.csv").write_text(site.text(f"sql --output csv {shlex.quote(query)}"))
        site.run(f"{command} import sheet.csv")
    site.edit_settings({"staff = []": 'staff = ["staff"]'})
    return {owner: site.text(f"tokens create bench --scope write --user {owner}") for owner in {"staff", *people}}


WORKLOADS: dict[str, Workload] = {
    "10k": partial(generated, jobs=10_000),
    "1m": generated,
    "10m": partial(generated, jobs=10_000_000, days=3650),
    "user": one_busy_user,
    "arrays": huge_arrays,
    "steps": many_steps,
    "associations": partial(generated, users=20_000),
    "imports": tiny_imports,
    **{trace_name(path): partial(trace, path) for path in TRACES},
}

"""Planted job records, and the mail that comes of them."""

import csv
import io
import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from expectations import expect, expect_in
from support_parts import PASSWORD, Letter, MailServer, Site, eventually

NOW = datetime(2026, 10, 6, 12, tzinfo=UTC)
CLUSTER = """
    [[cluster]]
    name = "lab"
    node = [
        { names = "c[1-8]", cpus = 32, memory = "128000M" },
        { names = "g1", cpus = 32, memory = "128000M", gpus = { a100 = 4 } },
    ]
    partition = [
        { name = "main", nodes = "c[1-6],g1", default = true },
        { name = "whole", nodes = "c[7-8]", whole_node = true },
    ]
"""
HOSTILE_JOB = '<img src=x onerror="a()">\r\nBcc: spy@example.net\r\n\r\n.\r\n<b>'
HOSTILE_PERSON = '<script>a()</script> "Q", <spy@example.net>\r\nBcc: spy@example.net'


@dataclass
class Plant:
    """Jobs that are all alike. The defaults use nearly all that they ask for."""

    name: str = "work"
    account: str = "def-oak"
    partition: str = "main"
    node: str = "c1"
    state: str = "COMPLETED"
    count: int = 3
    minutes: int = 600
    limit_minutes: int = 720
    cpus: int = 4
    busy: float | None = 3.8
    asked_mib: int = 16000
    used_mib: int | None = 12000
    gpu_percent: int | None = None


MEMORY = Plant(asked_mib=64000, used_mib=2048)
SERIAL = Plant(cpus=16, busy=1, asked_mib=4000, used_mib=3000)
GPU = Plant(node="g1", gpu_percent=0)
# Each with the rule that it breaks and what its digest must say.
GUILTY = {
    # 3 jobs x 10 h x (64000 / 4000 - 4 cores); 2 GiB x (1.25 + 0.75 / 3).
    "hoarder": (MEMORY, "memory", ["held 360 core-equivalent-hours", "#SBATCH --mem=3G"]),
    # 3 jobs x 10 h x 15 cores.
    "serial": (SERIAL, "serial", ["held 450 core-equivalent-hours", "--cpus-per-task=1"]),
    # 3 jobs x 10 h x 12 cores; 4 busy x 1.25.
    "slack": (Plant(cpus=16, busy=4), "low-cpu", ["held 360 core-equivalent-hours", "--cpus-per-task=5"]),
    # 3 jobs x 10 h x 24 cores.
    "roomy": (Plant(partition="whole", node="c7", cpus=32, busy=8), "idle-cores", ["held 720 core-equivalent-hours"]),
    "idler": (GPU, "idle-gpu", ["held 30", "GPU-hours"]),
    # 1 h x 1.5.
    "patient": (Plant(count=50, minutes=60, limit_minutes=4320), "time-limit", ["#SBATCH --time=01:30:00"]),
    "bursting": (Plant(state="OUT_OF_MEMORY", asked_mib=8192, used_mib=8192), "out-of-memory", ["--mem=16G"]),
}
INNOCENT = {
    "needs-it": replace(MEMORY, used_mib=40000),
    "in-share": replace(MEMORY, asked_mib=16000),
    "whole-node": replace(MEMORY, partition="whole", node="c8", cpus=32, busy=31),
    "unmeasured": replace(MEMORY, busy=None, used_mib=None),
    "parallel": replace(SERIAL, busy=15),
    "failed": replace(SERIAL, state="FAILED"),
    "cancelled": replace(SERIAL, state="CANCELLED"),
    "brief": replace(SERIAL, count=20, minutes=10, limit_minutes=30),
    "trainer": replace(GPU, gpu_percent=90),
    "punctual": Plant(count=10, minutes=60, limit_minutes=120),
    "unlucky": Plant(state="OUT_OF_MEMORY", count=2),
    "departed": SERIAL,
}


def at(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S")


def span(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 1440}-{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"


def plant(site: Site, plants: dict[str, Plant], more_roster: str = "") -> None:
    """One job of each a day, back from 30 September, as sacct prints them."""
    rows: list[dict[str, object]] = []
    for user, job in plants.items():
        for day in range(job.count):
            start, number = datetime(2026, 9, 30, 1, tzinfo=UTC) - timedelta(days=day), 1000 + len(rows)
            gpus = "" if job.gpu_percent is None else ",gres/gpu=1,gres/gpu:a100=1"
            row: dict[str, object] = {
                "JobID": number,
                "JobIDRaw": number,
                "User": user,
                "Account": job.account,
                "Partition": job.partition,
                "State": job.state,
                "Submit": at(start - timedelta(minutes=30)),
                "Start": at(start),
                "End": at(start + timedelta(minutes=job.minutes)),
                "Elapsed": span(job.minutes * 60),
                "Timelimit": span(job.limit_minutes * 60),
                "NNodes": 1,
                "NodeList": job.node,
                "NCPUS": job.cpus,
                "AllocTRES": f"cpu={job.cpus},mem={job.asked_mib}M,node=1{gpus}",
                "TotalCPU": "" if job.busy is None else span(job.busy * job.minutes * 60),
                "NTasks": "",
                "MaxRSS": "",
                "TRESUsageInTot": "",
                "JobName": job.name,
            }
            step = {
                "JobID": f"{number}.batch",
                "JobIDRaw": f"{number}.batch",
                "User": "",
                "NTasks": 1,
                "MaxRSS": "" if job.used_mib is None else f"{job.used_mib}M",
                "TRESUsageInTot": "" if job.gpu_percent is None else f"gres/gpuutil={job.gpu_percent}",
                "JobName": "batch",
            }
            rows += [row, row | step]
    lines = ["|".join(rows[0]), *("|".join(map(str, row.values())) for row in rows)]
    site.write("jobs.psv", "\n".join(lines) + "\n")
    site.write("roster.csv", f"username,name,pi,opened,closed\noak,Sample Oak,,2020-01-01,\n{more_roster}")
    site.env["COREYEAR_NOW"] = NOW.isoformat()
    site.run("coreyear members import roster.csv && coreyear ingest jobs.psv")


def plant_hostile(site: Site) -> None:
    """Only JSON can carry a line break in a job's name. It is 16 cores for 10 hours, with one of them busy."""
    start = int(datetime(2026, 9, 29, tzinfo=UTC).timestamp())
    held = [{"type": kind, "name": "", "count": count} for kind, count in [("cpu", 16), ("mem", 4000), ("node", 1)]]
    times = {"submission": start, "start": start, "end": start + 36000, "elapsed": 36000, "limit": 720}
    used = {"seconds": 36000, "microseconds": 0}
    job = {
        "job_id": 9000,
        "name": HOSTILE_JOB,
        "user": "mallory",
        "account": "def-oak",
        "partition": "main",
        "nodes": "c2",
        "allocation_nodes": 1,
        "state": {"current": ["COMPLETED"]},
        "time": times | {"total": used, "user": used},
        "tres": {"allocated": held, "requested": held},
        "steps": [],
    }
    site.write("hostile.json", json.dumps({"jobs": [job]}))
    quoted = HOSTILE_PERSON.replace('"', '""')
    site.write("hostile.csv", f'username,name,pi,opened\nmallory,"{quoted}",oak,2020-01-01\n')
    site.run("coreyear ingest hostile.json && coreyear members import hostile.csv")


def expect_no_injection(what: str, letter: Letter, user: str) -> None:
    headers = [address.addr_spec for address in letter.message["To"].addresses]
    found = (letter.recipients, headers, letter.message["Bcc"], letter.message["Cc"])
    expect(f"{what} goes to one person", found, ([f"{user}@example.org"], [f"{user}@example.org"], None, None))
    line = next((line for line in letter.body().splitlines() if '<img src=x onerror="a()">' in line), "")
    expect_in(f"{what} has the job's name as text, on one line", line, "Bcc: spy@example.net", "<b>")
    expect(
        f"{what} has no planted markup", [tag for tag in ["<img src=x", "<script"] if tag in letter.body("html")], []
    )


def check_digests(home: Path, stack: ExitStack) -> None:
    server = MailServer(home, stack)
    site = Site(home, stack, server.settings() + CLUSTER)
    plant(site, {user: case[0] for user, case in GUILTY.items()} | INNOCENT, "departed,,oak,2020-01-01,2026-10-01\n")
    plant_hostile(site)
    drafts = {row["user"]: row["rules"] for row in site.rows("outreach scan")}
    expect("the drafts", drafts, {user: case[1] for user, case in GUILTY.items()} | {"mallory": "serial"})
    site.run("coreyear outbox deliver")
    expect("a draft is not sent unasked", server.users(), [])
    site.run("coreyear outreach send --all && coreyear outbox deliver")
    expect("one digest for each planted case, and none for its twin", server.users(), sorted([*GUILTY, "mallory"]))
    for user, (_, rule, words) in GUILTY.items():
        expect_in(f"the digest about {rule}", server.to(user)[0].body(), *words)
    expect_no_injection("a digest with hostile names", server.to("mallory")[0], "mallory")
    site.env["COREYEAR_NOW"] = (NOW + timedelta(days=15)).isoformat()
    expect("the same jobs are not brought up after the cool-down", site.rows("outreach scan"), [])


def with_drafts(home: Path, stack: ExitStack, mail: str, users: list[str]) -> Site:
    site = Site(home, stack, mail + CLUSTER)
    plant(site, dict.fromkeys(users, SERIAL))
    site.run("coreyear outreach scan")
    return site


def deliver(site: Site, after_seconds: int) -> dict[str, str]:
    site.env["COREYEAR_NOW"] = (NOW + timedelta(seconds=after_seconds)).isoformat()
    site.attempt("coreyear outbox deliver")
    return {row["user"]: row["status"] for row in site.rows("outbox")}


def check_outbox(home: Path, stack: ExitStack) -> None:
    server = MailServer(home, stack)
    site = with_drafts(home / "refusals", stack, server.settings(), ["fine", "full", "gone"])
    (home / "password").write_text("wrong\n")
    site.attempt("coreyear outreach send --all")
    expect("a wrong password parks nothing", set(deliver(site, 3600).values()), {"waiting"})
    expect("and sends nothing", server.offered, [])
    (home / "password").write_text(f"{PASSWORD}\n")
    server.sign_in_reply = "554 5.7.1 Client host blocked"
    expect("nor does any other 5xx to our sign-in", set(deliver(site, 3900).values()), {"waiting"})
    server.sign_in_reply = None
    server.refusals = {"full@example.org": "452 4.2.2 Mailbox full", "gone@example.org": "550 5.1.1 No such user"}
    expect("4xx waits and 5xx is parked", deliver(site, 7200), {"fine": "sent", "full": "waiting", "gone": "parked"})
    server.refusals = {}
    expect("a retry waits its turn", deliver(site, 7230)["full"], "waiting")
    expect("4xx is retried", deliver(site, 10800), {"fine": "sent", "full": "sent", "gone": "parked"})
    expect("5xx is tried once", (server.users(), server.offered.count("gone@example.org")), (["fine", "full"], 1))

    server.letters.clear()
    site = with_drafts(home / "rate", stack, server.settings("per_minute = 2"), list("abcde"))
    site.run("coreyear outreach send --all")
    counts = []
    for seconds in [0, 59, 60, 119, 120]:
        deliver(site, seconds)
        counts.append(len(server.letters))
    expect("two a minute", (counts, server.users()), ([2, 2, 4, 4, 5], list("abcde")))

    server.letters.clear()
    server.stalls.set()
    site = with_drafts(home / "killed", stack, server.settings(), ["a", "b"])
    sender = site.start("coreyear outreach send --all", "send.log")
    first = eventually("the first message", server.users)[0]
    sender.kill()
    sender.wait()
    server.stalls.clear()
    statuses = [deliver(site, seconds) for seconds in [60, 7200]][-1]
    expect("kill -9 during DATA parks that message", statuses, {"a": "sent", "b": "sent"} | {first: "parked"})
    expect("and nothing arrives twice", server.users(), ["a", "b"])

    server.letters.clear()
    server.hangs_up.set()
    site = with_drafts(home / "cut", stack, server.settings(), ["a"])
    site.attempt("coreyear outreach send --all")
    server.hangs_up.clear()
    expect("a hang-up after DATA parks it too", (deliver(site, 7200), server.users()), ({"a": "parked"}, ["a"]))

    server.letters.clear()
    server.refusals = {"gone@example.org": "550 5.1.1 No such user"}
    site = Site(home / "lists", stack, server.settings() + CLUSTER)
    with closing(sqlite3.connect(next((site.home / "data").glob("*.db")))) as outbox, outbox:
        columns = "key, user, address, subject, body, created, due, next_try"
        for user, address in [("zoe", "zo\u00eb@example.org"), ("list", "a,gone,b")]:
            values = [user, user, address, "Subject", "Body", *[int(NOW.timestamp())] * 3]
            outbox.execute(f"INSERT INTO outbox ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
    expect("an address that needs SMTPUTF8 holds up nothing", deliver(site, 0), {"zoe": "parked", "list": "sent"})
    expect("one dead address keeps it from nobody else", server.users(), ["a", "b"])
    expect_in("and is named", site.run("coreyear outbox"), "not to gone@example.org")


def check_sendmail(home: Path, stack: ExitStack) -> None:
    mail = f'mail = {{ transport = "sendmail", sendmail = "{home}/sendmail", from = "help@example.org", '
    site = with_drafts(home, stack, mail + 'domain = "example.org" }', ["wren"])
    site.write("sendmail", "#!/bin/sh\ncat >/dev/null\nexit 75\n").chmod(0o755)
    site.attempt("coreyear outreach send wren")
    expect("a failure of sendmail is passing", deliver(site, 0), {"wren": "waiting"})
    site.write("sendmail", f'#!/bin/sh\necho "$@" >>{home}/arguments\ncat >>{home}/message\n')
    expect("sendmail is tried again", deliver(site, 60), {"wren": "sent"})
    expect("sendmail's arguments", site.read("arguments"), "-i -f help@example.org -- wren@example.org\n")
    letter = Letter.parse([], (home / "message").read_bytes())
    expect_in("sendmail's input", letter.body(), "held 450 core-equivalent-hours")


def check_monthly(home: Path, stack: ExitStack) -> None:
    server = MailServer(home, stack)
    site = Site(home, stack, 'access.staff = ["keeper"]' + server.settings() + CLUSTER)
    plants = {"wren": replace(SERIAL, count=30), "plover": Plant(account="def-birch", name="tides", count=30)}
    plant(site, plants, "birch,Sample Birch,,2020-01-01,\nwren,,oak,2020-01-01,\nplover,,birch,2020-01-01,\n")
    plant_hostile(site)
    site.run("coreyear report send --month 2026-09 && coreyear outbox deliver")
    expect("a report for each PI, and for the staff", server.users(), ["birch", "keeper", "oak"])
    # 30 x 10 h x 16 cores, with one more such job; and 30 x 10 h x 4 cores.
    for user, hours, own, others in [
        ("oak", ["4,960", "4,800"], ["wren", "spy"], ["birch", "plover", "tides"]),
        ("birch", ["1,200"], ["plover"], ["oak", "wren", "mallory", "spy"]),
        ("keeper", ["6,160"], ["oak", "birch"], []),
    ]:
        letter = server.to(user)[0]
        parts = {part.get_content_type(): part for part in letter.message.walk() if not part.is_multipart()}
        expect(f"the parts for {user}", sorted(parts), ["application/pdf", "text/csv", "text/html", "text/plain"])
        pdf = subprocess.check_output(["pdftotext", "-", "-"], input=parts["application/pdf"].get_content()).decode()
        table = parts["text/csv"].get_content()
        for kind, text in [("text", letter.body()), ("HTML", letter.body("html")), ("PDF", pdf)]:
            expect_in(f"the {kind} for {user}", text.lower(), *hours, *own)
        expect_in(f"the CSV for {user}", table, *own)
        expect(f"the CSV for {user} is square", len({len(row) for row in csv.reader(io.StringIO(table))}), 1)
        everything = f"{letter.subject}{letter.body()}{letter.body('html')}{pdf}{table}".lower()
        expect(f"{user} sees no other group", [name for name in others if name in everything], [])
    expect_no_injection("a report with hostile names", server.to("oak")[0], "oak")
    expect_in("the HTML shows the job's name", server.to("oak")[0].body("html"), "&lt;img src=x")
    site.run("coreyear report send --month 2026-09 && coreyear outbox deliver")
    expect("a second send sends nothing", len(server.letters), 3)


def check_held(home: Path, stack: ExitStack) -> None:
    server = MailServer(home, stack)
    for limit in ["1-00:00:00", "UNLIMITED"]:
        server.letters.clear()
        site = Site(home / limit[0], stack, 'access.staff = ["keeper"]' + server.settings() + CLUSTER)
        plant(site, {"wren": Plant(count=30)})
        header = "JobID|User|Account|Start|NCPUS|Timelimit|State|End|Elapsed"
        job = f"9500|wren|def-oak|2026-09-30T12:00:00|1|{limit}"
        site.write("running.psv", f"{header}\n{job}|RUNNING|Unknown|01:00:00\n")
        site.write("ended.psv", f"{header}\n{job}|COMPLETED|2026-09-30T22:00:00|10:00:00\n")
        held = site.attempt("coreyear ingest running.psv && coreyear report send --month 2026-09")
        site.run("coreyear outbox deliver")
        expect(f"a job last seen running, with the limit {limit}, holds the month", server.users(), [])
        expect_in("and the command says why", held.stderr, "last seen running")
        site.run("coreyear ingest ended.psv && coreyear report send --month 2026-09 && coreyear outbox deliver")
        expect("its end lets the reports go", server.users(), ["keeper", "oak"])

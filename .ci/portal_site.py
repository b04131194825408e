"""A scratch site for the service's checks: the sample site, two more groups, and an account for each role."""

import http.client
import itertools
import json
import os
import pwd
import re
import shlex
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

PEOPLE = {role: f"cyt_{role}" for role in ["user", "pi", "delegate", "other", "analyst", "staff"]}
HTML_NAME = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;</td></title>"
# The user's job, their PI's own, another group's, and the user's one with a hostile name.
OWN_JOB, PIS_JOB, THEIR_JOB, HTML_JOB = 90001, 90002, 90003, 90004
JOBS = [
    (OWN_JOB, "user", "pi", "usersecret"),
    (PIS_JOB, "pi", "pi", "pisecret"),
    (THEIR_JOB, "other", "other", "othersecret"),
    (HTML_JOB, "user", "pi", HTML_NAME),
]
failures: list[str] = []
T = TypeVar("T")


def expect(what: str, found: object, expected: object, *, quiet: bool = False) -> None:
    if found != expected:
        failures.append(f"{what}: {found!r} is not {expected!r}")
        if not os.environ.get("KEEP_GOING"):
            sys.exit(failures[-1])
        print(f"FAILED: {failures[-1]}", flush=True)
    elif not quiet:
        print(f"ok: {what}", flush=True)


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 30
    while not (found := look()):
        if time.monotonic() > deadline:
            sys.exit(f"{what} did not come within 30 s")
        time.sleep(0.05)
    return found


@contextmanager
def unix_accounts() -> Iterator[None]:
    with ExitStack() as made:
        for name in PEOPLE.values():
            if name not in {entry.pw_name for entry in pwd.getpwall()}:
                subprocess.run(["useradd", "--no-create-home", "--no-log-init", name], check=True)
                made.callback(subprocess.run, ["userdel", name], check=False)
        yield


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)


class Site:
    def __init__(self, data: Path) -> None:
        self.data, self.log, self.url = data, data.parent / "service.log", ""
        self.process: subprocess.Popen[bytes] | None = None
        self.tls: ssl.SSLContext | None = None
        self.secrets: set[str] = set()
        self.numbers = itertools.count(1)
        self.settings = (data / "coreyear.toml").read_text()

    def run(self, line: str, role: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs a command as root, or under a role's own account."""
        account = pwd.getpwnam(PEOPLE.get(role, "root"))
        home = self.data.parent / "homes" / account.pw_name
        if not home.exists():
            home.mkdir(parents=True, exist_ok=True)
            os.chown(home, account.pw_uid, account.pw_gid)
        environment = {"PATH": os.environ["PATH"], "TZ": "UTC", "HOME": str(home), "COREYEAR_DATA": str(self.data)}
        if "COREYEAR_SERVER" in variables:
            del environment["COREYEAR_DATA"]
            # A login node that has Slurm's own commands passes jobs to them, so only what we installed is in reach.
            environment["PATH"] = environment["PATH"].split(":")[0]
        done = subprocess.run(
            ["coreyear", *shlex.split(line)],
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            cwd=home,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=False,
        )
        self.secrets.update(re.findall(r"cy_[\w-]{43}", done.stdout))
        return done

    def do(self, line: str, role: str = "") -> str:
        done = self.run(line, role)
        if done.returncode:
            sys.exit(f"coreyear {line}: {done.stderr}")
        return done.stdout.strip()

    def rows(self, line: str) -> Any:
        return json.loads(self.do(f"--output json {line}"))

    def ask(
        self, path: str, headers: dict[str, str] | None = None, body: str | None = None, source: str = "127.0.0.1"
    ) -> Answer:
        """A GET, or with a body a POST. `source` is the loopback address that it comes from."""
        place, start = urlsplit(self.url).netloc, (source, 0)
        connection = (
            http.client.HTTPSConnection(place, timeout=60, source_address=start, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(place, timeout=60, source_address=start)
        )
        try:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode(errors="replace"))
        finally:
            connection.close()

    def post(self, path: str, headers: dict[str, str], **fields: object) -> Answer:
        return self.ask(path, headers | {"Content-Type": "application/x-www-form-urlencoded"}, urlencode(fields))

    def token(self, role: str, scope: str = "write") -> str:
        return self.do(f"tokens create check --scope {scope} --user {PEOPLE[role]}")

    def session(self, role: str) -> dict[str, str]:
        answer = self.post(urlsplit(self.do("login", role)).path, {})
        cookie = answer.headers["Set-Cookie"].split(";")[0]
        self.secrets.add(cookie.split("=")[1])
        return {"Cookie": cookie}

    def form_key(self, headers: dict[str, str], source: str = "127.0.0.1") -> str:
        return str(re.findall(r'name="_key" value="([^"]*)"', self.ask("/shares", headers, source=source).text)[0])

    def configure(self, more: str = "") -> None:
        (self.data / "coreyear.toml").write_text(f"{self.settings}\n{more}\n")

    def said(self, pattern: str, since: int) -> str:
        found = wait_for(f"{pattern!r} in the log", lambda: re.search(pattern, self.log.read_text()[since:]))
        return found.group()

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self.log.open("a") as log:
            since = len(self.log.read_text())
            command = ["coreyear", "--data", str(self.data), "serve", "--listen", "127.0.0.1:0"]
            self.process = process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            self.url = self.said(r"https?://127\.0\.0\.1:\d+(?=\.\n)", since)
            yield
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()
        expect("the exit status after SIGTERM", process.returncode, 0)
        expect("sockets left after SIGTERM", [path.name for path in self.data.iterdir() if path.is_socket()], [])

    def new_member(self, pi: str = "pi") -> str:
        name = f"member{next(self.numbers)}"
        opened = f"{datetime.now(UTC) - timedelta(days=70):%F}"
        self.do(f"members add {name} --category graduate --pi {PEOPLE[pi]} --opened {opened}")
        return name

    def new_draft(self, pi: str = "pi") -> str:
        """A draft that awaits approval, since its group has just grown."""
        self.new_member(pi)
        self.do(f"invoice draft --month {datetime.now(UTC):%Y-%m}")
        drafts = [row for row in self.rows(f"invoice list --pi {PEOPLE[pi]}") if row["kind"] == "invoice"]
        draft = next(row for row in drafts if row["invoice"].startswith("DRAFT"))
        if draft["status"] == "queried":
            self.do(f"invoice answer {draft['invoice']} 1 because")
        return str(draft["invoice"])

    def new_job(self) -> str:
        return self.do("sbatch --parsable --hold -p demo --mem 64M -t 1 -J waiting --wrap true", "user").split(";")[0]


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def sample_site(scratch: Path) -> Site:
    said = subprocess.check_output(
        ["coreyear", "demo", "--no-serve", "--jobs", "3000"], env=os.environ | {"TMPDIR": str(scratch)}, text=True
    )
    site = Site(Path(re.findall(r"COREYEAR_DATA=(\S+)", said)[-1]))
    access = f'staff = ["support", "{PEOPLE["staff"]}"]\nanalysts = ["{PEOPLE["analyst"]}"]'
    mail = '[mail]\ntransport = "folder"\nfrom = "rc@example.org"\nper_minute = 6000\nmonthly_reports = false\n'
    site.settings = re.sub(r'(?m)^staff = \["support"\]', access, site.settings).replace("\n[mail]\n", f"\n{mail}")
    site.configure()

    now = datetime.now(UTC).replace(microsecond=0)
    opened = f"{now - timedelta(days=70):%F}"
    for role, pi in [("pi", "pi"), ("other", "other"), ("user", "pi")]:
        name, account = PEOPLE[role], f"def-{PEOPLE[pi]}"
        kind = "faculty" if role == pi else f"graduate --pi {PEOPLE[pi]}"
        site.do(f"members add {name} --email {name}@example.org --opened {opened} --category {kind}")
        if role == pi:
            site.do(f"accounts add {account}")
        site.do(f"accounts add {account} --user {name}")
    site.do(f"delegates add {PEOPLE['delegate']} --pi {PEOPLE['pi']}")

    # Each job keeps one of its 16 cores busy for ten hours: once yesterday, and once more for last month's report.
    heading = "JobID|JobIDRaw|Cluster|JobName|User|Account|Partition|State|Submit|Start|End|Elapsed|Timelimit"
    jobs = [f"{heading}|NNodes|NCPUS|NodeList|ReqMem|AllocTRES|TotalCPU|WorkDir"]
    samples = ["time,seconds,node,job_id_raw,cpus_busy,memory_used_mib"]
    for offset, start in [(0, now - timedelta(days=1)), (100, now.replace(day=1) - timedelta(days=10))]:
        times = f"{start:%FT%T}|{start:%FT%T}|{start + timedelta(hours=10):%FT%T}|10:00:00|12:00:00"
        for number, role, pi, name in JOBS:
            job = number + offset
            jobs.append(
                f"{job}|{job}|sample|{name}|{PEOPLE[role]}|def-{PEOPLE[pi]}|cpu|COMPLETED|{times}|1|16|c1|16000M"
                f"|billing=16,cpu=16,mem=16000M,node=1|09:50:00|/scratch/{name}"
            )
            samples += [f"{int(start.timestamp()) + 120 * step},120,c1,{job},0.98,15000" for step in range(1, 301)]
    storage = ["owner,filesystem,bytes,bytes_quota"]
    storage += [f"{PEOPLE[role]},/{role}secret,5000000,9000000" for role in ["user", "other"]]
    for name, lines in [("more.psv", jobs), ("more.csv", samples), ("storage.csv", storage)]:
        (scratch / name).write_text("\n".join(lines) + "\n")
        site.do(f"ingest {scratch / name}")
    return site

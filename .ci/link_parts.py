"""Slurm's commands, ours and the service, for link.py. All of it runs inside the reference cluster."""

import difflib
import json
import pwd
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# An account that every Debian has, and that Slurm knows nothing of.
SERVICE = "daemon"
SYSTEM_PATH = "/usr/bin:/usr/sbin"
RECORDS = (
    "sacct -a -D -P --noconvert -S now-1hours -j {ids} -o JobID,JobIDRaw,JobName,User,Account,Partition,QOS,State,"
    "ExitCode,Submit,Eligible,Start,End,ElapsedRaw,NNodes,NCPUS,NodeList,ReqTRES,AllocTRES,Timelimit,TotalCPU,MaxRSS"
)

# Stands before each of Slurm's commands, to count what is asked of it and to make it hang or talk nonsense.
SPY = """#!/bin/sh
echo "${{COREYEAR_CALLS_SLURM:+service}} {name} $1" >> {scratch}/calls
[ ! -e {scratch}/{name}.hangs ] || sleep 600
[ ! -e {scratch}/{name}.babbles ] || exec echo something new
exec /usr/bin/{name} "$@"
"""


def comes_true(look: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not look():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True


def wait(what: str, look: Callable[[], object], seconds: float = 60) -> None:
    if not comes_true(look, seconds):
        sys.exit(f"never happened: {what}")


def eventually(what: str, look: Callable[[], object], seconds: float = 60) -> None:
    wait(what, look, seconds)
    print(f"ok: {what}")


def start(user: str, line: str, environment: dict[str, str], output: int) -> subprocess.Popen[str]:
    account, home = pwd.getpwnam(user), Path("/home") / user
    if not home.exists():
        home.mkdir()
        shutil.chown(home, user)
    return subprocess.Popen(
        ["bash", "-euo", "pipefail", "-c", line],
        env={"HOME": str(home), "USER": user, "TZ": "UTC", "LC_ALL": "C.UTF-8", **environment},
        cwd=home,
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=[],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        text=True,
    )


def run(user: str, line: str, environment: dict[str, str], fails: bool = False) -> str:
    """Gives what it printed, and what it complained of if it was meant to fail."""
    process = start(user, line, environment, subprocess.PIPE)
    output, errors = process.communicate(timeout=120)
    if (process.returncode != 0) != fails:
        sys.exit(f"{user}: `{line}` exited with {process.returncode}:\n{output}{errors}")
    return output + errors if fails else output


def slurm(line: str, user: str = "root") -> str:
    return run(user, line, {"PATH": SYSTEM_PATH})


def field(job: str, name: str) -> str:
    return slurm(f"squeue -h -t all -j {job} -O {name}:200").strip()


def state(job: str) -> str:
    return field(job, "State")


def wait_until_running(*jobs: str) -> None:
    wait(f"{jobs} run", lambda: all(state(job) == "RUNNING" for job in jobs))


def set_admin_level(level: str) -> None:
    slurm(f"sacctmgr -i add user {SERVICE} account=root || true")
    slurm(f"sacctmgr -i modify user {SERVICE} set adminlevel={level} || true")


class Site:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.data = scratch, Path("/home") / SERVICE / "data"
        self.environment = {"COREYEAR_DATA": str(self.data), "PATH": f"{scratch}/links:{scratch}/bin:{SYSTEM_PATH}"}
        self.service: subprocess.Popen[str] | None = None
        self.settings = ""
        self.jobs: list[str] = []
        (scratch / "spies").mkdir()
        for name in ["squeue", "sinfo", "sprio", "sacct", "scontrol", "sacctmgr"]:
            (scratch / "spies" / name).write_text(SPY.format(scratch=scratch, name=name))
            (scratch / "spies" / name).chmod(0o755)
        (scratch / "calls").touch()
        (scratch / "calls").chmod(0o666)
        (scratch / "log").touch()

    def ours(self, line: str, user: str = SERVICE, fails: bool = False) -> str:
        return run(user, line, self.environment, fails)

    def changes(self) -> list[dict[str, object]]:
        return list(json.loads(self.ours("coreyear slurm changes --output json")))

    def submit(self, user: str, options: str, script: str = "srun sleep 600") -> str:
        self.jobs.append(self.ours(f"sbatch --parsable -t 20 {options} --wrap '{script}'", user).strip())
        return self.jobs[-1]

    def configure(self, more: str = "", **values: str) -> None:
        """The settings that `init` wrote, with the first key of each name replaced, and `more` after them."""
        text = self.settings
        usual = {"bin": f"{self.scratch}/spies", "poll": "00:00:01", "defer_for": "00:00:10"}
        for key, value in (usual | values).items():
            written = value if value.isdigit() else f'"{value}"'
            text, count = re.subn(f"^{key} = .*$", f"{key} = {written}", text, count=1, flags=re.MULTILINE)
            if not count:
                sys.exit(f"init wrote no {key}")
        (self.data / "coreyear.toml").write_text(f"{text}\n{more}")
        if self.service:
            before = self.log().count("The settings were read again")
            self.service.send_signal(signal.SIGHUP)
            wait("the settings are read", lambda: self.log().count("The settings were read again") > before, 10)

    def log(self) -> str:
        return (self.scratch / "log").read_text()

    def serve(self) -> None:
        before = self.log().count("Serving")
        with (self.scratch / "log").open("a") as log:
            self.service = start(SERVICE, "exec coreyear serve --listen 127.0.0.1:0", self.environment, log.fileno())
        wait("the service starts", lambda: self.log().count("Serving") > before)
        # Unlike squeue, qsum does not turn to Slurm while the service has no answer.
        wait("it has seen the queue", lambda: self.ours("qsum 2>/dev/null || true"))

    def stop(self, how: signal.Signals) -> None:
        if self.service:
            self.service.send_signal(how)
            self.service.wait(60)
        self.service = None

    def calls(self, start: str) -> int:
        return sum(line.startswith(start) for line in (self.scratch / "calls").read_text().splitlines())

    def let_polls_pass(self, count: int) -> None:
        goal = self.calls("service sinfo") + count + 1
        wait(f"{count} polls", lambda: self.calls("service sinfo") >= goal)

    def clear(self) -> None:
        slurm("squeue -h -o %F | sort -u | xargs -r scancel")
        wait("the queue empties", lambda: not slurm("squeue -h"))

    def expect_same(self, what: str, line: str, user: str = "root", seconds: float = 15) -> None:
        if not comes_true(lambda: self.ours(line, user) == slurm(line, user), seconds):
            lines = (text.splitlines() for text in (slurm(line, user), self.ours(line, user)))
            sys.exit("\n".join([what, *difflib.unified_diff(next(lines), next(lines), "Slurm", "ours", lineterm="")]))
        print(f"ok: {what}")

    def expect_same_records(self, what: str) -> None:
        ids = ",".join(self.jobs)

        def has_all() -> bool:
            rows = [line.split("|") for line in slurm(f"sacct -a -nP -j {ids} -o JobID,End").splitlines()]
            return {re.split("[._]", job)[0] for job, _ in rows} == set(self.jobs) and all(
                end != "Unknown" for _, end in rows
            )

        wait("slurmdbd has the end of every job", has_all, 90)
        self.expect_same(what, RECORDS.format(ids=ids))
        # 20.11 aligns a heading otherwise.
        self.expect_same(f"{what}, by time too", "sacct -an -S now-1hours")

    def describe(self) -> None:
        queue = slurm("squeue -O JobID,UserName,State,Reason,EligibleTime,PriorityLong,RestartCnt; sprio; date")
        print(queue, self.log(), self.ours("coreyear slurm changes 2>&1 | tail -30 || true"), sep="\n")

"""The machine that manual.py's readers sit at. All of it runs inside the reference cluster."""

import json
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from link_parts import wait

OWNER = "coreyear"
DATA = Path("/var/lib/coreyear")
LINKS = Path("/opt/sample/bin")
PATH = "/usr/local/bin:/usr/bin:/usr/sbin"
# Where pages and their programs write. Each is emptied between pages.
SCRIBBLED = ["/var/lib", "/var/spool", "/var/backups", "/opt", "/srv", "/etc/coreyear"]


def merged(base: Any, change: Any) -> Any:
    """As a reader would edit the file, in which `[cluster.x]` belongs to the only `[[cluster]]`."""
    if isinstance(base, list) and isinstance(change, dict):
        return [merged(base[0], change)]
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: merged(base.get(key), value) for key, value in change.items()}
    return change


def toml(value: Any, between: str = ", ", around: str = "{{ {} }}") -> str:
    if isinstance(value, dict):
        return around.format(between.join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()))
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Machine:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.reader, self.path = scratch, "root", PATH
        self.started_by = "root"
        self.service: subprocess.Popen[str] | None = None
        (scratch / "log").touch()
        # Everything below changes system paths, which is safe only in the cluster's own mounts.
        if not Path("/run/fake").exists():
            sys.exit("this is not the reference cluster")
        subprocess.run(["cp", "-a", "/etc", scratch / "etc"], check=True)
        subprocess.run(["mount", "--bind", scratch / "etc", "/etc"], check=True)
        subprocess.run(["mount", "--bind", scratch / "bin", "/usr/local/bin"], check=True)
        shutil.rmtree("/etc/coreyear", ignore_errors=True)
        for place in SCRIBBLED:
            Path(place).mkdir(exist_ok=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", place], check=True)

    def home(self, user: str) -> Path:
        home = Path("/srv") / user
        home.mkdir(exist_ok=True)
        shutil.chown(home, user)
        return home

    def start(self, user: str, line: str, output: int) -> subprocess.Popen[str]:
        account, home = pwd.getpwnam(user), self.home(user)
        return subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", line],
            env={"HOME": str(home), "USER": user, "PATH": self.path, "TZ": "UTC", "LC_ALL": "C.UTF-8"},
            cwd=home,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, user: str, line: str, status: int = 0) -> str:
        process = self.start(user, line, subprocess.PIPE)
        output, _ = process.communicate(timeout=300)
        if process.returncode != status:
            sys.exit(f"{user}: `{line}` exited with {process.returncode}, not {status}:\n{output}")
        return output

    def type_in(self, command: str, status: int) -> None:
        """Each command has a shell of its own, so the variables that one sets are carried to the next."""
        assigned = re.fullmatch(r"(?:export )?(\w+)=(\S+|\$\(.*\))", command)
        keep = f"declare -p {assigned[1]} >> ~/.variables" if assigned else ""
        self.run(self.reader, f"touch ~/.variables; . ~/.variables\n{command}\n{keep}", status)

    def save(self, name: str, text: str | bytes) -> None:
        path = self.home(self.reader) / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)

    def configure(self, change: str, data: Path = DATA) -> None:
        settings = data / "coreyear.toml"
        settings.write_text(toml(merged(tomllib.loads(settings.read_text()), tomllib.loads(change)), "\n", "{}\n"))
        self.run(OWNER, f"coreyear --data {data} clusters list")

    def try_settings(self, change: str) -> None:
        """They name hosts such as a mail server, so they go into a directory that no service reads."""
        data = self.home(OWNER) / "tried"
        self.run(OWNER, f"rm -rf {data}; coreyear --data {data} init")
        self.configure(change, data)

    def log(self) -> str:
        return (self.scratch / "log").read_text()

    def await_line(self, words: str, before: int) -> None:
        def has_said() -> bool:
            if self.service is None or self.service.poll() is not None:
                sys.exit(f"the service ended before it said {words!r}")
            return self.log().count(words) > before

        wait(f"the service says {words!r}", has_said)

    def serve(self, user: str, line: str) -> None:
        self.stop()
        before, self.started_by = self.log().count("Serving"), user
        with (self.scratch / "log").open("a") as log:
            self.service = self.start(user, f"exec {line} --listen 127.0.0.1:8642", log.fileno())
        self.await_line("Serving", before)

    def unit(self, key: str) -> str:
        """With the change that docs/install.md makes for programs in /usr/local/bin."""
        unit = (self.scratch / "packaging/coreyear.service").read_text()
        return str(re.findall(f"^{key}=(.*)$", unit, re.MULTILINE)[0]).replace("/usr/bin/", "/usr/local/bin/")

    def start_unit(self) -> None:
        self.serve("root", self.unit("ExecStart"))

    def reload_unit(self) -> None:
        before = self.log().count("The settings were read again")
        self.run("root", f"MAINPID={self.service and self.service.pid}; {self.unit('ExecReload')}")
        self.await_line("The settings were read again", before)

    def stop(self) -> None:
        if self.service:
            self.service.send_signal(signal.SIGTERM)
            self.service.wait(120)
        self.service = None

    def clean(self) -> None:
        # Jobs outlive the service, and would write into the next page's site.
        if self.service and "The queue runs" in self.log():
            self.run(self.started_by, "coreyear squeue -h -o %i | xargs -r coreyear scancel")
            wait("the jobs end", lambda: not self.run(self.started_by, "coreyear squeue -h"))
        self.stop()
        self.path = PATH
        subprocess.run(["find", *SCRIBBLED, "-mindepth", "1", "-delete"], check=True)
        (self.scratch / "log").write_text("")

"""What every benchmark uses: timing a process, a data directory, and its service."""

import http.client
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SHARED = Path(__file__).resolve().parents[2] / "shared"
TRACES = sorted((SHARED / "samples/swf").glob("*.gz"))
RATES = """
[[billing.rate]]
per = "core-equivalent-hour"
price = "0.02"
[[billing.rate]]
per = "gpu-hour"
price = "0.90"
"""


class Timing(NamedTuple):
    seconds: float
    mib: int


def once(command: list[str], output: Path, environment: dict[str, str] | None = None) -> Timing:
    errors = output.with_name("errors")
    with output.open("wb") as out, errors.open("wb") as err:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{' '.join(command)} failed: {errors.read_text()[-2000:]}")
    return Timing(seconds, usage.ru_maxrss // 1024)


def median(run: Callable[[], Timing], most_runs: int = 21, budget_seconds: float = 10) -> Timing:
    """Repeats a run until it has had its turns or used up its time."""
    timings = [run()]
    while len(timings) < most_runs and sum(timing.seconds for timing in timings) < budget_seconds:
        timings.append(run())
    return Timing(statistics.median(timing.seconds for timing in timings), max(timing.mib for timing in timings))


def duckdb(sql: str) -> Timing:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    Path("peer.sql").write_text(sql)
    return once(
        [sys.executable, "-c", "import duckdb; duckdb.execute(open('peer.sql').read()).fetchall()"], Path("theirs")
    )


def mib_on_disk(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file()) // 2**20


def trace_name(trace: Path) -> str:
    return trace.name.rsplit("-", 3)[0]


class Service:
    def __init__(self, binary: str, port: int, pid: int) -> None:
        self.binary, self.port, self.process = binary, port, Path(f"/proc/{pid}")

    def status(self, token: str, path: str, body: str | None = None) -> str:
        """The status of a GET, or of a POST of the body, or the kind of failure."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.read()
            return str(response.status)
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__
        finally:
            connection.close()

    def ask(self, token: str, path: str, body: str | None = None) -> Timing:
        began = time.perf_counter()
        if (status := self.status(token, path, body)) != "200":
            sys.exit(f"{path} gave {status}")
        return Timing(time.perf_counter() - began, self.peak_mib())

    def command(self, token: str, line: str) -> tuple[list[str], dict[str, str]]:
        """Its words and its environment. They name no directory, which would be opened in the service's place."""
        server = {"COREYEAR_SERVER": f"http://127.0.0.1:{self.port}", "COREYEAR_TOKEN": token}
        return [self.binary, *shlex.split(line)], server

    def run(self, token: str, line: str) -> Timing:
        words, environment = self.command(token, line)
        return Timing(once(words, Path("served"), environment).seconds, self.peak_mib())

    def exit_status(self, token: str, line: str) -> int:
        words, environment = self.command(token, line)
        null = subprocess.DEVNULL
        return subprocess.run(words, env=environment, stdout=null, stderr=null, check=False).returncode

    def cpu_ticks(self) -> int:
        return sum(map(int, (self.process / "stat").read_text().rpartition(")")[2].split()[11:13]))

    def wait_until_quiet(self) -> None:
        """Every timer runs at the start."""
        for _ in range(240):
            before = self.cpu_ticks()
            time.sleep(0.5)
            if self.cpu_ticks() - before < 5:
                return

    def peak_mib(self) -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", (self.process / "status").read_text())[0]) // 1024

    def forget_peak(self) -> None:
        (self.process / "clear_refs").write_text("5")


class Site:
    def __init__(self, binary: str, scratch: Path) -> None:
        self.data, self.output = scratch / "data", scratch / "ours"
        self.binary, self.command = binary, [binary, "--data", str(self.data)]

    def run(self, line: str) -> Timing:
        return once([*self.command, *shlex.split(line)], self.output)

    def text(self, line: str) -> str:
        self.run(line)
        return self.output.read_text().strip()

    def edit_settings(self, changes: dict[str, str], more: str = "") -> None:
        settings = self.data / "coreyear.toml"
        text = settings.read_text()
        for old, new in changes.items():
            if old not in text:
                sys.exit(f"the settings have no `{old}`")
            text = text.replace(old, new)
        settings.write_text(text + more)

    def start_billing(self, day: str) -> None:
        self.edit_settings({'# start = "2026-09-01"': f'start = "{day}"'}, RATES)

    def load_afresh(self, export: str | Path, init: str = "") -> Timing:
        shutil.rmtree(self.data, ignore_errors=True)
        self.run(f"init --timezone UTC {init}")
        return self.run(f"ingest {export}")

    def run_cold(self, line: str) -> Timing:
        """With no sums kept."""
        shutil.rmtree(self.data / "cache", ignore_errors=True)
        return self.run(line)

    def first_and_later(self, line: str) -> tuple[Timing, Timing]:
        return self.run_cold(line), median(lambda: self.run(line))

    @contextmanager
    def serving(self) -> Iterator[Service]:
        log = self.output.with_name("serve.log")
        command = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                while not (found := re.search(r"127\.0\.0\.1:(\d+)\.\n", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.05)
                service = Service(self.binary, int(found[1]), process.pid)
                if service.exit_status("wrong", "usage") == 0:
                    sys.exit("a command with a wrong token succeeded, so it did not go through the service")
                service.wait_until_quiet()
                yield service
            finally:
                process.terminate()

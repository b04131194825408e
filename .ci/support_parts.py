"""A site, its service and an SMTP server, for support.py. Every server is on loopback."""

import asyncio
import email
import email.policy
import json
import logging
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from email.message import EmailMessage
from pathlib import Path
from typing import Any, TypeVar

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

T = TypeVar("T")
PASSWORD = "a made-up password"


def eventually(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 60
    while not (found := look()):
        if time.monotonic() > deadline:
            sys.exit(f"{what} never happened")
        time.sleep(0.2)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Site:
    def __init__(self, home: Path, stack: ExitStack, settings: str) -> None:
        home.mkdir(exist_ok=True)
        self.home, self.stack = home, stack
        path = f"{home}/bin:{os.environ['PATH']}"
        self.env = {"COREYEAR_DATA": f"{home}/data", "HOME": str(home), "PATH": path, "TZ": "UTC"}
        self.run("coreyear init --timezone UTC && coreyear links bin")
        self.write("data/coreyear.toml", f'timezone = "UTC"\n{settings}')

    def write(self, name: str, text: str) -> Path:
        (self.home / name).write_text(text)
        return self.home / name

    def read(self, name: str) -> str:
        return (self.home / name).read_text()

    def attempt(self, line: str) -> subprocess.CompletedProcess[str]:
        command = ["bash", "-euo", "pipefail", "-c", line]
        return subprocess.run(
            command, cwd=self.home, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )

    def run(self, line: str) -> str:
        done = self.attempt(line)
        if done.returncode:
            sys.exit(f"`{line}` ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def rows(self, arguments: str) -> list[dict[str, Any]]:
        return list(json.loads(self.run(f"coreyear --output json {arguments}")))

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.rows(f'sql "{query}"')]

    def start(self, line: str, log: str) -> subprocess.Popen[bytes]:
        with (self.home / log).open("w") as file:
            process = subprocess.Popen(
                line.split(), cwd=self.home, env=self.env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self.stack.callback(stop, process)
        return process

    def serve(self, port: int = 0) -> tuple[subprocess.Popen[bytes], int]:
        process = self.start(f"coreyear serve --listen 127.0.0.1:{port}", "serve.log")

        def address() -> re.Match[str] | None:
            log = self.read("serve.log")
            if process.poll() is not None:
                sys.exit(f"the service ended:\n{log}")
            return re.search(r"127\.0\.0\.1:(\d+)\D", log) if "Serving" in log else None

        port = int(eventually("the service's start", address)[1])
        # Jobs outlive the service.
        self.stack.callback(self.attempt, "squeue -h -o %i | xargs -r scancel")
        return process, port


@dataclass
class Letter:
    recipients: list[str]
    message: EmailMessage
    arrived: float

    @classmethod
    def parse(cls, recipients: list[str], content: bytes) -> "Letter":
        return cls(recipients, email.message_from_bytes(content, policy=email.policy.default), time.time())

    @property
    def subject(self) -> str:
        return str(self.message["Subject"])

    def body(self, kind: str = "plain") -> str:
        part = self.message.get_body((kind,))
        return str(part.get_content()).replace("\r\n", "\n") if part else ""


class MailServer:
    """Takes mail only after STARTTLS and AUTH."""

    def __init__(self, home: Path, stack: ExitStack) -> None:
        self.home, self.port = home, free_port()
        self.letters: list[Letter] = []
        self.offered: list[str] = []
        self.refusals: dict[str, str] = {}
        self.stalls, self.hangs_up = threading.Event(), threading.Event()
        self.sign_in_reply: str | None = None
        (home / "password").write_text(f"{PASSWORD}\n")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for line in [
            f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
            (
                f"{new} -subj /CN=smtp -keyout smtp.key -out smtp.pem -CA ca.pem -CAkey ca.key"
                " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
            ),
        ]:
            subprocess.run(line.split(), cwd=home, capture_output=True, check=True)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(home / "smtp.pem", home / "smtp.key")
        logging.getLogger("mail.log").setLevel(logging.CRITICAL)
        controller = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            tls_context=tls,
            require_starttls=True,
            auth_required=True,
            enable_SMTPUTF8=False,
            authenticator=self.sign_in,
        )
        controller.start()
        stack.callback(controller.stop)

    def settings(self, more: str = "") -> str:
        return f"""
            [mail]
            transport = "smtp"
            host = "127.0.0.1"
            port = {self.port}
            from = "Research Computing <help@example.org>"
            domain = "example.org"
            username = "coreyear"
            password_file = "{self.home}/password"
            ca_file = "{self.home}/ca.pem"
            monthly_reports = false
            {more}
        """

    def sign_in(self, _server: Any, _session: Any, _envelope: Any, _mechanism: str, given: Any) -> Any:
        if self.sign_in_reply:
            return AuthResult(success=False, handled=False, message=self.sign_in_reply)
        return AuthResult(success=(given.login, given.password) == (b"coreyear", PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, _server: Any, _session: Any, envelope: Any, address: str, _options: Any) -> str:
        self.offered.append(address)
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: Any, _session: Any, envelope: Any) -> str:
        self.letters.append(Letter.parse(envelope.rcpt_tos, envelope.original_content))
        if self.hangs_up.is_set():
            server.transport.abort()
        while self.stalls.is_set():
            await asyncio.sleep(0.05)
        return "250 OK"

    def users(self) -> list[str]:
        return sorted(address.removesuffix("@example.org") for letter in self.letters for address in letter.recipients)

    def to(self, user: str) -> list[Letter]:
        return [letter for letter in self.letters if f"{user}@example.org" in letter.recipients]

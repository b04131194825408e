"""Runs the commands that README.md and docs/ show, and checks their links and settings.

usage: manual.py COREYEAR SLURM-REFERENCE [PAGE...]

It runs as root, inside the reference cluster, whose namespaces make the manual's users, paths and port safe to use.
Each page starts from a clean machine and has a reader, and is gone through in order:

  ```sh                 Each line must exit with 0, or with N if it ends in `# exits with N`.
  ```toml coreyear.toml Is merged into the site's settings.
  ```toml               Must be valid once merged, and is then taken back.
  ```KIND NAME          Is saved under that name.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import manual_sites as sites
from manual_machine import OWNER, Machine
from manual_pages import Block, blocks, check_links, check_mentions, commands, pages
from reference_cluster import run_inside

# What cannot be run here, and why. Any other command that cannot run fails the check.
NOT_RUN = {
    r"cargo run -- demo": "it is already built; `coreyear demo` makes the sample site that these pages use",
    r"cargo test": "CI runs it",
    r"cargo install .*": ".ci/install checks installing, with debug builds",
    r"packaging/debian": ".ci/install runs it",
    r"sudo apt install \./target/debian/\S+": ".ci/install unpacks the package instead",
    r"benches/\w+\.py\b.*": "benchmarks need a release build and an idle machine",
}

# There is no systemd here, so the unit's own ExecStart and ExecReload are run in its place.
SYSTEMCTL: dict[str, Callable[[Machine], None]] = {
    "sudo systemctl enable --now coreyear": Machine.start_unit,
    "sudo systemctl restart coreyear": Machine.start_unit,
    "sudo systemctl reload coreyear": Machine.reload_unit,
}

# Who reads a page, or from a heading on, and what they find. Any other page is read by the sample site's owner.
Start = tuple[str, Callable[[Machine], None]]
READERS: dict[str, Start] = {
    "README.md": ("alice", sites.nothing),
    "install.md": ("support", sites.nothing),
    "exports.md": ("root", sites.nothing),
    "slurm.md": ("support", sites.installed),
    "steering.md": ("support", sites.joined),
    "queue.md": ("alice", sites.nothing),
    "queue.md#for-several-users": ("support", sites.installed),
    "service.md": ("support", sites.sample),
    "login-nodes.md": ("support", sites.with_certificate),
    "login-nodes.md#on-each-login-node": ("support", sites.login_node),
    "telemetry.md": ("support", sites.served_over_tls),
    "loading.md": (OWNER, sites.with_old_logs),
    "storage.md": (OWNER, sites.with_quotas),
    "replay.md": (OWNER, sites.with_trace),
    "waiting.md": ("avocet", sites.with_waiting_job),
    "jobs.md": ("avocet", sites.served),
    "portal.md": ("avocet", sites.served),
    "group.md": ("birch", sites.with_drafts),
    "outreach.md": ("support", sites.served),
}


def run_command(machine: Machine, command: str, status: int) -> None:
    if reason := next((reason for pattern, reason in NOT_RUN.items() if re.fullmatch(pattern, command)), None):
        print(f"not run: {command}: {reason}")
        return
    if command in SYSTEMCTL:
        SYSTEMCTL[command](machine)
    elif command == "coreyear serve &":
        machine.serve(machine.reader, "coreyear serve")
    else:
        machine.type_in(command, status)
    print(f"ok: {machine.reader}$ {command}")


def follow(machine: Machine, block: Block) -> None:
    if block.kind == "sh":
        for command, status in commands(block):
            run_command(machine, command, status)
    elif block.name == "coreyear.toml":
        machine.configure(block.text)
    elif block.name:
        machine.save(block.name, block.text)
    elif block.kind == "toml":
        machine.try_settings(block.text)
    elif block.kind not in ["", "sql"]:
        sys.exit(f"nothing checks a block of {block.kind!r}; write commands as sh")


def read(machine: Machine, page: Path) -> None:
    start, current = READERS.get(page.name, (OWNER, sites.sample)), None
    for block in blocks(page):
        start = READERS.get(f"{page.name}#{block.anchor}", start)
        if start != current:
            current, machine.reader = start, start[0]
            start[1](machine)
        follow(machine, block)
    machine.clean()


def inside(scratch: Path, names: list[str]) -> None:
    machine = Machine(scratch)
    sites.prepare(machine)
    chosen = [page for page in pages(scratch) if not names or page.name in names]
    check_mentions(chosen)
    for page in chosen:
        print(f"== {page.name}")
        try:
            read(machine, page)
        except BaseException:
            print(f"{page.name} cannot be followed. The service's log:\n{machine.log()}")
            raise


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        return inside(Path(sys.argv[2]), sys.argv[3:])
    project = Path(__file__).resolve().parent.parent
    names = {page.name for page in pages(project)}
    if len(sys.argv) < 3 or not {*sys.argv[3:], *(key.split("#")[0] for key in READERS)} <= names:
        sys.exit(f"{__doc__}\nThe pages, in READERS too, must be among {', '.join(sorted(names))}.")
    check_links(project)
    run_inside("manual.py", sys.argv[3:])


if __name__ == "__main__":
    main()

"""Checks the service against real accounts, Chromium, MUNGE, TLS and schemathesis. Run it as root.

usage: portal.py COREYEAR [SCREENSHOT-DIRECTORY]

It stops at the first failure, unless $KEEP_GOING is set. It makes accounts named cyt_*, and removes them at the end.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import portal_guards as guards
import portal_people as people
from portal_browser import check_browser
from portal_roles import check_roles
from portal_site import Site, expect, failures, sample_site, unix_accounts


def check_schema(site: Site) -> None:
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{site.url}/api/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {site.token('staff')}", "--no-color", "--workers", "2"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "5", "--seed", "1", "--generation-database", "none"]
    # Free text, such as SQL or a date, cannot be made valid from its schema.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    # It might revoke its own token.
    command += ["--exclude-path-regex", "/revoke$"]
    done = subprocess.run(command, cwd=site.data.parent, capture_output=True, text=True, check=False)
    print(done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1])
    expect("schemathesis", done.returncode, 0)


def install(binary: Path, directory: Path) -> None:
    """Puts the programs where every account can run them."""
    directory.mkdir()
    for name in ["coreyear", "coreyear-queue", "coreyear-launcher"]:
        try:
            (directory / name).hardlink_to(binary.with_name(name))
        except OSError:
            shutil.copy(binary.with_name(name), directory)
    (directory / "munge").symlink_to(shutil.which("munge") or "/usr/bin/munge")
    os.environ["PATH"] = f"{directory}:{os.environ['PATH']}"


def main() -> None:
    if len(sys.argv) not in (2, 3) or os.geteuid() != 0:
        sys.exit(__doc__)
    binary, screenshots = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve() if sys.argv[2:] else None
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as name, unix_accounts():
        scratch = Path(name)
        scratch.chmod(0o755)
        install(binary, scratch / "bin")
        site = sample_site(scratch)
        with site.serving():
            guards.check_private(site)
            check_browser(site, screenshots)
            check_roles(site)
            guards.check_forms(site)
            guards.check_credentials(site)
            people.check_closing(site)
            people.check_joining(site)
            people.check_dropping(site)
            people.check_delegates(site)
            people.check_unknown(site)
            guards.check_mail(site)
            guards.check_stuck_mail(site)
            guards.check_proxy(site)
            guards.check_health(site)
            check_schema(site)
            guards.check_limits(site)
        guards.check_tls(site)
        guards.check_secrets(site)
        guards.check_demo(scratch)
    if failures:
        sys.exit(f"{len(failures)} expectations failed")


if __name__ == "__main__":
    main()

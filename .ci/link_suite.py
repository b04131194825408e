"""Runs a command with the Slurm of another Debian suite in place of this machine's. It installs nothing.

usage: link_suite.py SUITE COMMAND...

It runs as root, where the reference cluster has run before. The packages are unpacked over /usr for that command alone.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ["slurmctld", "slurmd", "slurmdbd", "slurm-client", "slurm-wlm-basic-plugins"]
# The plugins of this machine's version must not show through.
COVER = """
plugins=$(cd "$0"; echo usr/lib/*/slurm-wlm)
mount -t overlay -o "lowerdir=$0/usr:/usr" overlay /usr
mount --bind "$0/$plugins" "/$plugins"
exec "$@"
"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def unpack(suite: str, scratch: Path) -> Path:
    mirror = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
    (scratch / "sources.list").write_text(f"deb {mirror} {suite} main\n")
    for name in ["lists/partial", "archives/partial", "root"]:
        (scratch / name).mkdir(parents=True)
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": ""}
    own = [f"-oDir::{key}={scratch / name}" for key, name in places.items()]
    apt = ["apt-get", "-qq", "-oDebug::NoLocking=1", *own]
    output(*apt, "update")
    # Older suites have this plugin among the basic ones.
    plugin = output("apt-cache", *own, "madison", "slurm-wlm-mysql-plugin").split()[:1]
    wanted = [f"{name}/{suite}" for name in PACKAGES + plugin]
    output(*apt, "install", "--download-only", "--allow-downgrades", "--no-install-recommends", "-t", suite, *wanted)
    for archive in (scratch / "archives").glob("*.deb"):
        output("dpkg", "--extract", archive, scratch / "root")
    return scratch / "root"


def main() -> None:
    if len(sys.argv) < 3 or os.geteuid() != 0:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        root = unpack(sys.argv[1], Path(directory))
        done = subprocess.run(["unshare", "--mount", "bash", "-ec", COVER, str(root), *sys.argv[2:]], check=False)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()

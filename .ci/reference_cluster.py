"""Runs one of these scripts inside a reference cluster of its own."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn


def run_inside(script: str, arguments: list[str], site_hooks: str = "") -> NoReturn:
    """Takes COREYEAR and SLURM-REFERENCE from the command line, and runs `script --inside SCRATCH ARGUMENTS`."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    binary, cluster = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve() / "cluster"
    project = Path(__file__).resolve().parent.parent
    with tempfile.TemporaryDirectory() as directory:
        # The cluster has a /home of its own, and its users cannot enter root's.
        scratch = Path(directory)
        scratch.chmod(0o755)
        (scratch / "bin").mkdir()
        for name in ["coreyear", "coreyear-queue", "coreyear-launcher"]:
            shutil.copy(binary.with_name(name), scratch / "bin")
        for name in ["docs", "packaging", ".ci"]:
            shutil.copytree(project / name, scratch / name)
        shutil.copy(project / "README.md", scratch)
        os.environ["SLURM_REFERENCE_DIR"] = f"{scratch}/cluster"
        if site_hooks:
            (scratch / "site.sh").write_text(site_hooks)
            os.environ["SLURM_REFERENCE_SITE"] = f"{scratch}/site.sh"
        try:
            subprocess.run([cluster, "up"], check=True)
            inside = ["python3", "-u", f".ci/{script}", "--inside", directory, *arguments]
            status = subprocess.run([cluster, "exec", *inside], cwd=scratch, check=False).returncode
        finally:
            subprocess.run([cluster, "down"], check=True)
    sys.exit(status)

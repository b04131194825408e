"""Checks the link to Slurm against the reference cluster, which it starts and removes.

usage: link.py COREYEAR SLURM-REFERENCE [CHECK...]

It runs as root. With no CHECK named, it runs them all. The set-up always runs.
"""

import subprocess
import sys
import time
from pathlib import Path

from link_observe import check_faults, check_limits, check_private_data, check_snapshot, check_workload, set_up
from link_parts import Site
from link_steer import check_budget, check_core_cap, check_gpu_nodes, check_idle_gpus, check_priorities
from reference_cluster import run_inside

CHECKS = {
    "snapshot": check_snapshot,
    "workload": check_workload,
    "priorities": check_priorities,
    "cap": check_core_cap,
    "gpus": check_gpu_nodes,
    "idle": check_idle_gpus,
    "budget": check_budget,
    "faults": check_faults,
    "limits": check_limits,
    "private": check_private_data,
}

# Slurm looks at its queue once a minute unless it is told otherwise.
QUICK_SLURM = """
eval "usual_$(declare -f site_slurm_conf)"
site_slurm_conf() {
  usual_site_slurm_conf
  echo SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
}
# For link_suite.py: 20.11 lacks a key, and from 23.11 slurmd would want cgroups. This runs once slurm.conf is written.
eval "usual_$(declare -f site_gres_conf)"
site_gres_conf() {
  usual_site_gres_conf
  sed -i /^AccountingStoreFlags/d "$DIR/etc/slurm/slurm.conf"
  ! ls /usr/lib/*/slurm-wlm/auth_slurm.so &>/dev/null || echo CgroupPlugin=disabled >"$DIR/etc/slurm/cgroup.conf"
}
"""


def keep_users(scratch: Path) -> None:
    """A `useradd` on the host replaces /etc/passwd, which undoes the cluster's mount on it and so its users."""
    own = scratch / "cluster/etc"
    covered = ["mount", "-t", "overlay", "-o", f"lowerdir={own}:/etc", "overlay", "/etc"]
    if subprocess.run(covered, check=False).returncode == 0:
        subprocess.run(["mount", "--bind", own / "slurm", "/etc/slurm"], check=True)


def inside(scratch: Path, names: list[str]) -> None:
    keep_users(scratch)
    site = Site(scratch)

    def check(name: str) -> None:
        began = time.monotonic()
        CHECKS[name](site)
        site.clear()
        print(f"== {name}: {time.monotonic() - began:.0f} s")

    try:
        set_up(site)
        for name in names:
            if name != "private":
                check(name)
        site.expect_same_records("at the end, sacct is Slurm's")
        # It reconfigures slurmctld, which makes newer versions forget who cancelled each job.
        if "private" in names:
            check("private")
    except BaseException:
        site.describe()
        raise


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        return inside(Path(sys.argv[2]), sys.argv[3:])
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(CHECKS):
        sys.exit(f"{__doc__}The checks are {', '.join(CHECKS)}.")
    run_inside("link.py", sys.argv[3:] or list(CHECKS), QUICK_SLURM)


if __name__ == "__main__":
    main()

"""What each of manual.py's readers finds: the sites, and the files that the pages name."""

import gzip
import shutil
import subprocess
from pathlib import Path

from link_parts import wait
from manual_machine import DATA, LINKS, OWNER, PATH, Machine

HOST = "usage.example.org"
QUOTAS = """*** Report for user quotas on device /dev/sdb1
Block grace time: 7days; Inode grace time: 7days
                        Block limits                File limits
User            used    soft    hard  grace    used  soft  hard  grace
----------------------------------------------------------------------
avocet    --  1000000 1048576 2097152             95     0     0
"""
OLD_LOG = (
    "JobID|User|Account|State|Start|End|NCPUS\n7|oak|def-oak|COMPLETED|2020-01-01T00:00:00|2020-01-01T01:00:00|4\n"
)
# The second row's dates could be in March or in April.
SPREADSHEET = """JobID,User,Account,State,Start,End,NCPUS
8,oak,def-oak,COMPLETED,2020-01-02T00:00:00,2020-01-02T01:00:00,4
9,oak,def-oak,COMPLETED,03/04/2020 00:00:00,03/04/2020 01:00:00,4
"""


def nothing(machine: Machine) -> None:
    machine.clean()
    subprocess.run(["userdel", "--force", OWNER], capture_output=True, check=False)


def installed(machine: Machine) -> None:
    machine.clean()
    machine.run("root", f"id {OWNER} || useradd --system --home-dir {DATA} {OWNER}")
    machine.run("root", f"install -d -o {OWNER} -m 711 {DATA} /var/backups/coreyear")


def prepare(machine: Machine) -> None:
    """Gives Slurm a finished job, and loads the demo's files into a site where nothing else has happened yet."""
    for user in ["avocet", "birch", "support"]:
        machine.run("root", f"useradd --no-log-init {user}")
    Path("/etc/sudoers").write_text("support ALL=(ALL) NOPASSWD: ALL\n")
    with Path("/etc/hosts").open("a") as hosts:
        hosts.write(f"127.0.0.1 {HOST}\n")
    machine.run("alice", "sbatch --output /dev/null --chdir / --wrap 'sleep 1'")
    installed(machine)
    machine.run(OWNER, "TMPDIR=$PWD coreyear demo --no-serve; mv coreyear-demo-* demo")
    steps = [
        "init --slurm-conf slurm.conf --timezone UTC",
        "accounts import accounts.cfg",
        "members import roster.csv",
        "allocations import awards.csv",
        "ingest job-samples.csv gpu-samples.csv jobs.psv",
    ]
    machine.run(OWNER, "cd demo; " + "; ".join(f"coreyear {step}" for step in steps))
    # Drafts that the service made would take the names that the pages use.
    machine.configure('access.staff = ["support"]\nbilling.draft_monthly = false\ncluster.queue.pretend_nodes = true')
    shutil.copy(machine.home(OWNER) / "demo/accounts.cfg", machine.scratch)
    shutil.move(DATA, machine.scratch / "sample")
    wait("slurmdbd has the job", lambda: "COMPLETED" in machine.run("root", "sacct -j 1 -X"))


def joined(machine: Machine) -> None:
    installed(machine)
    machine.run(OWNER, "coreyear init --from-slurm")
    machine.start_unit()


def sample(machine: Machine) -> None:
    installed(machine)
    machine.run("root", f"cp -a {machine.scratch}/sample/. {DATA}; chown -R {OWNER}: {DATA}")
    machine.run(machine.reader, f"cp {machine.scratch}/accounts.cfg .")


def served(machine: Machine) -> None:
    sample(machine)
    machine.start_unit()
    machine.run("root", f"coreyear links {LINKS}")
    machine.path = f"{LINKS}:{PATH}"


def with_waiting_job(machine: Machine) -> None:
    """The partition has one CPU."""
    served(machine)
    for _ in range(2):
        machine.run("avocet", "sbatch --partition demo --mem 64M --time 10 --output /dev/null --wrap 'sleep 600'")
    wait("one runs and one waits", lambda: machine.run("avocet", "squeue -h -o %t").split() == ["PD", "R"])


def with_drafts(machine: Machine) -> None:
    served(machine)
    machine.configure('billing.start = "2026-09-01"')
    machine.reload_unit()
    machine.run("support", "coreyear invoice draft")
    machine.run("avocet", "coreyear members join birch")


def with_certificate(machine: Machine) -> None:
    sample(machine)
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signed = f"-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE"
    machine.run("root", f"cd /etc/coreyear; {new} -subj /CN=authority -keyout ca.key -out ca.pem")
    machine.run("root", f"cd /etc/coreyear; {new} -subj /CN=service -keyout key.pem -out cert.pem {signed}")


def served_over_tls(machine: Machine) -> None:
    with_certificate(machine)
    machine.configure('[server]\ncertificate = "/etc/coreyear/cert.pem"\nkey = "/etc/coreyear/key.pem"')
    machine.start_unit()


def login_node(machine: Machine) -> None:
    """The same service, from a machine with no data directory."""
    machine.stop()
    elsewhere = DATA.rename(DATA.with_name("elsewhere"))
    machine.serve("root", f"coreyear --data {elsewhere} serve")


def with_old_logs(machine: Machine) -> None:
    sample(machine)
    machine.save("jobs.psv", OLD_LOG.replace("7|oak", "6|oak"))
    machine.save("old-logs/2020.psv.gz", gzip.compress(OLD_LOG.encode()))
    machine.save("spreadsheet.csv", SPREADSHEET)


def with_quotas(machine: Machine) -> None:
    sample(machine)
    machine.save("quotas.txt", QUOTAS)
    machine.save("old-report.txt", QUOTAS.replace("1000000", " 500000"))
    machine.run("root", "mkdir /srv/scratch; touch -d '2 months ago' /srv/scratch/old; chown avocet /srv/scratch/old")


def with_trace(machine: Machine) -> None:
    sample(machine)
    jobs = (f"{job} {job * 60} 0 600 4 -1 -1 4 900 -1 1 {job % 3 + 1} 1 -1 1 -1 -1 -1\n" for job in range(1, 20))
    machine.save("trace.swf.gz", gzip.compress("".join(["; MaxProcs: 8\n", *jobs]).encode()))

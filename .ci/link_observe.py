"""Setting up, and the mode `observe`, for link.py."""

import os
import signal
import time
from pathlib import Path

from expectations import expect, expect_in
from link_parts import Site, eventually, field, set_admin_level, slurm, state, wait, wait_until_running

TREE = "sshare -anP -o Account,User,RawShares | sort"
QUEUE = "squeue -h -o '%i %P %j %u %a %T %D %C %N %l' | sort"
MAIL = '[mail]\ntransport = "folder"\nfrom = "help@example.org"\ndomain = "example.org"'
DEBUGJOB = """
[cluster.queue.debugjob]
partition = "bynode"
most_nodes = 2
time_on_one_node = "00:10:00"
time_on_most_nodes = "00:05:00"
"""


def set_up(site: Site) -> None:
    site.ours(f"coreyear links {site.scratch}/links", "root")
    site.jobs.append(slurm("sbatch --parsable -N2 --wrap 'srun true'", "erin").strip())
    wait("a job is history", lambda: "COMPLETED" in slurm("sacct -aXn -o State"))
    slurm("scontrol update NodeName=c1 State=drain Reason='not a setting: CPUTot=few'")
    site.ours("coreyear init --from-slurm --timezone UTC")
    slurm("scontrol update NodeName=c1 State=resume")
    site.settings = (site.data / "coreyear.toml").read_text()
    site.settings = site.settings.replace("[mail]", MAIL)
    expect_in("init needs no privilege, and looks past our links", site.settings, 'bin = "/usr/bin"', '"observe"')
    expect("init finds the partition of whole nodes", site.settings.count("whole_node = true"), 1)
    site.expect_same("init loads the tree", TREE)
    site.expect_same_records("init loads the history")
    site.configure()
    site.serve()


def check_snapshot(site: Site) -> None:
    running = site.submit("carol", "-p bynode -N3")
    wait_until_running(running)
    waiting = site.submit("dave", "-p bynode -N3")
    site.submit("erin", "-H -a 1-4")
    wait("Slurm has looked at the other", lambda: field(waiting, "Reason") == "Resources")
    site.let_polls_pass(1)
    site.expect_same("squeue", QUEUE, "alice")
    site.expect_same("sinfo", "sinfo", "alice")
    site.expect_same("sprio", "sprio -o '%i %r %Y %S %F %J %P %Q'", "alice")
    expect_in("why", site.ours(f"coreyear why {waiting}", "dave"), f"Job {waiting} ", "bynode", "should start")
    eventually("jobperf", lambda: "RUNNING" in site.ours(f"jobperf {running} 2>&1 || true", "carol"))

    # From here on no poll comes to help.
    site.configure(DEBUGJOB, poll="01:00:00")
    site.stop(signal.SIGTERM)
    site.serve()
    asked = [site.calls(f"{who} {name}") for who in ["", "service"] for name in ["squeue", "sinfo", "sprio"]]
    site.ours("for i in {1..20}; do squeue; sq; sinfo; sprio; done", "frank")
    again = [site.calls(f"{who} {name}") for who in ["", "service"] for name in ["squeue", "sinfo", "sprio"]]
    expect("polling users cost Slurm nothing", again, asked)
    for _ in range(3):
        job = site.submit("alice", "-H")
        expect("a new job is in the very next sq", site.ours("sq -h -o %i", "alice").split(), [job])
        site.ours(f"scancel {job}", "alice")
        expect("a cancelled job is not", site.ours("sq -h -o %i", "alice"), "")
    expect("the service gave those answers", site.calls(" squeue"), asked[0])
    expect_in("scancel runs as the caller", site.ours(f"scancel {running}", "alice", fails=True), "denied")
    expect("and the job runs on", state(running), "RUNNING")

    user, job = site.ours("srun -N2 sh -c 'echo $(id -un) $SLURM_JOB_ID' | uniq", "frank").split()
    wait("both of its nodes are done", lambda: state(job) == "COMPLETED")
    expect("srun", (user, field(job, "NumNodes")), ("frank", "2"))
    debug = site.ours("debugjob 1 printenv SLURM_JOB_ID", "frank").strip()
    expect("debugjob", [field(debug, name) for name in ["Partition", "TimeLimit"]], ["bynode", "10:00"])
    site.jobs += [job, debug]
    site.configure()


def check_workload(site: Site) -> None:
    def until(flag: str) -> str:
        return f'srun sh -c "until [ -e {site.scratch}/{flag} ]; do sleep 0.5; done"'

    first = [site.submit("alice", "-p bynode -N2", until("first")), site.submit("carol", "-N2 -n4", until("first"))]
    second = [
        site.submit("bob", "-p bynode -N2", until("second")),
        site.submit("frank", "-p gpu -N2 --gres=gpu:1", until("second") + "; exit 3"),
    ]
    requeued, held = site.submit("erin", "-N2", until("second")), site.submit("dave", "-N2 -H", "srun true")
    site.submit("dave", "-a 1-4%2", "srun true")
    site.submit("carol", "-J '$(touch pwned); a|b `touch pwned`'", "true")
    wait_until_running(*first, *second, requeued)
    line = f"sacct -aXnP -j {','.join([*first, *second, requeued, held])} -o JobID,State,NodeList"
    wait("slurmdbd has the jobs", lambda: slurm(line).count("RUNNING") == 5 and "PENDING" in slurm(line))
    site.expect_same("running and held jobs are in sacct", line)

    slurmdbd = int(Path("/run/slurmdbd.pid").read_text())
    os.kill(slurmdbd, signal.SIGKILL)
    (site.scratch / "first").touch()
    slurm(f"scontrol requeue {requeued}; scontrol release {held}")
    unseen = site.submit("erin", "-N2", "srun true")
    slurm(f"scancel {site.submit('alice', '-H')}")
    wait("jobs end without slurmdbd", lambda: all(state(job) == "COMPLETED" for job in [*first, held, unseen]))
    eventually("the outage is reported", lambda: "Slurm's records: " in site.log())
    site.expect_same("squeue is in step without slurmdbd", QUEUE, "alice")

    site.stop(signal.SIGKILL)
    (site.scratch / "second").touch()
    wait("the requeued job waits", lambda: state(requeued) == "PENDING")
    # The nodes refuse a launch in the second in which the last run was ended.
    time.sleep(2)
    slurm(f"scontrol update JobId={requeued} StartTime=now")
    site.submit("bob", "-N2", "srun true")
    expect("without the service, squeue is Slurm's", site.ours(f"squeue -h -t all -j {held} -o %u", "bob"), "dave\n")
    wait("the workload ends", lambda: not slurm("squeue -h"))
    # The service is back first, so slurmctld's records reach slurmdbd late.
    site.serve()
    slurm("slurmdbd")
    wait("slurmdbd answers", lambda: slurm("sacctmgr -n show cluster 2>/dev/null || true"))
    site.expect_same_records("after both were killed, sacct is Slurm's")
    expect("the requeued job has both runs", slurm(f"sacct -XDnP -j {requeued} -o State"), "REQUEUED\nCOMPLETED\n")
    expect("no shell saw the job's name", list(Path("/home").rglob("pwned")), [])
    expect("observe changed nothing", site.changes(), [])
    expect_in("reconcile", site.ours("coreyear slurm reconcile"), "decayed_usage", "fair_share", "rrg-bob")


def check_faults(site: Site) -> None:
    site.configure(command_timeout="00:00:02")
    for fault, message in [("squeue.hangs", "squeue gave no answer"), ("squeue.babbles", "something new")]:
        before = len(site.log())
        (site.scratch / fault).touch()
        expect_in(f"{fault}: plan says so", site.ours("coreyear slurm plan", fails=True), message)
        wait("the service says so", lambda: message in site.log()[before:])  # noqa: B023
        (site.scratch / fault).unlink()
    site.configure()
    job = slurm("sbatch --parsable -H --wrap true", "bob").strip()
    site.jobs.append(job)
    eventually("the service carries on", lambda: site.ours("sq -h -o %i", "bob").split() == [job])


def check_limits(site: Site) -> None:
    """Operators are free of slurmdbd's limit."""
    set_admin_level("none")
    site.stop(signal.SIGTERM)
    job = site.submit("bob", "", "true")
    # By time, since the record of a quick job has its end before it has the time that a window selects on.
    wait(
        "slurmdbd has the job", lambda: f"{job}|COMPLETED" in slurm("sacct -aXnP -S now-1hours -o JobID,State").split()
    )
    slurm("echo MaxQueryTimeRange=12:00:00 >> /etc/slurm/slurmdbd.conf; sacctmgr -i reconfigure")
    wait("the limit holds", lambda: "Too wide" in slurm("sacct -S now-1days 2>&1 || true", "bob"))
    slurm(f"cp -a {site.data} {site.data.with_name('later')}")
    later = 'export COREYEAR_DATA=~/later COREYEAR_NOW=$(date -u -d "3 days" +%FT%TZ)'
    seen = site.ours(f"{later}; coreyear slurm sync >&2; sacct -XnP -j {job} -o State")
    expect("an outage that is longer than MaxQueryTimeRange is made up", seen, "COMPLETED\n")
    slurm("sed -i /^MaxQueryTimeRange/d /etc/slurm/slurmdbd.conf; sacctmgr -i reconfigure")
    site.serve()


def check_private_data(site: Site) -> None:
    set_admin_level("operator")
    own = site.submit("alice", "-p bynode -N3")
    wait_until_running(own)
    other, waiting = (site.submit(user, "-p bynode -N3") for user in ["carol", "alice"])
    slurm("echo PrivateData=jobs >> /etc/slurm/slurm.conf; scontrol reconfigure")
    slurm("echo PrivateData=usage,users >> /etc/slurm/slurmdbd.conf; sacctmgr -i reconfigure")
    site.configure(tree_poll="00:00:01")
    wait("Slurm hides jobs", lambda: other not in slurm("squeue -h -o %i", "alice").split())
    site.let_polls_pass(2)
    asked = site.calls(" s")
    site.expect_same("PrivateData: squeue", QUEUE, "alice")
    site.expect_same("PrivateData: sprio", "sprio -h -o %i", "alice")
    expect("the service gave those answers", site.calls(" s"), asked)
    seen = site.ours(f"qsum; sacct -a -o User; sshare -a; coreyear why {waiting}", "alice")
    expect("PrivateData: nothing names another user", "carol" in seen, False)
    site.ours(f"coreyear why {other}", "alice", fails=True)
    site.ours(f"jobperf {own}", "carol", fails=True)
    site.expect_same("PrivateData: staff see all", QUEUE)
    before = len(site.log())
    set_admin_level("none")
    eventually("a service that is shown no jobs says so", lambda: "queue: reading everyone's" in site.log()[before:])

"""The modes `prioritize` and `enforce`, for link.py."""

import signal
import time

from expectations import expect, expect_in
from link_parts import Site, eventually, field, set_admin_level, slurm, state, wait, wait_until_running

ASSOCIATIONS = "sacctmgr -nP show assoc format=Account,User,Fairshare,MaxSubmitJobs | sort"
ONE_AT_A_TIME = "-p gpu -N2 --gres=gpu:2"
ROSTER = """username,category,pi,opened,closed
alice,faculty,,2020-01-01,
carol,faculty,,2020-01-01,
frank,graduate,alice,2020-01-01,
erin,graduate,carol,2020-01-01,2021-01-01
"""
CORE_CAP = '[cluster.queue.core_cap]\nquiet = 128\nbusy = 64\ngrace = "00:00:03"\n'
IDLE_GPUS = """
[cluster.waste]
idle_gpu_for = "00:00:03"
idle_gpu_second_warning = "00:00:02"
idle_gpu_cancel_after = "00:00:02"
[outreach]
automatic = ["idle-gpu"]
[telemetry]
interval = "00:00:01"
"""


def award(site: Site, account: str, options: str) -> None:
    site.ours(f"coreyear allocations set {account} --start $(date -d yesterday +%F) {options}")


def priority(job: str) -> int:
    return int(field(job, "PriorityLong"))


def site_factor(job: str) -> int:
    return int(slurm(f"sprio -h -j {job} -o %S"))


def race(site: Site) -> tuple[str, str, str]:
    """A job that is in the way, and then bob's and alice's, of which only one can follow it."""
    blocker = site.submit("carol", ONE_AT_A_TIME)
    wait_until_running(blocker)
    return blocker, site.submit("bob", ONE_AT_A_TIME), site.submit("alice", ONE_AT_A_TIME)


def winner(blocker: str, *jobs: str) -> list[str]:
    slurm(f"scancel {blocker}")
    wait("one of them starts", lambda: "RUNNING" in map(state, jobs))
    return [field(job, "UserName") for job in jobs if state(job) == "RUNNING"]


def check_priorities(site: Site) -> None:
    # The two accounts use alike, and Slurm gives bob's three times the shares of alice's.
    alike = [site.submit(user, "-p bynode -N2", "srun sleep 5") for user in ["alice", "bob"]]
    wait("both have run", lambda: all(state(job) == "COMPLETED" for job in alike))
    award(site, "def-alice", "--core-years 200")
    site.ours(f"echo '{ROSTER}' > roster.csv; coreyear members import roster.csv")
    slurm("sacctmgr -i modify user erin set MaxSubmitJobs=7")
    blocker, bobs, alices = race(site)
    wait("Slurm has bob's job first", lambda: priority(bobs) >= priority(alices), 90)

    def everything() -> str:
        return slurm(f"{ASSOCIATIONS}; sprio -o '%i %S'; squeue -O JobID,State,EligibleTime,Nice | sort")

    before = everything()
    plan = site.ours("coreyear slurm plan --mode enforce 2>&1")
    expect_in("plan", plan, "site-factor", "shares", "def-alice/frank", "def-carol/erin", "needs a Slurm operator")
    site.configure(mode="prioritize")
    eventually("a missing privilege is reported", lambda: "needs a Slurm operator" in site.log())
    expect("neither that nor plan changed anything", (everything(), site.changes()), (before, []))
    site.configure()
    site.let_polls_pass(1)
    set_admin_level("operator")
    before = everything()
    site.ours("coreyear slurm plan --mode enforce")
    expect("nor does plan with the privilege", everything(), before)
    expect("Slurm alone starts bob's job", winner(blocker, bobs, alices), ["bob"])
    site.clear()

    tree = slurm(ASSOCIATIONS)
    blocker, bobs, alices = race(site)
    held, pinned, favoured = (site.submit("dave", ONE_AT_A_TIME) for _ in range(3))
    slurm(f"scontrol hold {held}; scontrol update JobId={pinned} Priority=77")
    slurm(f"scontrol update JobId={favoured} Nice=500000 SiteFactor=123")
    # A weight of our own keeps site factors needed after Slurm has taken up the new shares.
    site.configure(mode="prioritize", qos="50000")
    eventually("the under-served account's job goes ahead", lambda: priority(alices) > priority(bobs))
    wait("it has a site factor", lambda: site_factor(alices) != 0)
    eventually("a role becomes an association", lambda: "def-alice|frank|" in slurm(ASSOCIATIONS))
    eventually("a closed account may not submit", lambda: "def-carol|erin|parent|0" in slurm(ASSOCIATIONS))
    expect("and starts first", winner(blocker, bobs, alices), ["alice"])

    late = site.submit("dave", ONE_AT_A_TIME)
    wait("a new job gets a site factor", lambda: site_factor(late) != 0)
    slurm(f"scontrol update JobId={late} SiteFactor=456; sacctmgr -i modify account def-idle set Fairshare=9")
    site.let_polls_pass(3)

    def administrators() -> tuple[object, ...]:
        return field(held, "Reason"), priority(held), priority(pinned), site_factor(favoured), site_factor(late)

    expect("an administrator's hold and priorities stay", administrators(), ("JobHeldAdmin", 0, 77, 123, 456))
    on_tree = [(one["lever"], one["target"]) for one in site.changes() if one["lever"] != "site-factor"]
    expect("each change to the tree is sent once", len(on_tree), len(set(on_tree)))
    site.stop(signal.SIGTERM)
    expect("stopping clears our site factors", site_factor(bobs), 0)
    site.serve()
    wait("they are set again", lambda: site_factor(bobs) != 0)
    site.stop(signal.SIGKILL)
    site.configure()
    site.ours("coreyear slurm revert")
    expect("revert clears them after a kill", site_factor(bobs), 0)
    expect("it leaves the administrator's", administrators(), ("JobHeldAdmin", 0, 77, 123, 456))
    expect("and puts the rest of the tree back", slurm(ASSOCIATIONS), tree.replace("def-idle||2|", "def-idle||9|"))
    site.serve()


def runs(*jobs: str) -> list[tuple[str, str]]:
    return [(state(job), field(job, "RestartCnt")) for job in jobs]


def check_core_cap(site: Site) -> None:
    set_admin_level("operator")
    site.configure(CORE_CAP, mode="enforce")
    older = site.submit("carol", "-p bynode -N2")
    wait_until_running(older)
    newer = site.submit("carol", "-p bynode -N2")
    wait_until_running(newer)
    third, later = site.submit("carol", "-p bynode -N1"), site.submit("carol", "-p bynode -N1 --begin=now+1hour")
    begin = field(later, "EligibleTime")
    eventually("a job over the upper cap is put off", lambda: field(third, "Reason") == "BeginTime")
    eventually("why names the cap", lambda: "may hold 128 cores" in site.ours(f"coreyear why {third}", "carol"))
    wait_until_running(site.submit("dave", "-N2"))
    site.let_polls_pass(6)
    expect("while nobody else waits, a user stays over the lower cap", runs(older, newer), [("RUNNING", "0")] * 2)

    site.configure(CORE_CAP)
    site.let_polls_pass(1)
    bobs = site.submit("bob", "-p bynode -N2")
    plan = [line for line in site.ours("coreyear slurm plan --mode enforce").splitlines() if "requeue" in line]
    expect("plan names the work that would be lost", [line.split()[1] for line in plan], [newer])
    site.configure(CORE_CAP, mode="enforce")
    eventually("when another waits, they get the cores", lambda: state(bobs) == "RUNNING")
    expect("from the newest job only", runs(older, newer), [("RUNNING", "0"), ("PENDING", "1")])
    expect_in("its owner was warned", site.ours("coreyear outbox", "carol"), f"ob {newer} ")
    expect("the user's own --begin stays", field(later, "EligibleTime"), begin)
    site.clear()

    site.configure(CORE_CAP.replace("128", "64"), mode="enforce", victims_per_poll="1")
    site.let_polls_pass(1)
    site.submit("carol", "-p bynode -a 1-6")

    def tasks() -> list[str]:
        return sorted(slurm("squeue -hr -o '%T %r'").splitlines())

    held_to_cap = ["PENDING BeginTime"] * 4 + ["RUNNING None"] * 2
    eventually("an array that Slurm starts all at once is cut to the upper cap", lambda: tasks() == held_to_cap)
    site.clear()

    site.configure(CORE_CAP, mode="enforce")
    site.let_polls_pass(1)
    fixed = [site.submit("carol", "-p bynode -N2 --no-requeue") for _ in range(2)]
    wait_until_running(*fixed)
    site.submit("bob", "-p bynode -N2")
    site.let_polls_pass(6)
    expect("jobs that cannot be requeued are not cancelled", runs(*fixed), [("RUNNING", "0")] * 2)
    site.configure()


def check_gpu_nodes(site: Site) -> None:
    set_admin_level("operator")
    usual = site.settings
    before, after = usual.rsplit('cpu_only_jobs = "equal"', 1)
    site.settings = f'{before}cpu_only_jobs = "yield"{after}'
    site.configure(mode="enforce", grace="00:00:02")
    site.settings = usual
    large, small = site.submit("dave", "-p gpu -w g1 -c 24"), site.submit("dave", "-p gpu -w g2 -c 16")
    wait_until_running(large, small)
    site.let_polls_pass(4)
    expect("CPU-only jobs run on GPU nodes that nobody needs", runs(large, small), [("RUNNING", "0")] * 2)
    wanted = site.submit("bob", "-p gpu --gres=gpu:t4:1")
    eventually("a GPU job gets its node", lambda: state(wanted) == "RUNNING")
    expect("from the job that was in its way", runs(large, small), [("RUNNING", "0"), ("PENDING", "1")])
    site.configure()


def check_idle_gpus(site: Site) -> None:
    set_admin_level("operator")
    site.configure(IDLE_GPUS, mode="prioritize")
    idle, busy = site.submit("bob", "-p gpu --gres=gpu:t4:2"), site.submit("carol", "-p gpu --gres=gpu:a100:4")
    wait_until_running(idle, busy)

    def sample() -> str:
        now = time.strftime("%Y/%m/%d %H:%M:%S.000", time.gmtime())
        for node, cards, percent in [("g2", 2, 0), ("g1", 4, 90)]:
            rows = "".join(f"{now}, {card}, {percent} %, 9 MiB\n" for card in range(cards))
            header = "timestamp, index, utilization.gpu [%], memory.used [MiB]"
            site.ours(f"echo '{header}\n{rows}' > cards.csv; coreyear ingest cards.csv --node {node}")
        return site.ours("coreyear outbox")

    eventually("a job with idle GPUs is warned twice", lambda: "Second warning" in sample())
    later = time.monotonic() + 8
    wait("its time is up", lambda: sample() and time.monotonic() > later)
    expect("only enforce cancels it", state(idle), "RUNNING")
    site.configure(IDLE_GPUS, mode="enforce")
    eventually("enforce does", lambda: sample() and state(idle) == "CANCELLED")
    expect("the busy job runs on", state(busy), "RUNNING")
    site.configure()


def check_budget(site: Site) -> None:
    set_admin_level("operator")
    # About 32 core-seconds.
    award(site, "def-idle", "--core-years 0.000001 --hard yes")
    site.configure(mode="enforce")
    spender = site.submit("dave", "-A def-idle -p bynode -N2")
    wait_until_running(spender)
    wait("slurmdbd has the job", lambda: "RUNNING" in slurm(f"sacct -Xn -j {spender} -o State"))
    site.let_polls_pass(4)
    job = site.submit("dave", "-A def-idle -N2 --begin=now+5")
    begin = field(job, "EligibleTime")
    eventually("a job of a spent budget is put off", lambda: field(job, "EligibleTime") > begin)
    first = field(job, "EligibleTime")
    wait("that time passes", lambda: time.strftime("%FT%T", time.gmtime(time.time() - 2)) > first)
    expect("and again, while running work goes on", runs(job, spender), [("PENDING", "0"), ("RUNNING", "0")])
    expect_in("why names the budget", site.ours(f"coreyear why {job}", "dave"), "budget")
    eager = site.submit("dave", "-A def-idle")
    site.let_polls_pass(3)
    eventually("one that could start at once ends up waiting too", lambda: field(eager, "Reason") == "BeginTime")
    site.stop(signal.SIGKILL)
    eventually("when Coreyear dies, the job starts", lambda: state(job) == "RUNNING", 25)
    expect("and nothing is held", [line for line in slurm("squeue -h -o '%Q %r'").splitlines() if "Held" in line], [])
    site.configure()
    site.serve()

"""Real jobs on the bundled scheduler, and the mail that comes of them."""

import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from expectations import expect, expect_between, expect_in
from support_parts import Letter, MailServer, Site, eventually

CLUSTER = """
    [telemetry]
    interval = "00:00:01"

    [[cluster]]
    name = "lab"
    queue = { pretend_nodes = true, time_step = "00:00:01", kill_wait = "00:00:02" }
    measures.memory_per_core = "1G"
    node = [{ names = "n1", cpus = 4, memory = "4G", gpus = { t4 = 3 } }]
    partition = [{ name = "main", nodes = "n1", default = true }]
"""

# It holds 200 MiB, and keeps a quarter of a CPU busy by the kernel's count, so a busy machine changes little.
WORK = """
import os, time
held, began, spent = b"x" * (200 << 20), time.monotonic(), time.process_time()
while not os.path.exists("enough") and time.monotonic() < began + 90:
    if time.process_time() - spent > (time.monotonic() - began) / 4:
        time.sleep(0.01)
"""

# Card N is as busy as the file $MOCK_CARDS/N says, and idle if there is none.
NVML = r"""
#include <stdio.h>
#include <stdlib.h>

struct memory { unsigned version; unsigned long long total, reserved, free, used; };

int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetMinorNumber(long card, unsigned *minor) { *minor = card - 1; return 0; }
int nvmlDeviceGetName(long card, char *name, unsigned size) { snprintf(name, size, "Tesla T4"); return 0; }
int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) { *milliwatts = 45000; return 0; }

int nvmlDeviceGetMemoryInfo_v2(long card, struct memory *memory) {
    *memory = (struct memory){ memory->version, 16ULL << 30, 0, 15ULL << 30, 1ULL << 30 };
    return 0;
}

int nvmlDeviceGetUtilizationRates(long card, unsigned rates[2]) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld", getenv("MOCK_CARDS"), card - 1);
    FILE *file = fopen(path, "r");
    rates[0] = rates[1] = 0;
    if (file) {
        fscanf(file, "%u", rates);
        fclose(file);
    }
    return 0;
}
"""


def state(site: Site, job: str) -> str:
    return site.run(f"sacct -X -n -P -o State -j {job}").strip().split(" ")[0]


def on_terminal(site: Site, line: str) -> str:
    return site.run(f"{sys.executable} -c 'import pty, sys; pty.spawn(sys.argv[1:])' {line}")


def check_wasteful_job(home: Path, stack: ExitStack) -> None:
    server = MailServer(home, stack)
    settings = "outreach.min_core_hours = 0.0001" + server.settings() + CLUSTER + 'waste.min_run = "00:00:03"'
    site = Site(home, stack, settings)
    site.serve()
    site.write("work.py", WORK)
    site.write("job.sh", f"#!/bin/sh\n#SBATCH -J fit --mem=3G --time=5\nexec {sys.executable} work.py\n")
    job = site.run("sbatch --parsable job.sh").strip()
    site.run("sbatch --array=1-3 -J sweep --mem=100M --mail-type=END --mail-user=wren@example.org --wrap true")

    query = f"SELECT count(*) FROM job_samples WHERE job_id_raw = {job} AND cpus_busy IS NOT NULL"
    eventually("six samples of the job", lambda: site.sql(query)[0][0] >= 6)
    shown = site.run(f"jobperf {job}")
    now, mean, memory = re.findall(r"^n1 +([\d.]+) +([\d.]+) +(\d+) MiB", shown, re.MULTILINE)[0]
    expect_between("jobperf's busy CPUs now", float(now), 0.05, 0.6)
    expect_between("jobperf's busy CPUs over five minutes", float(mean), 0.18, 0.35)
    expect_between("jobperf's memory", int(memory), 200, 230)
    site.write("enough", "")
    eventually("the job's end", lambda: state(site, job) == "COMPLETED")

    # One job, so twice its peak of a little over 200 MiB, rounded up to a quarter of a GiB.
    advice = "--mem=512M"
    expect("the job's draft", [(row["user"], row["rules"]) for row in site.rows("outreach scan")], [("root", "memory")])
    site.run("coreyear outreach send root")
    digest = eventually("the digest", lambda: server.to("root"))[0]
    expect_in("the digest", digest.body(), f'1 job named "fit": {job}', f"#SBATCH {advice}")
    expect_in("seff's hint on a terminal", on_terminal(site, f"seff {job}"), advice)
    piped = site.attempt(f"seff {job}")
    expect("seff has no hint off a terminal", advice in piped.stdout + piped.stderr, False)
    again = site.attempt("sbatch --hold job.sh")
    expect_in("sbatch's hint", again.stderr, advice)
    expect("sbatch's output is Slurm's", bool(re.fullmatch(r"Submitted batch job \d+\n", again.stdout)), True)
    expect_in("sbatch's hint on a terminal", on_terminal(site, "sbatch --hold --parsable job.sh"), advice)
    for options in ["--parsable", "--quiet", advice]:
        expect(f"no hint with {options}", site.attempt(f"sbatch --hold {options} job.sh").stderr, "")

    eventually("the array's mail", lambda: server.to("wren"))
    expect("one mail for the array, and one digest", server.users(), ["root", "wren"])
    expect_in("the array's mail", server.to("wren")[0].subject, "(sweep) ended")


def about(server: MailServer, name: str) -> list[Letter]:
    return [letter for letter in server.letters if f'"{name}"' in letter.body()]


def gpu_site(home: Path, stack: ExitStack, more: str) -> tuple[Site, MailServer, dict[str, str]]:
    home.mkdir()
    server = MailServer(home, stack)
    waste = f'waste.idle_gpu_for = "00:00:03"\nwaste.idle_gpu_second_warning = "00:00:02"\n{more}'
    site = Site(home, stack, 'outreach.automatic = ["idle-gpu"]' + server.settings() + CLUSTER + waste)
    site.write("nvml.c", NVML)
    site.run("mkdir cards && cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c")
    site.env |= {"LD_LIBRARY_PATH": str(home), "MOCK_CARDS": f"{home}/cards"}
    site.serve()
    submit = "sbatch --parsable --gres=gpu:1 --mem=100M --time=5"
    scripts = {"dozing": "sleep 120", "training": "echo 90 >cards/$CUDA_VISIBLE_DEVICES; sleep 120"}
    jobs = {name: site.run(f"{submit} -J {name} --wrap '{script}'").strip() for name, script in scripts.items()}
    return site, server, jobs


def check_idle_gpus(home: Path, stack: ExitStack) -> None:
    lenient = gpu_site(home / "lenient", stack, "")
    strict = gpu_site(home / "strict", stack, 'waste.idle_gpu_cancel_after = "00:00:02"')
    eventually("the cancellation's mail", lambda: len(strict[1].letters) >= 3)
    eventually("the second warning", lambda: len(lenient[1].letters) >= 2)
    # The service looks every four samples, so it would have cancelled within two looks.
    time.sleep(max(0, lenient[1].letters[1].arrived + 9 - time.time()))

    for (site, server, jobs), cancels in [(lenient, False), (strict, True)]:
        where, idle = "where the site cancels" if cancels else "by default", jobs["dozing"]
        subjects = [f"Job {idle} is leaving a GPU idle", f"Second warning: Job {idle} is leaving a GPU idle"]
        subjects += [f"Cancelled: Job {idle} was leaving a GPU idle"] * cancels
        expect(f"the warnings {where}", [letter.subject for letter in server.letters], subjects)
        expect(f"the threat {where}", "will be cancelled" in server.letters[1].body(), cancels)
        expect(f"no word of the busy job {where}", about(server, "training"), [])
        states = [state(site, job) for job in jobs.values()]
        expect(f"the jobs {where}", states, ["CANCELLED" if cancels else "RUNNING", "RUNNING"])

    site, _, jobs = lenient
    readings = site.sql(
        "SELECT job_id_raw, max(utilization), max(memory_used_mib), max(memory_total_mib), max(power_watts)"
        " FROM gpu_samples WHERE job_id_raw IS NOT NULL GROUP BY 1 ORDER BY 1"
    )
    expected = [(int(jobs["dozing"]), 0, 1024, 16384, 45), (int(jobs["training"]), 90, 1024, 16384, 45)]
    expect("each job's card", readings, expected)

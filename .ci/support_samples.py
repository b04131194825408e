"""Samples from `coreyear collect`, and from a real Prometheus."""

import json
import os
import re
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from expectations import expect, expect_between, expect_in
from support_parts import Site, eventually, free_port, stop

CLUSTER = """
    [[cluster]]
    name = "lab"
    node = [{ names = "n1", cpus = 4, memory = "4G", gpus = { t4 = 2 } }]
    partition = [{ name = "main", nodes = "n1", default = true }]
"""
# In the range of people's accounts, and with no name.
ORDINARY_USER = 54321


def memory_total_mib() -> float:
    return int(Path("/proc/meminfo").read_text().split()[1]) / 1024


def check_collect(home: Path, stack: ExitStack) -> None:
    site = Site(home, stack, CLUSTER)
    service, port = site.serve()
    site.run("coreyear tokens create nodes --scope collect >token")
    collect = f"coreyear collect --server http://127.0.0.1:{port} --token-file token --interval 1 --spool spool"

    def counts(node: str) -> tuple[int, ...]:
        return site.sql(f"SELECT count(*) AS n, count(DISTINCT time) AS times FROM node_samples WHERE node = '{node}'")[
            0
        ]

    site.run(f"{collect} --node n1.example.org --count 2")
    expect("samples arrive", counts("n1"), (2, 2))
    total, busy = site.sql("SELECT max(memory_total_mib), max(cpus_busy) FROM node_samples WHERE node = 'n1'")[0]
    expect_between("the node's memory", total, memory_total_mib() - 1, memory_total_mib() + 1)
    expect_between("the node's busy CPUs", busy, 0, 1.1 * (os.cpu_count() or 1))

    stop(service)
    away = site.attempt(f"{collect} --node n1 --count 2")
    spooled = {path: path.read_bytes() for path in (home / "spool").glob("*.json")}
    expect("samples are spooled while the service is away", (away.returncode, len(spooled)), (1, 2))
    site.serve(port)
    site.run(f"{collect} --node n1 --count 1")
    expect("they arrive when it is back", (counts("n1"), list((home / "spool").glob("*.json"))), ((5, 5), []))
    # As if collect had been killed between sending them and removing them.
    for path, content in spooled.items():
        path.write_bytes(content)
    site.run(f"{collect} --node n1 --count 1")
    expect("and count once if they are sent again", counts("n1"), (6, 6))

    # It is heavy by its memory, since a busy machine may not give it half a CPU.
    program = "held = b'x' * (1100 << 20); print(flush=True); import time; time.sleep(90)"
    heavy = subprocess.Popen(["/usr/bin/python3", "-c", program], user=ORDINARY_USER, cwd="/", stdout=subprocess.PIPE)
    light = subprocess.Popen(["sleep", "90"], user=ORDINARY_USER, cwd="/")
    stack.callback(stop, heavy)
    stack.callback(stop, light)
    assert heavy.stdout
    heavy.stdout.readline()
    site.run(f"{collect} --node compute --count 1 && {collect} --node login --login --count 1")
    found = site.sql(f"SELECT node, command, memory_used_mib FROM login_samples WHERE user_name = '{ORDINARY_USER}'")
    expect("--login finds the heavy process alone", [row[:2] for row in found], [("login", "python3")])
    expect_between("its memory", found[0][2], 1100, 1130)

    site.run(f"coreyear tokens revoke {site.rows('tokens list')[0]['id']}")
    refused = site.attempt(f"{collect} --node late --count 1")
    expect("a revoked token is refused", (refused.returncode, counts("late")), (1, (0, 0)))
    expect_in("and collect says why", refused.stderr, "token")


class Exporter(BaseHTTPRequestHandler):
    """Job 77 keeps 1.5 CPUs busy, with 3 GiB. It holds card 0, which is idle; card 1 is 60 % busy."""

    is_down = threading.Event()
    began = time.time()

    def do_GET(self) -> None:
        now = time.time()
        cards = [('gpu="0",UUID="GPU-a",hpc_job="77"', 0, 512, 30), ('gpu="1",UUID="GPU-b"', 60, 9000, 65)]
        lines = [
            f'DCGM_FI_DEV_{metric}{{{labels},modelName="Tesla T4"}} {value}'
            for labels, *values in cards
            for metric, value in zip(["GPU_UTIL", "FB_USED", "POWER_USAGE"], values, strict=True)
        ]
        # A step's figures are part of its job's, and must not be added to them.
        for step, part in [("", 1), ("batch", 0.5)]:
            labels = f'jobid="77",step="{step}",task=""'
            lines.append(f"cgroup_cpu_total_seconds{{{labels}}} {1000 + part * 1.5 * (now - self.began)}")
            lines.append(f"cgroup_memory_rss_bytes{{{labels}}} {part * (3 << 30)}")
        self.send_response(503 if self.is_down.is_set() else 200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(f"{line} {round(now * 1000)}\n" for line in lines).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def check_prometheus(home: Path, stack: ExitStack) -> None:
    port, node_port = free_port(), free_port()
    source = f'[[telemetry.prometheus]]\nurl = "http://127.0.0.1:{port}"\nstep = "00:00:01"\nnode_label = "host"'
    waste = 'waste = { min_run = "00:00:01", idle_gpu_for = "00:00:08" }'
    site = Site(home, stack, f'[telemetry]\nmax_gap = "00:00:02"\n{source}\n{CLUSTER}{waste}')
    exporter = ThreadingHTTPServer(("127.0.0.1", 0), Exporter)
    threading.Thread(target=exporter.serve_forever, daemon=True).start()
    stack.callback(exporter.shutdown)
    targets = [{"targets": [f"127.0.0.1:{node_port}", f"127.0.0.1:{exporter.server_port}"], "labels": {"host": "n1"}}]
    scrape = {"job_name": "nodes", "scrape_interval": "500ms", "static_configs": targets}
    site.write("prometheus.yml", json.dumps({"scrape_configs": [scrape]}))
    collectors = "--collector.disable-defaults --collector.cpu --collector.meminfo --collector.loadavg"
    site.start(f"prometheus-node-exporter --web.listen-address=127.0.0.1:{node_port} {collectors}", "node.log")
    options = f"--config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:{port}"
    # Enough for one step of the CPUs' counters, and too few for a whole pull.
    most_samples = 60 * (os.cpu_count() or 1)
    site.start(f"prometheus {options} --query.max-samples={most_samples}", "prometheus.log")

    def is_scraping() -> bool:
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/query?query=sum(up)") as answer:
                return [series["value"][1] for series in json.load(answer)["data"]["result"]] == ["2"]
        except OSError:
            return False

    def busy_seconds() -> float:
        user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
        return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")

    eventually("the first scrapes", is_scraping)
    began, busy_before = time.time(), busy_seconds()
    time.sleep(5)
    Exporter.is_down.set()
    down = time.time()
    time.sleep(5)
    Exporter.is_down.clear()
    up = time.time()
    time.sleep(4)
    ended, busy = time.time(), (busy_seconds() - busy_before) / (time.time() - began)

    # A pull stops a step short of now, for scrapes that are still to be stored.
    time.sleep(2)
    pull = f"coreyear telemetry pull --from {stamp(began)} --to {stamp(ended)}"
    site.run(pull)
    cards = site.sql(
        "SELECT DISTINCT node, gpu, model, job_id_raw, utilization, memory_used_mib, power_watts"
        " FROM gpu_samples ORDER BY gpu"
    )
    expect("the cards", cards, [("n1", 0, "Tesla T4", 77, 0, 512, 30), ("n1", 1, "Tesla T4", None, 60, 9000, 65)])
    [(*job, cpus)] = site.sql(
        "SELECT node, job_id_raw, max(memory_used_mib), max(cpus_busy) FROM job_samples GROUP BY 1, 2"
    )
    expect("the job's memory", job, ["n1", 77, 3072])
    expect_between("the job's CPUs", cpus, 1.49, 1.51)
    total, cpus = site.sql("SELECT max(memory_total_mib), avg(cpus_busy) FROM node_samples")[0]
    expect_between("the node's memory", total, memory_total_mib() - 1, memory_total_mib() + 1)
    expect_between("the node's CPUs", cpus, 0.6 * busy - 0.3, 1.4 * busy + 0.3)

    def times(table: str) -> list[str]:
        return [re.sub(r"[ T]", "T", row[0])[:19] for row in site.sql(f"SELECT time FROM {table} ORDER BY 1")]

    tables = ["node_samples", "job_samples", "gpu_samples"]
    first = [times(table) for table in tables]
    expect("a sample of the node at each step", first[0], list(map(stamp, range(int(began) + 1, int(ended) + 1))))
    site.run(pull)
    expect("a second pull doubles nothing", [times(table) for table in tables], first)
    expect("the outage is a gap", [at for at in first[2] if stamp(down + 1) < at < stamp(up)], [])

    # Its card was idle throughout, but is not known to have been for eight seconds on end.
    site.write(
        "job.psv",
        "JobID|User|Account|State|Start|End|NodeList|AllocTRES\n"
        f"77|wren|def-oak|COMPLETED|{stamp(began)}|{stamp(ended)}|n1|cpu=2,mem=4G,node=1,gres/gpu=1\n",
    )
    site.run("coreyear ingest job.psv")
    judge = "efficiency --by job --from now-1days --to now+1days"
    expect("a gap is not idle time", [row["wasted_gpu_hours"] for row in site.rows(judge)], [0])
    site.write("data/coreyear.toml", site.read("data/coreyear.toml").replace("00:00:08", "00:00:03"))
    expect("the stretches beside it are", [row["rules"] for row in site.rows(judge)], ["idle-gpu"])

    # Prometheus' rate() counts the part of its window that was not scraped as no work.
    beside = site.sql(f"SELECT min(cpus_busy) FROM job_samples WHERE time > '{stamp(down)}'")[0][0]
    expect_between("the outage does not lower the job's CPUs beside it", beside, 1.4, 1.51)

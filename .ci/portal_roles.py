"""Every route, page and command against every role. Who is allowed is as docs/access.md has it."""

import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from portal_site import HTML_JOB, OWN_JOB, PEOPLE, PIS_JOB, THEIR_JOB, Site, T, bearer, expect

# `read` and `collect` are tokens of a staff member's.
ROLES = ["nobody", *PEOPLE, "read", "collect"]
STAFF = {"staff"}
READERS = {"analyst", "staff", "read"}
GROUP = {"pi", "delegate"}
OURS, THEIRS = READERS | GROUP, READERS | {"other"}
ANYONE = READERS | GROUP | {"user", "other"}
ACCOUNTS = set(PEOPLE)
# Job names, directories and file systems that a role must never be shown.
HIDDEN = {
    "user": ["othersecret", "pisecret"],
    "pi": ["othersecret"],
    "delegate": ["othersecret"],
    "other": ["usersecret", "pisecret"],
    "nobody": ["usersecret", "pisecret", "othersecret"],
    "collect": ["usersecret", "pisecret", "othersecret"],
}

Table = list[tuple[set[str], list[str]]]


def table(*groups: tuple[set[str], str]) -> Table:
    return [
        (allowed, [case.strip() for case in re.split(r"[;\n]", cases) if case.strip()]) for allowed, cases in groups
    ]


READS = table(
    (ANYONE, "me; jobs; queue; nodes; gpus; days; usage?by=user; efficiency?by=family; efficiency?by=job; shares"),
    (ANYONE, "storage; awards; roles; delegates; invoices; tokens; outbox; jobs/{job}/why; fairshare?user={user}"),
    (ANYONE, "jobs?user={other}; jobs?account=def-{pi}; jobs?search=secret&format=csv; jobs?search={their_job}"),
    (ANYONE, "efficiency?by=family&pi={other}; efficiency?by=job&user={user}; usage?by=user&pi={other}"),
    (OURS | {"user"}, "jobs/{own_job}; jobs/{own_job}/samples"),
    (OURS, "jobs/{pis_job}; statement?pi={pi}; reports/{last}?pi={pi}; reports/{last}?pi={pi}&format=csv"),
    (OURS, "invoices/{draft}; invoices/{draft}/lines/1; invoices/{draft}/document?format=html"),
    (THEIRS, "jobs/{their_job}; jobs/{their_job}/samples; statement?pi={other}; reports/{last}?pi={other}"),
    (THEIRS, "invoices/{their_draft}; invoices/{their_draft}/lines/1; invoices/{their_draft}/document"),
    (READERS, "reports/{last}?site=true; members; journal; fees?year={year}; outreach; outreach/effect"),
    (READERS, "outreach/drafts/{digest}; imports; imports/set-aside; audit; sql?query=SELECT+job_name+FROM+jobs"),
)
# A path, and perhaps a body. Each fact named new_* is made afresh after it has been used up.
CHANGES = table(
    ({"user", "staff"}, "jobs/{new_job}/cancel"),
    ({"user", "staff"}, "tokens/{new_token}/revoke"),
    (GROUP | STAFF, "roles/approve user={new_role} pi={pi}"),
    (STAFF | {"other"}, "delegates/add user=ibis pi={other}; delegates/remove user={new_delegate} pi={other}"),
    ({"pi"}, "only delegates/add user=avocet; only delegates/remove user=avocet"),
    (GROUP, "only invoices/{new_draft}/approve; only invoices/{new_draft}/query line=1 text=why"),
    (STAFF, "invoices/{draft}/answer line=1 text=because"),
    (GROUP, "only invoices/{draft}/drop user={new_billed}"),
    (GROUP | STAFF, "invoices/{new_draft}/approve on_paper=signed"),
    (STAFF, "billing/issue; invoices/INV-000001/pay amount=1"),
    (STAFF, "members/import csv=username,category|heron,graduate; members/kite/close; members/kite/reopen"),
    (STAFF, "fees/waive user=jay year={year} percent=10 reason=why; billing/draft month={month}"),
    (STAFF, "reports/{last}/send anyway=true; outreach/scan; outreach/drafts/{digest}/edit subject=Hello"),
    (STAFF, "outreach/drafts/{digest}/snooze; outreach/drafts/{digest}/send; outreach/drafts/{new_digest}/dismiss"),
    (STAFF, "outbox/1/retry"),
)
PAGES = table(
    (ANYONE, "/; /shares; /jobs; /jobs?user={other}; /jobs?user={user}; /me; /jobs/{job}"),
    (OURS | {"user"}, "/jobs/{own_job}; /jobs/{html_job}"),
    (OURS, "/jobs/{pis_job}; /group?pi={pi}; /invoices/{draft}; /invoices/{draft}/lines/1"),
    (THEIRS, "/jobs/{their_job}; /group?pi={other}; /invoices/{their_draft}; /invoices/{their_draft}/lines/1"),
    (GROUP | {"other"}, "/group"),
    (READERS, "/waste; /waste/drafts/{digest}; /people; /billing; /health; /sql"),
)
READING_COMMANDS = table(
    (ANYONE, "usage --by user; efficiency --by family; fairshare {user}; allocations; allocations list"),
    (ANYONE, "members roles; members staff; invoice list; invoice overdue; tokens list; delegates list; why {job}"),
    (ANYONE, "sacct -a -S now-60days -o JobName%40,WorkDir%40; sacct -j {their_job},{pis_job} -o JobName%40"),
    (ANYONE, "sreport cluster utilization; sshare -a; squeue; sq; qsum; sinfo; sprio; scontrol show job {job}"),
    (ANYONE, "diskusage_report; diskusage_report --all; sacctmgr show associations user={user}; outbox list"),
    (OURS | {"user"}, "seff {own_job}; jobperf {own_job}"),
    (OURS, "invoice show {draft}; invoice trace {draft} 1; invoice statement {pi}; report show --pi {pi}"),
    (THEIRS, "seff {their_job}; jobperf {their_job}; invoice show {their_draft}; report show --pi {other}"),
    (THEIRS, "invoice export {their_draft} --format html; report export --pi {other} --format html"),
    (READERS, "sql 'SELECT job_name FROM jobs'; imports list; imports set-aside; audit; members list; check"),
    (READERS, "members to-archive; members unused; fees --year {year}; invoice journal; invoice charges"),
    (READERS, "outreach list; outreach show {digest}; outreach effect; accounts list; clusters list"),
)
CHANGING_COMMANDS = table(
    (ACCOUNTS, "login; tokens create mine"),
    (STAFF, "login --user {pi}; tokens create theirs --user {pi}; tokens create node --scope collect"),
    ({"user"}, "only sbatch --hold -p demo -A def-{pi} --mem 64M -t 1 --wrap true"),
    ({"user", "staff"}, "scancel {new_job}; scontrol hold {new_job}; tokens revoke {new_token}"),
    ({"user", "staff"}, "scontrol update JobId={new_job} JobName=renamed"),
    (STAFF, "scontrol update NodeName=c4 State=DRAIN Reason=check; scontrol update NodeName=c4 State=RESUME"),
    (GROUP | STAFF, "members approve {new_role} --pi {pi}"),
    (GROUP, "only invoice approve {new_draft}; only invoice query {new_draft} 1 why"),
    (STAFF, "invoice answer {draft} 1 because"),
    (GROUP, "only invoice drop {draft} {new_billed}"),
    (GROUP | STAFF, "invoice approve {new_draft} --on-paper signed"),
    (STAFF, "invoice issue; invoice draft"),
    (STAFF, "invoice pay INV-000001 --amount 1; invoice credit INV-000001 --reason why"),
    (STAFF | {"other"}, "delegates add ibis --pi {other}; delegates remove {new_delegate} --pi {other}"),
    (STAFF, "members add wren --category faculty; members set wren --name Wren; members import {demo}/roster.csv"),
    (STAFF, "members close osprey; members archived osprey; members reopen osprey"),
    (STAFF, "fees waive jay --year {year} --percent 20 --reason why; notices; report send --anyway"),
    (STAFF, "accounts add def-wren; accounts set def-wren --shares 2; allocations import {demo}/awards.csv"),
    (STAFF, "allocations set def-wren --year {year} --core-years 1"),
    (STAFF, "outreach scan; outreach edit {new_digest} --subject Hello; outreach snooze {new_digest}"),
    (STAFF, "outbox deliver; telemetry tidy"),
)
# These are only tried by those who may not, since the site would not be the same afterwards.
REFUSED_COMMANDS = table(
    (STAFF, "imports undo 1; accounts import {demo}/accounts.cfg; clusters add more; outbox retry 1; telemetry pull"),
    (STAFF, "outreach send --all; outreach dismiss {digest}; backup copy; restore --confirm"),
    (STAFF, "slurm sync; slurm revert"),
    (READERS, "files; slurm plan; slurm changes; slurm reconcile"),
    # Only the directory's owner can run these.
    (set(), "ingest {demo}/gpu-samples.csv; imports retry"),
)
# These need no rights, or are `sbatch` in another form.
UNLISTED_COMMANDS = {"demo", "init", "links", "serve", "replay", "help", "collect", "srun", "salloc", "debugjob"}


class Facts(dict[str, Any]):
    """What the tables' braces stand for."""

    def __init__(self, site: Site) -> None:
        now = datetime.now(UTC)
        super().__init__(PEOPLE, own_job=OWN_JOB, pis_job=PIS_JOB, their_job=THEIR_JOB, html_job=HTML_JOB)
        self.update(month=f"{now:%Y-%m}", last=f"{now.replace(day=1) - timedelta(days=1):%Y-%m}")
        self.update(year=now.year - (now.month < 9), demo=site.data.parent)
        self.site = site

    def __missing__(self, name: str) -> object:
        site, kind = self.site, name.removeprefix("new_")
        if kind == "job":
            self[name] = site.new_job()
        elif kind in ("draft", "their_draft"):
            self[name] = self[kind] = site.new_draft("pi" if kind == "draft" else "other")
        elif kind == "billed":
            self[name] = site.new_member()
            site.do(f"invoice draft --month {self['month']}")
        elif kind == "digest":
            site.do("outreach scan")
            self[name] = [row["id"] for row in site.rows("outreach list") if row["status"] == "draft"][-1]
        elif kind == "delegate":
            self[name] = site.new_member("other")
            site.do(f"delegates add {self[name]} --pi {PEOPLE['other']}")
        elif kind == "role":
            self[name] = new_role(site)
        else:
            site.token("user")
            self[name] = max(row["id"] for row in site.rows("tokens list"))
        return self[name]

    def use_up(self) -> None:
        for name in [name for name in self if name.startswith("new_")]:
            del self[name]


def new_role(site: Site) -> str:
    """A member of the other group who has asked to join the PI's."""
    name = site.new_member("other")
    token = site.do(f"tokens create join --scope write --user {name}")
    joined = site.run(f"members join {PEOPLE['pi']}", COREYEAR_SERVER=site.url, COREYEAR_TOKEN=token)
    expect("asking to join", (joined.returncode, joined.returncode and joined.stderr), (0, 0), quiet=True)
    return name


def cases(of: Table) -> list[tuple[set[str], str, list[str]]]:
    """Who is allowed, the case, and whom to try it with: the refused come first.

    After `only`, those are left out for whom the same words would ask for something else: staff, who must say how the
    PI approved, and anyone who would be naming a delegate or submitting a job of their own.
    """
    found = []
    for allowed, texts in of:
        for text in texts:
            left_out = set[str]()
            if text.startswith("only "):
                left_out = ACCOUNTS - allowed if re.search("delegates|sbatch", text) else STAFF
            roles = sorted((role for role in ROLES if role not in left_out), key=lambda role: role in allowed)
            found.append((allowed, text.removeprefix("only "), roles))
    return found


def no_leak(what: str, role: str, text: str) -> None:
    expect(f"what {what} shows {role}", [word for word in HIDDEN.get(role, []) if word in text], [], quiet=True)


def check_status(what: str, role: str, allowed: set[str], status: int, text: str) -> None:
    # Another's record may be refused, or said not to exist.
    refusals = [403] if allowed in (STAFF, READERS) else [403, 404]
    good = [200] if role in allowed else [401] if role == "nobody" else refusals
    if "outbox/1/retry" in what and role in allowed:
        good = [200, 400, 404, 422]  # No message is parked.
    said = re.sub(r"(?s).*<main|<[^>]*>|\s+", " ", text)[:200]
    expect(f"{what} for {role}", good if status in good else (status, said), good, quiet=True)
    no_leak(what, role, text)


def check_coverage(site: Site) -> None:
    tried = {
        "get": [text.split("?")[0] for _, text, _ in cases(READS)],
        "post": [text.split()[0] for _, text, _ in cases(CHANGES)],
    }
    lacking = [
        (method, path)
        for path, methods in site.ask("/api/v1/openapi.json").json()["paths"].items()
        for method in methods
        if not any(
            re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path.removeprefix("/api/v1").lstrip("/")), text)
            for text in tried.get(method, [])
        )
    ]
    expect("routes that the table lacks", lacking, [])

    def listed(command: str) -> list[str]:
        sections = re.findall(r"(?ms)^(?:Commands:|Slurm's commands[^\n]*)\n(.*?)(?:\n\n|\Z)", site.do(f"{command} -h"))
        return re.findall(r"(?m)^  ([a-z][\w-]*)", "\n".join(sections))

    lines = [text + " " for _, text, _ in cases(READING_COMMANDS + CHANGING_COMMANDS + REFUSED_COMMANDS)]
    lines.append("members join ")  # By `new_role`.
    top = [name for name in listed("") if name not in UNLISTED_COMMANDS]
    ours = top[: top.index("diskusage_report")]
    commands = top + [f"{name} {below}" for name in ours for below in listed(name) if below != "help"]
    lacking_commands = [name for name in commands if not any(line.startswith(name + " ") for line in lines)]
    expect("commands that the table lacks", lacking_commands, [])


def for_each_role(roles: list[str], text: str, attempt: Callable[[str, str], T]) -> list[tuple[str, T]]:
    with ThreadPoolExecutor(3) as pool:
        return list(zip(roles, pool.map(lambda role: attempt(role, text), roles), strict=True))


def check_roles(site: Site) -> None:
    facts = Facts(site)
    tokens = {role: site.token(role) for role in PEOPLE} | {"nobody": "cy_" + "x" * 43}
    tokens |= {scope: site.token("staff", scope) for scope in ["read", "collect"]}
    scripts = {role: {} if role == "nobody" else bearer(token) for role, token in tokens.items()}
    browsers = scripts | {role: site.session(role) for role in PEOPLE}
    keys = {role: site.form_key(browsers[role]) for role in PEOPLE}
    check_coverage(site)

    def check_reads(of: Table, prefix: str, proofs: dict[str, dict[str, str]]) -> None:
        for allowed, text, roles in cases(of):
            path = prefix + text.format_map(facts)
            for role, answer in for_each_role(roles, path, lambda role, path: site.ask(path, proofs[role])):
                check_status(f"GET {path}", role, allowed, answer.status, answer.text)
        print(f"ok: {len(cases(of))} reads under {prefix or '/'} by every role")

    def run(role: str, line: str) -> tuple[int, str]:
        remote = {} if role in PEOPLE else {"COREYEAR_SERVER": site.url, "COREYEAR_TOKEN": tokens[role]}
        done = site.run(line, role if role in PEOPLE else "user", **remote)
        return done.returncode, done.stdout + done.stderr

    def check_exit(line: str, role: str, allowed: set[str], status: int, said: str) -> None:
        outcome = "done" if status == 0 else "misspelled" if "Usage:" in said else "refused"
        wanted = "done" if role in allowed else "refused"
        expect(f"{line} for {role}", outcome if outcome == wanted else (outcome, said[:200]), wanted, quiet=True)
        no_leak(line, role, said)

    def changes_so_far() -> str:
        return str(site.ask("/api/v1/audit?limit=1", scripts["read"]).headers["X-Total-Count"])

    for role, word in [("user", "usersecret"), ("delegate", "pisecret"), ("other", "othersecret")]:
        expect(f"{role} sees their own", word in site.ask("/api/v1/jobs", scripts[role]).text, True)
    check_reads(READS, "/api/v1/", scripts)
    check_reads(PAGES, "", browsers)
    # Whether these are refused or left empty, they must give nothing away.
    asides = ["storage?user={other}", "storage?user={user}", "jobs/{their_job}/why", "invoices?pi={other}"]
    for path in [*(f"/api/v1/{aside}" for aside in asides), "/me?user={other}", "/me?user={user}"]:
        for role in HIDDEN:
            shown = site.ask(path.format_map(facts), browsers[role]).text
            no_leak(path, role, shown)
            expect(f"{path} lists invoices to {role}", role != "other" and "DRAFT-" in shown, False, quiet=True)
    for allowed, text, roles in cases(READING_COMMANDS):
        line = text.format_map(facts)
        for role, (status, said) in for_each_role(roles, line, run):
            check_exit(line, role, allowed, status, said)
    print(f"ok: {len(cases(READING_COMMANDS))} reading commands by every role")

    for allowed, text, roles in cases(CHANGES):
        for role in roles:
            path, *words = text.format_map(facts).split()
            fields: dict[str, Any] = dict(word.replace("|", "\n").split("=") for word in words)
            typed = {name: json.loads(fields[name]) for name in ["line", "year", "anyway"] if name in fields}
            before = changes_so_far()
            answer = site.ask(f"/api/v1/{path}", scripts[role], json.dumps(fields | typed))
            check_status(f"POST {path} {fields}", role, allowed, answer.status, answer.text)
            if role in allowed:
                facts.use_up()
                continue
            answer = site.post(f"/do/{path}", browsers[role], _key=keys.get(role, ""), **fields)
            check_status(f"the form {path} {fields}", role, allowed, answer.status, answer.text)
            expect(f"changes after {role} was refused {path}", changes_so_far(), before, quiet=True)
    print(f"ok: {len(cases(CHANGES))} changes by every role")

    # What was issued above is no draft any more.
    del facts["draft"]
    for of in [CHANGING_COMMANDS, REFUSED_COMMANDS]:
        for allowed, text, roles in cases(of):
            line = text.format_map(facts)
            for role, (status, said) in for_each_role([role for role in roles if role not in allowed], line, run):
                check_exit(line, role, allowed, status, said)
            for role in [role for role in roles if role in allowed and of is CHANGING_COMMANDS]:
                line = text.format_map(facts)
                check_exit(line, role, allowed, *run(role, line))
                facts.use_up()
        print(f"ok: {len(cases(of))} changing commands by every role")

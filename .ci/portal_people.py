"""What closing, joining, dropping and delegating do to people's rights."""

import json
from datetime import UTC, datetime, timedelta

from portal_site import OWN_JOB, PEOPLE, Site, bearer, expect, wait_for

USER, PI, DELEGATE = PEOPLE["user"], PEOPLE["pi"], PEOPLE["delegate"]


def works(site: Site, line: str, role: str = "") -> bool:
    return site.run(line, role).returncode == 0


def check_closing(site: Site) -> None:
    now = datetime.now(UTC)
    name = site.new_member()
    token = bearer(site.do(f"tokens create leaver --user {name}"))
    site.do(f"members set {name} --closed {now - timedelta(days=2):%F}")
    site.do(f"members set {name} --closed {now + timedelta(days=2):%F}")
    expect("a token after the roster closed and opened its account", site.ask("/api/v1/me", token).status, 401)

    session, delegate, draft = site.session("pi"), bearer(site.token("delegate")), site.new_draft()
    site.do(f"members close {PI}")
    for line, role in [("login", "pi"), ("tokens create more", "pi"), (f"login --user {PI}", "staff")]:
        expect(f"{line} for a closed account", "closed" in site.run(line, role).stderr, True)
    found = [site.ask(f"/api/v1/{path}", delegate).status for path in [f"jobs/{OWN_JOB}", f"invoices/{draft}"]]
    expect("what a closed PI's delegate gets", found, [404, 404])
    expect("a closed PI approves what they owe", works(site, f"invoice approve {draft}", "pi"), True)
    site.do(f"members reopen {PI}")
    expect("a session once its account is open again", site.ask("/me", session).status, 401)


def check_joining(site: Site) -> None:
    expect("joining a graduate", "leads no group" in site.run("members join grebe", "user").stderr, True)
    site.do(f"members import {write(site, 'username,category,pi,approved', 'asker,graduate,grebe,no')}")
    me = site.ask("/api/v1/me", bearer(site.do("tokens create asked --user grebe"))).json()[0]
    expect("the groups of someone who has only been asked", me["groups"], "")


def write(site: Site, *lines: str) -> str:
    file = site.data.parent / "rows.csv"
    file.write_text("\n".join(lines) + "\n")
    return str(file)


def check_dropping(site: Site) -> None:
    submit = f"sbatch --hold -p demo -A def-{PEOPLE['other']} --mem 64M -t 1 --wrap true"
    name, now = PEOPLE["analyst"], datetime.now(UTC)
    site.do(f"members add {name} --category graduate --pi {PEOPLE['other']} --opened {now:%F}")
    site.do(f"accounts add def-{PEOPLE['other']} --user {name}")
    wait_for("a new member's place", lambda: works(site, submit, "analyst"))
    draft, pi = site.new_draft("other"), bearer(site.token("other"))

    def drop(user: str) -> tuple[int, bool]:
        answer = site.ask(f"/api/v1/invoices/{draft}/drop", pi, json.dumps({"user": user}))
        return answer.status, "their own invoice" in answer.text

    expect("a PI drops themselves", drop(PEOPLE["other"]), (400, True))
    expect("a PI drops a member", drop(name), (200, False))
    wait_for("the refusal of a dropped member's job", lambda: "dropped" in site.run(submit, "analyst").stderr)
    site.do(f"fees waive {name} --year {now.year - (now.month < 9)} --percent 0 --reason mistake")
    wait_for("a job once the drop is taken back", lambda: works(site, submit, "analyst"))


def check_delegates(site: Site) -> None:
    for line, role in [(f"add {PI}", "pi"), ("add heron", "user"), ("add nosuch", "pi"), ("remove nosuch", "pi")]:
        expect(f"delegates {line} by the {role}", works(site, f"delegates {line}", role), False)
    site.do(f"delegates remove {DELEGATE}", "delegate")
    expect("a delegate who has resigned", works(site, f"invoice statement {PI}", "delegate"), False)
    site.do(f"delegates add {DELEGATE} --pi {PI}", "pi")


def check_unknown(site: Site) -> None:
    for line in ["login --user nosuch", "tokens create theirs --user nosuch"]:
        expect(line, works(site, line), False)
    staff = bearer(site.token("staff"))
    for path in ["/group?pi=nosuch", f"/group?pi={USER}", f"/api/v1/reports/{datetime.now(UTC).year + 1}-12"]:
        expect(path, site.ask(path, staff).status, 404)
    expect("a query's error", site.ask("/api/v1/sql?query=SELEC", staff).json()["error"].startswith("coreyear"), False)

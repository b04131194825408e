"""The ways in, and what guards them: forms, proxies, mail, TLS, MUNGE, limits, signals and secrets."""

import base64
import email
import email.policy
import hashlib
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import time
from pathlib import Path
from urllib.request import Request, urlopen

from portal_site import OWN_JOB, PEOPLE, THEIR_JOB, Site, bearer, expect, wait_for

REQUEST = "/api/v1/request"


def reload(site: Site, settings: str = "") -> str:
    site.configure(settings)
    since = len(site.log.read_text())
    assert site.process
    site.process.send_signal(signal.SIGHUP)
    return site.said("read again|old settings stay", since)


def check_forms(site: Site) -> None:
    mine, again, theirs = site.session("pi"), site.session("pi"), site.session("other")
    key, path = site.form_key(mine), "/do/delegates/add"
    attempts = {
        "no key": site.post(path, mine, user="heron"),
        "a key of the same person's other session": site.post(path, mine, user="heron", _key=site.form_key(again)),
        "another person's key": site.post(path, mine, user="heron", _key=site.form_key(theirs)),
        "another site": site.post(path, mine | {"Sec-Fetch-Site": "cross-site"}, user="heron", _key=key),
        "a sibling site": site.post(path, mine | {"Sec-Fetch-Site": "same-site"}, user="heron", _key=key),
        "a session in the API": site.ask("/api/v1/delegates/add", mine, '{"user": "heron"}'),
        "signing out with no key": site.post("/logout", mine),
    }
    for what, answer in attempts.items():
        expect(f"a change from {what}", answer.status, 403)
    site.ask(f"{path}?user=heron&_key={key}", mine)
    expect("none of those, nor a GET, named a delegate", "heron" in site.do("delegates list"), False)
    answer = site.post(path, mine, user="heron", _key=key, _back="//elsewhere.example/")
    expect("a form with its key leads only to our pages", (answer.status, answer.headers["Location"]), (303, "/"))
    site.post("/logout", mine, _key=key)
    expect("a session after signing out", site.ask("/me", mine).status, 401)
    policy = site.ask("/", again).headers["Content-Security-Policy"]
    expect("the content policy is strict", "default-src 'none'" in policy and "unsafe" not in policy, True)


def check_credentials(site: Site) -> None:
    job, token, session = site.new_job(), site.token("user"), site.session("user")
    lines = ["sbatch -p demo --mem 64M -t 1 --wrap true", "srun -p demo --mem 64M -t 1 true"]
    lines += ["salloc -p demo --mem 64M -t 1 true", f"scontrol release {job}", f"scontrol requeue {job}"]
    lines += [f"scontrol update JobId={job} JobName=x", "tokens create more", "login"]
    for whose, secret in [("a user's", token), ("a staff member's", site.token("staff"))]:
        for line in lines:
            done = site.run(line, "user", COREYEAR_SERVER=site.url, COREYEAR_TOKEN=secret)
            refused = done.returncode != 0 and ("token" in done.stderr or line.startswith(("srun", "salloc")))
            expect(f"{whose} token is refused {line}", refused or done.stderr, True, quiet=True)
    expect("the job that no token may start", site.do(f"squeue -h -j {job} -o %T,%j"), "PENDING,waiting")
    expect("a session where commands come in", site.ask(REQUEST, session, '"About"').status, 401)
    expect("a session as a token", site.ask("/api/v1/me", bearer(session["Cookie"].split("=")[1])).status, 401)
    link = site.do("login", "user").rsplit("/")[-1]
    expect("a link as a token", site.ask("/api/v1/me", bearer(link)).status, 401)

    token = site.token("user")
    expect("a token before it is revoked", site.ask("/api/v1/me", bearer(token)).status, 200)
    site.do(f"tokens revoke {max(row['id'] for row in site.rows('tokens list'))}", "user")
    expect("and after", site.ask("/api/v1/me", bearer(token)).status, 401)
    token = site.do("tokens create leaver --user merlin")
    site.do("members close merlin")
    expect("a closed account's token", site.ask("/api/v1/me", bearer(token)).status, 401)
    site.do("members reopen merlin")
    expect("and once the account is open again", site.ask("/api/v1/me", bearer(token)).status, 401)

    file = site.data.parent / "collect.token"
    for scope, works in [("collect", True), ("read", False)]:
        file.write_text(site.token("staff", scope))
        done = site.run(f"collect --server {site.url} --token-file {file} --node c1 --count 2 --interval 1")
        expect(f"collect works with a {scope} token", done.returncode == 0, works)


def check_mail(site: Site) -> None:
    def mailed_link() -> str | None:
        for file in (site.data / "mail").glob("*.eml"):
            message = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
            body = message.get_body(("plain",))
            if body and (found := re.search(r"/login/cy_[\w-]+", body.get_content())):
                expect("the link goes to its owner", f"{PEOPLE['pi']}@example.org" in message["To"], True)
                return found.group()
        return None

    unknown, known = (site.post("/login", {}, who=who) for who in ["stranger", f"{PEOPLE['pi']}@example.org"])
    expect("the form does not say who is known", (unknown.status, unknown.text), (known.status, known.text))
    link = wait_for("the mailed link", mailed_link)
    site.secrets.add(link.rsplit("/")[-1])
    expect("the outbox shows staff the link", link in site.do("--output csv outbox list"), False)
    expect("opening the link sets a cookie", [site.ask(link).headers["Set-Cookie"] for _ in range(2)], [None, None])
    expect("another site using the link", site.post(link, {"Sec-Fetch-Site": "cross-site"}).status, 403)
    cookie = site.post(link, {}).headers["Set-Cookie"]
    expect("the cookie is kept from scripts and other sites", "HttpOnly" in cookie and "SameSite" in cookie, True)
    expect("whom it signs in", site.ask("/api/v1/me", {"Cookie": cookie.split(";")[0]}).json()[0]["user"], PEOPLE["pi"])
    expect("using the link again", site.post(link, {}).status, 401)


def check_stuck_mail(site: Site) -> None:
    working = site.settings
    site.settings = working.replace('transport = "folder"', 'transport = "sendmail"\nsendmail = "/bin/false"')
    reload(site)
    site.post("/login", {}, who=PEOPLE["other"])

    def stuck() -> list[str]:
        tried = [row for row in site.rows("outbox list") if row["user"] == PEOPLE["other"] and row["detail"]]
        return [row["status"] for row in tried if "sign in" in row["subject"] and row["status"] != "sending"]

    expect("a sign-in message that cannot go, in the outbox", wait_for("the first try", stuck), ["waiting"])
    stored = b"".join(file.read_bytes() for file in site.data.glob("coreyear.db*"))
    expect("links in the database", re.findall(rb"cy_[\w-]{43}", stored), [])
    site.settings = working
    reload(site)


def check_demo(scratch: Path) -> None:
    """On a terminal, the demo goes on serving until it is stopped."""
    ours, its = os.openpty()
    command, environment = ["coreyear", "demo", "--jobs", "300"], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, stdout=its, env=environment) as demo, os.fdopen(ours, errors="replace") as terminal:
        os.close(its)
        data = next(line.split("=")[1].strip() for line in terminal if "export COREYEAR_DATA=" in line)
        next(line for line in terminal if "Ctrl-C" in line)
        demo.terminate()
    wait_for("the end of the demo's service", lambda: not (Path(data) / "coreyear.sock").exists())
    print("ok: SIGTERM to the demo stops its service")


def check_proxy(site: Site) -> None:
    proxy, named = "127.0.0.2", {"X-Remote-User": PEOPLE["pi"]}
    settings = f'[server]\nproxies = ["{proxy}"]\nuser_header = "X-Remote-User"\nallow_proxy_without_secret = true\n'

    def status(headers: dict[str, str], source: str = proxy) -> int:
        return site.ask("/api/v1/me", headers, source=source).status

    expect("the header with no proxy set", status(named), 401)
    expect("SIGHUP with good settings", reload(site, settings), "read again")
    expect("the header from the proxy", site.ask("/api/v1/me", named, source=proxy).json()[0]["user"], PEOPLE["pi"])
    expect("the header from elsewhere", status(named | {"X-Forwarded-For": proxy}, "127.0.0.1"), 401)
    expect("an outside account called root", status({"X-Remote-User": "root"}), 401)
    expect("a form with no key", site.ask("/do/delegates/add", named, "user=jay", proxy).status, 403)
    expect("the proxy's user where commands come in", site.ask(REQUEST, named, '"About"', proxy).status, 401)
    for wrong in ["[server", "[server]\nproxies = 5", "[server]\nproxys = []"]:
        expect(f"SIGHUP with {wrong!r}", (reload(site, wrong), status(named)), ("old settings stay", 200))
    secret = "only-the-proxy-knows-this"
    site.secrets.add(secret)
    (site.data / "proxy.secret").write_text(secret + "\n")
    reload(site, settings + 'proxy_secret_file = "proxy.secret"')
    found = [status(named), status(named | {"X-Proxy-Secret": "no"}), status(named | {"X-Proxy-Secret": secret})]
    expect("no secret, a wrong one and the proxy's", found, [401, 401, 200])

    closed, user = site.settings, bearer(site.token("user"))
    site.settings = closed.replace("open_job_records = false", "open_job_records = true")
    reload(site)
    found = [site.ask(f"/api/v1/{path}", user).status for path in [f"jobs/{THEIR_JOB}", "invoices/INV-000001"]]
    expect("open job records open jobs, and not invoices", [status == 200 for status in found], [True, False])
    site.settings = closed
    reload(site)


def check_limits(site: Site) -> None:
    staff, analyst, user = (bearer(site.token(role)) for role in ["staff", "analyst", "user"])
    for path, most in [("/api/v1/members/import", 8 << 20), ("/login", 8 << 20), (REQUEST, 32 << 20)]:
        expect(f"too much for {path}", site.ask(path, staff | {"Content-Length": str(most + 1)}, "").status, 413)
    expect("too many rows", site.ask("/api/v1/jobs?limit=10001", staff).status, 400)

    reload(site, '[sql]\ntime_limit = "00:00:01"')
    started = time.monotonic()
    endless = "SELECT+max(value%257)+FROM+generate_series(1,1000000000000)"
    answer = site.ask(f"/api/v1/sql?query={endless}", analyst)
    expect("a long query is stopped", (answer.status // 100, "time_limit" in answer.text or answer.text), (4, True))
    expect("and soon", time.monotonic() - started < 10, True)

    # The count starts again each minute, which may fall within any one run of requests.
    reload(site, "[server]\nrequests_per_minute = 20")
    expect("a person's rate is limited", 429 in [site.ask("/api/v1/me", user).status for _ in range(45)], True)
    other = bearer(site.do("tokens create calm --user ibis"))
    expect("another person meanwhile", site.ask("/api/v1/me", other).status, 200)
    reload(site)
    guesses = (site.ask("/api/v1/me", bearer("wrong"), source="127.0.0.3").status for _ in range(1300))
    expect("an address's failed proofs are limited", 429 in guesses, True)
    expect("another address meanwhile", site.ask("/api/v1/me", source="127.0.0.4").status, 401)


def check_health(site: Site) -> None:
    health, metrics = site.ask("/healthz"), site.ask("/metrics")
    expect("/healthz", (health.status, health.text.split()[0]), (200, "ok"))
    with urlopen(Request(f"{site.url}/healthz", method="HEAD")) as head:
        expect("HEAD /healthz", head.status, 200)
    for answer in [health, metrics]:
        ages = " ".join(re.findall(r"\w+_age_seconds", answer.text))
        expect("ages that are missing", [kind for kind in ["job", "import", "sample"] if kind not in ages], [])
        expect("names that are given", re.findall("cyt_|alder|avocet", answer.text), [])
    done = subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=False)
    expect("promtool", done.returncode, 0)


def check_munge(site: Site, remote: dict[str, str]) -> None:
    home = site.data.parent / "munge"
    home.mkdir(mode=0o755)
    key, socket = home / "key", home / "socket"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    files = [f"--key-file={key}", f"--socket={socket}", f"--pid-file={home}/pid", f"--seed-file={home}/seed"]
    program = shutil.which("munged") or "/usr/sbin/munged"
    with subprocess.Popen([program, "--foreground", *files], stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_for("munged", socket.exists)
            settings = f'[server]\ncertificate = "cert.pem"\nkey = "key.pem"\nmunge_socket = "{socket}"\n'
            reload(site, settings)
            remote = remote | {"COREYEAR_MUNGE_SOCKET": str(socket)}
            done = site.run(f"sacct -nP -j {OWN_JOB},{THEIR_JOB} -o JobName", "user", **remote)
            expect("sacct from a login node", done.stdout + done.stderr, "usersecret\n")
            done = site.run("sbatch --hold -p demo --mem 64M -t 1 -J afar --wrap true", "user", **remote)
            expect("sbatch from a login node", done.stderr + site.do("squeue -h -n afar -o %u"), PEOPLE["user"])

            def vouched(body: str) -> dict[str, str]:
                seal = "coreyear " + base64.b64encode(hashlib.sha256(body.encode()).digest()).decode()
                credential = subprocess.check_output(["munge", "--socket", socket, "--string", seal], text=True).strip()
                site.secrets.add(credential)
                return {"Authorization": f"Munge {credential}"}

            body = json.dumps("About")
            proof = vouched(body)
            expect("a credential, twice", [site.ask(REQUEST, proof, body).status for _ in range(2)], [200, 401])
            expect("a credential for another body", site.ask(REQUEST, vouched(body), '"Audit"').status, 401)
            expect("a credential in the API", site.ask("/api/v1/me", vouched("")).status, 401)
            reload(site, settings + "munge = false")
            expect("a credential with MUNGE off", site.ask(REQUEST, vouched(body), body).status, 401)
        finally:
            daemon.terminate()


def check_tls(site: Site) -> None:
    """Starts the service anew, since it reads its certificate only then."""
    authority = site.data.parent / "ca.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signed = f"-CA {authority} -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for line in [
        f"{new} -subj /CN=authority -keyout ca.key -out {authority} -addext keyUsage=keyCertSign",
        f"{new} -subj /CN=service -keyout key.pem -out cert.pem {signed}",
    ]:
        subprocess.run(line.split(), cwd=site.data, capture_output=True, check=True)
    site.secrets.add((site.data / "key.pem").read_text().splitlines()[1])
    site.configure('[server]\ncertificate = "cert.pem"\nkey = "key.pem"')
    site.tls = ssl.create_default_context(cafile=authority)
    with site.serving():
        cookie = site.post("/login/" + site.do("login", "user").rsplit("/")[-1], {}).headers["Set-Cookie"]
        expect("the cookie over TLS is only for TLS", "Secure" in cookie, True)
        remote, token = {"COREYEAR_SERVER": site.url}, site.token("user")
        done = site.run("sshare", "user", COREYEAR_TOKEN=token, **remote)
        expect("a command trusts an unknown authority", done.returncode == 0, False)
        remote["COREYEAR_CA_FILE"] = str(authority)
        expect("a command over TLS", site.run("sshare", "user", COREYEAR_TOKEN=token, **remote).stderr, "")
        check_munge(site, remote)


def check_secrets(site: Site) -> None:
    files: list[Path] = [site.log, *site.data.glob("coreyear.db*")]
    for file in files:
        content = file.read_bytes()
        found = [secret[:8] for secret in site.secrets if secret.encode() in content]
        expect(f"which of {len(site.secrets)} secrets are in {file.name}", found, [])
    expect("a panic in the log", "panicked" in site.log.read_text(), False)


def check_private(site: Site) -> None:
    for path in [site.data, *site.data.glob("coreyear.[dt]*")]:
        command = ["ls", str(path)] if path.is_dir() else ["head", "-c1", str(path)]
        done = subprocess.run(command, user=PEOPLE["staff"], extra_groups=[], capture_output=True, check=False)
        expect(f"another account can read {path.name}", done.returncode == 0, False)
    for line in ["ingest -", "imports retry"]:
        expect(f"staff are told how to run {line}", "sudo -u root" in site.run(line, "staff").stderr, True)

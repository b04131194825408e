"""Each person's main path through the portal, in headless Chromium."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, sync_playwright
from portal_roles import new_role
from portal_site import HTML_JOB, HTML_NAME, OWN_JOB, PEOPLE, Site, expect

DESK, PHONE = (1280, 900), (360, 740)


class Visit:
    def __init__(self, site: Site, page: Page, role: str, screenshots: Path | None) -> None:
        self.site, self.page, self.role, self.screenshots = site, page, role, screenshots
        self.problems: list[str] = []
        # Chromium reports a breach of the content policy as a console error.
        page.on("console", lambda message: self.note(message.type == "error", message.text))
        page.on("pageerror", lambda error: self.note(True, error.message))
        page.on("dialog", lambda dialog: self.note(True, f"a script ran: {dialog.message}"))
        page.on("request", lambda request: self.note(not request.url.startswith(f"{site.url}/"), request.url))

    def note(self, is_problem: bool, what: str) -> None:
        if is_problem:
            self.problems.append(what)

    def look(self, name: str) -> None:
        """Checks the page as it stands, at both widths."""
        self.page.wait_for_load_state()
        for suffix, (width, height) in [("-phone", PHONE), ("", DESK)]:
            self.page.set_viewport_size({"width": width, "height": height})
            over = self.page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
            self.note(over > 0, f"{over} px too wide at {width} px")
            if self.screenshots:
                self.page.screenshot(path=self.screenshots / f"{self.role}-{name}{suffix}.png", full_page=True)
        self.note(self.page.locator("script, main img, [onerror]").count() > 0, "a name became markup")
        self.note("`" in self.text("body"), "backticks are shown")
        expect(f"problems on the {self.role}'s page {name}", self.problems, [])
        self.problems.clear()

    def follow(self, target: Locator) -> None:
        with self.page.expect_navigation():
            target.first.click()

    def menu(self, label: str) -> None:
        self.follow(self.page.locator("nav").get_by_role("link", name=label))
        self.look(label.lower().replace(" ", "-"))

    def press(self, label: str) -> None:
        self.follow(self.page.get_by_role("button", name=label))

    def text(self, selector: str = "main") -> str:
        return self.page.locator(selector).first.inner_text()


@contextmanager
def signed_in(site: Site, browser: Browser, role: str, screenshots: Path | None) -> Iterator[Visit]:
    with browser.new_context(color_scheme="dark" if role == "staff" else "light") as context:
        context.set_default_timeout(20_000)
        visit, link = Visit(site, context.new_page(), role, screenshots), site.do("login", role)
        for _ in range(2):
            visit.page.goto(link)
        expect("cookies from only opening the link", context.cookies(), [])
        visit.look("sign-in")
        visit.press(f"Continue as {PEOPLE[role]}")
        expect("who is signed in", PEOPLE[role] in visit.text("header"), True)
        expect("the link, once used", site.post(link.removeprefix(site.url), {}).status, 401)
        visit.look("cluster")
        yield visit
        visit.press("Sign out")
        visit.look("signed-out")
        expect("the page after signing out", visit.text("h1"), "Sign in")


def as_user(visit: Visit) -> None:
    page, waiting = visit.page, visit.site.new_job()
    page.keyboard.press("Tab")
    expect("the keyboard's first stop", visit.text(":focus"), "Skip to the content")
    visit.menu("Jobs")
    expect("a name full of HTML in the list", HTML_NAME in str(page.locator("#jobs").text_content()), True)
    page.get_by_label("Id, or part of the name").fill("usersec")
    visit.press("Search")
    expect("the search leaves out other jobs", str(HTML_JOB) in visit.text("#jobs"), False)
    visit.follow(page.get_by_role("link", name=str(OWN_JOB)))
    visit.look("job")
    charts = page.locator(".chart:has(path):has(line.limit) figcaption").all_inner_texts()
    expect("curves against the request", [title.split(",")[0].split()[0] for title in charts], ["CPU", "Memory"])
    expect("the advice", "--cpus-per-task=1" in visit.text(".advice"), True)
    page.goto(f"{visit.site.url}/jobs/{HTML_JOB}")
    visit.look("job-named-in-html")
    expect(
        "a name full of HTML as a title", [HTML_NAME in text for text in (visit.text("h1"), page.title())], [True] * 2
    )
    page.goto(f"{visit.site.url}/jobs/{waiting}")
    visit.look("waiting-job")
    expect("why a job waits", "held" in visit.text().lower(), True)
    visit.menu("My account")
    expect(
        "fair-share as a chart",
        (page.locator(".chart", has_text="Fair-share").count(), "█" in visit.text()),
        (1, False),
    )
    page.goto(f"{visit.site.url}/shares")
    visit.look("shares")


def as_pi(visit: Visit) -> None:
    page, site = visit.page, visit.site
    member, draft = new_role(site), site.new_draft()
    visit.menu("My group")
    visit.follow(page.locator("#roles tr", has_text=member).get_by_role("button", name="Approve"))
    roles = [row for row in site.rows("members roles") if (row["user"], row["pi"]) == (member, PEOPLE["pi"])]
    expect("the role", [row["status"] for row in roles], ["approved"])
    visit.follow(page.get_by_role("link", name=draft, exact=True))
    visit.look("invoice")
    visit.follow(page.locator("#lines tbody a"))
    visit.look("invoice-line")
    visit.follow(page.get_by_role("link", name="Back to the invoice"))
    visit.press("Approve this invoice")
    expect("the invoice", [row["status"] for row in site.rows("invoice list") if row["invoice"] == draft], ["approved"])
    visit.menu("My group")
    visit.follow(page.locator("p.links", has_text="Monthly reports").get_by_role("link"))
    visit.look("report")
    page.go_back()


def as_staff(visit: Visit) -> None:
    page, site = visit.page, visit.site
    site.do("outreach scan")
    visit.menu("Waste")
    visit.follow(page.locator("#drafts").get_by_role("link", name=PEOPLE["user"]))
    visit.look("draft")
    page.get_by_label("Subject").fill("About your cores")
    page.locator("textarea").fill(page.locator("textarea").input_value() + "\nCome and see us.")
    visit.press("Save the changes")
    visit.press("Send as saved")
    visit.look("draft-sent")
    sent = [row for row in site.rows("outbox list") if row["subject"] == "About your cores"]
    expect("the edited mail", [(row["user"], "see us." in row["body"]) for row in sent], [(PEOPLE["user"], True)])

    visit.menu("People")
    names = sorted(row["username"] for row in site.rows("members list"))
    column, seen = page.locator("#roster tbody td:first-child"), list[str]()
    for _ in range(2):
        visit.follow(page.locator("#roster th a"))
    seen += column.all_inner_texts()
    while (following := page.locator("#roster a[rel=next]")).count():
        visit.follow(following)
        seen += column.all_inner_texts()
    expect("the roster, sorted backwards and paged", seen, names[::-1])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download The roster").click()
    with Path(download.value.path()).open() as file:
        expect("the roster as CSV", sorted(row["username"] for row in csv.DictReader(file)), names)

    for label in ["Billing", "Health", "SQL"]:
        visit.menu(label)
    page.locator("textarea").fill(f"SELECT job_name FROM jobs WHERE job_id_raw = {HTML_JOB}")
    visit.press("Run")
    visit.look("sql-result")
    expect("the query's result", visit.text("#result td"), HTML_NAME)


def check_browser(site: Site, screenshots: Path | None) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for role, walk in [("user", as_user), ("pi", as_pi), ("staff", as_staff)]:
            with signed_in(site, browser, role, screenshots) as visit:
                walk(visit)
        browser.close()

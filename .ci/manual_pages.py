"""Reading the manual's Markdown, for manual.py, and the checks of its prose."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from expectations import expect

FENCED = r"^ *```(?P<info>[^\n]*)\n(?P<text>.*?)^ *```$"
HEADING = r"^#+ (?P<heading>[^\n]*)"
FLAGS = re.MULTILINE | re.DOTALL


class Block(NamedTuple):
    kind: str
    name: str
    text: str
    anchor: str  # Of the heading above it.


def pages(project: Path) -> list[Path]:
    return [project / "README.md", *sorted(project.glob("docs/*.md"))]


def anchor_of(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def prose(page: Path) -> str:
    return re.sub(FENCED, "", page.read_text(), flags=FLAGS)


def blocks(page: Path) -> Iterator[Block]:
    anchor = ""
    for found in re.finditer(f"{FENCED}|{HEADING}", page.read_text(), FLAGS):
        if found["heading"]:
            anchor = anchor_of(found["heading"])
        else:
            kind, _, name = found["info"].partition(" ")
            yield Block(kind, name, found["text"], anchor)


def commands(block: Block) -> Iterator[tuple[str, int]]:
    """Each without its comment, and with the status that the comment promises."""
    for line in block.text.replace("\\\n", " ").splitlines():
        command, _, comment = line.partition("  # ")
        promised = re.search(r"exits with (\d+)$", comment)
        if command.strip():
            yield command.strip(), int(promised[1]) if promised else 0


def check_links(project: Path) -> None:
    broken = []
    for page in pages(project):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if (
                not target.exists()
                or anchor
                and anchor not in map(anchor_of, re.findall(HEADING, prose(target), FLAGS))
            ):
                broken.append(f"{page.name}: {name}#{anchor}")
    expect("broken links", broken, [])
    readme, *others = pages(project)
    expect("pages that the README lacks", [page.name for page in others if f"/{page.name})" not in prose(readme)], [])


@cache
def help_of(*words: str) -> str:
    shown = subprocess.run(["coreyear", *words, "--help"], capture_output=True, text=True, check=False)
    if shown.returncode != 0:
        sys.exit(f"the manual mentions `coreyear {' '.join(words)}`:\n{shown.stderr}")
    return shown.stdout


def check_mentions(chosen: list[Path]) -> None:
    """A command in running text has placeholders, so only its subcommands and flags are checked."""
    unknown = []
    for page in chosen:
        for span in re.findall(r"`([^`]+)`", prose(page)):
            if mention := re.fullmatch(r"(?:sudo -u \w+ )?coreyear((?: [a-z][a-z_-]*)+)( .*)?", span):
                known = help_of(*mention[1].split()).replace("=", " ").split()
                unknown += [f"{page.name}: {span}" for flag in re.findall(r"--[a-z-]+", span) if flag not in known]
    expect("mentions of flags that do not exist", unknown, [])

"""Checks that end the run when they fail."""

import sys


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: {found!r} is not {expected!r}")
    print(f"ok: {what}")


def expect_between(what: str, found: float, least: float, most: float) -> None:
    if not least <= found <= most:
        sys.exit(f"{what}: {found!r} is not from {least!r} to {most!r}")
    print(f"ok: {what}")


def expect_in(what: str, text: str, *parts: str) -> None:
    for part in parts:
        if part not in text:
            sys.exit(f"{what}: {part!r} is not in:\n{text}")
    print(f"ok: {what}")

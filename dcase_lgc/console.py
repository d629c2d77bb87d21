"""Messages and progress. Both go to standard error, which leaves standard output to results."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich import progress
from rich.console import Console

from dcase_lgc.errors import RunError, UserError

SECONDS_BETWEEN_LOG_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_prefix = ""


def set_voice(prefix: str = "", *, quiet: bool = False) -> None:
    """Mark this process's lines, and drop its live bar, when it shares the terminal with others."""
    global _prefix
    _prefix, console.quiet = prefix, quiet


def say(message: str) -> None:
    console.print(_prefix + message)


@contextmanager
def reporting_failures() -> Iterator[None]:
    """End the process with a message and a status, never a traceback, for every failure that isn't a bug."""
    try:
        yield
    except (UserError, RunError, OSError) as error:
        console.quiet = False
        remedy = " Make room or fix the path; the same command then goes on." if isinstance(error, OSError) else ""
        say(f"Error: {error}{remedy}")
        sys.exit(2 if isinstance(error, UserError | PermissionError | NotADirectoryError | IsADirectoryError) else 1)


@contextmanager
def stopping_cleanly(advice: str) -> Iterator[None]:
    """Make Ctrl-C and SIGTERM unwind alike, and say how to go on."""
    received = signal.SIGINT

    def interrupt(*_: object) -> None:
        nonlocal received
        received = signal.SIGTERM
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. {advice}")
        sys.exit(128 + received)
    finally:
        signal.signal(signal.SIGTERM, earlier)


class Advance(Protocol):
    def __call__(self, note: str = "") -> None: ...


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """A bar with the time left; where there is no terminal to redraw, an occasional line."""
    if _prefix or not total or not sys.stderr.isatty():
        yield _line_writer(title, total, done)
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.fields[note]}", markup=False),
    )
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, speed_estimate_period=600
    ) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda note="": bar.update(task, advance=1, note=note)


def _line_writer(title: str, total: int, first: int) -> Advance:
    start = last_line = time.monotonic()
    done = first

    def advance(note: str = "") -> None:
        nonlocal done, last_line
        done += 1
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LOG_LINES:
            last_line = now
            left = timedelta(seconds=round((now - start) / (done - first) * (total - done)))
            say(f"{title} {done}/{total}, {left} left  {note}".rstrip())

    return advance

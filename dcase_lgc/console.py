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
    except ModuleNotFoundError as error:
        say(f"Error: this needs the package {error.name}. Install dcase-lgc in full: pip install . in its folder.")
        sys.exit(2)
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


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the end."""
    received: list[int] = []
    earlier = {
        stop: signal.signal(stop, lambda stop, _: received.append(stop)) for stop in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for stop, handler in earlier.items():
            signal.signal(stop, handler)
    if received:
        signal.raise_signal(received[0])


class Advance(Protocol):
    def __call__(self, note: str = "", steps: float = 1) -> None: ...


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
        yield lambda note="", steps=1: bar.update(task, advance=steps, note=note)


def _line_writer(title: str, total: int, first: int) -> Advance:
    start = last_line = time.monotonic()
    done: float = first

    def advance(note: str = "", steps: float = 1) -> None:
        nonlocal done, last_line
        done += steps
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LOG_LINES and done > first:
            last_line = now
            left = timedelta(seconds=round((now - start) / (done - first) * (total - done)))
            say(f"{title} {done:.0f}/{total}, {left} left  {note}".rstrip())

    return advance

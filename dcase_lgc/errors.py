"""Mistakes in what a user gave us, and the wording that their messages share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input. Each problem names its file, its line or key, and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n  ".join([f"{len(self.problems)} problems:", *self.problems])


class RunError(Exception):
    """Work that had started could not finish. The message says what was kept."""


class Problems(list[str]):
    """Gathers faults, so that a user can fix them all in one go."""

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.extend(error.problems)

    def raise_any(self) -> None:
        if self:
            raise UserError(*dict.fromkeys(self))


def suggest(word: str, valid: Iterable[str]) -> str:
    choices = sorted(valid)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Valid here: {abridged(choices, 30) or 'nothing'}."


def abridged(names: Iterable[object], most: int = 8) -> str:
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest

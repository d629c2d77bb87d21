"""Mistakes in what a user gave us, and the wording that their messages share."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input. Each problem names its file, its line or key, and the remedy.

    >>> UserError("a.tsv, line 3: the onset is negative.").problems
    ('a.tsv, line 3: the onset is negative.',)
    """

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


def suggest_key(key: str, valid: Iterable[str]) -> str:
    """Offer a key only if `key` misspells it. A merely similar one, as eval_folder is to val_folder, would mislead."""
    choices = {choice: _words(choice) for choice in sorted(valid)}
    given, known = _words(key), {word for words in choices.values() for word in words}

    def is_meant(words: list[str]) -> bool:
        if len(words) != len(given):
            return _likeness("".join(given), "".join(words)) >= 0.9
        return all(a == b or (a not in known and _is_slip(a, b)) for a, b in zip(given, words, strict=True))

    if meant := [choice for choice, words in choices.items() if is_meant(words)]:
        return f"Did you mean '{max(meant, key=lambda choice: _likeness(key, choice))}'?"
    return f"Valid here: {abridged(choices, 60) or 'nothing'}."


def _words(key: str) -> list[str]:
    """Without the n_ or num_ that a count may or may not have."""
    return re.split(r"[\W_]+", re.sub(r"^(n|num)[\W_]", "", key.casefold()))


def _is_slip(typed: str, word: str) -> bool:
    one_wrong_letter = len(typed) == len(word) > 3 and sum(map(str.__ne__, typed, word, strict=True)) == 1
    return one_wrong_letter or sorted(typed) == sorted(word) or _likeness(typed, word) >= 0.8


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def abridged(names: Iterable[object], most: int = 8) -> str:
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest

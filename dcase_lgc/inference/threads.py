"""Doing the reading while the network runs."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, Queue
from typing import Any, Self

_MOST_CORES = 16


def cores() -> int:
    """Those that this process may use, or fewer if `OMP_NUM_THREADS` says so, as it does for torch."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(os.process_cpu_count() or 1, int(asked) if asked.isdecimal() else _MOST_CORES))


class ReadAhead[Item]:
    """Iterates in a thread of its own, at most `depth` items ahead. What is raised there is raised here in turn."""

    def __init__(self, items: Iterable[Item], depth: int) -> None:
        self._queue: Queue[Any] = Queue(depth)
        self._is_wanted = True
        self._end: Exception | None = None
        # A daemon, since it may wait on a pipe for ever.
        self._thread = threading.Thread(target=self._fill, args=[items], daemon=True)
        self._thread.start()

    def _fill(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._queue.put(item)
                if not self._is_wanted:
                    return
            self._queue.put(StopIteration())
        except Exception as error:
            self._queue.put(error)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        return self.take(1)[0]

    @property
    def ready(self) -> int:
        return self._queue.qsize()

    def take(self, most: int) -> list[Item]:
        """Wait for one item, and add any others that are ready. At the end, raises `StopIteration`."""
        items: list[Item] = []
        while self._end is None and len(items) < most and not (items and self._queue.empty()):
            if isinstance(item := self._queue.get(), Exception):
                self._end = item
            else:
                items.append(item)
        if self._end and not items:
            raise self._end
        return items

    def close(self) -> None:
        self._is_wanted = False
        with suppress(Empty):
            while True:
                self._queue.get_nowait()
        self._thread.join(1)

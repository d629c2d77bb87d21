"""From recordings to raw scores, with either back end: decoding, windows, batches, and the mean of an ensemble."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Config
from dcase_lgc.console import progress_bar
from dcase_lgc.data.audio import AudioFile, Block, Resampler, Samples, file_blocks, probe
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.scores import ClipScores, Scores, average, on_frame_grid
from dcase_lgc.inference.threads import ReadAhead, cores
from dcase_lgc.inference.windows import Cutter, Joiner

_CORES_PER_READER = 3


class Scorer(NamedTuple):
    """All that a back end supplies."""

    config: Config
    batch_size: int
    score: Callable[[Sequence[Samples]], NDArray[np.float32]]
    """Windows of audio, each up to `config.window_samples` long, to `[windows, frames, classes]`."""


class Job(NamedTuple):
    member: int
    first: int
    audio: Samples
    joiner: Joiner


def run_jobs(scorers: Sequence[Scorer], jobs: Sequence[Job]) -> None:
    for member, scorer in enumerate(scorers):
        own = [job for job in jobs if job.member == member]
        for start in range(0, len(own), scorer.batch_size):
            batch = own[start : start + scorer.batch_size]
            for job, scores in zip(batch, scorer.score([job.audio for job in batch]), strict=True):
                job.joiner.windows.append((job.first, scores))


class Passage:
    """One recording on its way through a system: audio becomes jobs, and once those are run, scores can be taken."""

    def __init__(self, scorers: Sequence[Scorer], rate: int) -> None:
        self.configs, self.rate, self.frames, self.has_ended = [scorer.config for scorer in scorers], rate, 0, False
        self.resamplers = {config.data.fs: Resampler(rate, config.data.fs) for config in self.configs}
        self.cutters = [Cutter(config) for config in self.configs]
        self.joiners = [Joiner(len(config.classes)) for config in self.configs]
        self.waiting = [np.zeros((0, len(config.classes)), np.float32) for config in self.configs]
        """Each member's joined frames that are still needed, since another member lags."""

    def feed(self, mono: Samples) -> list[Job]:
        self.frames += len(mono)
        return self._jobs({rate: resampler.feed(mono) for rate, resampler in self.resamplers.items()})

    def finish(self) -> list[Job]:
        self.has_ended = True
        return self._jobs({rate: resampler.finish() for rate, resampler in self.resamplers.items()})

    def _jobs(self, by_rate: Mapping[int, Samples]) -> list[Job]:
        jobs = []
        for member, (cutter, joiner) in enumerate(zip(self.cutters, self.joiners, strict=True)):
            windows = cutter.feed(by_rate[cutter.config.data.fs]) + (cutter.finish() if self.has_ended else [])
            # Resampling may leave nothing of a few samples.
            jobs += [
                Job(member, first, audio if len(audio) else np.zeros(1, np.float32), joiner) for first, audio in windows
            ]
        return jobs

    def take(self) -> ClipScores:
        """The first member's frames that have become final since the last call, as the mean of all members."""
        each = []
        for config, cutter, joiner, waiting in zip(self.configs, self.cutters, self.joiners, self.waiting, strict=True):
            values = np.concatenate([waiting, joiner.take(None if self.has_ended else cutter.settled)])
            each.append(
                on_frame_grid(values, config.frame_seconds, self.frames / self.rate, joiner.taken - len(values))
            )
        times, values = each[0]
        count = len(values) if self.has_ended else int((times[1:] <= min(own.times[-1] for own in each)).sum())
        self.waiting = [own.values[own.times[1:] > times[count]] for own in each]
        each[0] = ClipScores(times[: count + 1], values[:count])
        return average(
            [Scores(config.classes, {"": own}) for config, own in zip(self.configs, each, strict=True)]
        ).clips[""]


class _Step(NamedTuple):
    jobs: list[Job]
    megabytes: float
    end: tuple[AudioFile, Passage] | UserError | None = None


def score_recordings(
    scorers: Sequence[Scorer], sources: Mapping[str, Path | Block]
) -> Generator[tuple[AudioFile, ClipScores] | UserError]:
    """In their order, each decoded once, in threads beside the network. Windows of different ones share a batch."""
    listed, size = list(sources.items()), scorers[0].batch_size
    count = min(len(listed), math.ceil(cores() / _CORES_PER_READER))
    total = math.ceil(sum(map(_megabytes, sources.values())))
    jobs, ended, megabytes, done = list[Job](), list[tuple[AudioFile, Passage] | UserError](), 0.0, 0
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("Predicting, in MB of audio:", total))
        readers = [
            stack.enter_context(closing(ReadAhead(_read_all(scorers, listed[lane::count]), size + 1)))
            for lane in range(count)
        ]
        while (read := done + len(ended)) < len(listed):
            step = next(readers[read % count])
            jobs, megabytes = jobs + step.jobs, megabytes + step.megabytes
            ended += [step.end] if step.end else []
            if len(jobs) >= size * len(scorers) or done + len(ended) == len(listed):
                run_jobs(scorers, jobs)
                done += len(ended)
                advance(f"{done} of {len(listed)} recordings done", megabytes)
                yield from (end if isinstance(end, UserError) else (end[0], end[1].take()) for end in ended)
                jobs, ended, megabytes = [], [], 0.0


def _megabytes(source: Path | Block) -> float:
    return (
        source.samples.nbytes if isinstance(source, Block) else source.stat().st_size if source.is_file() else 0
    ) / 1e6


def _read_all(scorers: Sequence[Scorer], sources: Iterable[tuple[str, Path | Block]]) -> Iterator[_Step]:
    for clip, source in sources:
        try:
            yield from _read(scorers, clip, source)
        except UserError as error:
            yield _Step([], 0, error)
        except OSError as error:
            yield _Step([], 0, UserError(f"{source}: can't be read ({error.strerror})."))


def _read(scorers: Sequence[Scorer], clip: str, source: Path | Block) -> Iterator[_Step]:
    places, reported, passage, copy = deque([0], maxlen=1), 0.0, None, None
    if isinstance(source, Block):
        blocks: Iterable[Block] = source.split()
    else:
        copy = probe(source) if source.is_fifo() else None
        blocks = file_blocks(copy.path if copy else source, places.append)
    for block in blocks:
        passage = passage or Passage(scorers, block.rate)
        for job in passage.feed(block.mono()):
            yield _Step([job], places[0] / 1e6 - reported)
            reported = places[0] / 1e6
    if passage is None:
        raise UserError(f"{clip}: holds no samples.")
    shape = block.rate, passage.frames, block.samples.shape[1]
    if isinstance(source, Block):
        file = AudioFile(Path(clip), *shape, 0, 0)
    else:
        file = copy or AudioFile(source, *shape, source.stat().st_size, source.stat().st_mtime_ns)
    yield _Step(passage.finish(), _megabytes(source) - reported, (file, passage))

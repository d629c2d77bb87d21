"""Events from audio that is still arriving."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from dcase_lgc.data.audio import array_block
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.online import Decider, Event
from dcase_lgc.evaluation.postprocess import Rules
from dcase_lgc.inference.scoring import Job, Passage, Scorer, run_jobs

_RESAMPLER_SECONDS = 0.25


class Stream:
    """One recording, fed in chunks of any size. Each event is returned once, when no later audio can change it.

    They are the events of the whole recording, and memory doesn't grow with its length.

    >>> stream = Predictor("lgc.onnx").stream(rate=44100)
    >>> for chunk in chunks:
    ...     print(*stream.feed(chunk))
    >>> print(*stream.finish())
    """

    def __init__(self, scorers: Sequence[Scorer], rules: Rules, rate: int) -> None:
        self.rate = array_block("stream", [], rate).rate
        self._scorers, self._passage = scorers, Passage(scorers, self.rate)
        self._decider = Decider(rules, scorers[0].config.frame_seconds)

    @property
    def delay(self) -> float:
        """The seconds of audio past an event's end by which it is returned. A box also waits for its score to fall."""
        configs = [scorer.config for scorer in self._scorers]
        windows = max((config.window_samples + config.frame_samples) / config.data.fs for config in configs)
        resampling = _RESAMPLER_SECONDS * any(config.data.fs != self.rate for config in configs)
        return windows + self._decider.lag * configs[0].frame_seconds + resampling

    def feed(self, chunk: ArrayLike) -> list[Event]:
        """Take the next `[frames]` or `[frames, channels]`, and return the events that have become final."""
        self._require_open()
        blocks = array_block("stream", chunk, self.rate).split()
        return [event for block in blocks for event in self._decide(self._passage.feed(block.mono()))]

    def finish(self) -> list[Event]:
        """End the recording, and return the rest of its events."""
        self._require_open()
        jobs = self._passage.finish()
        return self._decide(jobs) if self._passage.frames else []

    def _require_open(self) -> None:
        if self._passage.has_ended:
            raise UserError("stream: it has been finished. Start another with Predictor.stream.")

    def _decide(self, jobs: Sequence[Job]) -> list[Event]:
        run_jobs(self._scorers, jobs)
        scores, has_ended = self._passage.take(), self._passage.has_ended
        return self._decider.feed(scores, last=has_ended) if len(scores.values) or has_ended else []

"""Recordings of any length as cached windows: the very ones that `predict` makes, so that the network hears alike."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import AudioFile, Playhead
from dcase_lgc.data.splits import Split, falling_short
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.scores import ClipScores, read_score_file
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts import Host
from dcase_lgc.hosts.builtin import encode_events
from dcase_lgc.hosts.clips import SLIGHT_EXCESS, UNKNOWN, Clips, Window
from dcase_lgc.inference.windows import cut_windows, window_starts


def open_clips(split: Split, frontend: FrontEnd, host: Host) -> Clips:
    return (WindowedClips if split.is_windowed else Clips)(split, frontend, host)


def count_windows(split: Split, config: Config) -> list[int]:
    """For each recording."""
    samples = [file.samples_at(config.data.fs) for file in split.files.values()]
    return [len(window_starts(each, config)) if split.is_windowed else 1 for each in samples]


class WindowedClips(Clips):
    def are_as_predicted(self, padded: bool) -> NDArray[np.bool_]:
        return np.ones(len(self.samples), bool)

    def _windows(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
        starts = [window_starts(samples, self.config) for samples in self.samples.tolist()]
        owners = np.repeat(np.arange(len(starts)), list(map(len, starts)))
        return owners, np.concatenate(starts), np.ones(len(owners), bool)

    def _cached_items(self, first: int) -> Iterator[Window]:
        owner = int(self.owners[first])
        return islice(self._from_recording(owner), first - self.windows_of([owner])[0], None)

    def _from_recording(self, owner: int) -> Iterator[Window]:
        config, playhead, labels_of = self.config, None, self.split.targets.groupby("clip").indices
        for clip, file in islice(self.split.files.items(), owner, None):
            playhead = playhead if playhead and playhead.path == file.path else Playhead(file.path, config.data.fs)
            rows = self.split.targets.iloc[labels_of.get(clip, [])].to_numpy()[:, 1:]
            saved = self._saved_scores(clip, file) if self.split.score_files else None
            times = rows[:, :2].astype(float) if self.split.is_strong else None
            for first, audio in cut_windows(playhead.read(file), config):
                start = first * config.frame_seconds
                if saved:
                    labels = self._from_scores(saved, start)
                elif times is not None:
                    inside = (times[:, 1] > start) & (times[:, 0] < start + config.data.audio_max_len)
                    labels = encode_events(
                        ((on - start, off - start, *rest) for on, off, *rest in rows[inside]), config
                    )
                else:
                    labels = self._from_tags(rows[:, 0].tolist(), file)
                if self.split.is_strong and len(audio) < config.clip_samples:
                    labels = self._extended(labels, len(audio))
                yield Window(clip, audio, labels, config.pads_short_audio)

    def _from_tags(self, tags: list[str], file: AudioFile) -> Tensor:
        """A class that a long recording lacks is absent from each window. One that it has may be in any, or not."""
        labels = encode_events([], self.config)
        is_long = file.samples_at(self.config.data.fs) > (1 + SLIGHT_EXCESS) * self.config.window_samples
        labels[[self.config.classes.index(tag) for tag in tags], : None if is_long else 1] = UNKNOWN if is_long else 1
        return labels

    def _saved_scores(self, clip: str, file: AudioFile) -> ClipScores:
        path = self.split.score_files[clip]
        names, (times, values) = read_score_file(path)
        covered = self.split.covered.get(clip, self.config.classes)
        if lacking := [name for name in covered if name not in names]:
            raise UserError(f"{path}: no scores for '{lacking[0]}', which the other score files have.")
        ends, lasts = {clip: float(times[-1])}, {clip: file.seconds}
        if falling_short(ends, lasts) or times[-1] > file.seconds + self.config.data.audio_max_len:
            raise UserError(
                f"{path} ends at {times[-1]:g} s, but {file.path} lasts {file.seconds:g} s. Predict it again."
            )
        return ClipScores(times, values[:, [names.index(name) if name in names else 0 for name in self.config.classes]])

    def _from_scores(self, saved: ClipScores, start: float) -> Tensor:
        centres = start + (np.arange(self.config.clip_frames) + 0.5) * self.config.frame_seconds
        return (
            torch.from_numpy(saved.values[np.searchsorted(saved.times[1:-1], centres, side="right")].T)
            .float()
            .clamp(max=1)
        )

    def _extended(self, labels: Tensor, samples: int) -> Tensor:
        """Past the end of short audio, the labels follow what fills the window: its mirror image, or zeros."""
        centres = (np.arange(self.config.clip_frames) + 0.5) * self.config.frame_samples
        if self.config.pads_short_audio:
            return labels * torch.from_numpy(centres - self.config.frame_samples / 2 < samples)
        mirrored = samples - abs(centres % (2 * max(samples, 1)) - samples)
        return labels[:, (mirrored // self.config.frame_samples).astype(int)]

"""One network with its front end: from audio, or cached features, to raw scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcase_lgc.config.schema import Config
from dcase_lgc.console import progress_bar
from dcase_lgc.data.audio import AudioFile, Samples
from dcase_lgc.evaluation.scores import ClipScores, Scores, on_frame_grid
from dcase_lgc.features.frontend import FrontEnd, Windows
from dcase_lgc.inference.windows import cut_windows, join_windows, window_starts
from dcase_lgc.networks import Network, Output
from dcase_lgc.networks.passes import evaluating


class ClipOutput(NamedTuple):
    frames: ClipScores
    tags: NDArray[np.float32]  # [classes] clip-level scores


class StoredInputs(Protocol):
    def read(self, clips: Sequence[str]) -> dict[str, Tensor]: ...


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Detector:
    config: Config
    frontend: FrontEnd
    network: Network

    def scaled(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.frontend({name: x.to(next(self.network.parameters()).device) for name, x in inputs.items()})

    def run(self, inputs: Mapping[str, Tensor]) -> Output:
        with evaluating(self.network):
            return self.network.run(self.scaled(inputs))

    def scores(self, predicted: Mapping[str, ClipOutput]) -> Scores:
        return Scores(self.config.classes, {clip: predicted[clip].frames for clip in sorted(predicted)})

    def predict_files(
        self, files: Mapping[str, AudioFile], *, padded: bool = False, among: StoredInputs | None = None
    ) -> dict[str, ClipOutput]:
        """Windows of different files share a batch, and a long file passes through a batch at a time.

        With `padded`, a short file gets the official recipe's zeros even if the model was trained without them.
        Extracted inputs come from the split that the files are `among`.
        """
        config = self.config
        windows = (
            (clip, first, audio)
            for clip, file in files.items()
            for first, audio in cut_windows(file.stream(config.data.fs), config)
        )
        frames, tags = defaultdict(list), defaultdict(list)
        expected = sum(len(window_starts(file.samples_at(config.data.fs), config)) for file in files.values())
        with progress_bar("Predicting", expected) as advance:
            for batch in batched(windows, config.training.batch_size_val):
                clips, firsts, audios = zip(*batch, strict=True)
                joined = self.frontend.windows(audios, padded=padded or config.pads_short_audio)
                joined.inputs.update(among.read(clips) if among else {})
                scores = self.numpy_scores(joined)
                for clip, first, values, clip_scores in zip(clips, firsts, *scores, strict=True):
                    frames[clip].append((first, values[: config.window_samples // config.frame_samples]))
                    tags[clip].append(clip_scores)
                    advance()
        return {
            clip: self.clip_output(join_windows(frames[clip]), np.max(tags[clip], axis=0), files[clip])
            for clip in frames
        }

    def score(self, audios: Sequence[Samples], *, padded: bool = False) -> NDArray[np.float32]:
        """Windows of audio to `[windows, frames, classes]`."""
        windows = self.frontend.windows(audios, padded=padded or self.config.pads_short_audio)
        return self.numpy_scores(windows)[0][:, : self.config.window_samples // self.config.frame_samples]

    def tensor_scores(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """`[windows, frames, classes]` and `[windows, classes]`, on the CPU."""
        output = self.run(windows.inputs)
        frames = output.frames.minimum(output.clips[..., None]) if self.config.postprocess.clip_mask else output.frames
        return frames.transpose(1, 2).cpu() * windows.audible[..., None].cpu(), output.clips.cpu()

    def numpy_scores(self, windows: Windows) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        frames, tags = self.tensor_scores(windows)
        return frames.numpy(), tags.numpy()

    def clip_output(self, values: NDArray[np.float32], tags: NDArray[np.float32], file: AudioFile) -> ClipOutput:
        return ClipOutput(on_frame_grid(values, self.config.frame_seconds, file.seconds), tags)

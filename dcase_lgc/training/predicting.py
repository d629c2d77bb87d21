"""Running a network over a split, from the cache wherever that gives what `predict` would."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from dcase_lgc.data.splits import Split
from dcase_lgc.evaluation.scores import ClipScores
from dcase_lgc.hosts import Host
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.inference.detector import ClipOutput, Detector
from dcase_lgc.inference.system import Member
from dcase_lgc.inference.windows import join_windows
from dcase_lgc.networks.checkpoint import probe, weights_of
from dcase_lgc.networks.passes import refit_norms
from dcase_lgc.training.windows import open_clips

_LARGER_ON_A_GPU = 4


def predict_clips(
    detector: Detector, clips: Clips, indices: Sequence[int] | None = None, *, padded: bool = False
) -> dict[str, ClipOutput]:
    """As `Detector.predict_files`, for the split's recordings at `indices`."""
    config, files = detector.config, list(clips.split.files.items())
    fits, indices = clips.are_as_predicted(padded), range(len(files)) if indices is None else indices
    predicted = detector.predict_files(dict(files[i] for i in indices if not fits[i]), padded=padded, among=clips)
    frames, tags = defaultdict(list), defaultdict(list)
    # A GPU is idle between small batches. On a CPU large ones only miss its caches.
    size = config.training.batch_size_val * (_LARGER_ON_A_GPU if next(detector.network.parameters()).is_cuda else 1)
    for batch in batched(clips.windows_of(i for i in indices if fits[i]), size):
        for index, values, clip_scores in zip(batch, *detector.numpy_scores(clips.take(batch)), strict=True):
            frames[clips.owners[index]].append(
                (clips.firsts[index], values[: config.window_samples // config.frame_samples])
            )
            tags[clips.owners[index]].append(clip_scores)
    for index, windows in frames.items():
        clip, file = files[index]
        predicted[clip] = detector.clip_output(join_windows(windows), np.max(tags[index], 0), file)
    for clip in predicted.keys() & clips.split.covered.keys():  # nobody knows whether the other classes sound there
        (times, values), scores = predicted[clip]
        known = np.isin(config.classes, clips.split.covered[clip])
        predicted[clip] = ClipOutput(ClipScores(times, values * known), scores * known)
    return predicted


def with_refitted_norms(member: Member, split: Split, host: Host, count: int) -> Member:
    """Batch-norm statistics from `count` of the split's windows, in place of those of the last training batch."""
    networks, probes = {}, {}
    for role in member.checkpoint.networks:
        detector = member.detector(host, role)
        clips = open_clips(split, detector.frontend, host)
        chosen = np.random.default_rng(0).permutation(len(clips))[:count].tolist()
        batches = batched(chosen, member.config.training.batch_size_val)
        refit_norms(detector.network, (detector.scaled(clips.take(batch).inputs) for batch in batches))
        networks[role], probes[role] = weights_of(detector.network), probe(detector.network.cpu(), member.config)
    return replace(member, checkpoint=replace(member.checkpoint, networks=networks, probes=probes))

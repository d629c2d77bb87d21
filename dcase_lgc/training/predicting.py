"""Running a network over a split, from the cache wherever that gives what `predict` would."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcase_lgc.data.splits import Split
from dcase_lgc.hosts import Host
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.inference.detector import ClipOutput, Detector, batched
from dcase_lgc.inference.system import Member
from dcase_lgc.inference.windows import join_windows
from dcase_lgc.networks.checkpoint import probe, weights_of
from dcase_lgc.networks.passes import refit_norms


def predict_clips(
    detector: Detector, clips: Clips, indices: Sequence[int] | None = None, *, padded: bool = False
) -> dict[str, ClipOutput]:
    """As `Detector.predict_files`, for the split's recordings at `indices`."""
    config, files = detector.config, list(clips.split.files.items())
    shortest = 0 if padded or config.pads_short_audio else config.clip_samples
    fits = (shortest <= clips.samples) & (clips.samples <= config.window_samples)
    indices = range(len(files)) if indices is None else indices
    predicted = detector.predict_files(dict(files[i] for i in indices if not fits[i]), padded=padded, among=clips)
    frames, tags = defaultdict(list), defaultdict(list)
    for batch in batched((i for i in indices if fits[i]), config.training.batch_size_val):
        for index, values, clip_scores in zip(batch, *detector.numpy_scores(clips.take(batch)), strict=True):
            frames[index].append((0, values))
            tags[index].append(clip_scores)
    for index, windows in frames.items():
        predicted[files[index][0]] = detector.clip_output(
            join_windows(windows), np.max(tags[index], 0), files[index][1]
        )
    return predicted


def with_refitted_norms(member: Member, split: Split, host: Host, count: int) -> Member:
    """Batch-norm statistics from `count` of the split's windows, in place of those of the last training batch."""
    networks, probes = {}, {}
    for role in member.checkpoint.networks:
        detector = member.detector(host, role)
        clips = Clips(split, detector.frontend, host)
        chosen = np.random.default_rng(0).permutation(len(clips))[:count].tolist()
        batches = batched(chosen, member.config.training.batch_size_val)
        refit_norms(detector.network, (detector.scaled(clips.take(batch).inputs) for batch in batches))
        networks[role], probes[role] = weights_of(detector.network), probe(detector.network.cpu(), member.config)
    return replace(member, checkpoint=replace(member.checkpoint, networks=networks, probes=probes))

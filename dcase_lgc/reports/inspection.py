"""`inspect`: the LGC paper's figures, for your own runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from sklearn.manifold import TSNE
from torch import Tensor

from dcase_lgc.data.audio import clip_id
from dcase_lgc.data.splits import Split
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import UserError, suggest
from dcase_lgc.evaluation.postprocess import postprocess
from dcase_lgc.files import PathLike, write_json
from dcase_lgc.hooks import Setup
from dcase_lgc.hooks.methods.prototypes import PrototypeContrast
from dcase_lgc.inference.system import System
from dcase_lgc.reports.figures import colour, drawing, write_png
from dcase_lgc.reports.systems import short_names
from dcase_lgc.reports.timeline import draw_timeline
from dcase_lgc.training.testing import load_system_and_split
from dcase_lgc.training.windows import open_clips

MOST_FRAMES_MEASURED = 100_000
FRAMES_DRAWN = 2000
CLIPS_BY_DEFAULT = 3
_FEATURES, _RATIOS, _TIMELINE = "features.png", "scatter.json", "clips/{}.png"


def scatter_ratio(features: Tensor, labels: Tensor) -> float:
    """tr(S_b) / tr(S_w): how far the classes lie apart, against how far each one spreads."""
    between = within = 0.0
    centre = features.mean(0)
    for label in labels.unique():
        members = features[labels == label]
        between += len(members) * float((members.mean(0) - centre).square().sum())
        within += float((members - members.mean(0)).square().sum())
    return between / max(within, 1e-12)


@dataclass(frozen=True)
class _Space:
    title: str
    features: Tensor
    labels: Tensor
    classes: list[str]
    prototypes: Tensor | None = None  # [classes, C, size]; zero for a class that has none


def _single_class_frames(system: System, split: Split) -> tuple[Tensor, Tensor]:
    """Features and labels of the test frames in which exactly one class sounds, in a fixed random order."""
    detector, rng = system.detectors[0], np.random.default_rng(0)
    clips, features, labels = open_clips(split, detector.frontend, system.host), [], []
    for batch in batched(rng.permutation(len(clips)).tolist(), detector.config.training.batch_size_val):
        inputs, active, _ = clips.take(batch)
        alone = (active > 0).sum(1) == 1
        features.append(detector.run(inputs).features.cpu()[alone])
        labels.append(active.argmax(1)[alone])
        if sum(map(len, labels)) > MOST_FRAMES_MEASURED:
            break
    order = torch.from_numpy(rng.permutation(sum(map(len, labels))))
    if len(order) < 10:
        raise UserError(f"{split.folder}: fewer than 10 test frames hold exactly one class, too few to draw.")
    return torch.cat(features)[order], torch.cat(labels)[order]


@torch.no_grad()
def _spaces(name: str, system: System, split: Split) -> list[_Space]:
    """The frame features and, for a run that has prototypes, the projected features that those live among."""
    member, (features, labels) = system.members[0], _single_class_frames(system, split)
    spaces = [_Space(name, features, labels, member.config.classes)]
    if (options := member.config.hooks.get("prototypes")) is not None:
        hook = PrototypeContrast(PrototypeContrast.Options(**options), Setup(member.config, features.shape[1], []))
        torch.nn.ModuleDict({"prototypes": hook}).load_state_dict(member.checkpoint.hooks, strict=False)
        if hook.ready.any():
            projected = hook.project(features[None], teacher=system.name == "teacher")
            spaces.append(_Space(f"{name}, projected", projected, labels, member.config.classes, hook.prototypes))
    return spaces


def _draw_space(axes: Axes, space: _Space, ratio: float) -> dict[str, Artist]:
    points, labels = space.features[:FRAMES_DRAWN], space.labels[:FRAMES_DRAWN].numpy()
    frames = len(points)
    if space.prototypes is not None:
        owners, slots = space.prototypes[: len(space.classes)].any(2).nonzero().T
        points, labels = torch.cat([points, space.prototypes[owners, slots]]), np.append(labels, owners.numpy())
    x, y = TSNE(perplexity=min(30, frames / 4), max_iter=500, random_state=0).fit_transform(points.numpy()).T
    handles: dict[str, Artist] = {}
    for index, name in enumerate(space.classes):
        own = np.flatnonzero(labels[:frames] == index)
        handles[name] = axes.scatter(x[own], y[own], s=7, color=colour(index), linewidths=0)
    title = space.title
    if colours := [colour(index) for index in labels[frames:]]:
        axes.scatter(x[frames:], y[frames:], s=170, marker="*", c=colours, edgecolors="black")
        title += " (stars: prototypes)"
    axes.set(title=f"{title}\ntr(Sb)/tr(Sw) = {ratio:.2f}", xticks=[], yticks=[])
    return handles


def inspect(
    *runs: PathLike,
    data: PathLike | None = None,
    out: PathLike,
    clips: Sequence[str] = (),
    baseline: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Draw `features.png` and a picture for each clip in `out`. Returns tr(S_b)/tr(S_w) for each feature space.

    Earlier pictures are renewed; other or edited files of those names are replaced only with `overwrite`.

    >>> inspect("runs/baseline", "runs/lgc", out="pictures")["lgc"]
    """
    destination = OutputFolder(Path(out), overwrite, renews=True).check([_FEATURES, _RATIOS])
    names = short_names([Path(run) for run in runs])
    loaded, splits = zip(*(load_system_and_split([run], "test", data, baseline) for run in runs), strict=True)
    systems = {f"{name} (DEMO)" if system.demo else name: system for name, system in zip(names, loaded, strict=True)}
    split = splits[0]
    if ensembles := [name for name, system in systems.items() if len(system.members) > 1]:
        raise UserError(f"{ensembles[0]} is an ensemble, which has no one feature space. Name its members.")
    busiest = split.labels.groupby("clip")["event_label"].nunique().nlargest(CLIPS_BY_DEFAULT).index
    chosen = [clip_id(name) for name in clips] or list(busiest)
    if unknown := [clip for clip in chosen if clip not in split.files]:
        raise UserError(*(f"--clip {clip}: not in the test split. {suggest(clip, split.files)}" for clip in unknown))
    with destination.check(map(_TIMELINE.format, chosen)).writing() as folder:
        _draw_clips(systems, split, chosen, folder)
        return _draw_features(systems, split, folder)


def _draw_features(systems: Mapping[str, System], split: Split, folder: Path) -> dict[str, float]:
    spaces = [space for name, system in systems.items() for space in _spaces(name, system, split)]
    ratios = {space.title: scatter_ratio(space.features, space.labels) for space in spaces}
    columns = min(3, len(spaces))
    rows = math.ceil(len(spaces) / columns)
    with drawing(4.6 * columns + 1.8, 4.8 * rows) as figure:
        for place, space in enumerate(spaces, start=1):
            handles = _draw_space(figure.add_subplot(rows, columns, place), space, ratios[space.title])
        figure.legend(handles.values(), handles.keys(), loc="outside right center", markerscale=3)
        write_png(figure, folder / _FEATURES)
    write_json(folder / _RATIOS, ratios)
    return ratios


def _draw_clips(systems: Mapping[str, System], split: Split, chosen: Sequence[str], folder: Path) -> None:
    config = next(iter(systems.values())).config
    raw, files = {}, split.only(chosen).files
    for name, system in systems.items():
        (detector,) = system.detectors
        among = open_clips(split, detector.frontend, system.host)
        raw[name] = detector.scores(detector.predict_files(files, padded=not split.is_windowed, among=among))
    scores = {name: postprocess(raw[name], system.rules(raw[name])) for name, system in systems.items()}
    for clip in chosen:
        events = split.labels[split.labels["clip"] == clip]
        draw_timeline(folder / _TIMELINE.format(clip), clip, split.files[clip], config, scores, events)

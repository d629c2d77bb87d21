"""FilterAugment (Nam et al.): a random equaliser, drawn apart for each model and pass."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Role
from dcase_lgc.hooks import Batch, Hook, Section
from dcase_lgc.hooks.batch import beside

Kind = Literal["linear", "step"]


class _Shape(NamedTuple):
    fewest_bands: int
    most_bands: int
    narrowest: int
    lowest_db: float
    highest_db: float


_SHAPES = {"linear": _Shape(3, 5, 6, -6, 6), "step": _Shape(2, 4, 4, -4.5, 6)}


def draw_edges(bins: int, kind: Kind, rng: np.random.Generator) -> NDArray[np.int64]:
    """Band edges from 0 to `bins`."""
    shape = _SHAPES[kind]
    bands = min(bins, int(rng.integers(shape.fewest_bands, shape.most_bands + 1)))
    narrowest = min(shape.narrowest, bins // bands)
    slack = np.sort(rng.integers(0, bins - bands * narrowest + 1, bands - 1))
    return np.concatenate([[0], slack + narrowest * np.arange(1, bands), [bins]])


def draw_gains_db(clips: int, bins: int, kind: Kind, rng: np.random.Generator) -> NDArray[np.float64]:
    edges, shape = draw_edges(bins, kind, rng), _SHAPES[kind]
    at_edges = rng.uniform(shape.lowest_db, shape.highest_db, (clips, len(edges)))
    if kind == "step":
        return np.repeat(at_edges[:, :-1], np.diff(edges), axis=1)
    return np.stack([np.interp(np.arange(bins), edges, gains) for gains in at_edges])


def equalise(batch: Batch, shape: Kind, rng: np.random.Generator) -> Batch:
    gains = beside(batch.mel, 10 ** (draw_gains_db(len(batch), batch.mel.shape[1], shape, rng) / 20))
    return batch.map_inputs(lambda kind, x: kind.equalise(x, gains))


class FilterAugment(Hook):
    class Options(Section):
        kind: Kind = "linear"

    options: Options
    order = 30
    augments = True

    def change_inputs(self, batch: Batch, role: Role) -> Batch:
        return equalise(batch, self.options.kind, self.rng)

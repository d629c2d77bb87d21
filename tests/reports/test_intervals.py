"""How often `compare` names a winner, by seeded simulation."""

from types import SimpleNamespace

import numpy as np
import pytest

from dcase_lgc.reports import bootstrap
from dcase_lgc.reports.systems import Repeat, ScoredSystem


class MeanOfClips:
    """A metric that is a plain mean, so that its truth is known."""

    def __init__(self, by_clip):
        self.by_clip = by_clip

    def value(self, weights):
        return weights @ self.by_clip / len(weights)


def share_of_winners(seeds, gain=0.0, spread=0.05, of_clips=0.0, trials=1000):
    """Each system has its own luck on each clip, and each seed its own luck in training."""
    rng, winners = np.random.default_rng(0), 0
    reference = SimpleNamespace(durations=range(40))
    for _ in range(trials):
        group, counts = [], []
        for name, count, mean in zip("ab", seeds, (0.3, 0.3 + gain), strict=True):
            values = rng.normal(mean, spread, (count, 1)) + rng.normal(0, of_clips, 40)
            group.append(ScoredSystem(name, [Repeat({"psds1": row.mean()}, reference, None) for row in values]))
            counts.append([{"psds1": MeanOfClips(row)} for row in values])
        (found,) = bootstrap.differences_from_first(group, counts)
        winners += found.low > 0 if gain else found.verdict != "no clear difference"
    return winners / trials


@pytest.fixture(autouse=True)
def no_luck_of_clips(monkeypatch):
    """Without it the interval is at its narrowest."""
    monkeypatch.setattr(bootstrap, "RESAMPLES", 1)


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (5, 5), (10, 10), (2, 3), (2, 10), (5, 3)], ids=str)
def test_equal_systems_seldom_get_a_winner(seeds):
    assert 0.01 < share_of_winners(seeds) <= 0.07


def test_nor_do_they_where_the_clips_bring_most_of_the_luck(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 60)
    assert 0.01 < share_of_winners((2, 2), spread=0.005, of_clips=0.2, trials=300) <= 0.07


@pytest.mark.parametrize(("seeds", "gain"), [(2, 0.5), (3, 0.2), (5, 0.12), (10, 0.08)])
def test_a_real_difference_is_found(seeds, gain):
    assert share_of_winners((seeds, seeds), gain, trials=200) > 0.8

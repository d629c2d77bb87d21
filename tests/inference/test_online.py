"""Events from scores that come in pieces."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import median_filter

from dcase_lgc.config.schema import Boxes, Rule
from dcase_lgc.evaluation.decoding import decide
from dcase_lgc.evaluation.online import Decider
from dcase_lgc.evaluation.postprocess import postprocess, running_median, thresholds_of
from dcase_lgc.evaluation.scores import ClipScores, Scores, on_frame_grid

BOXES = st.builds(
    Boxes, seconds=st.floats(0.1, 1), difference=st.sampled_from([0, 0.2]), ratio=st.sampled_from([1, 1.5, 3])
)
RULES = st.builds(Rule, median=st.integers(1, 12), boxes=st.none() | BOXES, threshold=st.sampled_from([0, 0.3, 0.5]))


def clip_of(values):
    return on_frame_grid(np.asarray(values, np.float32).reshape(len(values), -1), 0.1, len(values) * 0.1 - 0.03)


def piece(clip, start, stop):
    return ClipScores(clip.times[start : stop + 1], clip.values[start:stop])


@given(st.lists(st.floats(0, 1, width=32), min_size=20, max_size=60), st.integers(1, 20))
def test_the_median_is_scipys(row, length):
    assert running_median(np.array(row), length).tolist() == median_filter(row, length).tolist()


@settings(max_examples=120)
@given(st.lists(RULES, min_size=1, max_size=3), st.integers(2, 120), st.integers(0, 2**16), st.floats(0, 1))
def test_any_pieces_give_the_events_of_the_whole(listed, frames, seed, cut_share):
    rng, rules = np.random.default_rng(seed), dict(zip("ABC", listed, strict=False))
    levels = rng.random((frames, len(rules))) ** 2
    levels = levels.round(1) if seed % 2 else levels  # ties, and below also plateaus
    clip = clip_of(np.repeat(levels, rng.integers(1, 2 + seed % 12, frames), axis=0)[:frames])
    whole = postprocess(Scores(list(rules), {"a": clip}), rules)
    expected = decide(whole, thresholds_of(rules))[["onset", "offset", "event_label"]]
    decider, cuts = Decider(rules, 0.1), [0, *np.flatnonzero(rng.random(frames) < cut_share), frames]
    found = [event for span in pairwise(cuts) for event in decider.feed(piece(clip, *span))]
    found += decider.feed(piece(clip, frames, frames), last=True)
    assert sorted(event[:3] for event in found) == sorted(expected.itertuples(index=False, name=None))
    for onset, offset, label, confidence in found:
        inside = (clip.times[:-1] >= onset) & (clip.times[:-1] < offset)
        assert confidence == pytest.approx(whole.clips["a"].values[inside, "ABC".index(label)].mean(), abs=1e-4)


@pytest.mark.parametrize(("rule", "lag"), [(Rule(), 1), (Rule(median=5), 3), (Rule(boxes=Boxes(seconds=0.4)), 3)])
def test_an_event_comes_as_soon_as_it_is_final(rule, lag):
    clip, decider = clip_of([0] * 5 + [0.75] * 10 + [0] * 10), Decider({"A": rule}, 0.1)
    found = {frames: events for frames in range(1, 26) if (events := decider.feed(piece(clip, frames - 1, frames)))}
    assert found == {15 + lag: [(0.5, 1.5, "A", 0.75)]} and decider.lag == lag


@pytest.mark.parametrize("rule", [Rule(median=7), Rule(boxes=Boxes())])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_an_endless_event_takes_no_more_memory(rule, spread):
    clip = clip_of(0.8 + spread * np.random.default_rng(0).random(3000))
    decider, sizes = Decider({"A": rule}, 0.1), []
    for start in range(0, 3000, 100):
        assert not decider.feed(piece(clip, start, start + 100))
        own = decider.classes["A"]
        sizes.append(len(pickle.dumps([own.medians.held, own.edges.held, own.open, own.boxes])))
    assert max(sizes) < 2000 and len(decider.feed(piece(clip, 3000, 3000), last=True)) == 1

"""The methods' equations on cases worked by hand, and what their augmentations must leave true."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from dcase_lgc.config.loading import load_config
from dcase_lgc.features.frontend import band_edges
from dcase_lgc.hooks import Batch, Setup, Step
from dcase_lgc.hooks.methods import cmt, fixmatch, mpr, rct, tcl
from dcase_lgc.hooks.methods.class_weights import frequency_weights
from dcase_lgc.hooks.methods.filteraug import draw_edges, draw_gains_db, equalise
from dcase_lgc.hooks.methods.specaug import Masks, mask
from dcase_lgc.hooks.registry import build_hooks

seeds = st.integers(0, 10**6)
LN2 = math.log(2)


def hooks_for(selected, seed, **settings):
    settings |= {"hooks": {"mean_teacher": None, "mixup": None} | selected, "classes": ["A", "B"]}
    hooks = build_hooks(Setup(load_config(settings={"data.net_subsample": 1} | settings), 2, [100, 25]))
    for hook in hooks.values():
        hook.rng = np.random.default_rng(seed)
    return hooks


def test_class_weights_fall_with_the_root_of_the_count():
    assert frequency_weights([100, 25], power=0.5).tolist() == pytest.approx([2 / 3, 4 / 3])


@given(st.lists(st.integers(0, 3) | st.integers(0, 5000), min_size=1, max_size=12), st.floats(0, 2))
def test_a_class_without_clips_weighs_as_the_rarest_that_has_one(counts, power):
    weights = frequency_weights(counts, power)
    assert weights.mean() == pytest.approx(1, rel=1e-5)
    present = [weight for weight, count in zip(weights.tolist(), counts, strict=True) if count]
    assert all(weights[i] == pytest.approx(max(present, default=1)) for i, count in enumerate(counts) if not count)


def test_fixmatch_keeps_target_and_mask_apart():
    positives, negatives = fixmatch.pseudo_labels(tensor([0.95, 0.5, 0.01, 0.6]), lower=0.05, upper=0.7)
    loss = fixmatch.pseudo_label_loss(tensor([0.5, 0.001, 0.75, 0.999]), positives, negatives)
    assert loss == pytest.approx((LN2 + 2 * LN2) / 4)


def test_cmt_targets():
    frames, clips = tensor([[[0.9, 0.8, 0.2, 0.6, 0.1]] * 2]), tensor([[0.8, 0.4]])
    one = cmt.one_sided_targets(frames, clips, window=3)
    assert one.frames.tolist() == [[[1, 1, 1, 0, 0], [0] * 5]]
    torch.testing.assert_close(
        (one.frame_weights[0, 0], one.clip_weights), (tensor([0.72, 0.64, 0.16, 0, 0]), tensor([[0.8, 0]]))
    )
    two = cmt.two_sided_targets(frames, tensor([[0.8, 0.25]]), window=3)
    torch.testing.assert_close(
        (two.frame_weights[0, 0], two.clip_weights), (tensor([0.72, 0.64, 0.8, 0, 0.9]), tensor([[0.8, 0.75]]))
    )


def test_rct_self_consistency():
    errors = rct.self_consistency(
        tensor([0.5] * 3), tensor([0.7, 0.5, 0.5]), tensor([0.6] * 3), tensor([0.99, 0.5, 0.01])
    )
    torch.testing.assert_close(errors, tensor([(0.04 + 0.16) / 2, 0, 0.36 / 2]))


def test_a_pitch_shift_moves_a_band_by_its_ratio():
    feats = load_config().feats
    centres, mel = band_edges(feats)[1:-1], torch.eye(128)[60][None, :, None]
    assert centres[rct.shift_pitch(mel, 250, feats).argmax()] / centres[60] == pytest.approx(
        2 ** (250 / 1200), rel=0.015
    )


def test_tcl_and_mpr():
    features, changes = tensor([[[1.0, 0], [0.6, 0.8], [0, 2], [0, 4]]]), tensor([[0.0, 1, 0]])
    assert tcl.temporal_contrast(features, changes) == pytest.approx((0.4 + 0) / 2 + 0.8)
    assert mpr.length_shortfall(features, changes, growth=1.25) == pytest.approx(1.25 - 2 / 2)
    assert mpr.length_shortfall(features, 0 * changes, growth=1.25) == 0


def telltale_batch(seed, subsample=1):
    """Each class's band is its label, so any misalignment shows."""
    labels = (torch.rand(9, 2, 30, generator=torch.Generator().manual_seed(seed)) > 0.8).float()
    mel = torch.nn.functional.pad(labels.repeat_interleave(subsample, 2), (0, subsample - 1))
    return Batch(mel, labels, labels.amax(2), (3, 3, 3))


@given(seeds, st.sampled_from([{"time_shift": {}}, {"mixup": {"probability": 1}}]), st.integers(1, 4))
def test_changing_the_batch_keeps_labels_aligned(seed, selected, subsample):
    batch, (hook,) = (
        telltale_batch(seed, subsample),
        hooks_for(selected, seed, **{"data.net_subsample": subsample}).values(),
    )
    changed = hook.change_batch(batch)
    torch.testing.assert_close(
        changed.mel[:, :, : 30 * subsample], changed.frame_labels.repeat_interleave(subsample, 2)
    )
    assert batch.mel.equal(telltale_batch(seed, subsample).mel)


@given(seeds, st.integers(1, 4))
def test_cutmix_pastes_one_aligned_span_of_a_fifth_to_a_half(seed, subsample):
    batch, hooks = telltale_batch(seed, subsample), hooks_for({"cutmix": {}}, seed, **{"data.net_subsample": subsample})
    cut, view = hooks["cutmix"].mixed(Step(batch, None, {}, hooks, 1, 1))
    assert view.batch.mel[:, :, : 30 * subsample : subsample].equal(cut(batch.frame_labels))
    for pasted in cut.pasted:
        where = pasted.nonzero()
        assert 6 <= len(where) == where.max() - where.min() + 1 <= 15


@given(seeds)
def test_rct_views_keep_labels_aligned(seed):
    batch, rng = telltale_batch(seed), np.random.default_rng(seed)
    sources = rct.draw_sources(batch, rng)
    summed = rct.add_clips(batch, torch.from_numpy(sources))
    assert (summed.mel > 0).float().equal(summed.frame_labels)
    assert (sources // 3 == np.arange(9) // 3).all()
    assert (sources[1:] != sources[0]).all()
    warped, delays = rct.warp(batch, load_config(settings={"data.net_subsample": 1, "feats.n_mels": 2}), rng)
    assert warped.frame_labels.equal(batch.frame_labels.roll(int(delays[0]), 2))
    assert not warped.mel[warped.frame_labels.amax(1, keepdim=True).expand(-1, 2, -1) == 0].any()


@given(seeds, st.sampled_from([("linear", 3, 5, 6, -6), ("step", 2, 4, 4, -4.5)]))
def test_filteraug_follows_its_ranges_and_moves_nothing_in_time(seed, shape):
    kind, fewest, most, narrowest, lowest = shape
    widths = np.diff(draw_edges(128, kind, np.random.default_rng(seed)))
    gains = draw_gains_db(4, 128, kind, np.random.default_rng(seed))
    assert fewest <= len(widths) <= most and widths.min() >= narrowest and widths.sum() == 128
    assert lowest <= gains.min() < gains.max() <= 6
    equalised = equalise(torch.ones(4, 128, 5), kind, np.random.default_rng(seed))
    np.testing.assert_allclose(20 * equalised.log10(), gains[..., None].repeat(5, 2), atol=1e-4)


@given(seeds)
def test_specaug_masks_whole_bands_and_leaves_the_rest_in_place(seed):
    mel = torch.rand(4, 64, 20) + 0.1
    changed = mask(mel, Masks(), np.random.default_rng(seed)) != mel
    assert changed.all(2).equal(changed.any(2))
    assert 0 < changed.any(2).sum(1).max() <= 16

"""The methods' equations on cases worked by hand, and what their augmentations must leave true."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from dcase_lgc.config.loading import load_config
from dcase_lgc.features import Input
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.features.mel import Mel, band_edges
from dcase_lgc.hooks import Batch, Setup, Step
from dcase_lgc.hooks.batch import Cut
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
    config = load_config()
    centres, mel = band_edges(config.feats)[1:-1], torch.eye(128)[60][None, :, None]
    assert centres[Mel(config).shift_pitch(mel, 250).argmax()] / centres[60] == pytest.approx(
        2 ** (250 / 1200), rel=0.015
    )


def test_tcl_and_mpr():
    features, changes = tensor([[[1.0, 0], [0.6, 0.8], [0, 2], [0, 4]]]), tensor([[0.0, 1, 0]])
    assert tcl.temporal_contrast(features, changes) == pytest.approx((0.4 + 0) / 2 + 0.8)
    assert mpr.length_shortfall(features, changes, growth=1.25) == pytest.approx(1.25 - 2 / 2)
    assert mpr.length_shortfall(features, 0 * changes, growth=1.25) == 0


def telltale_batch(seed, subsample=1, sizes=(3, 3, 3)):
    """Every input's channels are the labels at its own rate, so any misalignment shows."""
    labels = (torch.rand(9, 2, 30, generator=torch.Generator().manual_seed(seed)) > 0.8).float()
    mel = torch.nn.functional.pad(labels.repeat_interleave(subsample, 2), (0, subsample - 1))
    frontend = FrontEnd(load_config(settings={"data.net_subsample": subsample, "feats.n_mels": 2}))
    frontend.kinds["other"] = Input(frontend.config)
    frontend.kinds["other"].steps_per_frame = 5
    others = {"other": labels.repeat_interleave(5, 2)}
    return Batch(mel, labels, labels.amax(2), sizes, others=others, kinds=frontend.kinds), frontend


def assert_aligned(batch):
    for name, x in batch.inputs.items():
        rate = batch.kinds[name].steps_per_frame
        torch.testing.assert_close(x[:, :, : 30 * rate], batch.frame_labels.repeat_interleave(rate, 2))


@given(seeds, st.sampled_from([{"time_shift": {}}, {"mixup": {"probability": 1}}]), st.integers(1, 4))
def test_changing_the_batch_keeps_all_inputs_and_labels_aligned(seed, selected, subsample):
    (batch, _), (hook,) = telltale_batch(seed, subsample), hooks_for(selected, seed).values()
    changed = hook.change_batch(batch)
    assert_aligned(changed)
    assert not changed.mel.equal(batch.mel) and batch.mel.equal(telltale_batch(seed, subsample)[0].mel)


@given(seeds)
def test_the_mask_moves_with_the_labels(seed):
    (batch, _), rng = telltale_batch(seed), np.random.default_rng(seed)
    batch = replace(batch, known_frames=batch.frame_labels > 0, known_clips=batch.clip_labels > 0)
    partners = tensor(rng.permutation(9))
    for moved in (batch.roll(rng.integers(-40, 40, 9)), batch.cut(Cut(partners, tensor(rng.random((9, 30)) > 0.5)))):
        assert moved.known_frames.equal(moved.frame_labels > 0) and moved.known_clips.equal(moved.clip_labels > 0)
    mixed, summed = batch.mix(partners, tensor(0.5)), batch.add(torch.stack([torch.arange(9), partners]))
    for joined in (mixed, summed):
        assert joined.known_frames.equal(mixed.frame_labels == 1) and joined.known_clips.equal(mixed.clip_labels == 1)


def test_an_unknown_label_gives_no_gradient():
    batch, frontend = telltale_batch(0)
    batch = replace(batch, known_frames=batch.frame_labels > 0, known_clips=torch.eye(9, 2).roll(3, 0) > 0)
    frames, clips = (torch.full(x.shape, 0.5, requires_grad=True) for x in (batch.frame_labels, batch.clip_labels))
    network = SimpleNamespace(run=lambda _: SimpleNamespace(frames=frames, clips=clips), modules=list)
    sum(Step(batch, frontend, {"student": network}, {}, 1, 1).view(batch).supervised_losses().values()).backward()
    assert (frames.grad != 0)[:3].equal(batch.known_frames[:3]) and (clips.grad != 0).equal(batch.known_clips)


@given(seeds, st.integers(1, 4))
def test_cutmix_pastes_one_aligned_span_of_a_fifth_to_a_half(seed, subsample):
    (batch, frontend), hooks = telltale_batch(seed, subsample), hooks_for({"cutmix": {}}, seed)
    cut, view = hooks["cutmix"].mixed(Step(batch, frontend, {}, hooks, 1, 1))
    assert_aligned(view.batch)
    assert view.batch.frame_labels.equal(cut(batch.frame_labels))
    for pasted in cut.pasted:
        where = pasted.nonzero()
        assert 6 <= len(where) == where.max() - where.min() + 1 <= 15


@given(seeds)
def test_rct_views_keep_labels_aligned(seed):
    (batch, frontend), rng = telltale_batch(seed), np.random.default_rng(seed)
    sources = rct.draw_sources(batch, rng)
    summed = batch.add(torch.from_numpy(sources))
    assert_aligned(summed.map_inputs(lambda _, x: x.sign()))
    assert (sources // 3 == np.arange(9) // 3).all()
    assert (sources[1:] != sources[0]).all()
    warped, delays = rct.warp(batch, frontend.config, rng)
    assert warped.frame_labels.equal(batch.frame_labels.roll(int(delays[0]), 2))
    for x in (warped.mel, warped.others["other"][:, :, ::5]):
        assert not x[warped.frame_labels.amax(1, keepdim=True).expand(-1, 2, -1) == 0].any()


def unlabelled(mel, **others):
    kinds = FrontEnd(load_config(settings={"feats.n_mels": mel.shape[1]}), others).kinds
    return Batch(
        mel, torch.zeros(len(mel), 1, 1), torch.zeros(len(mel), 1), (0, 0, len(mel)), others=others, kinds=kinds
    )


@given(seeds)
def test_an_equaliser_acts_on_the_waveform_as_on_the_mel(seed):
    mel, audio = Mel(load_config()), torch.randn(160000, generator=torch.Generator().manual_seed(seed))
    both = equalise(
        unlabelled(mel.compute(audio)[None], waveform=audio[None, None]), "linear", np.random.default_rng(seed)
    )
    torch.testing.assert_close(
        mel.compute(both.others["waveform"][0, 0]).mean(1), both.mel[0].mean(1), rtol=0.1, atol=0
    )


@given(seeds, st.sampled_from([("linear", 3, 5, 6, -6), ("step", 2, 4, 4, -4.5)]))
def test_filteraug_follows_its_ranges_and_moves_nothing_in_time(seed, shape):
    kind, fewest, most, narrowest, lowest = shape
    widths = np.diff(draw_edges(128, kind, np.random.default_rng(seed)))
    gains = draw_gains_db(4, 128, kind, np.random.default_rng(seed))
    assert fewest <= len(widths) <= most and widths.min() >= narrowest and widths.sum() == 128
    assert lowest <= gains.min() < gains.max() <= 6
    equalised = equalise(unlabelled(torch.ones(4, 128, 5)), kind, np.random.default_rng(seed)).mel
    np.testing.assert_allclose(20 * equalised.log10(), gains[..., None].repeat(5, 2), atol=1e-4)


@given(seeds)
def test_specaug_masks_whole_bands_and_leaves_the_rest_in_place(seed):
    mel = torch.rand(4, 64, 20) + 0.1
    changed = mask(unlabelled(mel), Masks(), np.random.default_rng(seed)).mel != mel
    assert changed.all(2).equal(changed.any(2))
    assert 0 < changed.any(2).sum(1).max() <= 16

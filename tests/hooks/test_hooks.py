"""Hooks in a real step, on stand-in networks whose answers can be worked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from dcase_lgc.config.loading import load_config
from dcase_lgc.features.frontend import band_edges
from dcase_lgc.hooks import Batch, Epoch, Setup, Step
from dcase_lgc.hooks.methods import cmt, fixmatch, mpr, rct, tcl
from dcase_lgc.hooks.methods.class_weights import frequency_weights
from dcase_lgc.hooks.methods.filteraug import draw_edges, draw_gains_db, equalise
from dcase_lgc.hooks.methods.specaug import Masks, mask
from dcase_lgc.hooks.registry import build_hooks
from dcase_lgc.networks.passes import Output

seeds = st.integers(0, 10**6)
LN2 = math.log(2)


class EchoStep(Step):
    """The student scores a class as its band's magnitude, and the teacher as half of that."""

    def run(self, role, inputs, **_):
        frames = inputs if role == "student" else inputs / 2
        return Output(frames, frames.mean(2), frames.transpose(1, 2), frames.transpose(1, 2))


def hooks_for(selected, seed=0, classes="AB", **settings):
    settings |= {"hooks": {"mean_teacher": None, "mixup": None} | selected, "classes": list(classes)}
    hooks = build_hooks(Setup(load_config(settings={"data.net_subsample": 1} | settings), len(classes), [100, 25]))
    for hook in hooks.values():
        hook.rng = np.random.default_rng(seed)
    return hooks


def step_on(mel, hooks, sizes=(1, 1, 1)):
    """Every label is 1, the ramp is 0.5 and the consistency weight 3."""
    step = EchoStep(
        Batch(mel, torch.ones_like(mel), torch.ones(mel.shape[:2]), sizes), lambda x: x, {}, hooks, 0.5, 3.0
    )
    step.loss()
    return step


def terms(*arguments):
    return {name.removeprefix("loss/"): float(value) for name, value in step_on(*arguments).logged.items()}


HALVES = torch.full((3, 2, 4), 0.5)


def test_supervised_and_mean_teacher_losses():
    expected = {
        "strong": LN2,
        "weak": LN2,
        "mean_teacher/frames": 3 / 16,
        "mean_teacher/clips": 3 / 16,
        "total": 2 * LN2 + 3 / 8,
    }
    assert terms(HALVES, hooks_for({"mean_teacher": {}})) == pytest.approx(expected)
    by_bce = terms(HALVES, hooks_for({"mean_teacher": {}}, **{"training.self_sup_loss": "bce"}))
    assert by_bce["mean_teacher/frames"] == pytest.approx(3 * LN2)


@pytest.mark.parametrize(("options", "weights"), [({}, (2 / 3, 4 / 3)), ({"table": {"B": 3}}, (1, 3))])
def test_class_weights(options, weights):
    found = terms(HALVES * tensor([[1], [0.5]]), hooks_for({"class_weights": options}))
    assert found["strong"] == found["weak"] == pytest.approx((weights[0] * LN2 + weights[1] * 2 * LN2) / 2)


@given(st.lists(st.integers(0, 3) | st.integers(0, 5000), min_size=1, max_size=12), st.floats(0, 2))
def test_a_class_without_clips_weighs_as_the_rarest_that_has_one(counts, power):
    weights = frequency_weights(counts, power)
    assert weights.mean() == pytest.approx(1, rel=1e-5)
    present = [weight for weight, count in zip(weights.tolist(), counts, strict=True) if count]
    assert all(weights[i] == pytest.approx(max(present, default=1)) for i, count in enumerate(counts) if not count)


def test_cutmix_compares_like_with_like_at_the_consistency_weight():
    step = step_on(torch.rand(3, 2, 40), hooks := hooks_for({"cutmix": {}}))
    mixed = step.once(hooks["cutmix"].mixed).view.batch.mel
    assert step.logged["loss/cutmix/frames"] == pytest.approx(3 * (mixed / 2).square().mean())


def test_ict_compares_the_mixture_with_mixed_teacher_scores():
    rng = np.random.default_rng(3)
    share, partners = rng.beta(2, 2), rng.permutation(2)
    assert list(partners) == [1, 0]
    found = terms(tensor([0.5, 0.2, 0.8])[:, None, None].expand(3, 2, 4), hooks_for({"ict": {}}, seed=3), (1, 0, 2))
    expected = 3 * ((0.8 - 0.6 * share) ** 2 + (0.2 + 0.6 * share) ** 2) / 8
    assert [found["ict/frames"], found["ict/clips"]] == pytest.approx([expected] * 2)


def test_sct_terms():
    class Unshifting(EchoStep):
        def run(self, role, inputs, update_statistics=False):
            return super().run(role, inputs if update_statistics else inputs / 2)

    step = Unshifting(
        Batch(HALVES, HALVES * 2, torch.ones(3, 2), (1, 1, 1)), lambda x: x, {}, hooks_for({"sct": {}}), 0.5, 3.0
    )
    step.loss()
    found = {name.removeprefix("loss/sct/"): float(value) for name, value in step.logged.items() if "sct" in name}
    assert found == pytest.approx(
        {"frequency_strong": 2 * LN2, "frequency_weak": 2 * LN2, "time_strong": 2 * LN2, "time_consistency": 1.5 / 16}
    )


@given(seeds)
def test_sct_rolls_its_target_with_the_clip(seed):
    assert terms(torch.rand(3, 2, 40), hooks_for({"sct": {}}, seed))["sct/time_consistency"] == 0


def test_fixmatch_keeps_target_and_mask_apart():
    positives, negatives = fixmatch.pseudo_labels(tensor([0.95, 0.5, 0.01, 0.6]), lower=0.05, upper=0.7)
    loss = fixmatch.pseudo_label_loss(tensor([0.5, 0.001, 0.75, 0.999]), positives, negatives)
    assert loss == pytest.approx((LN2 + 2 * LN2) / 4)


@given(seeds)
def test_fixmatch_frame_targets_move_with_the_shift(seed):
    mel = 1e3 * (torch.rand(3, 2, 40) > 0.5)  # far enough from the thresholds for any equaliser
    found = terms(mel, hooks_for({"fixmatch": {"frames": True, "masks": {"frequency_masks": 0}}}, seed))
    assert found["fixmatch/frames"] == 0
    assert found["fixmatch/frames_accepted_positive"] == pytest.approx((mel[2] > 0).float().mean())
    assert found["fixmatch/frames_accepted_negative"] == pytest.approx((mel[2] == 0).float().mean())


@pytest.mark.parametrize("other", ["specaug", "filteraug"])
def test_fixmatch_is_the_same_beside_a_hook_that_changes_views(other):
    mel, options = torch.rand(3, 32, 8), {"fixmatch": {"frames": True, "lower": 0.45, "upper": 0.5}}
    classes = [str(i) for i in range(32)]
    alone, combined = (terms(mel, hooks_for(options | more, classes=classes)) for more in ({}, {other: {}}))
    assert alone["strong"] != combined["strong"]
    assert all(combined[name] == value > 0 for name, value in alone.items() if "fixmatch" in name)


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


def test_cmt_is_soft_on_labelled_clips_and_hard_on_the_rest():
    found = terms(HALVES, hooks_for({"cmt": {}}))
    assert [found["cmt/frames"], found["cmt/clips"]] == pytest.approx([3 * (2 / 16 + 0.75 * LN2) / 3] * 2)


def test_rct_self_consistency():
    errors = rct.self_consistency(
        tensor([0.5] * 3), tensor([0.7, 0.5, 0.5]), tensor([0.6] * 3), tensor([0.99, 0.5, 0.01])
    )
    torch.testing.assert_close(errors, tensor([(0.04 + 0.16) / 2, 0, 0.36 / 2]))


def test_rct_covers_three_views_and_weighs_the_parts():
    sources = len(rct.draw_sources(Batch(HALVES, HALVES, HALVES, (1, 1, 1)), np.random.default_rng(0)))
    levels = tensor([0.01, 0.02, 0.04])
    found = terms(levels[:, None, None].expand(3, 128, 8), hooks_for({"rct": {}}, classes=[str(i) for i in range(128)]))
    # A flat clip is unchanged by any warp, and its sum with itself is sqrt(sources) times as loud.
    assert found["strong"] == pytest.approx(-math.log(0.01) - math.log(sources) / 6)
    assert found["rct/frames"] == pytest.approx(3 * sources * (0.01**2 / 4 + 0.02**2 / 4 + 0.04**2 / 2) / 2, rel=1e-4)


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


@given(seeds, st.sampled_from(["soft", "hard"]))
def test_mixup_stays_within_each_labelled_part(seed, rule):
    ids = torch.eye(9)
    (hook,) = hooks_for({"mixup": {"probability": 1}}, seed, **{"training.mixup": rule}).values()
    mixed = hook.change_batch(Batch(ids[..., None], ids[..., None], ids, (3, 3, 3)))
    assert not (mixed.mel[..., 0] * (1 - torch.block_diag(torch.ones(3, 3), torch.ones(3, 3), torch.eye(3)))).any()
    assert (
        mixed.clip_labels.equal(mixed.mel[..., 0])
        if rule == "soft"
        else (mixed.clip_labels >= mixed.mel[..., 0].ceil()).all()
    )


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
    assert changed.any(2).sum(1).max() <= 16


def survey_of(frames, labels=None):
    batch = Batch(frames, frames if labels is None else labels, frames.amax(2), (1, 0, len(frames) - 1))
    return lambda role: [(batch, Output(frames, None, torch.rand(*frames.transpose(1, 2).shape), None))]


def test_prototypes_start_half_way_and_a_rare_class_joins_later():
    hooks = hooks_for({"cutmix": {}, "prototypes": {}})
    hook, rare = hooks["prototypes"], tensor([[[1.0] * 4, [1, 0, 0, 0]]] * 2)
    hook.start_epoch(Epoch(4, 10, survey_of(rare)))
    assert "loss/prototypes/contrast" not in step_on(HALVES, hooks).logged
    hook.start_epoch(Epoch(5, 10, survey_of(rare)))
    assert hook.ready.tolist() == [True, False]
    before = hook.prototypes.clone()
    hook.before_optimizer_step(step_on(HALVES * 3.8, hooks))
    assert not hook.prototypes[1].any() and not hook.prototypes[0].equal(before[0])
    hook.start_epoch(Epoch(6, 10, survey_of(torch.ones(2, 2, 4))))
    torch.testing.assert_close(hook.prototypes.norm(dim=2), torch.ones(2, 3))


def test_the_release_feeds_prototypes_by_true_labels_and_has_a_background():
    hook = hooks_for({"cutmix": {}, "prototypes": {"background": True, "true_labels": True}})["prototypes"]
    hook.start_epoch(Epoch(5, 10, survey_of(torch.zeros(2, 2, 4), labels=tensor([[[0.0] * 4, [1] * 4]] * 2))))
    assert hook.ready.tolist() == [False, True, True]


@given(seeds)
def test_being_strongly_labelled_follows_a_frame_through_cutmix(seed):
    hooks = hooks_for({"cutmix": {}, "prototypes": {"confident": 0.1, "doubt": 0.9}}, seed)
    hooks["prototypes"].start_epoch(Epoch(5, 10, survey_of(torch.ones(2, 2, 4))))
    step = step_on(torch.full((3, 2, 40), 0.5), hooks)
    cut = step.once(hooks["cutmix"].mixed).cut
    origins = torch.where(cut.pasted, cut.partners[:, None], torch.arange(3)[:, None])
    assert step.logged["prototypes/anchor_share"] == pytest.approx((origins != 0).float().mean())

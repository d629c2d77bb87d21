"""Short, silent and narrow-band audio: the mel's properties, and then what a stored model makes of it."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from support import DEMO_CHECKPOINT, audio_of, plan_tiny, train_tiny

from dcase_lgc import Predictor
from dcase_lgc.config.loading import load_config
from dcase_lgc.data.demo import _VOICES
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.features.frontend import FrontEnd, Windows
from dcase_lgc.features.mel import decibels
from dcase_lgc.hosts.clips import Clips

RATE = 16000
FRONT_ENDS = st.sampled_from([FrontEnd(load_config(conf)) for conf in ("small", "baseline")])
SEEDS = st.integers(0, 2**16)


def background(seed, seconds=10):
    rng, length = np.random.default_rng(seed), int(seconds * RATE)
    slope = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 50) ** -rng.uniform(0.3, 1)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * slope, length)
    return (0.02 * noise / noise.std()).astype(np.float32)


def limited(audio, hertz, order):
    """Through a lower rate or, with an order, through a filter."""
    if order:
        return signal.sosfilt(signal.butter(order, hertz, fs=RATE, output="sos"), audio).astype(np.float32)
    return soxr.resample(soxr.resample(audio, RATE, 2 * hertz), 2 * hertz, RATE)[: len(audio)]


def repaired_mel(frontend, audio):
    return frontend.window(audio, padded=False).inputs["mel"][0]


def lowest(frontend, audio):
    """The level that min-max scaling starts from, less the luck of the very lowest values."""
    return float(decibels(repaired_mel(frontend, audio)).flatten().kthvalue(20).values)


@given(FRONT_ENDS, SEEDS, st.sampled_from(sorted(_VOICES)), st.floats(0.01, 10))
def test_a_clean_window_is_left_exactly_as_it_is(frontend, seed, voice, gain):
    audio = background(seed)
    audio[RATE : 6 * RATE] += 0.1 * _VOICES[voice](np.arange(5 * RATE) / RATE, np.random.default_rng(seed))
    inputs, labels, audible = frontend.window(gain * audio, torch.arange(156)[None], padded=False)
    assert torch.equal(inputs["mel"][0], frontend.mel.compute(torch.from_numpy(gain * audio)))
    assert audible.all() and labels.flatten().tolist() == list(range(156))


@given(FRONT_ENDS, SEEDS, st.floats(0.5, 10))
def test_no_length_lowers_the_scale(frontend, seed, seconds):
    audio = background(seed)
    assert lowest(frontend, audio[: int(seconds * RATE)]) > lowest(frontend, audio) - 6


@given(FRONT_ENDS, SEEDS, st.floats(0, 9.9), st.floats(0.01, 9.5), st.booleans())
def test_no_silence_lowers_the_scale_or_changes_the_rest(frontend, seed, start, seconds, dithered):
    audio, end = background(seed), min(start + seconds, 10)
    damaged, gap = audio.copy(), slice(int(start * RATE), int(end * RATE))
    damaged[gap] = np.random.default_rng(seed).integers(-1, 2, len(audio[gap])) * dithered / 2**15
    assert lowest(frontend, damaged) > lowest(frontend, audio) - 6
    whole, repaired = (repaired_mel(frontend, samples) for samples in (audio, damaged))
    audible = frontend.window(damaged, padded=False).audible[0]
    times = np.arange(whole.shape[1]) * frontend.config.feats.hop_length / RATE
    far = (times < start - 0.07) | (times > end + 0.07)
    assert torch.equal(repaired[:, far], whole[:, far])
    middles = (np.arange(156) + 0.5) * 0.064
    assert audible[(middles < start - 0.07) | (middles > end + 0.07) | (end - start < 0.4)].all()
    assert not audible[(middles > start + 0.07) & (middles < end - 0.07) & (end - start > 0.6)].any()


@given(FRONT_ENDS, SEEDS, st.integers(3400, 7200), st.sampled_from([0, 4, 8]))
def test_no_band_limit_lowers_the_scale(frontend, seed, hertz, order):
    audio = background(seed)
    assert lowest(frontend, limited(audio, hertz, order)) > lowest(frontend, audio) - 6


def test_dry_clicks_are_not_taken_for_silence():
    clicks = _VOICES["Clicks"](np.arange(10 * RATE) / RATE, np.random.default_rng(0)).astype(np.float32)
    assert FrontEnd(load_config()).window(clicks, padded=False).audible.all()


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    path, predictor = tmp_path_factory.mktemp("audio") / "clip.wav", Predictor(DEMO_CHECKPOINT)

    def found(audio):
        soundfile.write(path, audio, RATE)
        return predictor.predict(path).events[["event_label", "onset", "offset"]].to_numpy().tolist()

    return found


def beeps(seed):
    audio = background(seed, 5)
    audio[RATE // 2 : 2 * RATE] += 0.2 * _VOICES["Beeps"](np.arange(3 * RATE // 2) / RATE, None)
    return audio


@settings(max_examples=10)
@given(st.integers(0, 3), st.floats(2.5, 5), st.floats(0.05, 2), st.integers(3400, 7000))
def test_a_stored_model_finds_its_event_in_short_silent_and_narrow_audio(detect, seed, end, gap, hertz):
    audio, cut = beeps(seed), int(end * RATE)
    silenced = np.r_[audio[:cut], 0 * audio[cut : cut + int(gap * RATE)], audio[cut + int(gap * RATE) :]]
    for damaged in (audio, audio[:cut], silenced, limited(audio, hertz, 0)):
        assert detect(damaged) == [["Beeps", pytest.approx(0.5, abs=0.2), pytest.approx(2, abs=0.2)]]


@pytest.mark.parametrize("seconds", [0.001, 1, 12])
def test_silence_holds_no_event(detect, seconds):
    assert detect(np.zeros(int(seconds * RATE))) == []


def rewrite(paths, change):
    for path in paths:
        soundfile.write(path, change(soundfile.read(path, dtype="float32")[0]), RATE)


def test_validation_scores_as_predict_does_and_the_test_stage_keeps_the_official_padding(own_data, baseline, tmp_path):
    for split in ("synth_val", "test"):
        short, silent, narrow = audio_of(own_data, split)[:3]
        rewrite([short], lambda audio: audio[:RATE])
        rewrite([silent], lambda audio: audio * (np.arange(len(audio)) > RATE))
        rewrite([narrow], lambda audio: limited(audio, 4000, 0))
    run = train_tiny(data=own_data, baseline=baseline, out=tmp_path / "run").folder
    for split, saved, padded in [("synth_val", "validation/scores", False), ("test", "scores/student/raw", True)]:
        paths, stored = audio_of(own_data, split)[:3], read_scores(run / saved).clips
        for clip, scores in Predictor(run).predict(*paths, padded=padded).raw_scores.clips.items():
            np.testing.assert_allclose(scores.values, stored[clip].values, atol=1e-6)
    official, mirrored = (Predictor(run, settings={"data.repair": on}).predict(short) for on in (False, True))
    np.testing.assert_allclose(official.raw_scores.clips[short.stem].values, stored[short.stem].values, atol=1e-6)
    assert not np.allclose(mirrored.raw_scores.clips[short.stem].values, stored[short.stem].values, atol=1e-4)


def test_training_gets_the_repairs_with_labels_that_follow_and_the_official_padding(own_data, baseline):
    short, silent = audio_of(own_data, "synth")[:2]
    plan = plan_tiny(data=own_data, baseline=baseline)
    before = Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host).take([1])
    rewrite([short], lambda audio: audio[:RATE])
    rewrite([silent], lambda audio: audio * (np.arange(len(audio)) < RATE))
    plan, frontend = plan_tiny(data=own_data, baseline=baseline), FrontEnd(plan.config)
    taken = Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host).take([0, 1])
    padded, whole = (
        torch.from_numpy(soundfile.read(p, 2 * RATE, dtype="float32", fill_value=0)[0]) for p in (short, silent)
    )
    assert torch.equal(taken.inputs["mel"][0], frontend.mel.compute(padded))
    assert torch.equal(taken.inputs["mel"][1], repaired_mel(frontend, whole.numpy())) and taken.inputs["mel"][1].all()
    assert before.labels[0, :, :15].any()
    assert torch.equal(taken.labels[1, :, 16:], before.labels[0, :, 1:16].flip(1))


def test_a_model_trained_on_padded_clips_predicts_on_padded_windows(own_data, tmp_path):
    rewrite(list(own_data.rglob("*.wav")), lambda audio: audio[: int(1.28 * RATE)])
    run = train_tiny(data=own_data, out=tmp_path / "run").folder
    clip, predictor = audio_of(own_data, "test")[0], Predictor(shutil.copy(run / "best.ckpt", tmp_path))
    expected = read_scores(run / "scores/student/raw").clips[clip.stem].values
    np.testing.assert_allclose(predictor.predict(clip).raw_scores.clips[clip.stem].values, expected, atol=1e-6)
    rewrite([clip], lambda audio: np.tile(audio, 3))
    longer = predictor.predict(clip).raw_scores.clips[clip.stem].values
    np.testing.assert_allclose(longer[:16], expected[:16], atol=1e-6)
    assert len(longer) == 60


def test_a_clip_that_is_barely_too_long_is_cached(own_data, baseline):
    barely, far = audio_of(own_data, "synth")[:2]
    rewrite([barely], lambda audio: np.r_[audio, 0.01])
    rewrite([far], lambda audio: np.r_[audio, audio[: len(audio) // 4]])
    plan = plan_tiny(data=own_data, baseline=baseline)
    assert Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host).is_cached[:3].tolist() == [
        True,
        False,
        True,
    ]


def test_other_inputs_follow_the_mel_into_a_silence():
    frontend, audio = FrontEnd(load_config(), ["waveform"]), background(0)
    audio[3 * RATE : 5 * RATE] = 0
    inputs, sources, _ = frontend.window(audio, torch.arange(156)[None], padded=False)
    frames = torch.from_numpy(audio)[: 156 * 1024].view(156, 1024)
    moved, original = inputs["waveform"][0, 0, : 156 * 1024].view(156, 1024), frames[sources[0, 0]]
    assert original.any(1).all() and torch.cosine_similarity(moved, original).median() > 0.999
    assert torch.cosine_similarity(moved[50:75], original[50:75]).mean() > 0.9


@given(SEEDS, st.integers(3400, 7000))
def test_other_inputs_get_the_bands_that_the_mel_gets(seed, hertz):
    frontend = FrontEnd(load_config("small"), ["waveform"])
    inputs = frontend.window(limited(background(seed), hertz, 0), padded=False).inputs
    levels = [decibels(mel).mean(1) for mel in (inputs["mel"][0], frontend.mel.compute(inputs["waveform"][0, 0]))]
    torch.testing.assert_close(*levels, atol=4, rtol=0)


@pytest.mark.parametrize("padded", [False, True])
def test_windows_made_together_are_those_made_alone(padded):
    frontend, labels = FrontEnd(load_config("small"), ["waveform"]), torch.arange(3 * 156).view(3, 1, 156)
    audios = [background(0, 3), limited(background(1), 4000, 0), background(2) * (np.arange(10 * RATE) > RATE)]
    alone = Windows.join([frontend.window(*each, padded=padded) for each in zip(audios, labels, strict=True)])
    torch.testing.assert_close(frontend.windows(audios, labels, padded=padded), alone, atol=0, rtol=0)

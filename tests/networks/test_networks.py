import librosa
import numpy as np
import pytest
import torch
from scipy import signal
from support import TINY

from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.features.mel import Mel
from dcase_lgc.hosts import open_host
from dcase_lgc.reports.facts import complexity


def test_features_match_librosa():
    audio = (np.random.default_rng(0).standard_normal(160000) * np.geomspace(1e-5, 1, 160000)).astype(np.float32)
    window = signal.windows.hamming(2048, sym=True)
    mel = librosa.feature.melspectrogram(
        y=audio, sr=16000, hop_length=256, window=window, pad_mode="reflect", power=1, htk=True, norm=None
    )
    levels = librosa.amplitude_to_db(mel, amin=1e-5, top_db=None).clip(-50, 80)
    frontend = Mel(load_config())
    ours = frontend.compute(torch.from_numpy(audio))[None]
    assert ours.shape == (1, 128, 626)
    np.testing.assert_allclose(ours[0], mel, rtol=1e-4)
    np.testing.assert_allclose(frontend(ours)[0], (levels - levels.min()) / np.ptp(levels), atol=1e-5)


def test_dataset_statistics_normalise_each_band():
    frontend, mel = Mel(load_config("gong", TINY)), torch.rand(7, 16, 63) * torch.arange(1, 17)[:, None]
    frontend.fit([mel[:2], mel[2:]])
    deviation, mean = torch.std_mean(frontend(mel), (0, 2), correction=0)
    torch.testing.assert_close((mean, deviation), (torch.zeros(16), torch.ones(16)), atol=1e-5, rtol=0)


def test_published_sizes(baseline):
    parameters, operations = complexity(load_config(), open_host(baseline))
    assert parameters == 1_112_420
    assert operations == pytest.approx(930.9e6, rel=0.03)
    assert complexity(load_config("fdy"), open_host(baseline))[0] == 11_061_468


@pytest.mark.parametrize(("key", "value"), [("data.net_subsample", 8), ("feats.n_mels", 256)])
def test_a_network_that_does_not_fit_its_features_is_refused(key, value):
    with pytest.raises(UserError, match=r"net\.pooling"):
        open_host().network(load_config(settings={key: value}))

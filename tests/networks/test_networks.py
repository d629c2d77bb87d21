import copy

import librosa
import numpy as np
import pytest
import torch
from scipy import signal, stats
from support import TINY
from torch import nn

from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts import open_host
from dcase_lgc.networks.cpu.dropout import BitDropout, DropoutMask
from dcase_lgc.networks.cpu.fused import Tail
from dcase_lgc.networks.cpu.gru import PairedGRU
from dcase_lgc.networks.dynamic import DynamicConv
from dcase_lgc.networks.passes import probe_input, run_network
from dcase_lgc.networks.tuning import FusedBlocks, tune
from dcase_lgc.reports.facts import complexity


def test_features_match_librosa():
    audio = (np.random.default_rng(0).standard_normal(160000) * np.geomspace(1e-5, 1, 160000)).astype(np.float32)
    window = signal.windows.hamming(2048, sym=True)
    mel = librosa.feature.melspectrogram(
        y=audio, sr=16000, hop_length=256, window=window, pad_mode="reflect", power=1, htk=True, norm=None
    )
    levels = librosa.amplitude_to_db(mel, amin=1e-5, top_db=None).clip(-50, 80)
    frontend = FrontEnd(load_config())
    ours = frontend.mel(torch.from_numpy(audio))[None]
    assert ours.shape == (1, 128, 626)
    np.testing.assert_allclose(ours[0], mel, rtol=1e-4)
    np.testing.assert_allclose(frontend(ours)[0], (levels - levels.min()) / np.ptp(levels), atol=1e-5)


def test_dataset_statistics_normalise_each_band():
    frontend, mel = FrontEnd(load_config("gong", TINY)), torch.rand(7, 16, 63) * torch.arange(1, 17)[:, None]
    frontend.fit([mel[:2], mel[2:]])
    deviation, mean = torch.std_mean(frontend(mel), (0, 2), correction=0)
    torch.testing.assert_close((mean, deviation), (torch.zeros(16), torch.ones(16)), atol=1e-5, rtol=0)


def test_published_sizes(baseline):
    parameters, operations = complexity(load_config(), open_host(baseline))
    assert parameters == 1_112_420
    assert operations == pytest.approx(930.9e6, rel=0.03)
    assert complexity(load_config("fdy"), open_host(baseline))[0] == 11_061_468


def test_a_dynamic_convolution_is_one_kernel_for_each_clip_and_band():
    conv, x = DynamicConv(nn.Conv2d(3, 5, 3, padding=1), 4).eval(), 30 * torch.randn(2, 3, 6, 4)
    weights = (conv.attention(x.mean(2)) / 31).softmax(1)
    kernel = torch.einsum("k,koihw->oihw", weights[1, :, 2], conv.basis.weight.unflatten(0, (4, 5)))
    torch.testing.assert_close(
        conv(x)[1, :, :, 2], nn.functional.conv2d(x, kernel, padding=1)[1, :, :, 2], atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("confs", [(), ("small",), ("fdy", TINY)], ids=["full", "small", "fdy"])
def test_the_tuned_network_equals_the_plain_one(baseline, confs, training):
    config = load_config(*confs, settings={"net.dropout": 0})
    torch.manual_seed(0)
    plain = open_host(baseline).network(config)
    tuned = copy.deepcopy(plain)
    tune(tuned, probe_input(config))
    assert {FusedBlocks, PairedGRU} <= {type(module) for module in tuned.modules()}
    inputs, results = torch.rand(3, config.feats.n_mels, config.mel_frames), []
    for network, dtype in [(plain.double(), torch.float64), (tuned, torch.float32)]:
        network.train(training)
        output = run_network(network, inputs.to(dtype))
        (output.frames.square().mean() + output.clips.log().mean()).backward()
        results.append(
            [output._asdict(), network.state_dict(), {name: p.grad for name, p in network.named_parameters()}]
        )
    torch.testing.assert_close(results[1][:2], results[0][:2], check_dtype=False, atol=3e-5, rtol=1e-5)
    largest = max(gradient.norm() for gradient in results[0][2].values())
    for name, exact in results[0][2].items():
        assert (results[1][2][name] - exact).norm() < 1e-4 * exact.norm() + 1e-5 * largest, name


@pytest.mark.parametrize("is_glu", [True, False])
@pytest.mark.parametrize("rate", [0.5, 0.2])
def test_the_fused_backward_pass_uses_the_forward_mask(is_glu, rate):
    normed, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(2, 5, 4, 3), (3, 3), (3,)])
    tail, d_out = Tail(weight, bias, is_glu, rate, [2, 2]), torch.randn(2, 2, 2, 3)
    with torch.no_grad():
        out, d_weight, d_bias = tail.forward(normed), torch.zeros(3, 3), torch.zeros(3)
        d_normed = tail.backward(0, normed, d_out, d_weight, d_bias)
    mixed, kept = normed @ weight.T + bias, tail.masks[0].apply_(torch.ones_like(normed))
    product = mixed * normed.sigmoid() if is_glu else normed * mixed.sigmoid()
    expected = (product * kept / (1 - rate))[:, :4].unflatten(2, (2, 2)).unflatten(1, (2, 2)).mean((2, 4))
    torch.testing.assert_close(
        (out, d_normed, d_weight, d_bias), (expected, *torch.autograd.grad(expected, [normed, weight, bias], d_out))
    )


@pytest.mark.parametrize("rate", [0.5, 0.1])
def test_dropout_has_the_right_distribution(rate):
    torch.manual_seed(0)
    size = 32 * 10_000
    dropped = BitDropout(rate)(torch.ones(size))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    kept = (dropped > 0).double()
    for stretch in kept.view(32, -1):  # each from another bit of the random words
        assert stats.binomtest(int(stretch.sum()), len(stretch), 1 - rate).pvalue > 1e-4
    others = [kept.roll(lag) for lag in (1, 2, 32, size // 32)] + [DropoutMask(size, rate).apply_(torch.ones(size))]
    assert max(abs(np.corrcoef(kept, other)[0, 1]) for other in others) < 4.5 / size**0.5


def test_a_speed_up_that_would_change_the_network_is_not_used():
    config = load_config(TINY)
    network = open_host().network(config)
    network.cnn.cnn.glu1.kind = "cg"
    tune(network, probe_input(config))
    assert type(network.cnn.cnn) is nn.Sequential
    assert type(network.rnn.rnn) is PairedGRU


@pytest.mark.parametrize(("key", "value"), [("data.net_subsample", 8), ("feats.n_mels", 256)])
def test_a_network_that_does_not_fit_its_features_is_refused(key, value):
    with pytest.raises(UserError, match=r"net\.pooling"):
        open_host().network(load_config(settings={key: value}))

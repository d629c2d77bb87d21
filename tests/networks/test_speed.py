import copy

import numpy as np
import pytest
import torch
from scipy import stats
from support import TINY
from torch import nn

from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.hosts import open_host
from dcase_lgc.networks.cpu.dropout import BitDropout, DropoutMask
from dcase_lgc.networks.cpu.dynamic import MixedKernelConv
from dcase_lgc.networks.cpu.fused import FusedBlocks, Tail
from dcase_lgc.networks.cpu.gru import PairedGRU
from dcase_lgc.networks.passes import probe_inputs, probe_output
from dcase_lgc.networks.speed import speed_up
from dcase_lgc.networks.stack import Stack

CPU = torch.device("cpu")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("confs", [(), ("small",), ("fdy", TINY)], ids=["full", "small", "fdy"])
def test_the_tuned_network_equals_the_plain_one(baseline, confs, training):
    config = load_config(*confs, settings={"net.dropout": 0})
    torch.manual_seed(0)
    plain = open_host(baseline).network(config)
    tuned = copy.deepcopy(plain)
    speed_up(tuned, config, CPU)
    assert {FusedBlocks, PairedGRU} <= {type(module) for module in tuned.modules()}
    assert (MixedKernelConv in map(type, tuned.modules())) == ("fdy" in confs)
    inputs, results = torch.rand(3, config.feats.n_mels, config.mel_frames), []
    for network, dtype in [(plain.double(), torch.float64), (tuned, torch.float32)]:
        network.train(training)
        output = network(inputs.to(dtype))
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
    speed_up(network, config, CPU)
    assert type(network.cnn.cnn) is Stack
    assert type(network.rnn.rnn) is PairedGRU


def built(baseline, *confs, device=CPU, **settings):
    config = load_config(*confs, TINY, settings=settings)
    network = open_host(baseline).network(config)
    speed_up(network, config, device)
    return network, config


@pytest.mark.parametrize("confs", [(), ("fdy",)])
def test_the_weights_their_names_their_order_and_the_generator_stay(baseline, confs):
    config = load_config(*confs, TINY)
    network = open_host(baseline).network(config)
    network.eval()
    before, weights = list(network.named_parameters()), copy.deepcopy(network.state_dict())
    generator = torch.get_rng_state()
    speed_up(network, config, CPU)
    assert [(name, id(p)) for name, p in network.named_parameters()] == [(name, id(p)) for name, p in before]
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    assert generator.equal(torch.get_rng_state()) and not any(module.training for module in network.modules())


def test_a_gpu_gets_channels_last_weights_and_none_of_the_cpus_modules(baseline):
    network, _ = built(baseline, "fdy", device=torch.device("cuda"))
    assert not [module for module in network.modules() if ".cpu." in type(module).__module__]
    assert network.cnn.cnn.conv1.basis.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("activation", ["cg", "relu"])
def test_mixed_precision_is_for_the_convolutions_in_training(baseline, tuned, activation):
    network, config = built(
        baseline, training={"precision": "bf16-mixed", "tuned": tuned}, net={"activation": activation}
    )
    seen = []
    for layer in (network.cnn.cnn.conv1, network.dense):
        layer.register_forward_hook(lambda _, __, out: seen.append(out.dtype))
    for training in (True, False):
        network.train(training)
        network.run(probe_inputs(network, config))
    assert seen == [torch.bfloat16, torch.float32, torch.float32, torch.float32]


class Reshaping(nn.Module):
    """Needs the usual layout from its layers, and uses one of them twice."""

    def __init__(self):
        super().__init__()
        dropout = nn.Dropout(0.2)
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 1), dropout, nn.Conv2d(2, 8, 1), dropout, nn.MaxPool2d((2, 16)))

    def forward(self, x):
        maps = self.layers(x)
        return maps.view(-1).view(maps.shape)


def test_other_layers_keep_their_order_and_their_outputs_layout():
    config = load_config(TINY)
    network = open_host().network(config)
    network.cnn.cnn = Reshaping()
    expected = probe_output(network, config)
    speed_up(network, config, CPU)
    assert type(network.cnn.cnn.layers) is Stack
    assert [type(layer) for layer in network.cnn.cnn.layers] == [
        nn.Conv2d,
        BitDropout,
        nn.Conv2d,
        BitDropout,
        nn.MaxPool2d,
    ]
    torch.testing.assert_close(probe_output(network, config), expected)


def test_mixed_precision_is_refused_where_it_would_do_nothing():
    config = load_config(TINY, settings={"training.precision": "bf16-mixed"})
    network = open_host().network(config)
    network.cnn.cnn = nn.Conv2d(1, 8, (2, 16), 2)
    with pytest.raises(UserError, match=r"training\.precision"):
        speed_up(network, config, CPU)

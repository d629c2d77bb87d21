import copy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dcase_lgc.networks.cpu.dynamic import MixedKernelConv
from dcase_lgc.networks.dynamic import DynamicConv


def test_a_dynamic_convolution_is_one_kernel_for_each_clip_and_band():
    conv, x = DynamicConv(nn.Conv2d(3, 5, 3, padding=1), 4).eval(), 30 * torch.randn(2, 3, 6, 4)
    weights = (conv.attention(x.mean(2)) / 31).softmax(1)
    kernel = torch.einsum("k,koihw->oihw", weights[1, :, 2], conv.basis.weight.unflatten(0, (4, 5)))
    torch.testing.assert_close(
        conv(x)[1, :, :, 2], nn.functional.conv2d(x, kernel, padding=1)[1, :, :, 2], atol=1e-4, rtol=1e-4
    )


@given(
    channels=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    size=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    kernels=st.integers(2, 5),
    shape=st.tuples(st.integers(4, 9), st.integers(4, 9)),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_mixing_the_kernels_first_gives_the_same_values_and_gradients(
    channels, size, stride, padding, kernels, shape, layout
):
    torch.manual_seed(0)
    plain = DynamicConv(nn.Conv2d(*channels, size, stride, padding), kernels).to(memory_format=layout)
    plain.attention[3].weight.data *= 100  # or every band would have nearly the same kernel
    fast, results = MixedKernelConv(copy.deepcopy(plain)), []
    inputs = torch.randn(4, channels[0], *shape).contiguous(memory_format=layout)
    for conv, x in [(plain.double(), inputs.double()), (fast, inputs)]:
        out = conv(x.requires_grad_())
        out.sin().sum().backward()
        results.append({"out": out, "x": x.grad} | {name: p.grad for name, p in conv.named_parameters()})
    assert list(results[0]) == list(results[1])
    for name, exact in results[0].items():
        torch.testing.assert_close(results[1][name], exact.float(), rtol=0, atol=2e-4 * (1 + exact.abs().max().item()))

import torch
from torch import nn

from dcase_lgc.networks.dynamic import DynamicConv


def test_a_dynamic_convolution_is_one_kernel_for_each_clip_and_band():
    conv, x = DynamicConv(nn.Conv2d(3, 5, 3, padding=1), 4).eval(), 30 * torch.randn(2, 3, 6, 4)
    weights = (conv.attention(x.mean(2)) / 31).softmax(1)
    kernel = torch.einsum("k,koihw->oihw", weights[1, :, 2], conv.basis.weight.unflatten(0, (4, 5)))
    torch.testing.assert_close(
        conv(x)[1, :, :, 2], nn.functional.conv2d(x, kernel, padding=1)[1, :, :, 2], atol=1e-4, rtol=1e-4
    )

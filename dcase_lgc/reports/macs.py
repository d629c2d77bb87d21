"""Multiply-accumulates, at the rates of THOP, the counter that the challenge's rules name.

THOP goes by a network's classes of layer, and misses whatever else it computes, such as attention.
This count goes by the operations that run, so it holds for any network.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.backends import mkldnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

# A recurrent cell's gates, and its products of one vector with another.
_CELLS = {"gru": (3, 4), "lstm": (4, 4), "rnn_tanh": (1, 0), "rnn_relu": (1, 0)}
_NORMS = ("batch_norm", "layer_norm", "instance_norm")


def _besides_products(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int:
    """What THOP charges for an operation, apart from convolutions and matrix products."""
    if name in _CELLS:
        gates, products = _CELLS[name]
        has_bias, layers, *_ = (value for value in args if isinstance(value, int))
        return result[0].numel() * layers * (gates * (3 if has_bias else 1) + products)
    if name in _NORMS:
        return result.numel() * (4 if isinstance(kwargs.get("weight"), Tensor) else 2)
    if name.startswith("avg_pool"):
        return result.numel()
    if name.startswith("adaptive_avg_pool"):
        return args[0].numel() + result.numel()
    if name == "softmax":
        return 3 * result.numel() - result.numel() // result.shape[args[1] if len(args) > 1 else kwargs["dim"]]
    return 0


class _Elementwise(TorchFunctionMode):
    total = 0

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.total += _besides_products(func.__name__, args, kwargs or {}, result)
        return result


@contextmanager
def counting_macs() -> Iterator[Callable[[], int]]:
    """Yield a function that gives the count for all that has run on the CPU inside the block."""
    # Fused kernels for attention and LSTMs would hide their products.
    with (
        sdpa_kernel(SDPBackend.MATH),
        mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as products,
        _Elementwise() as elementwise,
    ):
        yield lambda: products.get_total_flops() // 2 + elementwise.total

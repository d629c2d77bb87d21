"""Holding a step's compiled calls against the plain ones: outputs, gradients and batch-norm statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dcase_lgc.networks.cuda.dropout import SwitchedDropout, switched_off
from dcase_lgc.networks.cuda.parts import Call, Variant

Runner = Callable[[Variant, Sequence[Tensor]], Any]
Findings = dict[tuple[str, object], list[Tensor]]


class NotCompiledError(Exception):
    """Why training goes on with the plain modules."""


@contextmanager
def buffers_kept(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put their values back, in place, since a CUDA graph holds on to addresses."""
    kept = [(buffer, buffer.clone()) for module in modules for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, values in kept:
            buffer.copy_(values)


def require_agreement(calls: Sequence[Call], compiled: Runner, tolerance: float) -> None:
    """Compile what is new, and refuse a relative error above `tolerance`. Changes no weight, buffer or gradient.

    A CUDA graph is warmed up on its first call, recorded on its second and replayed from then on. So the third
    counts, and it gets other inputs than the two before it.
    """
    modules = list(dict.fromkeys(call.variant.part.module for call in calls))
    dropouts = list({inner for module in modules for inner in module.modules() if isinstance(inner, SwitchedDropout)})
    with switched_off(dropouts, compiled=False):
        expected = _findings(calls, lambda variant, inputs: variant.part(*inputs), modules, one_by_one=True)
    torch.cuda.empty_cache()  # graphs have a pool of their own
    others = [Call(variant, [x.flip(0) for x in inputs]) for variant, inputs in calls]
    with switched_off(dropouts, compiled=True):
        for round_ in (others, others, calls):
            torch.compiler.cudagraph_mark_step_begin()
            found = _findings(round_, compiled, modules, one_by_one=False)
    for key, tensors in expected.items():
        want, got = (torch.cat([x.flatten().double() for x in side]) for side in (tensors, found[key]))
        # Rounding flips a share of the ReLUs, which moves gradients by about the root of that share.
        most = tolerance**0.5 if key[0] == "gradients" else tolerance
        if not (error := float((got - want).norm() / want.norm().clamp(min=1e-12))) <= most:
            raise NotCompiledError(f"the compiled {key[0]} differ from the plain ones by {error:.0%}")


def _findings(calls: Sequence[Call], run: Runner, modules: Sequence[nn.Module], *, one_by_one: bool) -> Findings:
    """As in a step, all calls go forward before any goes backward; `one_by_one` saves memory instead."""
    found: Findings = defaultdict(list)
    totals: dict[Tensor, Tensor] = {}
    losses, leaves = list[Tensor](), dict[Tensor, tuple[str, object]]()
    with buffers_kept(modules):
        for number, (variant, inputs) in enumerate(calls):
            module = variant.part.module
            given = [
                torch.empty_strided(shape, strides, dtype=dtype, device=x.device).copy_(x).requires_grad_(learns)
                for x, (shape, strides, dtype, learns) in zip(inputs, variant.inputs, strict=True)
            ]
            with variant.as_it_was():
                outputs = run(variant, [x.clone() for x in given])
            leaves |= {x: ("gradients", number) for x in given if x.requires_grad}
            leaves |= {x: ("gradients", module) for x in module.parameters() if x.requires_grad}
            # Each output gets a fixed random gradient: unlike a method's loss, that has no threshold to flip.
            generator = torch.Generator(inputs[0].device).manual_seed(number)
            for place, output in enumerate([outputs] if isinstance(outputs, Tensor) else outputs):
                found["outputs", (number, place)].append(output.detach())
                if output.requires_grad:
                    losses.append((output * torch.randn(output.shape, generator=generator, device=output.device)).sum())
            if losses and (one_by_one or number == len(calls) - 1):
                gradients = torch.autograd.grad(losses, list(leaves), materialize_grads=True)
                totals = {x: totals.get(x, 0) + gradient for x, gradient in zip(leaves, gradients, strict=True)}
                losses.clear()
        for leaf, gradient in totals.items():
            found[leaves[leaf]].append(gradient)
        for module in modules:
            for norm in module.modules():
                if getattr(norm, "running_mean", None) is not None:
                    found["statistics", norm] = [norm.get_buffer(f"running_{of}").clone() for of in ("mean", "var")]
    return found

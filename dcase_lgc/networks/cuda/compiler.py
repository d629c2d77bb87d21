"""Running parts of the networks as compiled code during training steps, and on a GPU as CUDA graphs.

Compiled code runs only after `check.py` has passed it. Whatever goes wrong, training goes on with the plain modules.
"""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from dcase_lgc.console import say
from dcase_lgc.networks.cpu.dropout import BitDropout
from dcase_lgc.networks.cuda.check import NotCompiledError, buffers_kept, require_agreement
from dcase_lgc.networks.cuda.dropout import SwitchedDropout
from dcase_lgc.networks.cuda.parts import Call, Part, Variant

MOST_CHECKS = 16


def _call(method: Callable[..., Any], module: nn.Module, *inputs: Tensor) -> Any:
    return method(module, *inputs)


def _refuse_to_differentiate(_: None) -> NoReturn:
    raise NotCompiledError("a hook takes gradients within the step")


class Compiler:
    """Does nothing until it is started.

    >>> compiler.start(task, blocks_of(network), tolerance=0.03)
    >>> with compiler.step(rehearse=lambda: phase_of(loss_of_copied_hooks()), adds_to_gradients=False):
    ...     loss = ...
    >>> compiler.stop()
    """

    def __init__(self) -> None:
        self.phase: Hashable = None
        """Of the latest step. A phase that is new gets a check of its own."""
        self._layers: dict[Part, list[nn.Module]] = {}
        self._functions: dict[Variant, Callable[..., Any]] = {}
        self._checked: set[Hashable] = set()
        self._calls: list[Call] = []
        self._is_stepping, self._undo = False, ExitStack()

    @property
    def is_on(self) -> bool:
        return bool(self._layers)

    @property
    def will_check(self) -> bool:
        """Whether the next step starts with a check, since the latest did something new."""
        return self.is_on and self._pattern not in self._checked

    @property
    def _pattern(self) -> Hashable:
        return self.phase, *(call.variant for call in self._calls)

    def start(self, root: nn.Module, parts: Sequence[Part], tolerance: float) -> None:
        """`root` holds the `parts` and all else that a step changes, and is on its device."""
        self._root, self._weights, self._tolerance = root, list(root.parameters()), tolerance
        for part in dict.fromkeys(parts):
            for name, plain in list(part.module.named_modules(remove_duplicate=False)):
                if type(plain) in (nn.Dropout, BitDropout) and 0 < plain.p < 1:
                    switched = SwitchedDropout(plain, self._weights[0].device).train(plain.training)
                    part.module.set_submodule(name, switched)
                    self._undo.callback(part.module.set_submodule, name, plain)
            # Bound as a method, so that a copy of the module runs on its own weights.
            setattr(part.module, part.method, MethodType(self._stand_in(part.method), part.module))
            self._undo.callback(delattr, part.module, part.method)
        self._layers = {part: list(part.module.modules()) for part in parts}

    def stop(self) -> None:
        """Leave the modules as they were found, and free the graphs' memory."""
        self._leave_modules()
        self._take_gradients(keep=False)
        self._free_code()

    @contextmanager
    def step(self, rehearse: Callable[[], Hashable], *, adds_to_gradients: bool) -> Iterator[None]:
        """Around a step's forward passes. `rehearse` makes the same passes on copies of the hooks, and gives the phase.

        That shows before the first step which calls there will be, so even that step is as any later one, and a
        resumed run repeats an unbroken one.
        """
        self._take_gradients(keep=adds_to_gradients)
        if self.will_check:
            try:
                self._check(rehearse)
            except Exception as error:  # a compiler that is missing or fails may raise anything
                self._give_up(error)
        if self.is_on:
            torch.compiler.cudagraph_mark_step_begin()
        else:
            self._free_code()  # no sooner, since a step that gave up halfway still went backward through it
        with self._recording():
            yield

    @contextmanager
    def _recording(self) -> Iterator[None]:
        self._is_stepping, self._calls = True, []
        try:
            yield
        finally:
            self._is_stepping = False

    def _check(self, rehearse: Callable[[], Hashable]) -> None:
        if len(self._checked) >= MOST_CHECKS:
            raise NotCompiledError("the passes keep changing from step to step")
        if not self._checked:
            saving_nothing = torch.autograd.graph.saved_tensors_hooks(lambda _: None, _refuse_to_differentiate)
            with buffers_kept([self._root]), saving_nothing, self._recording():
                self.phase = rehearse()
            if not self._calls:
                raise NotCompiledError("the network's blocks are never called with tensors alone")
            say("Compiling, which can take a minute or two the first time.")
        for variant, inputs in self._calls:
            if variant not in self._functions:
                # torch keeps, and limits, compiled code by code object. With one each, nothing global has to change.
                function = FunctionType(_call.__code__.replace(), globals())
                mode = "reduce-overhead" if inputs[0].is_cuda else None
                self._functions[variant] = torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
        require_agreement(self._calls, self._compiled, self._tolerance)
        self._checked.add(self._pattern)

    def _stand_in(self, method: str) -> Callable[..., Any]:
        def run(module: nn.Module, *inputs: Any, **named: Any) -> Any:
            part = Part(module, method)
            takes_tensors = inputs and not named and all(isinstance(x, Tensor) for x in inputs)
            if self._is_stepping and takes_tensors and part in self._layers:
                variant = Variant.of(part, inputs, self._layers[part])
                self._calls.append(Call(variant, [x.detach() for x in inputs]))
                if variant in self._functions:
                    try:
                        with torch.compiler.set_stance("fail_on_recompile"):  # new code would be unchecked
                            return self._compiled(variant, inputs)
                    except Exception as error:
                        self._give_up(error)
            return part(*inputs, **named)

        return run

    def _compiled(self, variant: Variant, inputs: Sequence[Tensor]) -> Any:
        """Outputs are copied, since a hook may keep them for longer than a graph does."""
        module, method = variant.part
        outputs = self._functions[variant](getattr(type(module), method), module, *inputs)
        return outputs.clone() if isinstance(outputs, Tensor) else outputs._make(x.clone() for x in outputs)

    def _give_up(self, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        cause = cause if isinstance(error, NotCompiledError) else f"{type(error).__name__}: {cause:.200}"
        say(f"Training goes on without compiling: {cause}.")
        self._leave_modules()

    def _leave_modules(self) -> None:
        self._undo.close()
        self._layers, self._checked, self._calls = {}, set(), []

    def _take_gradients(self, *, keep: bool) -> None:
        """A gradient is a graph's output, which the next replay overwrites."""
        for weights in self._weights if self._functions else ():
            if weights.grad is not None:
                weights.grad = weights.grad.clone() if keep else None

    def _free_code(self) -> None:
        if self._functions:
            self._functions.clear()
            torch.compiler.reset()  # nothing narrower makes torch let go of the graphs
            gc.collect()
            torch.cuda.empty_cache()

"""A bidirectional GRU for the CPU, where PyTorch's own spends its time on thousands of tiny recorded operations.

Both directions advance together, and the backward pass is written out. Inside, tensors are
`[time, direction, clips, size]`, with the second direction's time reversed.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dcase_lgc.features.linear import linear


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w_input: Tensor, w_state: Tensor, b_input: Tensor, b_state: Tensor) -> Tensor:
        (steps, clips, _), size = x.shape, w_state.shape[2]
        both_ways = (x, x.flip(0))
        driven = torch.stack([linear(both_ways[d], w_input[d], b_input[d]) for d in (0, 1)], dim=1)
        candidates = driven[..., 2 * size :].contiguous()
        # From here on, `gates` holds the reset gate, the update gate and the state's share of the candidate.
        driven[..., 2 * size :] = 0
        gates = driven.add_(b_state[:, None])
        states = x.new_zeros(steps + 1, 2, clips, size)
        w_transposed, history = w_state.transpose(1, 2).contiguous(), states.unbind()
        for before, after, gate, logits, reset, update, recalled, candidate in zip(
            history, history[1:], gates, gates[..., : 2 * size], *gates.chunk(3, dim=3), candidates, strict=False
        ):
            gate.baddbmm_(before, w_transposed)
            logits.sigmoid_()
            torch.lerp(candidate.addcmul_(reset, recalled).tanh_(), before, update, out=after)
        ctx.save_for_backward(*both_ways, w_input, w_state, gates, candidates, states)
        return torch.cat([states[1:, 0], states[1:, 1].flip(0)], dim=2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        *both_ways, w_input, w_state, gates, candidates, states = ctx.saved_tensors
        (reset, update, recalled), before, size = gates.chunk(3, dim=3), states[:-1], states.shape[3]
        # Each gate's gradient is the new state's gradient times a slope that doesn't depend on later steps.
        candidate_slope = torch.ops.aten.tanh_backward(1 - update, candidates)
        reset_slope = torch.ops.aten.sigmoid_backward(candidate_slope * recalled, reset)
        update_slope = torch.ops.aten.sigmoid_backward(before - candidates, update)
        slopes = torch.stack([reset_slope, update_slope, candidate_slope * reset], dim=3)
        d_gates, d_states = slopes.flatten(3), torch.zeros_like(states)
        d_states[1:, 0], d_states[1:, 1] = d_out[..., :size], d_out[..., size:].flip(0)
        timeline = zip(d_states[:-1], d_states[1:], d_states[1:, :, :, None], slopes, d_gates, update, strict=True)
        for d_before, d_after, d_after_per_gate, slope, d_gate, kept in reversed(list(timeline)):
            slope.mul_(d_after_per_gate)
            d_before.addcmul_(d_after, kept).baddbmm_(d_gate, w_state)
        d_candidates = candidate_slope.mul_(d_states[1:])

        gradients = []
        for d in (0, 1):
            rows = d_gates[:, d].flatten(0, 1).clone()
            d_w_state, d_b_state = linear(rows.T, before[:, d].flatten(0, 1).T), rows.sum(0)
            rows[:, 2 * size :] = d_candidates[:, d].flatten(0, 1)
            d_x = linear(rows, w_input[d].T.contiguous()).view_as(both_ways[d])
            gradients.append((d_x, linear(rows.T, both_ways[d].flatten(0, 1).T), d_w_state, rows.sum(0), d_b_state))
        (d_forward, d_reverse), *by_parameter = zip(*gradients, strict=True)
        return d_forward + d_reverse.flip(0), *map(torch.stack, by_parameter)


class PairedGRU(nn.GRU):
    """Takes over the weights of `plain`."""

    def __init__(self, plain: nn.GRU) -> None:
        super().__init__(plain.input_size, plain.hidden_size, plain.num_layers, batch_first=True, bidirectional=True)
        self.dropout = plain.dropout
        for name, weights in plain.named_parameters():
            setattr(self, name, weights)

    @staticmethod
    def fits(module: nn.Module) -> bool:
        return type(module) is nn.GRU and module.bidirectional and module.batch_first and module.bias

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if hx is not None or not isinstance(input, Tensor):
            return super().forward(input, hx)
        x, last_states = input.transpose(0, 1).contiguous(), []
        for layer in range(self.num_layers):
            weights = (
                torch.stack([getattr(self, f"{name}_l{layer}"), getattr(self, f"{name}_l{layer}_reverse")])
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            x = _Layer.apply(F.dropout(x, self.dropout, self.training) if layer else x, *weights)
            last_states += [x[-1, :, : self.hidden_size], x[0, :, self.hidden_size :]]
        return x.transpose(0, 1).contiguous(), torch.stack(last_states)

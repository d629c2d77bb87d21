"""Each equation of Li et al., on cases worked by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from dcase_lgc.hooks.batch import Cut
from dcase_lgc.hooks.methods.cutmix import local_consistency
from dcase_lgc.hooks.methods.prototypes import attracted, cluster, global_consistency, moved, select_anchors

SWAP_MIDDLE = Cut(partners=tensor([1, 0]), pasted=tensor([[False, True, False], [False, False, True]]))
# Two classes with two prototypes each: east and north, then west and south.
COMPASS = tensor([[[1.0, 0], [0, 1]], [[-1, 0], [0, -1]]])
ALL_READY = tensor([True, True])


def test_equation_1_cuts_the_mel_on_output_frames():
    mel = tensor([[[1.0, 2, 3, 4, 5, 6, 7]], [[11, 12, 13, 14, 15, 16, 17]]])
    assert SWAP_MIDDLE(mel, 2).tolist() == [[[1, 2, 13, 14, 5, 6, 7]], [[11, 12, 13, 14, 5, 6, 7]]]


def test_equations_2_and_3():
    teacher = tensor([[[0.1, 0.2, 0.3]], [[0.7, 0.8, 0.9]]])
    torch.testing.assert_close(SWAP_MIDDLE(teacher), tensor([[[0.1, 0.8, 0.3]], [[0.7, 0.8, 0.3]]]))
    squares = 0.16 + 0.09 + 0.04 + 0.04 + 0.09 + 0.04
    assert local_consistency(torch.full((2, 1, 3), 0.5), teacher, SWAP_MIDDLE) == pytest.approx(squares / 6)


def test_equations_4_and_5():
    features = tensor([[0.8, 0.6], [1, 0], [0.6, 0.8], [-0.6, -0.8]])
    confident = tensor([[True, False], [True, False], [False, False], [False, True]])
    sums, counts = attracted(features, confident, COMPASS)
    assert counts.tolist() == [[2, 0], [0, 1]]
    # East: half of (1, 0) and half of the centroid (0.9, 0.3). South: half of (0, -1) and half of (-0.6, -0.8).
    east, south = tensor([0.95, 0.15]) / math.sqrt(0.925), tensor([-0.3, -0.9]) / math.sqrt(0.9)
    expected = torch.stack([east, COMPASS[0, 1], COMPASS[1, 0], south]).view(2, 2, 2)
    torch.testing.assert_close(moved(COMPASS, sums, counts, 0.5), expected)
    torch.testing.assert_close(moved(COMPASS, sums, counts, 0.9)[0, 0], tensor([0.99, 0.03]) / math.sqrt(0.981))


def test_equation_6_averages_over_classes_then_anchors():
    features = tensor([[0.8, 0.6], [0.6, -0.8], [1, 0]])
    confident = tensor([[True, False], [True, True], [False, True]])
    # The similarities to the two classes are (0.8, -0.6) and (0.6, 0.8). The third frame is no anchor.
    first = math.log(1 + math.exp(-2.8))
    second = (math.log(1 + math.exp(0.4)) + math.log(1 + math.exp(-0.4))) / 2
    loss = global_consistency(features, COMPASS, ALL_READY, confident, tensor([True, True, False]), temperature=0.5)
    assert loss == pytest.approx((first + second) / 2)


def test_no_anchor_gives_zero_and_a_finite_gradient():
    features, nothing = torch.randn(3, 2, requires_grad=True), torch.zeros(3, 2, dtype=torch.bool)
    loss = global_consistency(features, COMPASS, ~ALL_READY, nothing, nothing[:, 0], 0.1)
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


def test_a_class_without_prototypes_is_no_rival():
    arguments = (tensor([[True, False]]), tensor([True]), 0.1)
    assert global_consistency(tensor([[-1.0, 0]]), COMPASS, tensor([True, False]), *arguments) == 0
    assert global_consistency(tensor([[-1.0, 0]]), COMPASS, ALL_READY, *arguments) == pytest.approx(10, abs=1e-3)


def test_anchors_are_doubted_frames_without_strong_labels():
    confident = tensor([[True, False]] * 3 + [[False, False]])
    student = tensor([[0.4, 0.9], [0.6, 0.1], [0.4, 0.9], [0.1, 0.1]])
    assert select_anchors(
        confident, student, tensor([[False, True], [False, False], [True, False], [False, False]]), 0.5
    ).tolist() == [
        True,
        False,
        False,
        False,
    ]


def test_k_means_starts_from_unit_centres():
    centres = cluster(tensor([[1, 0.1], [1, -0.1], [0.1, 0.5], [-0.1, 0.5]]), 2, np.random.default_rng(0))
    assert sorted(centres.tolist()) == [[0, 1], [1, 0]]
    assert cluster(tensor([[0.0, 1]] * 3), 3, np.random.default_rng(0)).tolist() == [[0, 1]] * 3

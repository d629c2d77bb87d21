"""Each kind of mistake, worked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import events

from dcase_lgc.data.annotations import merge_overlaps
from dcase_lgc.evaluation.mistakes import KINDS, is_avoided, judge_events, tally
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers import Official


def judge(true, found):
    """Events in clip `a`, beside a cat in clip `b` that is found."""
    cat = ("b", 1, 2, "Cat")
    true, found = (events(*(("a", *row) for row in rows), cat) for rows in (true, found))
    return judge_events(Reference(true, {"a": 20.0, "b": 20.0}), found)


DOG = (2, 6, "Dog")  # its offset may be 0.8 s off
CASES = {
    "within the collars": ([DOG], [(2.19, 6.79, "Dog")], ["hit"], ["hit"], 0),
    "a hit without overlap": ([(2, 2.1, "Dog")], [(2.15, 2.25, "Dog")], ["hit"], ["hit"], 0),
    "missed": ([DOG], [], ["missed"], [], 1),
    "invented": ([DOG], [DOG, (8, 9, "Dog")], ["hit"], ["hit", "invented"], 1),
    "confused": ([DOG], [(2.5, 6, "Cat")], ["confused"], ["confused"], 1),
    "confused, in pieces": ([DOG], [(2, 3.1, "Cat"), (4, 5.1, "Cat")], ["confused"], ["confused"] * 2, 1),
    "found, and confused too": ([DOG], [DOG, (2, 6, "Cat")], ["hit"], ["hit", "confused"], 1),
    "too short for a confusion": ([DOG], [(3, 4.9, "Cat")], ["missed"], ["invented"], 2),
    "too long for a confusion": ([DOG], [(2, 10.1, "Cat")], ["missed"], ["invented"], 2),
    "split": ([DOG], [(2, 3.5, "Dog"), (4, 6, "Dog")], ["split"], ["split"] * 2, 1),
    "a hit with a splinter": ([DOG], [(2, 5.4, "Dog"), (5.7, 6, "Dog")], ["hit"], ["hit", "split"], 1),
    "merged": ([(2, 3, "Dog"), (4, 6, "Dog")], [DOG], ["merged"] * 2, ["merged"], 1),
    "starts early": ([DOG], [(1.7, 9, "Dog")], ["early"], ["early"], 1),
    "starts late": ([DOG], [(2.3, 4, "Dog")], ["late"], ["late"], 1),
    "ends early": ([DOG], [(2.1, 5.1, "Dog")], ["early"], ["early"], 1),
    "ends late": ([DOG], [(1.9, 6.9, "Dog")], ["late"], ["late"], 1),
    "a chain of two": ([DOG, (7, 9, "Dog")], [(2, 3, "Dog"), (5, 9, "Dog")], ["early"] * 2, ["early"] * 2, 2),
}


@pytest.mark.parametrize(("true", "found", "of_true", "of_found", "count"), CASES.values(), ids=CASES)
def test_kinds(true, found, of_true, of_found, count):
    judged = judge(true, found).query("clip == 'a'")
    assert list(judged["kind"]) == of_true + of_found
    assert judged.query("kind != 'hit'")["mistake"].nunique() == count


def test_details():
    assert list(judge([DOG], [(2.5, 6, "Cat")]).query("clip == 'a'")["other_label"]) == ["Cat", "Dog"]
    late = judge([DOG], [(2.5, 7, "Dog")]).query("clip == 'a'")
    assert late[["onset_error", "offset_error", "wrong_seconds"]].to_numpy().tolist() == [[0.5, 1, 0.5], [0.5, 1, 1]]


def test_a_detection_is_confused_with_the_event_that_it_fits_best():
    judged = judge([DOG, (3, 5.5, "Owl")], [(3, 5.5, "Cat")]).query("clip == 'a'")
    assert list(zip(judged["kind"], judged["other_label"], strict=True)) == [
        ("missed", ""), ("confused", "Cat"), ("confused", "Owl"),
    ]  # fmt: skip


def test_what_mending_gains():
    # Of three dogs one is found, one late and one missed, and one more is invented: F1 = 2·1 / (3 + 1 + 2).
    judged = judge([DOG, (8, 9, "Dog"), (11, 12, "Dog")], [DOG, (8.5, 9, "Dog"), (15, 16, "Dog")])
    f1 = {kind: tally(judged, kind).loc["Dog", "f1"] for kind in ("", "late", "missed", "invented", "split")}
    assert f1 == pytest.approx({"": 2 / 6, "late": 4 / 6, "missed": 4 / 7, "invented": 2 / 5, "split": 2 / 6})


def test_what_another_system_avoids():
    true = [DOG, (8, 9, "Dog")]
    ours = judge(true, [(12, 13, "Dog"), (15, 16, "Dog")])
    theirs = judge(true, [DOG, (12.5, 14, "Dog"), (15, 16, "Cat")])
    assert ours.loc[is_avoided(ours, theirs), "onset"].tolist() == [2, 15]


ROWS = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 40), st.integers(1, 15), st.sampled_from("XY")), max_size=14
)


@given(ROWS, ROWS)
def test_every_event_gets_a_kind_and_the_counts_are_sed_evals(true, found):
    true += [("a", 70, 5, "X"), ("b", 70, 5, "Y")]
    true, found = (merge_overlaps(events(*((c, at / 8, (at + n) / 8, k) for c, at, n, k in r))) for r in (true, found))
    reference = Reference(true, {"a": 10.0, "b": 10.0})
    judged = judge_events(reference, found)
    assert len(judged) == len(true) + len(found) and set(judged["kind"]) <= {"hit", *KINDS}
    assert np.allclose(tally(judged)["f1"], Official(reference).event_f1(found).by_class)
    assert (judged.query("kind != 'hit'").groupby("mistake")[["kind", "clip"]].nunique() == 1).all(axis=None)
    assert not is_avoided(judged, judged).any() and pd.notna(judged["kind"]).all()

"""A `confidence` column: soft targets in training, a cut in a reference, and nothing in detections."""

import pytest
import torch
from support import PROJECT, audio_of, plan_tiny, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.evaluation.saved import training_event_seconds

INPUTS = PROJECT / "tests/inputs"
HEADER = "filename\tonset\toffset\tevent_label\tconfidence\n"


def soften(root, split):
    """Every clip gets a confident second of Hiss and then a doubtful half."""
    rows = "{0}\t0\t1\tHiss\t0.75\n{0}\t1\t1.5\tHiss\t0.25\n"
    table_of(root, split).write_text(HEADER + "".join(rows.format(path.name) for path in audio_of(root, split)))


def test_a_reference_is_cut_and_detections_are_not():
    soft, hard = INPUTS / "soft-reference.tsv", INPUTS / "soft-detections.tsv"
    metrics = dcase_lgc.evaluate_detections(hard, soft)
    assert metrics["event_f1"] == 1 and "2 rows of confidence 0.5 or less" in metrics["notes"][0]
    assert dcase_lgc.evaluate_detections(soft, hard)["segment_f1"] == pytest.approx(2 / 3)


def test_only_ground_truth_needs_confidences_between_0_and_1(tmp_path):
    (table := tmp_path / "percent.tsv").write_text(HEADER + "a.wav\t0\t2\tBell\t90\n")
    assert dcase_lgc.evaluate_detections(table, INPUTS / "soft-reference.tsv")["event_f1"] == 1
    with pytest.raises(UserError, match="line 2: the confidence must lie between 0 and 1"):
        dcase_lgc.evaluate_detections(table, table)


def test_training_gets_soft_targets_and_everything_else_the_cut(own_data, baseline):
    for split in ("synth", "synth_val", "test"):
        soften(own_data, split)
    plan = plan_tiny("baseline", data=own_data, baseline=baseline)
    splits, hiss = plan.corpus.splits, plan.config.classes.index("Hiss")
    for split, expected in {"synth": [0.75] * 15 + [0.25] * 9, "synth_val": [1.0] * 16, "test": [1.0] * 16}.items():
        _, labels = plan.host.dataset(splits[split], plan.config)[3]
        assert labels[hiss, : len(expected)].tolist() == expected and labels.sum() == torch.tensor(expected).sum()
    settings = {"postprocess.filter": "classwise_median", "data.synth_tsv": str(table_of(own_data, "synth"))}
    assert plan.event_seconds == training_event_seconds(load_config(settings=settings)) == {"Hiss": 1}


def test_confidences_of_1_change_nothing(own_data):
    before, table = plan_tiny("baseline", data=own_data).corpus.splits["synth"], table_of(own_data, "synth")
    table.write_text(HEADER + "".join(f"{line}\t1\n" for line in table.read_text().splitlines()[1:]))
    after = plan_tiny("baseline", data=own_data).corpus.splits["synth"].rows_by_clip()
    assert after == before.rows_by_clip() and {len(row) for rows in after.values() for row in rows} == {3}

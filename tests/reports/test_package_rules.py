"""Others' packages under each year's rules, and multiply-accumulates by the rules' method."""

import zipfile

import pytest
import torch
from torch import nn

import dcase_lgc
from dcase_lgc.config.schema import Config
from dcase_lgc.hosts import open_host
from dcase_lgc.reports.facts import complexity
from dcase_lgc.reports.macs import counting_macs
from dcase_lgc.reports.meta import for_system

META = """
submission:
  label: {label}\t
  name: Mine\t# a remark
  abbreviation: {abbreviation}
  authors: [{{lastname: A, firstname: B, corresponding: true, {more}}}]
system:
  description: {{input_sampling_rate: 16, acoustic_features: [log-mel energies, BEATs]}}
  complexity: {{total_parameters: 5}}
  source_code: !!null
results: {results}
"""
FORMS = {
    2023: {
        "abbreviation": "Short",
        "more": "email: a@example.org, affiliation: {abbreviation: I, institute: I, location: L}",
        "results": "{development_dataset: {overall: {PSDS1: 0.4}}}",
    },
    2024: {
        "abbreviation": "More than ten",
        "more": "",
        "results": "{devtest: {desed: {PSDS1: 0.5}, maestro: {mPAUC: 0.7}}}",
    },
}
SCORES = "onset\toffset\tDog\n0\t1\t-2.5\n1\t2\t3\n"


@pytest.fixture
def check(tmp_path):
    def pack(year, task="task4", top="task4/", systems=1, runs="123", scores=SCORES, form=None, **changes):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr(f"{top}report.pdf", "%PDF-1.4")
            for label in (f"A_I_{task}_{number + 1}" for number in range(systems)):
                archive.writestr(f"{top}{label}/{label}.meta.yaml", META.format(label=label, **FORMS[year] | changes))
                for run in runs:
                    archive.writestr(f"{top}{label}/{label}_run{run}.output/clip.tsv", scores)
        return dcase_lgc.check_submission(tmp_path / "a.zip", form=form)

    return pack


@pytest.mark.parametrize(
    ("year", "options"), [(2024, {}), (2024, {"systems": 8, "top": ""}), (2023, {"task": "task4a"}), (2023, {})]
)
def test_a_package_that_follows_its_year_passes(check, capsys, year, options):
    assert check(year, **options) == []
    assert f"rules of {year}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("year", "options", "fault"),
    [
        (2024, {"systems": 9}, "1 to 8"),
        (2024, {"runs": "12"}, "run3.output: missing"),
        (2024, {"results": "{devtest: {desed: {PSDS1: 0.5}}}"}, "devtest.maestro: a value is missing"),
        (2024, {"scores": SCORES.replace("\t", ",")}, "can't read"),
        (2024, {"task": "task_4"}, "four parts"),
        (2023, {"form": 2024}, "devtest: a value is missing"),
        (2023, {"abbreviation": "More than ten"}, "at most 10"),
        (2023, {"top": ""}, "must lie in task4/"),
    ],
)
def test_a_broken_rule_of_that_year_is_named(check, year, options, fault):
    assert fault in "\n".join(check(year, **options))


@pytest.mark.parametrize(("given", "label"), [("A_I_task4a_1", "A_I_task4a_2"), ("A_I", "A_I_task4_2")])
def test_a_given_label_keeps_its_task(given, label):
    assert for_system({"submission": {"label": given}}, 2, 2, "")["submission"]["label"] == label


def test_the_baseline_has_the_published_macs(baseline):
    """THOP 0.1.1 gives this on the official CRNN; the 2023 recipe prints it as 930.902 M."""
    assert complexity(Config(), open_host(baseline)) == (1_112_420, 930_901_932)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.LSTM(8, 4, batch_first=True), 5 * (4 * (8 + 4) * 4 + 16 * 4)),
        (nn.LayerNorm(8), 4 * 40),
        # Four projections, two products of attention, two feed-forward layers and two norms.
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 4 * 320 + 2 * 200 + 2 * 640 + 2 * 160),
    ],
)
def test_other_layers_are_counted(layer, expected):
    with torch.no_grad(), counting_macs() as macs:
        layer.eval().requires_grad_(False)(torch.ones(1, 5, 8))
    assert macs() == expected

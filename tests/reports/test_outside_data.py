"""How reports show a system that stands on a pretrained encoder."""

import pytest
import torch
import transformers
from support import train_tiny
from tiny_encoders import tiny_encoder

import dcase_lgc
from dcase_lgc.config.loading import load_config, updated
from dcase_lgc.evaluation.results import Result
from dcase_lgc.features.encoders.loading import build_encoder, resolve_encoder
from dcase_lgc.hosts import open_host
from dcase_lgc.inference.system import System
from dcase_lgc.networks.passes import probe_inputs
from dcase_lgc.reports import summary
from dcase_lgc.reports.facts import complexity, known_facts
from dcase_lgc.reports.macs import counting_macs

BRIEF = {"training.n_steps": 1, "training.validation_interval": 0}


@pytest.fixture(scope="module")
def on_whisper(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    settings = BRIEF | {"pretrained.model": tiny_encoder("whisper", folder / "murmur")}
    return train_tiny(data=data, out=folder / "on_whisper", settings=settings).folder


def test_compare_marks_a_run_its_heir_and_its_ensemble(run, on_whisper, data, tmp_path, monkeypatch):
    train_tiny(data=data, out=tmp_path / "heir", settings=BRIEF | {"training.init_from": on_whisper})
    dcase_lgc.evaluate(run, tmp_path / "heir", out=tmp_path / "both")
    monkeypatch.setattr(summary, "DESED_CLASSES", set(Result.open(run).metrics["per_class"]))
    measured, *_, published = dcase_lgc.compare(run, on_whisper, tmp_path / "heir", tmp_path / "both").tables
    marked = {f"{name} (outside data)" for name in ("on_whisper", "heir", "both")}
    assert {row[0] for row in measured.rows} == {"lgc", *marked} and "both stands on murmur." in measured.notes
    assert ["0.480", "0.727"] in [row[2:4] for row in published.rows if "outside data" in row[0]]
    assert not any("outside" in row[0] for row in dcase_lgc.compare(run).tables[-1].rows)


def test_the_meta_data_declares_the_model_and_counts_it(run, on_whisper):
    system = System([on_whisper], open_host(None))
    facts = known_facts([Result.open(on_whisper)], system)["system"]
    encoder = transformers.WhisperModel.from_pretrained(system.config.pretrained.model).encoder
    parts = (encoder, system.detectors[0].network)
    assert facts["complexity"]["total_parameters"] == sum(w.numel() for part in parts for w in part.parameters())
    assert facts["description"]["external_data_usage"] == "pretrained model murmur"
    plain = known_facts([Result.open(run)], System([run], open_host(None)))
    assert plain["system"]["description"]["external_data_usage"] is None


@pytest.mark.parametrize("family", ["whisper", "ast", "wav2vec2"])
def test_the_encoders_work_is_counted_frozen_or_not(family, tmp_path):
    settings = {"pretrained.model": tiny_encoder(family, tmp_path), "data.audio_max_len": 2}
    config, host = resolve_encoder(load_config("small", settings=settings)), open_host(None)
    network, encoder = host.network(config).eval(), build_encoder(config)
    inputs = probe_inputs(network, config)
    with torch.no_grad(), counting_macs() as macs:
        network.run(inputs)
        alone = macs()
        encoder(torch.rand(1, 32000))
    counted = complexity(config, host)
    assert counted[1] / 5 - alone == pytest.approx(macs() - alone, rel=0.1)
    assert counted == complexity(updated(config, {"pretrained.freezed": False}), host)

"""Exported files, against the models that they come from."""

import json
import os
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from recordings import recording
from support import DEMO_CHECKPOINT, PROJECT, STORED, TINY, cli
from tiny_encoders import tiny_encoder

from dcase_lgc import Predictor, RunError, UserError, export
from dcase_lgc.config.loading import load_config
from dcase_lgc.config.telemetry import import_runtime
from dcase_lgc.features.encoders.loading import pretrained_weights, resolve_encoder
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts import open_host
from dcase_lgc.inference import export as exporting
from dcase_lgc.inference.portable import ConvGate, Portable, Transform
from dcase_lgc.inference.system import Member
from dcase_lgc.networks.checkpoint import Checkpoint, weights_of


def awkward_audio():
    audio = recording(12, (0.5, 1.5), (4, 7)).astype(np.float32)
    narrow = soxr.resample(soxr.resample(audio, 16000, 8000), 8000, 16000)
    gaps = audio * (np.arange(len(audio)) % 50000 > 15000) * (np.arange(len(audio)) % 9001 > 1500)
    return [audio, (narrow * 2**15).astype(np.int16), gaps, audio[:20000], audio[:300], audio[:1], 0 * audio]


def assert_same_predictions(file, *models):
    ours, theirs = (Predictor(*given).predict(*awkward_audio(), rate=16000) for given in ([file], models))
    for clip, (times, values) in theirs.raw_scores.clips.items():
        assert ours.raw_scores.clips[clip].times.tolist() == times.tolist()
        np.testing.assert_allclose(ours.raw_scores.clips[clip].values, values, atol=1e-4, rtol=0)
    return ours, theirs


def untrained(path, settings):
    """With a steeper head, so that its scores follow its input."""
    if family := settings.get("pretrained.model"):
        settings = settings | {"pretrained.model": tiny_encoder(family, path.with_suffix(""))}
    config = load_config(TINY, settings={"classes": list("ABC"), "net.nclass": 3} | settings)
    config = resolve_encoder(config) if family else config
    torch.manual_seed(0)
    network, encoder = open_host().network(config), pretrained_weights(config) if family else {}
    network.dense.weight.data *= 3
    frontend = weights_of(FrontEnd(config))
    Checkpoint(config.as_dict(), {"student": weights_of(network)}, frontend, encoder=encoder).write(path)
    return path


@given(st.integers(16, 300), st.floats(0.1, 0.5), st.integers(400, 900))
def test_two_products_make_torchs_transform_and_its_inverse(size, share, samples):
    hop, window = int(size * share), torch.hamming_window(size, periodic=False)
    audio, transform = torch.from_numpy(recording(samples / 16000)).float(), Transform(window, hop, samples)
    ours, theirs = transform(audio), torch.stft(audio, size, hop, window=window, return_complex=True)
    torch.testing.assert_close(ours.norm(dim=1).flatten(0, 1), theirs.abs()[transform.bins], atol=1e-5, rtol=0)
    gains = torch.arange(theirs.numel()).view(theirs.shape).sin()
    torch.testing.assert_close(
        transform.inverse(ours * gains[transform.bins].view_as(ours[:, :1])),
        torch.istft(gains * theirs, size, hop, window=window, length=samples),
    )


def test_a_trained_model_gives_its_scores_and_events(demo_onnx):
    ours, theirs = assert_same_predictions(demo_onnx, DEMO_CHECKPOINT)
    assert ours.as_tsv() == theirs.as_tsv() and len(ours.events) > 5


CONFORMER = {"net.name": "conformer", "net.extra.layers": 1}
FDY = {"net.basis_kernels": 2, "net.activation": "cg", "net.rnn_layers": 1}
slow = pytest.mark.skipif(not os.environ.get("DCASE_LGC_EXPORTS"), reason="set DCASE_LGC_EXPORTS=1: each takes 15 s")


@pytest.mark.parametrize(
    "members",
    [
        [
            CONFORMER | {"pretrained.model": "whisper", "postprocess.clip_mask": True},
            FDY | {"data.repair": False, "scaler.normtype": "standard", "classes": list("CAB")},
        ],
        pytest.param([CONFORMER | {"pretrained.model": "ast", "net.use_cnn": False}], marks=slow),
        pytest.param([{"pretrained.model": "wav2vec2", "pretrained.freezed": False}], marks=slow),
        pytest.param(
            [{"data.padded_seconds": 1.2, "scaler": {"statistic": "dataset", "normtype": "mean"}}], marks=slow
        ),
    ],
    ids=["conformer on whisper, with fdy", "ast", "fine-tuned wav2vec2", "padded"],
)
def test_every_network_and_encoder_is_exported(tmp_path, members):
    models = [untrained(tmp_path / f"{number}.ckpt", settings) for number, settings in enumerate(members)]
    export(*models, out=tmp_path / "all.onnx")
    ours, _ = assert_same_predictions(tmp_path / "all.onnx", *models)
    assert ours.raw_scores.clips["array-1"].values.std(0).min() > 1e-3
    assert os.fsencode(tmp_path) not in (content := (tmp_path / "all.onnx").read_bytes()) and b".py" not in content


def test_a_checkouts_gates_become_convolutions_too(baseline):
    detector = Member.load(DEMO_CHECKPOINT).plain_detector(open_host(baseline))
    audio = recording(5, (1, 3)).astype(np.float32)
    expected, portable = detector.score([audio])[0], Portable([detector])
    assert any(isinstance(module, ConvGate) for module in portable.modules())
    np.testing.assert_allclose(portable(torch.from_numpy(audio), torch.tensor([len(audio)])), expected, atol=1e-5)


def test_the_file_states_its_facts_and_takes_any_number_of_clips(demo_onnx):
    onnx.checker.check_model(demo_onnx, full_check=True)
    session, config = import_runtime().InferenceSession(demo_onnx), Predictor(DEMO_CHECKPOINT).system.config
    facts = {
        key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items() if key != "sha256"
    }
    assert [facts[key] for key in ("sample_rate", "window_seconds", "frame_seconds")] == [16000, 5, 0.064]
    assert facts["classes"] == list(facts["thresholds"]) == config.classes
    assert facts["postprocess"]["Whistle"] == {"median": 7, "boxes": None}
    clips = np.stack([audio[:80000] for audio in awkward_audio()[:3:2]] * 2)
    (scores,) = session.run(["scores"], {"audio": clips})
    assert scores.shape == (4, 78, 10) and np.array_equal(scores[1:2], session.run(None, {"audio": clips[1:2]})[0])
    with pytest.raises(Exception, match="audio_is_longer_than_window_seconds"):
        session.run(None, {"audio": np.zeros((1, 80001), np.float32)})


def test_the_docs_ten_lines_find_the_event(demo_onnx, tmp_path, monkeypatch, capsys):
    (code,) = re.findall(r"```python\n(import json.*?)```", (PROJECT / "docs/deploy.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_onnx, "lgc.onnx")
    soundfile.write("kitchen.wav", np.r_[np.zeros(6 * 16000), recording(3, (1, 2))], 16000)
    exec(code, {})
    times, labels = zip(*(line.split()[:2] for line in capsys.readouterr().out.splitlines()), strict=True)
    assert set(labels) == {"Whistle"} and [float(times[0]), float(times[-1])] == pytest.approx([7, 8], abs=0.2)
    assert len(code.splitlines()) <= 10


def test_a_file_that_fails_its_check_is_not_kept(demo_onnx, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(exporting, "_trace", lambda *_: None)
    monkeypatch.setattr(exporting, "_for_each_clip", lambda *_: onnx.load(demo_onnx))
    (out := tmp_path / "a.onnx").write_text("mine")
    status, _, err = cli(capsys, "export", DEMO_CHECKPOINT, "--out", out)
    assert status == 2 and "--overwrite" in err
    with pytest.raises(RunError, match="differ from the model's"):
        export(DEMO_CHECKPOINT, out=out, overwrite=True, settings={"data.repair": False})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert cli(capsys, "export", DEMO_CHECKPOINT, "--out", out, "--overwrite", "--conf", "boxes").status == 0
    assert Predictor(out).rules()["Whistle"].boxes


def test_what_one_file_cannot_do_is_named(demo_onnx, tmp_path):
    for call, message in [
        (lambda: export(DEMO_CHECKPOINT, STORED / "run", out=tmp_path / "a.onnx"), "takes 5 s.*takes 2 s"),
        (lambda: export(DEMO_CHECKPOINT, out=tmp_path / "a.bin"), "must end in .onnx"),
        (lambda: export(demo_onnx, out=tmp_path / "a.onnx"), "exported already"),
        (lambda: Predictor(demo_onnx, DEMO_CHECKPOINT), "ensemble"),
        (lambda: Predictor(demo_onnx, settings={"postprocess.clip_mask": True}), "clip_mask is fixed"),
        (lambda: Predictor(demo_onnx).predict(STORED / "clip.flac", padded=True), "padding"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_damaged_and_foreign_files_are_named(demo_onnx, tmp_path):
    content, model = demo_onnx.read_bytes(), onnx.load(demo_onnx)
    model.ClearField("metadata_props")
    middle = len(content) // 2
    for message, changed in [
        ("damaged", content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]),
        ("cut short", content[:middle]),
        ("cut short", b""),
        ("not a file that", model.SerializeToString()),
        ("not a file that", exporting._serialised(model, {})),
        ("newer", exporting._serialised(model, {"dcase_lgc": '{"format": 99}'})),
    ]:
        (tmp_path / "a.onnx").write_bytes(changed)
        with pytest.raises(UserError, match=f"a.onnx.*{message}"):
            Predictor(tmp_path / "a.onnx")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_weights_in_another_file_are_never_read(demo_onnx, tmp_path, monkeypatch, is_absolute):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load(demo_onnx), "a.onnx", save_as_external_data=True, location="weights")
    import_runtime().InferenceSession("a.onnx")  # left to itself, it would
    model = onnx.load("a.onnx", load_external_data=False)
    for tensor in onnx.helper.get_node_attr_value(model.graph.node[-1], "body").initializer:
        if is_absolute and tensor.external_data:
            tensor.external_data[0].value = str(tmp_path / "weights")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    Path("a.onnx").write_bytes(exporting._serialised(model, metadata))
    with pytest.raises(UserError, match="can't load it"):
        Predictor("a.onnx")


def with_dependencies(lines):
    needed = (Requirement(line) for line in lines)
    names = {canonicalize_name(each.name) for each in needed if not each.marker or each.marker.evaluate({"extra": ""})}
    return names.union(*(with_dependencies(requires(name) or ()) for name in names))


LIGHT_SCRIPT = """
import os, sys
model, audio, checkpoint, *absent = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent))

def on_import(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime.capi"):
        switches.add(os.environ.get("ORT_DISABLE_TELEMETRY"))

switches = set()
sys.addaudithook(on_import)
from dcase_lgc.cli import main
for given in ([model], [model, "--format", "raven"], [checkpoint]):
    sys.argv[1:] = ["predict", *given, "--audio", audio, "--threshold", "0"]
    try:
        main()
    except SystemExit as end:
        print("ended", end.code, "pandas" in sys.modules, switches, "ORT_DISABLE_TELEMETRY" in os.environ)
"""


def test_the_light_install_is_enough_and_sends_no_telemetry(demo_onnx, monkeypatch):
    (setup := ConfigParser()).read(PROJECT / "setup.cfg")
    listed = [line for line in (PROJECT / "requirements-predict.txt").read_text().splitlines() if line[0] != "#"]
    assert set(listed) <= set(setup["options"]["install_requires"].splitlines())
    light = with_dependencies(listed) | {"dcase-lgc"}
    owners = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    absent = [module for module, names in owners.items() if not names & light and module not in sys.stdlib_module_names]
    assert {"torch", "scipy", "onnx"} <= set(absent)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    command = [sys.executable, "-c", LIGHT_SCRIPT, demo_onnx, STORED / "clip.flac", DEMO_CHECKPOINT, *absent]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    plain, raven, checkpoint = (line.split()[1:] for line in done.stdout.splitlines() if line.startswith("ended"))
    assert (plain, raven[0], checkpoint[0]) == (["0", "False", "{'1'}", "False"], "0", "2")
    assert done.stdout.count("clip.flac") > 0 and "Install dcase-lgc in full" in done.stderr

"""What the product writes, it reads back the same, whatever the names."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import audio_of, events, plan_tiny, table_of, train_tiny

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.documents import dump_yaml
from dcase_lgc.config.loading import load_config
from dcase_lgc.data.annotations import EVENT_COLUMNS, confident, read_events, read_tags
from dcase_lgc.data.audio import AudioFile, clip_id
from dcase_lgc.data.label_files import read_folder_labels
from dcase_lgc.data.mixer import RATE, Pool, write_set
from dcase_lgc.errors import Problems
from dcase_lgc.evaluation.outputs import Outputs, read_operating_points, write_operating_points
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, on_frame_grid, read_scores, write_scores
from dcase_lgc.files import write_text
from dcase_lgc.inference.predict import Prediction

WORDS = ["None", "NA", "nan", "-", "onset", "offset", "End", "filename", "confidence", "empty", "yes", "1e3", "007"]
STEMS = ["x.mp3", "x", "x.wav", "# 1", "```", " a", "a ", "sub/b.c", "NA", "1", "t.tsv", '"q', "a,b;c", "é鳥"]
text = st.text("aZ1 .,;:|#'\"=%<{é鳥\t", min_size=1, max_size=6)
classes = st.lists(st.sampled_from(WORDS) | text.map(str.strip).filter(bool), min_size=1, max_size=4, unique=True)
stems = st.sampled_from(STEMS) | text.filter(lambda stem: stem.strip()[:1] not in ".")
names = st.lists(st.builds("{}{}".format, stems, st.sampled_from([".wav", ".MP3"])), min_size=2, unique_by=clip_id)
awkward = example(WORDS, [f"{stem}.wav" for stem in STEMS])


def rows(table):
    return sorted(table[EVENT_COLUMNS].to_numpy().tolist())


def some_events(labels, filenames):
    """The last clip has none."""
    return events(*((clip_id(name), 0.064, 1 / 3, label) for name in filenames[:-1] for label in labels))


def prediction_of(found, filenames):
    clips = {clip_id(name): name for name in filenames}
    table = found.assign(filename=found["clip"].map(clips), confidence=0.25)
    files = {clip: AudioFile(Path(name), 16000, 32000, 1, 0, 0) for clip, name in clips.items()}
    return Prediction(
        table.drop(columns="clip"), None, None, clips, files, [], dict.fromkeys(found["event_label"], 0.2)
    )


@awkward
@given(classes, names)
def test_event_tables(labels, filenames):
    found = some_events(labels, filenames)
    prediction = prediction_of(found, filenames)
    with TemporaryDirectory() as name:
        folder = Path(name)
        for confidence in (False, True):
            write_text(folder / "events.tsv", prediction.as_tsv(confidence=confidence))
            assert rows(read_events(folder / "events.tsv").labels) == rows(found)
        write_operating_points(Outputs({1e-5: found, 0.5: found[:1]}), folder, prediction.filenames)
        points = read_operating_points(folder)
        assert {at: rows(table.labels) for at, table in points.items()} == {1e-5: rows(found), 0.5: rows(found[:1])}
        assert points[1e-5].clips == sorted(prediction.filenames)
        reference = Reference(found, dict.fromkeys(prediction.filenames, 2 / 3))
        reference.write(folder)
        back = Reference.read(folder)
        assert (back.fingerprint, back.durations) == (reference.fingerprint, reference.durations)


@awkward
@given(classes, names)
def test_score_files(labels, filenames):
    rng = np.random.default_rng(0)
    clips = {clip_id(name): on_frame_grid(rng.random((3, len(labels)), np.float32), 0.064, 0.17) for name in filenames}
    with TemporaryDirectory() as folder:
        write_scores(Scores(labels, clips), Path(folder))
        for expected in (None, clips):
            back = read_scores(Path(folder), expected)
            assert back.classes == sorted(labels) and back.clips.keys() == clips.keys()
            for clip, (times, values) in back.with_classes(labels).clips.items():
                assert (times == clips[clip].times).all() and (values.astype(np.float32) == clips[clip].values).all()


@example(WORDS)
@given(classes)
def test_tuned_rules(labels):
    rules = {label: {"median": 2 * index + 1} for index, label in enumerate(labels)}
    with TemporaryDirectory() as folder:
        write_text(path := Path(folder, "tuned.yaml"), dump_yaml({"postprocess": {"filter": "tuned", "tuned": rules}}))
        assert {label: {"median": rule.median} for label, rule in load_config(path).postprocess.tuned.items()} == rules


@example(WORDS)
@given(classes.filter(lambda labels: not set(",;") & set("".join(labels))))
def test_the_mixers_tables(labels):
    pool = Pool({label: [np.ones(RATE // 4, np.float32)] for label in labels})
    with TemporaryDirectory() as name:
        root, sizes = Path(name), dict.fromkeys(["synth", "weak"], len(labels))
        write_set(root, dict.fromkeys(sizes, pool), sizes, 1, 0)
        tags = read_tags(table_of(root, "weak")).without_placeholders(labels)
        for table in (read_events(table_of(root, "synth")), tags):
            assert set(table.labels["event_label"]) == set(labels) and len(table.clips) == len(labels)


def test_score_files_may_keep_the_audios_suffix(tmp_path):
    write_text(tmp_path / "a.wav.tsv", "onset\toffset\tDog\n0\t1\t0.5\n")
    assert list(read_scores(tmp_path, {"a"}).clips) == ["a"]


@awkward
@given(classes, names)
def test_detections_in_every_format_read_back_as_the_same_labels(labels, filenames):
    labels = [label.replace("\t", " ") for label in labels]  # Audacity can't hold a tab
    found = some_events(labels, filenames).assign(offset=1.125)
    prediction = prediction_of(found, filenames)
    tables = {
        "events.tsv": prediction.as_tsv(confidence=True, list_empty=True),
        "events.json": prediction.as_json(),
    }
    forms = [
        *({name: text} for name, text in tables.items()),
        *({f"{clip}.txt": text for clip, text in prediction.as_audacity(confidence=on).items()} for on in (0, 1)),
        {f"{clip}.Table.1.selections.txt": text for clip, text in prediction.as_raven().items()},
    ]
    for files in forms:
        with TemporaryDirectory() as name:
            for relative, content in files.items():
                write_text(Path(name, relative), content, durable=False)
            back = read_folder_labels(Path(name), prediction.files, problems := Problems())
        assert not problems and not back.notes and not back.marked
        assert sorted(clip for table in back.events for clip in table.clips) == sorted(prediction.filenames)
        assert sorted(row for table in back.events for row in rows(confident(table.labels))) == rows(found)


def test_two_files_are_never_read_as_one_clip(tmp_path):
    write_text(tmp_path / "t.tsv", "filename,onset,offset,event_label\na.flac,0,1,Dog\na.wav,0,1,Cat\n")
    with pytest.raises(UserError, match=r"line 3: a\.flac and a\.wav are both the clip 'a'"):
        read_events(tmp_path / "t.tsv")


def test_a_tag_like_na_is_a_class_only_where_something_says_so(tmp_path):
    write_text(tmp_path / "weak.tsv", "filename\tevent_labels\na\tNA\nb\tNone\nc\tDog,None\n")
    table = read_tags(tmp_path / "weak.tsv")
    assert list(table.without_placeholders(["Dog"]).labels["event_label"]) == ["None", "Dog", "None"]
    assert len(table.without_placeholders(["NA"]).labels) == 4
    with pytest.raises(UserError, match="line 2: NA may be a class"):
        table.without_placeholders([])


def test_a_run_with_awkward_names_trains_tunes_and_scores_the_same(own_data, data, baseline, tmp_path):
    usual = plan_tiny(data=data)
    renamed = dict(zip(usual.config.classes, ["NA", "None", "offset", "onset"], strict=False))
    clip = audio_of(own_data, "test")[0]
    shutil.move(clip, clip.with_name("x.mp3.wav"))
    for path in own_data.glob("metadata/**/*.tsv"):
        write_text(path, pd.Series([path.read_text()]).replace(renamed | {clip.name: "x.mp3.wav"}, regex=True)[0])
    weak = plan_tiny(data=own_data).corpus.splits["weak"].labels
    assert len(weak) == len(usual.corpus.splits["weak"].labels)
    run = train_tiny("baseline", data=own_data, baseline=baseline, out=tmp_path / "run").folder
    (tuned,) = dcase_lgc.tune(run)
    again = dcase_lgc.evaluate_scores(run / "scores/student/raw", run / "reference.tsv", confs=[run / "tuned.yaml"])
    assert again["per_class"].keys() >= set(renamed.values()) and not again["clips"]["missing"]
    assert (
        again["event_f1_tuned"] == tuned.metrics["event_f1_tuned"]
        and again["segment_f1"] == tuned.metrics["segment_f1"]
    )

"""Label files as their tools save them, and the recordings that they belong to."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcase_lgc import UserError
from dcase_lgc.data.annotations import EVENT_COLUMNS, read_events
from dcase_lgc.data.audio import AudioFile
from dcase_lgc.data.label_files import read_folder_labels
from dcase_lgc.data.spans import without
from dcase_lgc.errors import Problems
from dcase_lgc.files import write_text

RAVEN = "Selection|View|Channel|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)"
DOG = "1.5|2.25|Dog"


def tabbed(*lines):
    return "".join(line.replace("|", "\t") + "\n" for line in lines)


def raven(columns, *rows):
    """Each row is `begin|end|the rest`."""
    cells = (row.split("|", 2) for row in rows)
    body = (f"{n}|Spectrogram 1|1|{on}|{off}|0|900|{rest}" for n, (on, off, rest) in enumerate(cells, 1))
    return tabbed(f"{RAVEN}|{columns}", *body)


def rows(*tables):
    return sorted(tuple(row) for table in tables for row in table.labels[EVENT_COLUMNS].to_numpy().tolist())


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.txt"):
        write_text(tmp_path / name, text, durable=False)
        return read_events(tmp_path / name, soft=True)

    return read


@pytest.fixture
def survey(tmp_path):
    """Reads label files for recordings of 60 s."""

    def survey(clips, texts):
        for name, text in texts.items():
            write_text(tmp_path / name, text, durable=False)
        files = {clip: AudioFile(Path(f"{clip}.wav"), 100, 6000, 1, 0, 0) for clip in clips.split()}
        return read_folder_labels(tmp_path, files, problems := Problems()), "\n".join(problems)

    return survey


FORMS = {
    "Audacity": tabbed("1.500000|2.250000|big dog"),
    "Audacity, frequencies": tabbed("1.5|2.25|big dog", "\\|100.000000|-1.000000"),
    "Audacity, decimal commas": tabbed("1,500000|2,250000|big dog", "\\|100,5|900,5"),
    "Audacity, with a score": tabbed("1.5|2.25|big dog (0.12)"),
    "Audacity, a title": tabbed("Second pass", "", "1.5|2.25|big dog"),
    "spaces": "1.5  2.25 big dog\n",
    "commas": "1.5,2.25,big dog\n",
    "semicolons": '1,5;2,25;"big dog"\n',
    "TUT, file": tabbed("a.wav|1.5|2.25|big dog"),
    "TUT, no suffix": tabbed("a|1.5|2.25|big dog"),
    "TUT, scene": tabbed("a.wav|city center|1.5|2.25|big dog|mixture|a"),
    "TUT, header": tabbed("filename|scene_label|event_onset|event_offset|event_label", "a.wav|home|1.5|2.25|big dog"),
    "header, one recording": "label,onset_s,offset_s\nbig dog,1.5,2.25\n",
    "header, other names": "recording,start,end,bird\na.wav,1.5,2.25,big dog\n",
    "Raven, views and channels": tabbed(
        f"{RAVEN}|Delta Time (s)|Avg Power Density (dB FS/Hz)|Annotation",
        *(f"1|{view} 1|{n}|1.5|2.25|0|900|0.75||big dog" for view in ("Waveform", "Spectrogram") for n in (1, 2)),
    ),
    "Raven, any column": raven("Occupancy|Who sang|Notes", "1.5|2.25|0.7|big dog|faint"),
    "Raven, only notes": raven("Notes", "1.5|2.25|big dog"),
    "Raven, an unused column": raven("Annotation|Species", "1.5|2.25||big dog"),
    "Raven, confidence in words": raven("Species|Confidence", "1.5|2.25|big dog|high"),
    "Raven, later in a sequence": raven("Begin File|File Offset (s)|Species", "61.5|62.25|a.wav|1.5|big dog"),
    "BirdNET": raven("Common Name|Species Code|Confidence", "1.5|2.25|big dog|bigdo|1.0", "0|3|nocall|nocall|1.0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_event(read, form):
    table = read(FORMS[form])
    assert (table.clips, rows(table)) == (["a"], [("a", 1.5, 2.25, "big dog")])
    assert list(table.labels["confidence"]) == [1] and not table.unclear


@pytest.mark.parametrize("text", [tabbed("1|2|Dog|0.25"), "1 2 Dog 0.25", tabbed("a.wav|1|2|Dog|0,25")])
def test_a_confidence_needs_no_header(read, text):
    assert read(text).labels[["event_label", "confidence"]].to_numpy().tolist() == [["Dog", 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5,2,25,Dog\n", "line 1: '2' stands where the label should"),
        (tabbed("1|2|100|900|Dog"), "line 1: '100' stands where the label should"),
        ("1.5,2.5,Dog, big\n", "line 1: more cells"),
        (tabbed("0:01|0:02|Dog"), "line 1: '0:01' in column onset"),
        (tabbed("1.x|2|Dog", DOG), "line 1: '1.x' in column onset"),
        (tabbed("about 1|2|Dog", DOG), "line 1: 'about 1' in column onset"),
        ('a.wav\t1\t2\t"big\ndog"\n', "line 1: a quote is never closed"),
        ('# mine\n{"a.wav": [{"onset": 1, "offset": 2, "event_label": "Dog"}]}', "no header line"),
        (tabbed("1.5|Dog", DOG), "line 1: 'Dog' in column offset"),
        (tabbed(DOG, "3|2|Dog"), "line 2: the offset comes before"),
        (tabbed("3|3|Labelled"), "line 1: the mark .* must be a region"),
        (raven("Bird|Place", "1|2|owl|wood"), "any of the columns Bird, Place"),
        (raven("Begin File|Species", "1|2|a.wav|Dog", "61|62|b.wav|Dog"), "add the measurement File Offset"),
        (raven("File Offset (s)|Species", "1|2|1|Dog", "61|62|1|Dog"), "line 3: .* add the measurement Begin File"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(UserError, match=f"a.txt.*{message}"):
        read(text)


def test_classes_may_be_numbers_in_part(read):
    assert rows(read(",name,start_seconds,stop_seconds\n0,1,1,2\n1,e,3,4\n")) == [("a", 1, 2, "1"), ("a", 3, 4, "e")]


def test_points_and_nameless_regions_are_neither_events_nor_background(survey):
    found, faults = survey("a b", {"a.txt": tabbed(DOG, "3|3|Dog", "10|12|", "20|21|?"), "b.txt": tabbed("5|6")})
    assert rows(*found.events) == [("a", 1.5, 2.25, "Dog")] and not faults
    assert found.marked == {"a": [(0, 2.25), (4, 10), (12, 20), (21, 60)], "b": [(0, 5), (6, 60)]}
    assert "point label" in found.notes[0] and "line 2" in found.notes[0] and "line 3, 4" in found.notes[1]


def test_regions_that_all_lack_a_label_are_one_class(survey):
    found, _ = survey("a b", {"a.txt": tabbed("1|2|"), "b.txt": tabbed(RAVEN, "1|Waveform 1|1|3|4|0|900")})
    assert rows(*found.events) == [("a", 1, 2, "event"), ("b", 3, 4, "event")] and not found.marked


def test_points_alone_are_refused(survey):
    assert "a.txt: only point labels" in survey("a", {"a.txt": tabbed("1|1|Dog")})[1]


def test_what_labels_cover(survey):
    marked = tabbed("20|30|LABELED", DOG, "0|10|labelled", "5|12|Labelled", "50|70|labelled", "40|41|Dog")
    found, faults = survey("a b c d", {"a.txt": marked, "b.txt": "", "c.Table.1.selections.txt": tabbed(RAVEN)})
    assert [table.clips for table in found.events] == [["a"], ["b"], ["c"]] and not faults
    assert found.marked == {"a": [(0, 12), (20, 30), (50, 60)]} and "outside the parts" in found.notes[0]
    assert {label for *_, label in rows(*found.events)} == {"Dog"}


@pytest.mark.parametrize(
    ("clips", "name", "clip"),
    [
        ("a a.b", "a.b.Table.1.selections.txt", "a.b"),
        ("a", "a.Band.Limited.Energy.Detector.selections.txt", "a"),
        ("a", "a.BirdNET.selection.table.txt", "a"),
        ("a", "A.WAV.txt", "a"),
        ("a", "a_labels.csv", "a"),
        ("a a_labels", "a_labels.txt", "a_labels"),
        ("a x/a", "a.txt", "a"),
        ("x/a y/a", "y/a.txt", "y/a"),
        ("audio/a", "labels/a.txt", "audio/a"),
        ("audio/x/a audio/y/a", "meta/y/a.ann", "audio/y/a"),
        ("x/a y/a", "y/Annotations/a.txt", "y/a"),
    ],
)
def test_a_label_file_finds_its_recording(survey, clips, name, clip):
    found, faults = survey(clips, {name: tabbed(DOG)})
    assert (rows(*found.events), found.events[0].clips, faults) == ([(clip, 1.5, 2.25, "Dog")], [clip], "")


@pytest.mark.parametrize(
    ("clips", "texts", "message"),
    [
        ("a", {"b.txt": DOG}, "b.txt: matches no recording"),
        ("a", {"a.2.Table.1.selections.txt": DOG}, "selections.txt: matches no recording"),
        ("x/a y/b", {"y/a.txt": DOG}, "a.txt: matches no recording"),
        ("x/a y/a", {"labels/a.txt": DOG}, "a.txt: 'a' matches 2 recordings, x/a, y/a"),
        ("a", {"a.txt": DOG, "a.csv": "3|4|Dog"}, "a.txt both label a, and differ"),
        ("a", {"a.txt": DOG, "a.csv": ""}, "a.txt both label a, and differ"),
        ("a", {"a.txt": "62|63|Dog"}, "a.txt, line 1: onset 62 lies past the end"),
        ("a", {"all.txt": "a.wav|1|2|Dog\na.wav|x|2|Dog"}, "all.txt, line 2: 'x'"),
        ("a", {"a.txt": "0|1500|Dog"}, "a.txt, line 1: offset 1500"),
    ],
)
def test_a_label_file_that_does_not_fit_is_a_fault(survey, clips, texts, message):
    assert message in survey(clips, {name: tabbed(text) for name, text in texts.items()})[1]


def test_two_files_may_repeat_each_other_or_share_out_the_classes(survey):
    texts = {"a.txt": tabbed(DOG), "a.Table.1.selections.txt": raven("Species", "3|4|Owl")}
    found, faults = survey("a b", texts | {"meta.txt": tabbed(f"a.wav|{DOG}", "b.wav")})
    assert rows(*found.events) == [("a", 1.5, 2.25, "Dog"), ("a", 3, 4, "Owl")] and not faults
    assert [table.clips for table in found.events] == [["a"], ["a"], ["b"]]


def test_a_raven_table_of_several_files(survey):
    table = raven(
        "Begin Path|Begin File|End File|File Offset (s)|Species",
        r"59|61.5|L:\old\x\a.wav|a.wav|b.wav|59|Owl",
        r"130|131|L:\old\y\a.wav|a.wav|a.wav|10|Dog",
        r"190|191|L:\old\y\gone.wav|gone.wav|gone.wav|10|Dog",
    )
    found, faults = survey("x/a x/b y/a y/c", {"week.txt": table})
    assert rows(*found.events) == [("x/a", 59, 60, "Owl"), ("x/b", 0, 1.5, "Owl"), ("y/a", 10, 11, "Dog")]
    assert found.events[0].clips == ["x/a", "x/b", "y/a"] and not faults and "gone" in found.notes[0]


def test_other_files_are_no_labels_and_no_faults(survey):
    others = {
        "README.txt": "Recorded in 2021, 10 m from the road.\n",
        "CONFIG.TXT": "Sample rate (Hz) : 48000\nGain : Medium\n",
        "S4A_Summary.txt": "DATE,TIME,LAT,,LON,,POWER(V)\n2019-Jan-01,10:00:00,42.1,N,71.2,W,5.9\n",
        "log.txt": "",
        "about.txt": "We note the start and end of each call,\nand of any other sound that is heard with it.\n",
        "plan.txt": "Each file gets a label\nwhen we have time.\n",
        "times.csv": "file,start,end,type\na.wav,2021-05-01 04:00,2021-05-01 04:01,timed\n",
        "a.json": '{"gain": 3}',
        "a.tsv": tabbed("onset|offset|Dog|Cat", "0|1|0.5|0.2"),
        "found/a.txt": tabbed(DOG),
        "run/reference.tsv": tabbed(f"a.wav|{DOG}"),
        "run/metrics.json": "{}",
    }
    found, faults = survey("a", others | {"tags.csv": "filename,event_labels\na.wav,Dog\n"})
    assert not faults and not found.events and [table.clips for table in found.tags] == [["a"]]
    assert "found" in found.notes[0] and "README.txt" in found.notes[1] and len(found.notes) == 2


spans = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)))


@given(spans, spans)
def test_spans_subtract_as_sets_do(kept, gaps):
    def seconds(spans):
        return [second for start, end in spans for second in range(start, end)]

    assert seconds(without(kept, gaps)) == sorted(set(seconds(kept)) - set(seconds(gaps)))

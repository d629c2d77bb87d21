import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import events

from dcase_lgc import UserError
from dcase_lgc.data.annotations import (
    EVENT_COLUMNS,
    collect_classes,
    merge_overlaps,
    read_durations,
    read_events,
    read_tags,
)
from dcase_lgc.evaluation.saved import load_detections

HEADER = "filename\tonset\toffset\tevent_label\n"
CLEAN = HEADER + "a.wav\t0.5\t1.25\tCafé door\nb.wav\t\t\t\n"
FORMS = {
    "commas": CLEAN.replace("\t", ","),
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons, decimal commas": CLEAN.replace("\t", ";").replace("0.5", "0,5").replace("1.25", "1,25"),
    "quoted decimal commas": CLEAN.replace("\t", ",").replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n\t\t\t\n"),
    "title": "Labels, second pass\n\n" + CLEAN,
    "header repeated": CLEAN + HEADER,
    "headings as typed": CLEAN.replace(HEADER, "File name\tOnset (s)\tOFFSET\tEvent Label\n"),
    "other order, more columns": ",event_label,who,offset,onset,filename\n0,Café door,x,1.25,0.5,a.wav\n1,,,,,b.wav\n",
    "bare file name": CLEAN.replace("b.wav\t\t\t", "b.wav"),
    "NaN for nothing": CLEAN.replace("b.wav\t\t\t", "b.wav\tNaN\tNaN\tNaN"),
    "other suffixes": CLEAN.replace("a.wav", "a.FLAC").replace("b.wav", "b"),
}


@pytest.fixture
def table(tmp_path):
    def write(content):
        (tmp_path / "t.tsv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "t.tsv"

    return write


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_reads_alike(table, form):
    found = read_events(table(FORMS[form]))
    assert found.clips == ["a", "b"]
    assert found.labels[EVENT_COLUMNS].to_numpy().tolist() == [["a", 0.5, 1.25, "Café door"]]


@pytest.mark.parametrize(
    "row", ["\ta.wav\tDog,Cat", "\ta.wav\tDog, Cat", ',a.wav,"Dog, Cat"', ",a.wav,Dog,Cat", ";a.wav;Dog;Cat"]
)
def test_weak_tags(table, row):
    assert list(read_tags(table(f"filename{row[0]}event_labels\n{row[1:]}\n")).labels["event_label"]) == ["Dog", "Cat"]


def test_each_fault_is_given_with_its_line(table, tmp_path):
    rows = "a.wav\t2\t1\tDog\na.wav\t1500\t2500\tDog\nb.wav\t1\t2\tdog\nb.wav\t1\t\tDog\n"
    (tmp_path / "found.tsv").write_text(HEADER + "a.wav\t1\t2\tDog\n")
    (tmp_path / "durations.tsv").write_text("filename\tduration\na.wav\t10\nb.wav\t10\n")
    with pytest.raises(UserError) as error:
        load_detections(tmp_path / "found.tsv", table(HEADER + rows), tmp_path / "durations.tsv")
    for expected in [
        "line 2: the offset comes before",
        "line 3: offset 2500",
        "milliseconds",
        "line 4: 'dog' is spelt 'Dog'",
        "line 5: an event needs",
    ]:
        assert expected in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("filename,onset,offset,event_label\na.wav,0,5,1,25,Dog\n", "line 2: 6 cells under 4"),
        (HEADER + "a.wav\t1.234,5\t2\tDog\n", "line 2: '1.234,5'"),
        (HEADER + 'a.wav\t1\t2\t"Dog\nb.wav\t1\t2\tCat\n', "quote"),
        ("name\tfrom\tto\twhat\na.wav\t1\t2\tDog\n", "no header line"),
        (b"PK\x03\x04\x00\x00\x08\x00", "not a text file"),
        (HEADER + "\n" * 2_000_001, "limit"),
    ],
    ids=["decimal commas", "thousands", "open quote", "unknown header", "spreadsheet", "too long"],
)
def test_an_ambiguous_table_is_refused_with_the_cause(table, content, message):
    with pytest.raises(UserError, match=f"t.tsv.*{message}"):
        read_events(table(content))


def test_too_many_classes(table):
    with pytest.raises(UserError, match="limit of 1,000 classes"):
        collect_classes([read_events(table(HEADER + "".join(f"a.wav\t0\t1\tc{i}\n" for i in range(1001))))])


def test_durations_must_agree(table):
    assert read_durations(table("filename;duration\na.wav;9,5\na.wav;9.5\n")) == {"a": 9.5}
    with pytest.raises(UserError, match="line 3"):
        read_durations(table("filename;duration\na.wav;9\na.wav;10\n"))


def test_overlapping_and_touching_events_merge():
    given_events = events(
        ("a", 3.8, 4.1, "Dishes"), ("a", 3.8, 4.5, "Dishes"), ("a", 4.2, 4.5, "Dishes"),
        ("a", 1, 2, "Dog"), ("a", 2, 3, "Dog"), ("b", 2.5, 4, "Dog")
    )  # fmt: skip
    assert merge_overlaps(given_events).equals(
        events(("a", 3.8, 4.5, "Dishes"), ("a", 1, 3, "Dog"), ("b", 2.5, 4, "Dog"))
    )


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 20), st.integers(0, 8), st.sampled_from("XY"))))
def test_merged_events_never_overlap_and_cover_the_same_time(rows):
    def covered(frame):
        return {(c, label, t) for c, on, off, label in frame.to_numpy() for t in range(int(on), int(off))}

    given_events = events(*((clip, onset, onset + length, label) for clip, onset, length, label in rows))
    merged = merge_overlaps(given_events)
    assert covered(merged) == covered(given_events)
    assert not (merged["onset"] <= merged.groupby(["clip", "event_label"])["offset"].shift()).any()


def test_the_real_tables_load_whole(shared):
    folder = shared / "desed/metadata"
    validation, weak = read_events(folder / "validation.tsv"), read_tags(folder / "weak.tsv")
    rows = len((folder / "validation.tsv").read_text().splitlines()) - 1
    assert (len(validation.clips), len(validation.labels), len(weak.clips)) == (1168, rows - 15, 1578)
    assert len(collect_classes([validation, weak])) == 10
    assert len(read_durations(folder / "validation_durations.tsv")) == 1168


@pytest.mark.parametrize("other", ["Dog.", "\uff24og", "DOG"])
def test_a_label_that_only_looks_like_another_is_refused(tmp_path, other):
    (tmp_path / "a.tsv").write_text(f"```\nfilename\tevent_labels\na\tDog\nb\t{other}\n```\n", encoding="utf-8")
    table = read_tags(tmp_path / "a.tsv")
    assert table.clips == ["a", "b"]
    with pytest.raises(UserError, match=r"line 4: .* is spelt 'Dog'"):
        collect_classes([table])

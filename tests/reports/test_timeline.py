import numpy as np
import pytest
import soundfile
from support import events

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import probe
from dcase_lgc.evaluation.scores import Scores, on_frame_grid
from dcase_lgc.reports import timeline


def test_a_long_recording_comes_in_pages_that_agree_in_time(tmp_path, monkeypatch):
    """A click, its true event and its score all lie at 70 s."""
    audio = np.random.default_rng(0).normal(0, 1e-3, 130 * 16000)
    audio[70 * 16000] = 1
    soundfile.write(tmp_path / "a.b.wav", audio, 16000)
    values = np.zeros((1300, 1))
    values[700] = 0.9
    seen = {}

    def look(figure, path):
        top, reference, scores = figure.axes
        (image,), (line, _) = top.images, scores.lines
        levels, (left, right, *_) = image.get_array().mean(0), image.get_extent()
        loudest = left + (levels.argmax() + 0.5) / len(levels) * (right - left)
        peak = line.get_xdata()[line.get_ydata().argmax()]
        seen[path.name] = (
            top.get_xlim(),
            levels.count() / len(levels),
            (loudest, peak),
            reference.collections[0].get_paths(),
        )

    monkeypatch.setattr(timeline, "write_png", look)
    scores = {"student": Scores(["Owl"], {"a": on_frame_grid(values, 0.1, 130)})}
    file = probe(tmp_path / "a.b.wav")
    timeline.draw_timeline(tmp_path / "a.b.png", "a", file, Config(), scores, events(("a", 70, 70.1, "Owl")))
    assert list(seen) == ["a.b.page-01.png", "a.b.page-02.png", "a.b.page-03.png", "a.b.png"]
    limits, filled, peaks, bars = zip(*seen.values(), strict=True)
    assert np.array(limits) == pytest.approx(np.array([(0, 60), (60, 120), (120, 180), (0, 130)]))
    assert filled == pytest.approx((1, 1, 1 / 6, 1), abs=0.002) and list(map(len, bars)) == [0, 1, 0, 1]
    assert [*peaks[1], *peaks[3]] == pytest.approx([70] * 4, abs=0.21)

"""Systems and runs that nobody trained."""

from harness import made_up_system

from dcase_lgc.config.format import FORMAT
from dcase_lgc.config.loading import load_config
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.scores import ClipScores, Scores, write_scores

FEW_THRESHOLDS = {"training.n_test_thresholds": 5}


def hard_of_hearing(clips, seed, quality):
    """Scores and their reference. `quality` is the share of clips that the system hears."""
    scores, reference = made_up_system(clips, 2, seed)
    deaf = {clip: ClipScores(t, 0 * v) for clip, (t, v) in list(scores.clips.items())[int(quality * clips) :]}
    return Scores(scores.classes, scores.clips | deaf), reference


def made_up_run(folder, seed=0, quality=1.0, clips=40, settings=None):
    """A run without the test stage."""
    scores, reference = hard_of_hearing(clips, seed, quality)
    reference.write(folder / "validation")
    write_scores(scores, folder / "validation/scores")
    results.write_config(folder, load_config(settings=FEW_THRESHOLDS | (settings or {})))
    results.write_metrics(folder, {"format": FORMAT, "model": "student"})
    return folder

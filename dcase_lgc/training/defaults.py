"""The settings that follow from a user's own recordings. DESED's layout keeps those of its conf."""

import math

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import PARTS, Config
from dcase_lgc.data.corpus import Corpus
from dcase_lgc.hooks.registry import resolve_hooks

_FEWEST_EPOCHS = 4
# An epoch whose threshold is still to be tuned is judged at several.
_ANY_THRESHOLD = [0.1, 0.3, 0.5, 0.7]
# A network needs some steps however little it is shown.
_FEWEST_STEPS_PER_EPOCH_ASKED = 15


def wanting_thresholds(config: Config) -> Config:
    """A threshold of 0.5 suits few detectors, so they are tuned unless the conf says how to post-process."""
    is_stated = "filter" in config.postprocess.model_fields_set or "median_window" in config.training.model_fields_set
    # A source that joins DESED's layout leaves the run comparable with one that lacks it.
    if is_stated or config.data.synth_val_tsv or not config.data.own_sources or not config.training.validation_interval:
        return config
    return updated(config, {"postprocess.filter": "tuned"})


def fitted_to_parts(config: Config, corpus: Corpus) -> Config:
    """A kind of label that the data lacks leaves its places in the batch to the other, and what needs it is off."""
    strong, weak, unlabelled = config.training.batch_size
    has_strong, has_weak, has_unlabelled = (bool(corpus.training(part)) for part in PARTS)
    if not (has_strong and has_weak):
        strong, weak = (strong + weak, 0) if has_strong else (0, strong + weak)
    settings: dict[str, object] = {"training.batch_size": [strong, weak, unlabelled if has_unlabelled else 0]}
    if config.postprocess.awaits_tuning and not corpus.scored("validation"):
        settings["postprocess.filter"] = "median"
    elif config.postprocess.awaits_tuning and config.training.val_thresholds == [0.5]:
        settings["training.val_thresholds"] = _ANY_THRESHOLD
    if not has_weak:  # no loss then shapes the clip scores, which would only hold the frames down
        settings["postprocess.clip_mask"] = False
    return resolve_hooks(updated(config, settings))


def fitted_schedule(config: Config, corpus: Corpus, steps_per_epoch: int) -> Config:
    """`n_epochs` counts the passes over one hour of labelled audio. Four times the audio takes twice the steps."""
    training = config.training
    hours = sum(split.seconds for split in corpus.training("strong", "weak")) / 3600
    windows = training.n_epochs * math.sqrt(hours) * 3600 / config.data.audio_max_len
    steps = windows / sum(training.batch_size[:2]) / training.accumulate_batches
    epochs = max(
        _FEWEST_EPOCHS, math.ceil(max(steps, _FEWEST_STEPS_PER_EPOCH_ASKED * training.n_epochs) / steps_per_epoch)
    )
    scale, settings = epochs / training.n_epochs, {"training.n_epochs": epochs}
    if training.n_steps_warmup is None:
        settings["training.n_steps_warmup"] = round(training.n_epochs_warmup * scale * steps_per_epoch)
    if training.validation_interval:
        settings["training.validation_interval"] = max(1, round(training.validation_interval * scale))
    return updated(config, settings)

"""Where each split lies in a folder with DESED's layout."""

from pathlib import Path

_SYNTH = "train/synthetic21_train"
_SYNTH_VAL = "validation/synthetic21_validation"

AUDIO = {
    "synth": f"audio/{_SYNTH}/soundscapes",
    "strong": "audio/train/strong_label_real",
    "weak": "audio/train/weak",
    "unlabeled": "audio/train/unlabel_in_domain",
    "synth_val": f"audio/{_SYNTH_VAL}/soundscapes",
    "test": "audio/validation/validation",
    "eval": "audio/eval21",
}
TABLES = {
    "synth_tsv": f"metadata/{_SYNTH}/soundscapes.tsv",
    "strong_tsv": "metadata/train/audioset_strong.tsv",
    "weak_tsv": "metadata/train/weak.tsv",
    "synth_val_tsv": f"metadata/{_SYNTH_VAL}/soundscapes.tsv",
    "synth_val_dur": f"metadata/{_SYNTH_VAL}/durations.tsv",
    "test_tsv": "metadata/validation/validation.tsv",
    "test_dur": "metadata/validation/validation_durations.tsv",
}


def paths_under(root: Path) -> dict[str, str]:
    """The `data` keys that `--data ROOT` stands for."""
    relative = dict(TABLES)
    for split, folder in AUDIO.items():
        relative |= {f"{split}_folder": f"{folder}_16k", f"{split}_folder_44k": folder}
    return {key: str(root / path) for key, path in relative.items()}


def has_layout(root: Path) -> bool:
    return any(Path(path).exists() for path in paths_under(root).values())

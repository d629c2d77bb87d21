"""The demo: ten classes of synthesised tones and noises, and a network small enough to learn them in a minute."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock

from dcase_lgc.config.documents import parse_yaml
from dcase_lgc.config.layout import paths_under
from dcase_lgc.config.loading import Layer
from dcase_lgc.data.mixer import RATE, Pool, write_set
from dcase_lgc.files import cache_folder, replacing

SECONDS = 5
SIZES = {"synth": 400, "weak": 220, "unlabeled": 400, "synth_val": 80, "test": 160}
SETTINGS = """
training: {batch_size: [12, 8, 8], n_epochs: 20, n_epochs_warmup: 2, ema_factor: 0.95, validation_interval: 4}
data: {audio_max_len: 5, fs: 16000, net_subsample: 2, strong_real: false}
opt: {lr: 0.01}
feats: {n_mels: 32, n_window: 1024, n_filters: 1024, hop_length: 512, sample_rate: 16000, f_min: 0, f_max: 8000}
net:
  dropout: 0.1
  n_RNN_cell: 48
  rnn_layers: 1
  nb_filters: [16, 32, 48]
  pooling: [[2, 2], [1, 4], [1, 4]]
  kernel_size: [3, 3, 3]
  padding: [1, 1, 1]
  stride: [1, 1, 1]
classes: []
"""


def _tone(hertz: np.ndarray, harmonics: int = 1) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    return np.sum([np.sin(k * phase) for k in range(1, harmonics + 1)], axis=0)


def _noise(length: int, low: float, high: float, rng: np.random.Generator) -> np.ndarray:
    hertz = np.fft.rfftfreq(length, 1 / RATE)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * ((low < hertz) & (hertz < high)), length)


# They differ in texture, since a convolutional network is slow to learn pitch alone.
_VOICES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "Beeps": lambda t, _: _tone(2000 + 0 * t) * (6 * t % 1 < 0.5),
    "Buzz": lambda t, _: _tone(300 + 0 * t, harmonics=6),
    "Clicks": lambda t, rng: rng.standard_normal(len(t)) * (8 * t % 1 < 0.1),
    "Falling": lambda t, _: _tone(3000 * 0.3 ** (4 * t % 1)),
    "Hiss": lambda t, rng: _noise(len(t), 5500, 8000, rng),
    "Rising": lambda t, _: _tone(900 / 0.3 ** (4 * t % 1)),
    "Rumble": lambda t, rng: _noise(len(t), 0, 200, rng),
    "Rush": lambda t, rng: _noise(len(t), 1200, 3200, rng),
    "Trill": lambda t, _: _tone(np.where(8 * t % 1 < 0.5, 500, 800)),
    "Whistle": lambda t, _: _tone(3000 + 0 * t),
}


def synthesise(root: Path, sizes: Mapping[str, int] = SIZES, seconds: int = SECONDS) -> None:
    rng = np.random.default_rng(0)
    lengths = [np.arange(int(duration * RATE)) / RATE for duration in (0.6, 0.9, 1.3, 2.0)]
    pool = Pool({name: [voice(t, rng).astype(np.float32) for t in lengths] for name, voice in _VOICES.items()})
    with replacing(root) as partial:
        write_set(partial, dict.fromkeys(sizes, pool), sizes, seconds, seed=0)


def demo_root() -> Path:
    return cache_folder() / "demo-1"


def demo_layers() -> list[Layer]:
    return [Layer("the demo", parse_yaml(SETTINGS, "the demo")), Layer("the demo", {"data": paths_under(demo_root())})]


def make_demo_once() -> None:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "demo.lock"):
        if not demo_root().is_dir():
            synthesise(demo_root())

"""Audio for the stored demo model."""

import numpy as np


def recording(seconds, *whistles, rate=16000):
    time = np.arange(round(seconds * rate)) / rate
    sounding = sum((onset <= time) & (time < offset) for onset, offset in whistles)
    return 0.02 * np.random.default_rng(0).standard_normal(len(time)) + 0.2 * sounding * np.sin(2 * np.pi * 3000 * time)

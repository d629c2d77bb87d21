"""Figures that others published on DESED validation, in two classes: without outside data, and with it."""

from typing import NamedTuple

DESED_VALIDATION = "3f551d7c382bf2813179"
"""The fingerprint of that split's reference, with all 1,168 clips."""
DESED_CLASSES = {
    *("Alarm_bell_ringing", "Blender", "Cat", "Dishes", "Dog", "Electric_shaver_toothbrush", "Frying"),
    *("Running_water", "Speech", "Vacuum_cleaner"),
}


class Published(NamedTuple):
    system: str
    source: str
    psds1: float
    psds2: float
    event_f1: float | None = None


PUBLISHED = [
    Published("Baseline", "DCASE 2022 Task 4", 0.336, 0.536, 0.401),
    Published("Baseline", "Li et al. 2024", 0.347, 0.545, 0.423),
    Published("LGC", "Li et al. 2024", 0.392, 0.579, 0.488),
    Published("LGC + Aug", "Li et al. 2024", 0.411, 0.613, 0.507),
    Published("Pseudo-labelling, loss only", "Gong et al. 2021", 0.360, 0.553),
    Published("Pseudo-labelling, full system", "Gong et al. 2021", 0.394, 0.624),
]
WITH_OUTSIDE_DATA = [
    Published("Baseline + frozen AST", "DCASE 2022 Task 4", 0.322, 0.722, 0.372),
    Published("Baseline + frozen BEATs", "DCASE 2023 Task 4", 0.480, 0.727, 0.571),
    Published("ATST-SED, fine-tuned", "Shao et al. 2024, whose PSDS may be exact", 0.583, 0.810),
]

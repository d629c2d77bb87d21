"""The challenge's scoring rules."""

from typing import NamedTuple


class Scenario(NamedTuple):
    dtc: float
    gtc: float
    cttc: float = 0.3
    alpha_ct: float = 0
    alpha_st: float = 1


SCENARIOS = {"psds1": Scenario(0.7, 0.7), "psds2": Scenario(0.1, 0.1, 0.3, 0.5)}
INTERSECTION = Scenario(0.5, 0.5)
MOST_FALSE_POSITIVES_PER_HOUR = 100
COLLAR_SECONDS = 0.2
COLLAR_SHARE_OF_LENGTH = 0.2
SEGMENT_SECONDS = 1.0

METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "psds1_exact": "PSDS1 exact",
    "psds2_exact": "PSDS2 exact",
    "event_f1": "Event F1",
    "event_f1_tuned": "Event F1, tuned",
    "intersection_f1": "Intersection F1",
    "segment_f1": "Segment F1",
}

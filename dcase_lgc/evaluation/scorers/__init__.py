"""Reported figures, from the official scorers: they judge every detection, and are spared only work that can't matter.

Each function takes merged events of the reference's own classes, in its own clips.
"""

import warnings

with warnings.catch_warnings(action="ignore"):  # the scorers import pkg_resources, which warns
    from dcase_lgc.evaluation.scorers.by_psds_eval import intersection_f1, psds
    from dcase_lgc.evaluation.scorers.by_sed_eval import event_f1, segment_f1
    from dcase_lgc.evaluation.scorers.by_sed_scores_eval import exact_psds
    from dcase_lgc.evaluation.scorers.figure import Figure

__all__ = ["Figure", "event_f1", "exact_psds", "intersection_f1", "psds", "segment_f1"]

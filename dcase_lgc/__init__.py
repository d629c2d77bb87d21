"""LGC and other semi-supervised methods for the DCASE 2022 Task 4 sound event detection baseline.

The public functions load on first use, so that importing the package stays quick.
"""

import importlib
import random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcase_lgc.data.bank import mix_data as mix_data
    from dcase_lgc.data.check import check_data as check_data
    from dcase_lgc.data.download import download_data as download_data
    from dcase_lgc.errors import RunError as RunError
    from dcase_lgc.errors import UserError as UserError
    from dcase_lgc.evaluation.saved import evaluate_detections as evaluate_detections
    from dcase_lgc.evaluation.saved import evaluate_scores as evaluate_scores
    from dcase_lgc.inference.export import export as export
    from dcase_lgc.inference.predict import Predictor as Predictor
    from dcase_lgc.plugins import load_plugin as load_plugin
    from dcase_lgc.reports.compare import compare as compare
    from dcase_lgc.reports.error_analysis import analyse_errors as analyse_errors
    from dcase_lgc.reports.inspection import inspect as inspect
    from dcase_lgc.reports.package_check import check_submission as check_submission
    from dcase_lgc.reports.ranking import sweep as sweep
    from dcase_lgc.reports.submission import submit as submit
    from dcase_lgc.training.command import train as train
    from dcase_lgc.training.testing import evaluate as evaluate
    from dcase_lgc.training.tune import tune as tune

__version__ = "0.2.0"
_HOMES = {
    "Predictor": "inference.predict",
    "RunError": "errors",
    "UserError": "errors",
    "analyse_errors": "reports.error_analysis",
    "check_data": "data.check",
    "check_submission": "reports.package_check",
    "compare": "reports.compare",
    "download_data": "data.download",
    "evaluate": "training.testing",
    "evaluate_detections": "evaluation.saved",
    "evaluate_scores": "evaluation.saved",
    "export": "inference.export",
    "inspect": "reports.inspection",
    "load_plugin": "plugins",
    "mix_data": "data.bank",
    "submit": "reports.submission",
    "sweep": "reports.ranking",
    "train": "training.command",
    "tune": "training.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    state = random.getstate()  # importing rich draws a number
    home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    random.setstate(state)
    return getattr(home, name)

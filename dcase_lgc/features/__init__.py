"""What a network reads: the kinds of input, the front end that makes them, and their cache."""

from dcase_lgc.config.telemetry import import_runtime
from dcase_lgc.features.inputs import Input

__all__ = ["Input"]

# Before Lightning, whose torchmetrics would load it with its telemetry on wherever librosa is installed.
import_runtime()

"""What every scorer returns."""

from typing import NamedTuple

import numpy as np


class Figure(NamedTuple):
    overall: float
    per_class: dict[str, float]

    @classmethod
    def macro(cls, per_class: dict[str, float]) -> "Figure":
        # The scorers give NaN for a class without a true positive, which would drop it from the mean.
        values = {name: float(np.nan_to_num(value)) for name, value in per_class.items()}
        return cls(float(np.mean(list(values.values()))), values)

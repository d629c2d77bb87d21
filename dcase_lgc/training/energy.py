"""Energy use, from codecarbon's offline tracker. Its online one calls outside addresses, and never starts."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

Kind = Literal["measured", "estimated", "unmeasured"]


@dataclass(frozen=True)
class Energy:
    kwh: float | None = None
    kind: Kind = "unmeasured"

    def __add__(self, other: "Energy") -> "Energy":
        if self.kwh is None or other.kwh is None:
            return Energy()
        return Energy(self.kwh + other.kwh, self.kind if self.kind == other.kind else "estimated")


class EnergyMeter:
    """Whatever goes wrong in the tracker, the work goes on and its energy is marked unmeasured."""

    def __enter__(self) -> Self:
        self._tracker: Any = None
        self._kwh = 0.0
        with suppress(Exception):
            self._tracker = self._start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception):
            self._tracker.stop()

    def read(self) -> Energy:
        """The energy since the meter was entered."""
        with suppress(Exception):
            if self._tracker.flush() is not None and self._kwh > 0:
                return Energy(self._kwh, self._kind)
        return Energy()

    def _start(self) -> Any:
        from codecarbon import OfflineEmissionsTracker
        from codecarbon.core.cpu import is_rapl_available
        from codecarbon.output import BaseOutput

        meter = self

        class Reader(BaseOutput):
            def out(self, total: Any, delta: Any) -> None:
                meter._kwh = float(total.energy_consumed)

        logging.getLogger("codecarbon").disabled = True
        self._kind: Kind = "measured" if is_rapl_available() else "estimated"
        # Every option that could reach the network is given, since a `.codecarbon.config` could otherwise turn it on.
        tracker = OfflineEmissionsTracker(
            output_methods=[],
            output_handlers=[Reader()],
            emissions_endpoint=None,
            live_output_file=None,
            electricitymaps_api_token="",
            use_national_grid_eso_api=False,
            country_iso_code="USA",  # required, but it only affects the CO2 figure, which we don't report
            tracking_mode="process",
            allow_multiple_runs=True,
        )
        tracker.start()
        return tracker

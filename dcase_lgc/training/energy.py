"""Energy use, from codecarbon's offline tracker. Its online one calls outside addresses, and never starts."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, NamedTuple, Self

import psutil
import torch

from dcase_lgc.console import say

Kind = Literal["measured", "estimated", "unmeasured"]
# A run that did less of its machines' work than this shared their meters with more than the operating system.
_SOLE_SHARE = 0.9


@dataclass(frozen=True)
class Energy:
    kwh: float | None = None
    kind: Kind = "unmeasured"
    cause: str = ""
    """Why it is unmeasured."""

    def __add__(self, other: Energy) -> Energy:
        if self.kwh is None or other.kwh is None:
            return Energy(cause=self.cause or other.cause)
        return Energy(self.kwh + other.kwh, self.kind if self.kind == other.kind else "estimated")

    def as_dict(self) -> dict[str, Any]:
        return {"kwh": self.kwh, "kind": self.kind} | ({"cause": self.cause} if self.cause else {})


class Reading(NamedTuple):
    """One process's energy, and its share of the work that its machine's processors did."""

    energy: Energy
    share: float = 0


def total(readings: Sequence[Reading], nodes: int) -> Energy:
    energy = reduce(Energy.__add__, (reading.energy for reading in readings))
    is_shared = sum(reading.share for reading in readings) < _SOLE_SHARE * nodes
    return replace(energy, kind="estimated") if is_shared and energy.kind == "measured" else energy


class EnergyMeter:
    """Counts this process's GPU and its share of the processors. If the tracker fails, the work goes on unmeasured.

    With several `ranks`, on so many `nodes`, each has a meter and all must `read` together.
    """

    def __init__(self, ranks: int = 1, nodes: int = 1) -> None:
        self._ranks, self._nodes = ranks, nodes
        self._tracker: Any = None
        self._totals: Any = None
        self._cause = self._said = ""
        self._shares_gpu = False

    def __enter__(self) -> Self:
        logging.getLogger("codecarbon").addFilter(self._intercept)
        with self._noting_failure():
            self._start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception):
            self._tracker.stop()
        logging.getLogger("codecarbon").removeFilter(self._intercept)

    def read(self) -> Energy:
        """The energy of all ranks since the meter was entered."""
        own = None
        with self._noting_failure():
            own = self._reading()
        readings = [own if own and not self._cause else Reading(Energy(cause=self._cause))] * self._ranks
        if self._ranks > 1:
            torch.distributed.all_gather_object(readings, readings[0])
        energy = total(readings, self._nodes)
        if energy.cause and energy.cause != self._said:
            say(f"Energy is unmeasured: {energy.cause}")
            self._said = energy.cause
        return energy

    def _reading(self) -> Reading:
        self._tracker.flush()
        own, machine = (now - then for now, then in zip(_busy_seconds(), self._busy_before, strict=True))
        share = min(1, max(0, own) / machine) if machine > 0 else 1
        # RAPL meters whole processors. Without it, the tracker estimates from this process's own load.
        kwh = self._totals.cpu_energy * (share if self._has_rapl else 1) + self._totals.ram_energy
        if self._gpus:
            if not self._totals.gpu_energy > 0:
                return Reading(Energy(cause=f"NVML gave no energy for {self._gpus[0]}."))
            kwh += self._totals.gpu_energy
            self._shares_gpu |= torch.cuda.list_gpu_processes().count(" uses ") > 1
        if not kwh > 0:
            return Reading(Energy(cause="the tracker read no power."))
        kind: Kind = "measured" if self._has_rapl and not self._shares_gpu else "estimated"
        return Reading(Energy(float(kwh), kind), share)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._cause = self._cause or f"the tracker failed with {error!r}."

    def _intercept(self, record: logging.LogRecord) -> bool:
        """Silence the tracker's log, which is also the only place where it reports an exception."""
        if record.exc_info and record.exc_info[1]:
            self._cause = self._cause or f"the tracker failed with {record.exc_info[1]!r}."
        return False

    def _start(self) -> None:
        from codecarbon import OfflineEmissionsTracker
        from codecarbon.core.cpu import is_rapl_available
        from codecarbon.output import BaseOutput

        meter = self

        class Reader(BaseOutput):
            def out(self, total: Any, delta: Any) -> None:
                meter._totals = total

        self._has_rapl = is_rapl_available()
        # By UUID, since NVML and CUDA number the devices differently.
        self._gpus = [f"GPU-{torch.cuda.get_device_properties().uuid}"] if torch.cuda.is_available() else []
        # Every option that could reach the network is given, since a `.codecarbon.config` could otherwise turn it on.
        self._tracker = OfflineEmissionsTracker(
            output_methods=[],
            output_handlers=[Reader()],
            emissions_endpoint=None,
            live_output_file=None,
            electricitymaps_api_token="",
            use_national_grid_eso_api=False,
            country_iso_code="USA",  # required, but it only affects the CO2 figure, which we don't report
            tracking_mode="process",
            gpu_ids=self._gpus,
            log_level="warning",
            allow_multiple_runs=True,
        )
        self._tracker.start()
        self._busy_before = _busy_seconds()


def _busy_seconds() -> tuple[float, float]:
    """The processor time of this process with its loaders, and of the whole machine."""
    process, machine, own = psutil.Process(), psutil.cpu_times(), 0.0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            own += times.user + times.system + times.children_user + times.children_system
    return own, machine.user + machine.system + getattr(machine, "nice", 0)

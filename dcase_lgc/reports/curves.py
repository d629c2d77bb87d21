"""The PSD-ROC and learning curves of a comparison, as SVG images by title."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dcase_lgc.evaluation.counts import Counts, PsdsCounts
from dcase_lgc.evaluation.criteria import METRIC_TITLES, MOST_FALSE_POSITIVES_PER_HOUR, SCENARIOS
from dcase_lgc.reports.figures import as_svg, colour, drawing
from dcase_lgc.reports.systems import ScoredSystem

Line = tuple[ArrayLike, ArrayLike]


def curves(group: Sequence[ScoredSystem], counts: Sequence[Sequence[Counts]]) -> dict[str, bytes]:
    charts: dict[tuple[str, str, str], list[list[Line]]] = {}
    for metric in SCENARIOS:
        title = f"PSD-ROC, {METRIC_TITLES[metric]}"
        charts[title, "Effective false positives an hour", "Effective true positive ratio"] = [
            [_staircase(c) for seed in seeds if isinstance(c := seed.get(metric), PsdsCounts)] for seeds in counts
        ]
    objectives = [_learning(system, f"validation/{system.first['model']}/objective") for system in group]
    charts["Validation", "Step", "Weak F1 + F1 on frames"] = objectives
    charts["Supervised loss", "Step", "Frame BCE on strong clips"] = [_learning(e, "loss/strong") for e in group]
    return {labels[0]: _chart(group, lines, *labels) for labels, lines in charts.items() if any(lines)}


def _staircase(counts: PsdsCounts) -> Line:
    rates, ratios = counts.curve()
    return np.append(rates, MOST_FALSE_POSITIVES_PER_HOUR).repeat(2)[1:-1], ratios.repeat(2)


def _learning(system: ScoredSystem, figure: str) -> list[Line]:
    histories = ([epoch for epoch in repeat.metrics.get("history", []) if figure in epoch] for repeat in system.repeats)
    return [([e["step"] for e in epochs], [e[figure] for e in epochs]) for epochs in histories if epochs]


def _chart(group: Sequence[ScoredSystem], lines: list[list[Line]], title: str, across: str, up: str) -> bytes:
    """One colour for each system, and one line for each of its seeds."""
    with drawing(5.2, 3.6) as figure:
        axes, legend = figure.subplots(), {}
        for index, (system, seeds) in enumerate(zip(group, lines, strict=True)):
            for x, y in seeds:
                marker = "." if np.size(x) == 1 else ""
                (legend[system.name],) = axes.plot(x, y, color=colour(index), linewidth=1.2, marker=marker)
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(0, None), ylim=(0, None))
        axes.grid(alpha=0.25)
        axes.legend(legend.values(), legend.keys(), fontsize=9, ncols=1 + len(legend) // 7)
        return as_svg(figure)

"""What a finished run knows about itself, under the challenge's key names."""

import statistics
from collections.abc import Sequence
from typing import Any

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import Config
from dcase_lgc.evaluation.results import DEMO_NOTICE, Result
from dcase_lgc.hooks.registry import hook_types
from dcase_lgc.hosts import Host
from dcase_lgc.inference.system import System
from dcase_lgc.networks.passes import probe_inputs
from dcase_lgc.reports.macs import counting_macs


def complexity(config: Config, host: Host) -> tuple[int, int]:
    """Parameters, and the multiply-accumulates on 10 s of audio, of the network and any pretrained encoder."""
    # Unfrozen, the encoder is a part of the network.
    config = updated(config, {"pretrained.freezed": not config.pretrained.is_computed})
    network = host.network(config).requires_grad_(False)
    network.eval()  # a checkout's CRNN doesn't return itself from this
    inputs = probe_inputs(network, config)
    with counting_macs() as macs:
        network.run(inputs)
    parameters = sum(weights.numel() for weights in network.parameters())
    return parameters, macs() * 10 // config.data.audio_max_len


def known_facts(seeds: Sequence[Result], system: System) -> dict[str, Any]:
    """Development scores are the mean over `seeds`; F-scores are event-based, in per cent."""
    first, configs = seeds[0].metrics, [member.config for member in system.members]
    parameters, operations = map(sum, zip(*(complexity(config, system.host) for config in configs), strict=True))
    hooks = {name: kind for config in configs for name, kind in hook_types(config).items()}
    networks = dict.fromkeys(("FDY-" if c.net.basis_kernels > 1 else "") + c.net.name.upper() for c in configs)

    def mean(figure: str, label: str | None = None) -> float:
        return statistics.mean((seed.metrics["per_class"][label] if label else seed.metrics)[figure] for seed in seeds)

    description = {
        "input_sampling_rate": system.config.data.fs / 1000,
        "acoustic_features": "log-mel amplitude",
        "data_augmentation": ", ".join(name for name, kind in hooks.items() if kind.augments) or None,
        "machine_learning_method": ", ".join([*networks, *(name for name, kind in hooks.items() if not kind.augments)]),
        "external_data_usage": ", ".join(f"pretrained model {name}" for name in system.outside_data) or None,
        "ensemble_method_subsystem_count": len(configs),
        "post-processing": first["postprocess"],
    } | ({"note": DEMO_NOTICE} if system.demo else {})
    energy: dict[str, Any] = {}
    for stage, key in {"train": "training", "test": "development_test"}.items():
        energy |= {key: first["energy"][stage]["kwh"], f"{key}_kind": first["energy"][stage]["kind"]}
    f_score = "event_f1_tuned" if all("event_f1_tuned" in seed.metrics for seed in seeds) else "event_f1"
    psds = {name.upper(): round(mean(name), 4) for name in ("psds1", "psds2")}
    overall = {"F-score": round(100 * mean(f_score), 2), **psds}
    by_class = {label: {"F-score": round(100 * mean(f_score, label), 2)} for label in first["per_class"]}
    return {
        "submission": {"label": None},  # filled in later, but first in the file
        "system": {
            "description": description,
            "complexity": {"total_parameters": parameters, "MACs": operations},
            "energy_kwh": energy,
            "source_code": None,
        },
        "results": {"development_dataset": {"overall": overall, "class_wise": by_class}},
    }

"""What LGC's global consistency has to work with, in runs on the bench: its anchors, and its prototypes.

The shares are of the frames of 600 unlabelled clips, judged by the mixer's hidden labels.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch

from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.mixer import HIDDEN_LABELS
from dcase_lgc.hooks.methods.prototypes import PrototypeContrast
from dcase_lgc.training.loggers import CSV
from dcase_lgc.training.testing import load_system_and_split
from dcase_lgc.training.windows import open_clips

CLIPS = 600


@torch.no_grad()
def describe(run: Path, data: Path) -> dict[str, float]:
    paths, frames = {"test_folder": data / AUDIO["unlabeled"], "test_tsv": data / HIDDEN_LABELS}, {}
    for model in ("student", "teacher"):
        settings = {"data": paths, "training.report": model}
        system, split = load_system_and_split([run], "test", None, None, settings=settings)
        inputs, labels, _ = open_clips(split, system.detectors[0].frontend, system.host).take(list(range(CLIPS)))
        frames[model] = system.detectors[0].run(inputs).frames
    member, true = system.members[0], labels > 0
    options = PrototypeContrast.Options(**member.config.hooks["prototypes"])
    confident, doubted = frames["teacher"] > options.confident, frames["student"] < options.doubt
    prototypes = member.checkpoint.hooks["prototypes.prototypes"][member.checkpoint.hooks["prototypes.ready"]]
    alike = prototypes @ prototypes.transpose(1, 2)
    return {
        "anchors in training, %": 100 * pd.read_csv(run / CSV)["prototypes/anchor_share"].mean(),
        "classes with prototypes": len(prototypes),
        "cosine of a class's prototypes": alike[:, ~torch.eye(options.per_class, dtype=torch.bool)].mean().item(),
        "true frames with a confident teacher, %": 100 * confident[true].float().mean().item(),
        "confident frames that are true, %": 100 * true[confident].float().mean().item(),
        "confident frames that the student doubts, %": 100 * doubted[confident].float().mean().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    arguments = parser.parse_args()
    print(pd.DataFrame([describe(run, arguments.data) for run in arguments.runs]).T.round(2).to_string())


if __name__ == "__main__":
    main()

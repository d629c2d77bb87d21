"""A CPU-sized setting in which unlabelled clips matter: mix it from ESC-10, and rank recipes on its validation split.

Few recordings are labelled, the strong clips are dry and all others reverberant, and each split has recordings of its
own. `ceiling` trains on the labelled clips, and on those and the unlabelled clips' true events: the most there is to
gain. `recipes` adds candidates for `best` to the augmented mean teacher. The same command resumes.
"""

import argparse
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import yaml

import dcase_lgc
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.bank import Recipe
from dcase_lgc.data.mixer import HIDDEN_LABELS, Acoustics

SETTING = Path(__file__).with_suffix(".yaml").absolute()
STRONG_CLIPS = 300
DRY, ROOM = Acoustics((20, 30), room_share=0), Acoustics((18, 26), room_share=1, colouring_db=6)
RECIPE = Recipe(
    seconds=5,
    pause_seconds=1,
    sizes={"synth": 1, "weak": 1 / 3, "unlabeled": 8, "synth_val": 2},
    deal="synth weak synth_val" + " unlabeled unlabeled unlabeled synth_val" * 2 + " unlabeled",
    acoustics={"synth": DRY} | dict.fromkeys(["weak", "unlabeled", "synth_val"], ROOM),
)
UNLABELLED = f"data/{AUDIO['unlabeled']}"
# What the shipped confs don't hold. Each is written to OUT, where a sweep names it as NAME.yaml.
# A source makes an epoch cover its audio, so those confs validate after each.
CONFS = {
    "oracle": {
        "data": {"sources": {"truth": {"audio": UNLABELLED, "labels": f"data/{HIDDEN_LABELS}", "share": 2 / 3}}},
        "training": {"batch_size": [12, 4, 0], "validation_interval": 2},
    },
    "augmented": {
        "hooks": {"filteraug": {}, "time_shift": {}},
        "training": {"select_by": "teacher", "report": "teacher"},
        "postprocess": {"clip_mask": True},
    },
    "floor": {"hooks": {"prototypes": {"fewest_anchors": 0.02}}},
    "background": {"hooks": {"prototypes": {"background": True}}},
    "lighter": {"training": {"const_max": 0.7}},
    "beside": {"hooks": {"fixmatch": {}}},
    "dynamic": {"net": {"basis_kernels": 4}},
    "taught": {
        "data": {"sources": {"taught": {"audio": UNLABELLED, "scores": "taught", "share": 0.5}}},
        "training": {"validation_interval": 1},
    },
}
CANDIDATES = "baseline sct mpr beside.yaml lgc+floor.yaml lgc+floor.yaml+background.yaml dynamic.yaml"


def mix(esc10: Path, root: Path) -> None:
    """From folds 1 to 3, since the ESC-10 set tests on fold 4. Takes of one source recording share a split."""
    with tempfile.TemporaryDirectory() as bank:
        for file in esc10.glob("*/[123]-*"):
            takes = Path(bank, file.parent.name, file.name.split("-")[1])
            takes.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, takes)
        dcase_lgc.mix_data(bank, root, clips=STRONG_CLIPS, recipe=RECIPE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("esc10", type=Path, help="a folder for each class, of files named FOLD-SOURCE-TAKE")
    parser.add_argument("out", type=Path)
    parser.add_argument("stage", choices=["ceiling", "recipes"])
    parser.add_argument("--systems", nargs="+", help="confs, as a+b")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    if not (arguments.out / "data").exists():
        mix(arguments.esc10, arguments.out / "data")
    if arguments.stage == "ceiling":
        common, systems, settings = "supervised", ["supervised", "oracle.yaml"], {"training.n_steps": 4000}
    else:
        common, systems, settings = "augmented.yaml", CANDIDATES.split(), {}
    with chdir(arguments.out):
        for name, conf in CONFS.items():
            Path(f"{name}.yaml").write_text(yaml.safe_dump(conf))
        ranking = dcase_lgc.sweep(
            *(common, "small", SETTING),
            over={"conf": arguments.systems or systems},
            data="data",
            seeds=arguments.seeds,
            settings=settings,
            out=arguments.stage,
        )
    ranking.table.print()


if __name__ == "__main__":
    main()

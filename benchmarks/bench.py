"""A CPU-sized setting in which unlabelled clips matter: mix it from ESC-10, train on it, and compare.

Few recordings are labelled, the strong clips are dry and all others reverberant, and validation and test each have
recordings of their own. `oracle` is `supervised` given the unlabelled clips' true events: the most there is to gain.
The same command resumes.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import dcase_lgc
from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.data.bank import Recipe
from dcase_lgc.data.mixer import HIDDEN_LABELS, Acoustics

CONF = Path(__file__).with_suffix(".yaml")
STRONG_CLIPS = 300
DRY, ROOM = Acoustics((15, 30), room_share=0), Acoustics((6, 25), room_share=1, colouring_db=6)
RECIPE = Recipe(
    seconds=5,
    pause_seconds=1,
    sizes={"synth": 1, "weak": 1 / 3, "unlabeled": 8, "synth_val": 2, "test": 2},
    deal="synth test synth_val unlabeled weak unlabeled synth unlabeled test synth_val unlabeled",
    acoustics={"synth": DRY} | dict.fromkeys(["weak", "unlabeled", "synth_val", "test"], ROOM),
)


def mix(esc10: Path, root: Path) -> None:
    """From folds 1 to 3, since the ESC-10 set tests on fold 4. Takes of one source recording share a split."""
    with tempfile.TemporaryDirectory() as bank:
        for file in esc10.glob("*/[123]-*"):
            takes = Path(bank, file.parent.name, file.name.split("-")[1])
            takes.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, takes)
        dcase_lgc.mix_data(bank, root, clips=STRONG_CLIPS, recipe=RECIPE)


def train(name: str, data: Path, out: Path, seeds: list[int]) -> None:
    confs, settings = name.split("+"), {}
    if name == "oracle":
        truth = {"strong_real": True, "strong_folder": data / AUDIO["unlabeled"], "strong_tsv": data / HIDDEN_LABELS}
        confs, settings = ["supervised"], {"data": truth, "training.batch_size": [18, 6, 0]}
    dcase_lgc.train(*confs, "small", CONF, data=data, out=out, seeds=seeds, settings=settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("esc10", type=Path, help="a folder for each class, of files named FOLD-SOURCE-TAKE")
    parser.add_argument("out", type=Path)
    parser.add_argument("--systems", nargs="+", default=["supervised", "baseline", "lgc", "fixmatch"], help="as a+b")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--split", choices=["synth_val", "test"], default="synth_val", help="choose on the first only")
    arguments = parser.parse_args()
    out, split, data = arguments.out, arguments.split, arguments.out / "data"
    if not data.exists():
        mix(arguments.esc10, data)
    scored = {"data": {"test_folder": data / AUDIO[split], "test_tsv": data / TABLES[f"{split}_tsv"]}}
    for name in arguments.systems:
        for seed in arguments.seeds:
            run, result = (out / kind / name / f"seed-{seed}" for kind in ("runs", split))
            train(name, data, run, [seed])
            if not result.exists():
                dcase_lgc.evaluate(run, settings=scored, out=result)
    for table in dcase_lgc.compare(*(out / split / name for name in arguments.systems), out=out / split).tables[:-1]:
        table.print()


if __name__ == "__main__":
    main()

"""A sweep of eight short runs, from the start of the command, against their training time over the processes in use."""

from pathlib import Path

from harness import parser_for, python, report, scratch

from dcase_lgc.evaluation.results import Result
from dcase_lgc.training.launch import count_slots


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, help="a folder in DESED's layout")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    with scratch() as folder:
        common = [
            "small",
            "--data",
            arguments.data,
            *(["--baseline", arguments.baseline] if arguments.baseline else []),
        ]
        brief = ["--set", "training.n_steps=1", "--set", "training.test=false"]
        python("-m", "dcase_lgc", "train", *common, *brief, "--out", folder / "to-fill-the-cache")
        grid = ["--over", "opt.lr=1e-3,2e-3,3e-3,5e-3", "--over", "net.dropout=0.3,0.5", "--out", folder / "sweep"]
        done = python("-m", "dcase_lgc", "sweep", *common, "--set", f"training.n_epochs={arguments.epochs}", *grid)
        training = [Result.open(run).metrics["train_seconds"] for run in folder.glob("sweep/*/seed-*")]
    processes = min(count_slots(1), len(training))
    ideal = sum(training) / processes
    figures = {"runs": len(training), "processes": processes, "training seconds / processes": ideal}
    report(figures | {"sweep seconds": done.seconds, "ratio": done.seconds / ideal}, arguments.json)


if __name__ == "__main__":
    main()

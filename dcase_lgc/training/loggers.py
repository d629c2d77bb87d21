"""Where a run's figures go after each epoch: TensorBoard and a CSV file, and W&B or MLflow if a conf names them."""

import importlib.util
import os
import re
import uuid
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import field_validator
from pytorch_lightning.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from dcase_lgc.config.documents import validate
from dcase_lgc.config.loading import describe_key, flatten
from dcase_lgc.config.schema import Config, Section
from dcase_lgc.data.tables import format_table, read_table
from dcase_lgc.errors import Problems, UserError, suggest
from dcase_lgc.files import read_text, write_text

CSV = "metrics.csv"


class _CsvLogger(Logger):
    """Lightning's own deletes the rows from before a resume, and loses its latest if the run is killed."""

    name, version = "csv", ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        rows: list[dict[str, object]] = []
        if self.path.exists():
            table = read_table(self.path, ["step"])
            steps = table.numbers(table.position("step"))
            # An epoch that was logged but never saved is repeated, and replaces its row.
            kept = (cells for at, *cells in zip(steps, *table.columns, strict=True) if at < step)
            rows = [dict(zip(table.header, cells, strict=True)) for cells in kept]
        rows.append({"step": step, **metrics})
        header = list(dict.fromkeys(name for row in rows for name in row))
        write_text(self.path, format_table([header, *([row.get(name) for name in header] for row in rows)], ","))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""


class _WandbLogger(WandbLogger):
    """Lightning's own leaves the run open, and the next one in this process would write into it."""

    @rank_zero_only
    def finalize(self, status: str) -> None:
        self.experiment.finish(exit_code=int(status != "success"))


class _Options(Section):
    """Only keys that hold no secret: a conf is stored in every checkpoint."""

    package: ClassVar[str | None] = None

    def logger(self, config: Config, folder: Path) -> Logger:
        raise NotImplementedError


class _TensorBoard(_Options):
    def logger(self, config: Config, folder: Path) -> Logger:
        return TensorBoardLogger(folder, "", "tensorboard", default_hp_metric=False)


class _Csv(_Options):
    def logger(self, config: Config, folder: Path) -> Logger:
        return _CsvLogger(folder / CSV)


class _Wandb(_Options):
    package = "wandb"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    tags: list[str] = []
    offline: bool = False

    def logger(self, config: Config, folder: Path) -> Logger:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if not (stored := folder / "wandb-run.txt").exists():
            write_text(stored, uuid.uuid4().hex)
        options = self.model_dump(exclude_defaults=True, exclude={"offline"})
        options.setdefault("project", os.environ.get("WANDB_PROJECT", "dcase-lgc"))
        # As `mode`, since Lightning's `offline` would hold for the rest of the process.
        options |= {"mode": "offline"} if self.offline else {}
        run = read_text(stored, 1).strip()
        return _WandbLogger(_run_name(folder), folder, id=run, config=flatten(config.as_dict()), **options)


class _Mlflow(_Options):
    package = "mlflow"
    experiment_name: str = "dcase-lgc"
    tracking_uri: str | None = None
    tags: dict[str, str] = {}

    @field_validator("tracking_uri")
    @classmethod
    def _holds_no_secret(cls, uri: str | None) -> str | None:
        if uri and re.search(r"//[^/]+@|\?", uri):
            raise ValueError("a login or a token here would be stored with the run. Put it in $MLFLOW_TRACKING_URI")
        return uri

    def logger(self, config: Config, folder: Path) -> Logger:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        uri = self.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        if (stored := folder / "mlflow-run.txt").exists():
            return MLFlowLogger(tracking_uri=uri, run_id=read_text(stored, 1).strip())
        logger = MLFlowLogger(self.experiment_name, _run_name(folder), uri, dict(self.tags))
        logger.log_hyperparams(flatten(config.as_dict()))
        write_text(stored, str(logger.run_id))
        return logger


_KINDS: dict[str, type[_Options]] = {"tensorboard": _TensorBoard, "csv": _Csv, "wandb": _Wandb, "mlflow": _Mlflow}


def _run_name(folder: Path) -> str:
    return "/".join(folder.absolute().parts[-2 if folder.name.startswith("seed-") else -1 :])


def check_loggers(config: Config) -> dict[str, _Options]:
    """The options of each logger that is on. Refuses an unknown logger or option, and a package that is missing."""
    chosen, problems = {}, Problems()
    by_default: dict[str, Any] = {"tensorboard": {}, "csv": {}}
    for name, options in (by_default | config.loggers).items():
        if name not in _KINDS:
            problems.append(f"loggers.{name}: unknown logger. {suggest(name, _KINDS)}")
        elif options is not None:
            with problems.gather():
                chosen[name] = validate(_KINDS[name], options, partial(describe_key, [], under=["loggers", name]))
            if (package := _KINDS[name].package) and not importlib.util.find_spec(package):
                problems.append(f"loggers.{name}: the package is missing. Install it with: pip install {package}")
    problems.raise_any()
    return chosen


def make_loggers(config: Config, folder: Path) -> list[Logger]:
    """The loggers of the run in `folder`, which go on where they were if it is resumed. Only the first rank has any."""
    return _open_loggers(config, folder) or []


@rank_zero_only
def _open_loggers(config: Config, folder: Path) -> list[Logger]:
    loggers = []
    for name, options in check_loggers(config).items():
        try:
            loggers.append(options.logger(config, folder))
            getattr(loggers[-1], "experiment", None)  # opens it
        except Exception as error:  # each service has its own kinds, for a missing login or an unknown run
            raise UserError(f"loggers.{name}: {error} To go on without it, add --set loggers.{name}=null.") from error
    return loggers

import csv
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest

from dcase_lgc import UserError
from dcase_lgc.config.schema import Config
from dcase_lgc.training import loggers
from dcase_lgc.training.loggers import check_loggers, make_loggers

ONLY = {"tensorboard": None, "csv": None}


@pytest.fixture
def installed(monkeypatch):
    for name in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, name, MagicMock(__spec__=ModuleSpec(name, None)))
    monkeypatch.setattr(loggers.os, "environ", {})


def test_tensorboard_and_csv_are_on_unless_removed():
    assert list(check_loggers(Config())) == ["tensorboard", "csv"]
    assert list(check_loggers(Config(loggers={"tensorboard": None, "wandb": None}))) == ["csv"]


def test_a_resumed_run_keeps_its_rows_and_a_repeated_epoch_replaces_its_own(tmp_path):
    for sitting in ([(2, {"loss": 0.5}), (4, {"loss": 9})], [(4, {"loss": 0.25, "f1": 1}), (6, {"loss": 0.125})]):
        (logger,) = make_loggers(Config(loggers={"tensorboard": None}), tmp_path)
        for step, figures in sitting:
            logger.log_metrics(figures, step)
    assert list(csv.reader((tmp_path / "metrics.csv").read_text().splitlines())) == [
        ["step", "loss", "f1"], ["2", "0.5", ""], ["4", "0.25", "1"], ["6", "0.125", ""],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wand": {}}, "loggers.wand: unknown logger. Did you mean 'wandb'"),
        ({"wandb": {"api_key": "hunter2"}}, "loggers.wandb.api_key: unknown key"),
        ({"mlflow": {"tracking_uri": "https://me:hunter2@tracker.invalid"}}, "MLFLOW_TRACKING_URI"),
    ],
)
def test_mistakes_and_secrets_are_refused(installed, given, message):
    with pytest.raises(UserError, match=message) as refusal:
        check_loggers(Config(loggers=given))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="pip install wandb"):
        check_loggers(Config(loggers={"wandb": {}}))


def test_each_folder_keeps_its_run_at_a_service(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "_WandbLogger", wandb := MagicMock())
    monkeypatch.setattr(loggers, "MLFlowLogger", mlflow := MagicMock(return_value=MagicMock(run_id="abc")))
    for name in ("a", "b", "a"):
        make_loggers(Config(loggers=ONLY | {"wandb": {"offline": True}, "mlflow": {}}), tmp_path / name)
    first, other, again = (call.kwargs["id"] for call in wandb.call_args_list)
    assert first == again != other and wandb.call_args.kwargs["mode"] == "offline"
    assert [call.kwargs.get("run_id") for call in mlflow.call_args_list] == [None, None, "abc"]


def test_a_service_that_refuses_says_how_to_go_on(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "_WandbLogger", MagicMock(side_effect=RuntimeError("No login.")))
    with pytest.raises(UserError, match=r"No login\. .* --set loggers\.wandb=null"):
        make_loggers(Config(loggers=ONLY | {"wandb": {}}), tmp_path)

"""Confs and checkpoints of the official recipes, and keys from other code."""

import shutil

import pytest
import torch
import yaml
from support import TINY, UNTESTED

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import differences, load_config
from dcase_lgc.config.schema import PATH_KEYS, Config
from dcase_lgc.hosts import open_host

CONFS = {2021: "sed.yaml", 2022: "default.yaml", 2023: "default.yaml"}


def official(checkout, year, name=None):
    return checkout / f"recipes/dcase{year}_task4_baseline/confs" / (name or CONFS[year])


@pytest.mark.parametrize("year", CONFS)
def test_each_years_conf_is_our_defaults_and_its_checkpoint_loads(checkout, year, tmp_path):
    config = load_config(official(checkout, year))
    assert config.data.weak_tsv == checkout.resolve() / "data/dcase/dataset/metadata/train/weak.tsv"
    assert differences(config, Config()).keys() <= {f"data.{key}" for key in PATH_KEYS}
    weights = open_host(checkout).network(config).state_dict()
    stored = {f"sed_{role}.{name}": value for role in ("student", "teacher") for name, value in weights.items()}
    conf = yaml.safe_load(official(checkout, year).read_text())
    torch.save({"hyper_parameters": conf, "state_dict": stored}, tmp_path / "a.ckpt")
    facts = {"classes": list("ABCDEFGHIJ"), "scaler.range": [0, 1], "training.tuned": False}
    assert dcase_lgc.Predictor(tmp_path / "a.ckpt", settings=facts).system.config.net == config.net


def test_the_2023_conf_trains_on_its_own_paths_and_its_switches_work(
    checkout_copy, checkout, baseline, data, monkeypatch
):
    conf = official(checkout_copy, 2023)
    shutil.copytree(official(checkout, 2023).parents[1] / "local", conf.parents[1] / "local")
    shutil.copytree(official(checkout, 2023).parent, conf.parent)
    root = shutil.copytree(data, checkout_copy / "data/dcase/dataset")
    for synthetic in list(root.glob("*/*/synthetic21_*")):
        shutil.move(synthetic, root / "dcase_synth" / synthetic.relative_to(root))
    asked = []
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda mode, **_: asked.append(mode))
    monkeypatch.setattr("dcase_lgc.console._line_writer", lambda title, *_: asked.append(title) or (lambda *_: None))
    settings = UNTESTED | {"training": {"n_steps": 1, "deterministic": True, "enable_progress_bar": False}}
    (result,) = dcase_lgc.train(conf, TINY, baseline=baseline, out=checkout_copy / "run", settings=settings)
    assert "dcase_synth" in result.config().data.synth_tsv.parts and True in asked and "Training" not in asked


@pytest.mark.parametrize(("year", "model", "fusion"), [(2022, "ast", "frame"), (2023, "beats", "pool1d")])
def test_a_pretrained_conf_names_embeddings_in_its_recipe(checkout, year, model, fusion):
    conf = official(checkout, year, "pretrained.yaml")
    config = load_config(conf)
    assert (config.pretrained.model, config.net.fusion, config.pretrained.is_computed) == (model, fusion, False)
    assert config.pretrained.extracted_embeddings_dir == conf.resolve().parents[1] / "embeddings"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "panns", "e2e": True}, "only extracted embeddings.*Hugging Face"),
        ({"model": "ast", "e2e": True, "extracted_embeddings_dir": "a"}, "Write e2e: false"),
        ({"model": "mine", "freezed": False, "extracted_embeddings_dir": "a"}, "freezed: true"),
        ({"model": "beats"}, "Set extracted_embeddings_dir"),
        ({"extracted_embeddings_dir": "a"}, "needs a model"),
    ],
)
def test_an_official_encoder_is_never_run(keys, message):
    with pytest.raises(UserError, match=f"pretrained: .*{message}"):
        load_config(settings={"pretrained": keys})


def test_the_2023_keys_at_their_defaults_make_no_other_conf():
    keys = {"training": {"deterministic": False, "enable_progress_bar": False}, "net.use_embeddings": False}
    assert not differences(load_config(settings=keys), Config())


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("data.val_folder", "write 'synth_val_folder'"),
        ("data.val_folder_44k", "write 'synth_val_folder_44k'"),
        ("LGC", "proto_nums is per_class"),
        ("training.obj_metric_synth_type", "select_by: teacher"),
        ("training.epochs", "mean 'n_epochs'"),
        ("training.batchsize", "mean 'batch_size'"),
        ("data.unlabelled_folder", "mean 'unlabeled_folder'"),
        ("data.week_tsv", "mean 'weak_tsv'"),
        ("data.tset_dur", "mean 'test_dur'"),
        ("net.n_rnn_cells", "mean 'n_RNN_cell'"),
        ("net.n_class", "mean 'nclass'"),
        *(
            (key, "Valid here")
            for key in [
                "data.eval_tsv",
                "data.real_folder",
                "data.valid_folder",
                "data.test_dir",
                "data.synth_folder_16k",
                "data.train_folder",
                "data.unlabeled_tsv",
                "data.real_maestro_val_folder",
                "training.epoch_decay",
                "training.mixup_prob",
                "feats.n_fft",
                "training.const_min",
                "net.dropstep_recurrent",
                "net.median_filter",
                "opt.weight",
            ]
        ),
    ],
)
def test_a_hint_names_only_a_key_of_the_same_meaning(key, hint):
    with pytest.raises(UserError, match=hint):
        load_config(settings={key: "teacher_intersection"})

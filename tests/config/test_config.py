from itertools import permutations

import pytest
from support import TINY

from dcase_lgc import UserError
from dcase_lgc.config.documents import dump_yaml, parse_yaml
from dcase_lgc.config.loading import conf_layers, load_config, merge
from dcase_lgc.config.schema import Config
from dcase_lgc.hooks.registry import resolve_hooks


@pytest.fixture
def conf(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_text(text, encoding=encoding, newline="")
        return tmp_path / "mine.yaml"

    return write


def test_later_confs_win_and_hooks_merge_by_key(conf):
    config = load_config("lgc_release", conf("hooks: {prototypes: {momentum: 0.5}, mixup: null}"), "small")
    assert config.hooks["prototypes"] == {"background": True, "true_labels": True, "momentum": 0.5}
    assert config.hooks["mixup"] is None
    assert config.net.nb_filters == [16, 32, 64, 64]


def test_the_order_of_method_confs_changes_nothing():
    configs = [resolve_hooks(load_config(*confs)).as_dict() for confs in permutations(["lgc", "sct", "fixmatch"])]
    assert len({dump_yaml(config) for config in configs}) == 1


def test_a_schedule_has_one_length_and_one_warmup():
    small = load_config("gong", "small").training
    assert (small.n_steps, small.n_steps_warmup, small.n_epochs, small.n_epochs_warmup) == (None, None, 50, 12)
    assert load_config("small", "gong").training.n_steps == 36000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_mean_what_people_typed(conf, encoding):
    text = "opt:\r\n  lr: 1e-3\r\ntraining:\r\n  tuned: no\r\nnet:\r\n"
    text += "classes: [no, 007, 1, Café]\r\nhooks:\r\n  cutmix:\r\n"
    config = load_config(conf(text, encoding))
    assert (config.opt.lr, config.training.tuned, config.hooks["cutmix"]) == (0.001, False, {})
    assert config.classes == ["no", "007", "1", "Café"]


def test_written_yaml_reads_back_the_same():
    content = {"names": ["1e3", "None", "no", "007", "a: b", ""], "rate": 1e-5, "nothing": None}
    assert parse_yaml(dump_yaml(content), "") == content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {n_epoch: 3}", "mine.yaml: training.n_epoch: unknown key. Did you mean 'n_epochs'"),
        ("trainng: {}", "Did you mean 'training'"),
        ("hooks: {cutmx: {}}", "mine.yaml: hooks.cutmx: unknown hook 'cutmx'. Did you mean 'cutmix'"),
        ("hooks: {mean_techer: null}", "Did you mean 'mean_teacher'"),
        ("hooks: {cutmix: {wieght: 1}}", "mine.yaml: hooks.cutmix.wieght: unknown key. Did you mean 'weight'"),
        ("opt: {lr: fast}", "opt.lr: .*number.*'fast'"),
        ("opt: {lr: 1}\nopt: {lr: 2}", "line 2.*'opt' is given twice"),
        ("opt:\n\tlr: 1", "line 2.*not tabs"),
        ("net: {nb_filters: [8]}", "kernel_size needs one entry"),
        ("opt: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("hooks: {'os:getcwd': {}}", "unknown hook"),
        ("hooks: {prototypes: {}}", "needs hooks.cutmix"),
        ("hooks: {cmt: {}}", "replaces the mean teacher's loss"),
        ("hooks: {rct: {}}", "summed view replaces mixup"),
        ("hooks: {fixmatch: {}}\ntraining: {batch_size: [4, 4, 0]}", "needs the unlabelled split"),
        ("hooks: {tcl: {}}\ntraining: {batch_size: [0, 4, 4]}", "needs the strong split"),
    ],
)
def test_a_mistake_is_named(conf, text, message):
    with pytest.raises(UserError, match=message):
        layers = conf_layers([conf(text)])
        resolve_hooks(merge(layers), layers)


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000 + "]" * 5000,
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
        "a: &a [*a]",
        "#" * 2**21,
    ],
    ids=["deep", "aliases", "endless", "large"],
)
def test_a_conf_past_a_limit_is_refused(conf, text):
    with pytest.raises(UserError, match="limit"):
        load_config(conf(text))


def test_set_and_an_unknown_conf():
    assert load_config(TINY, settings=["training.batch_size=[1, 2, 3]"]).training.batch_size == (1, 2, 3)
    with pytest.raises(UserError, match="KEY=VALUE"):
        load_config(settings=["opt.lr"])
    with pytest.raises(UserError, match="Did you mean 'fixmatch'"):
        load_config("confs/fixmach.yaml")


def test_the_official_conf_is_our_defaults_with_paths_from_its_recipe(checkout):
    official = load_config(checkout / "recipes/dcase2022_task4_baseline/confs/default.yaml")
    assert official.data.weak_tsv == checkout.resolve() / "data/dcase/dataset/metadata/train/weak.tsv"
    ignored = {
        "data": set(Config().data.model_dump()) - {"fs", "net_subsample", "audio_max_len"},
        "training": {"backend", "fit_schedule"},  # it states a length
        "scaler": {"savepath"},
    }
    assert official.model_dump(exclude=ignored) == Config().model_dump(exclude=ignored)

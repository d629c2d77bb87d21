"""The product's training, under a real Trainer, equals the reference's: every logged figure, gradient and state.

The two run side by side. After each comparison the reference takes over the product's numbers, so rounding can't build
up, and the tolerances stay tight. tests/plant_faults.py shows that these cases catch faults.
"""

import copy
import zlib
from collections import Counter
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from reference_step import DEFAULTS, Clip, Reference, Scores
from support import TINY, table_of

from dcase_lgc.config.loading import conf_layers, load_config, merge, root_layer, setting_layers
from dcase_lgc.hooks.registry import BUILT_IN, resolve_hooks
from dcase_lgc.hosts import open_host
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import fit


class Product:
    """The adapter: all that this file knows of the product's insides."""

    def __init__(self, confs, settings, data):
        layers = [*conf_layers([*confs, TINY]), root_layer(data), *setting_layers(settings)]
        plan = Plan.make(resolve_hooks(merge(layers)), open_host(None))
        self.task, _ = plan.assemble()
        self.conf, self.steps_per_epoch = plan.config.as_dict(), self.task.loader.steps_per_epoch
        self.spare_network = copy.deepcopy(self.task.networks["student"])

    def train(self, callback):
        fit(self.task, Cluster(), [callback])

    def end_epoch(self):
        """In a full run the callback that validates and saves does this."""
        self.task.progress.epoch += 1

    def tensors(self):
        """The live weights and buffers."""
        found = {role: network.state_dict(keep_vars=True) for role, network in self.task.networks.items()}
        if "prototypes" in self.task.methods:
            held = self.task.methods["prototypes"].state_dict(keep_vars=True)
            for owner in ("projector", "teacher_projector"):
                found[owner] = {name: held.pop(f"{owner}.0.{name}") for name in ("weight", "bias")}
            found["pool"] = held
        return found

    def head(self, role):
        tensors = self.tensors()[role]
        return tensors["dense.weight"], tensors["dense.bias"]

    def figures(self):
        return {name: float(value) for name, value in self.task.step.logged.items()}

    def clips(self, batch):
        return [
            Clip(part, batch.mel[i].clone(), batch.frame_labels[i].clone(), batch.clip_labels[i].clone())
            for part in ("strong", "weak", "unlabelled")
            for i in range(len(batch))[getattr(batch, part)]
        ]

    def training_set(self):
        return map(self.clips, self.task.loader.every_clip())

    def scale(self, mels):
        return list(self.task.frontend.kinds["mel"](torch.stack(mels)))

    def scores(self, tensors, inputs, training):
        """Frame scores and clip scores of the network with these weights and buffers."""
        return torch.func.functional_call(self.spare_network.train(training), tensors, torch.stack(inputs))[:2]

    def generators(self, purpose, number):
        keys = [self.conf["training"]["seed"], {"step": 1, "epoch": 2}[purpose], number, 0]
        return lambda name: np.random.default_rng([*keys, zlib.crc32(name.encode())])


class FixedDropout:
    """Drops the same places in every clip and pass, so that the order of the passes doesn't matter."""

    def __call__(self, x, p=0.5, training=True, inplace=False):
        kept = torch.rand(x.shape[1:], generator=torch.Generator().manual_seed(0)) >= p
        self.before, self.after = x, x * kept / (1 - p) if training else x
        return self.after


class SideBySide(pl.Callback):
    def __init__(self, product, methods, clips_per_class):
        self.product, self.dropout, self.epoch = product, FixedDropout(), 0
        self.reference = Reference(
            product.conf, methods, self.network, product.scale, clips_per_class, product.steps_per_epoch
        )

    def network(self, tensors, inputs, training):
        frames, tags = self.product.scores(tensors, inputs, training)
        # The network's last dropout is the one in front of its head.
        return [Scores(*clip) for clip in zip(frames, tags, self.dropout.after, self.dropout.before, strict=True)]

    @torch.no_grad()
    def redraw_heads(self):
        """Give the models firm and different opinions. The first class is unknown until the phase has begun."""
        generator = torch.Generator().manual_seed(self.epoch)
        for role in sorted({"student", "teacher"} & self.product.tensors().keys()):
            weight, bias = self.product.head(role)
            weight.normal_(0, 1.5, generator=generator)
            bias.copy_(torch.linspace(-4, 4, len(bias))[torch.randperm(len(bias), generator=generator)])
            if role == "teacher" and self.reference.epochs == LONG:
                bias[0] = -12 if self.epoch <= LONG // 2 else 3

    def take_over(self):
        self.reference.state = {
            owner: {name: tensor.detach().clone().requires_grad_(tensor.requires_grad) for name, tensor in held.items()}
            for owner, held in self.product.tensors().items()
        }

    def compare_state(self):
        self.compare("state", self.product.tensors(), self.reference.state, rtol=1e-5, atol=2e-6)
        self.take_over()

    def compare(self, what, found, expected, **tolerances):
        where = f"{what}, epoch {self.epoch}, step {self.reference.step}"
        assert found.keys() == expected.keys(), f"{where}: {found.keys() ^ expected.keys()}"
        torch.testing.assert_close(found, expected, msg=lambda text: f"{where}: {text}", **tolerances)

    def on_train_epoch_start(self, *_):
        self.redraw_heads()
        self.take_over()
        self.reference.start_epoch(
            self.epoch, self.product.training_set(), self.product.generators("epoch", self.epoch)
        )

    def on_train_batch_start(self, trainer, task, batch, index):
        self.compare_state()
        generators = self.product.generators("step", self.reference.step)
        self.figures, self.gradients = self.reference.forward(self.product.clips(batch), generators)

    def on_after_backward(self, *_):
        self.compare("figures", self.product.figures(), self.figures, rtol=1e-4, atol=1e-7, check_dtype=False)
        found = {
            (owner, name): tensor.grad.clone()
            for owner, held in self.product.tensors().items()
            for name, tensor in held.items()
            if tensor.grad is not None
        }
        largest = max(float(gradient.abs().max()) for gradient in self.gradients.values())
        self.compare("gradients", found, self.gradients, rtol=1e-4, atol=5e-5 * largest)
        # Adam gives a gradient that is pure rounding a full step, so both must step by the very same one.
        self.reference.update(found)

    def on_train_batch_end(self, *_):
        self.compare_state()

    def on_train_epoch_end(self, *_):
        self.epoch += 1
        self.product.end_epoch()


SHORT, LONG = 2, 5  # epochs of two steps
SETTINGS = {
    "training.batch_size": [3, 4, 5],
    "training.batch_size_val": 8,
    "training.n_steps": None,
    "training.n_steps_warmup": 3,
    "training.ema_factor": 0.7,
    "training.tuned": False,
    "opt.lr": 0.02,
    "feats.n_mels": 32,
    "net.pooling": [[2, 4], [1, 8]],
    "net.rnn_layers": 1,
    "net.dropout": 0.25,
}


class Case(NamedTuple):
    confs: str
    methods: dict | None
    """What those confs should select, with the options that differ from the defaults. None trusts the confs."""
    settings: dict = {}


def with_options(case, **options):
    """The same case with other options for some of its methods."""
    settings = {f"hooks.{name}.{key}": value for name, given in options.items() for key, value in given.items()}
    return Case(case.confs, case.methods | options, case.settings | settings)


BASELINE = {"mixup": {}, "mean_teacher": {}}
LGC = BASELINE | {"cutmix": {}, "prototypes": {}}
RELEASE = {"background": True, "true_labels": True, "momentum": 0.996}
FIXMATCH = {"mixup": {}, "fixmatch": {}}
MASKS = {"frequency_masks": 1, "widest_frequency_mask": 0.3, "time_masks": 2, "widest_time_mask": 0.1}
CASES = {
    "baseline": Case("baseline", BASELINE),
    "hard mixup": Case("baseline", BASELINE, {"training.mixup": "hard"}),
    "teacher by bce": Case("baseline", BASELINE, {"training.self_sup_loss": "bce"}),
    "no strong clips": Case("baseline", BASELINE, {"training.batch_size": [0, 4, 5]}),
    "no weak clips": Case("baseline", BASELINE, {"training.batch_size": [3, 0, 5]}),
    "supervised": Case("supervised", {"mixup": {}}),
    "lgc": Case("lgc", LGC),
    "lgc_release": Case("lgc_release", LGC | {"prototypes": RELEASE}, {"training.median_window": 7}),
    "no_lc": Case("ablations/no_lc", LGC | {"cutmix": {"weight": 0}}),
    "no_gc": Case("ablations/no_gc", BASELINE | {"cutmix": {}}),
    "no_sas": Case("ablations/no_sas", LGC | {"prototypes": {"selective": False}}),
    "no_mp": Case("ablations/no_mp", LGC | {"prototypes": {"per_class": 1}}),
    "fixmatch": Case("fixmatch", FIXMATCH),
    "cmt": Case("cmt", {"mixup": {}, "cmt": {}}),
    "rct": Case("rct", {"mean_teacher": {}, "rct": {}}),
    **{
        name: Case(name, BASELINE | {name: {}})
        for name in ("class_weights", "ict", "sct", "tcl", "mpr", "filteraug", "specaug", "time_shift")
    },
    "fixmatch+specaug": Case("fixmatch specaug", FIXMATCH | {"specaug": {}}),
    "fixmatch+filteraug": Case("fixmatch filteraug", FIXMATCH | {"filteraug": {}}),
    "lgc+sct": Case("lgc sct class_weights", LGC | {"sct": {}, "class_weights": {}}),
    "lgc+rct": Case(
        "lgc rct filteraug", {name: {} for name in ("mean_teacher", "cutmix", "prototypes", "rct", "filteraug")}
    ),
    "best": Case("best", None),
    "gong": Case("gong", None),
}
CASES |= {
    "fixmatch on frames": with_options(CASES["fixmatch"], fixmatch={"frames": True, "weight": 3, "masks": MASKS}),
    "few anchors": with_options(CASES["lgc"], prototypes={"fewest_anchors": 0.5}),
    "one-sided cmt": with_options(CASES["cmt"], cmt={"two_sided": False, "soft_on_labelled": False, "window": 5}),
    "table of weights": with_options(CASES["class_weights"], class_weights={"table": {"Hiss": 5}}),
    "step filteraug": with_options(CASES["filteraug"], filteraug={"kind": "step"}),
    "time masks": with_options(CASES["specaug"], specaug=MASKS),
}


def labelled_clips_per_class(data):
    strong, weak = (pd.read_csv(table_of(data, split), sep="\t").dropna() for split in ("synth", "weak"))
    clips = [*strong.groupby("filename")["event_label"].agg(list), *weak["event_labels"].str.split(",")]
    return Counter(name for names in clips for name in set(names))


def train_side_by_side(name, data):
    """Raises an AssertionError at the first difference, and otherwise returns the reference."""
    confs, methods, settings = CASES[name]
    if methods is None:
        methods = {hook: given for hook, given in load_config(*confs.split(), TINY).hooks.items() if given is not None}
    epochs = LONG if {"prototypes", "rct"} & methods.keys() else SHORT
    product = Product(confs.split(), SETTINGS | {"training.n_epochs": epochs} | settings, data)
    both = SideBySide(product, methods, labelled_clips_per_class(data))
    with patch("torch.nn.functional.dropout", both.dropout):
        product.train(both)
    return both.reference


@pytest.mark.parametrize("name", CASES)
def test_training_equals_the_reference(name, data):
    reference = train_side_by_side(name, data)
    assert reference.step == reference.steps
    one_way = {question: answers for question, answers in reference.outcomes.items() if len(answers) < 2}
    assert not one_way, "the case is too tame to prove these branches"


def test_every_hook_has_a_reference_and_a_case():
    assert {hook for case in CASES.values() for hook in case.methods or {}} == DEFAULTS.keys() == BUILT_IN.keys()

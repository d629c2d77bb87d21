"""The whole training step, written slowly from the papers and docs/methods.md. It imports nothing of the product.

The network and the scaling of its input are given. Random numbers are drawn in the order that the hooks draw them.
"""

import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans2

MASKS = {"frequency_masks": 2, "widest_frequency_mask": 0.125, "time_masks": 0, "widest_time_mask": 0.02}
DEFAULTS = {
    "class_weights": {"table": {}, "power": 0.5},
    "cmt": {"two_sided": True, "soft_on_labelled": True, "window": 7},
    "cutmix": {"weight": 1, "shortest": 0.2, "longest": 0.5},
    "filteraug": {"kind": "linear"},
    "fixmatch": {"weight": 1, "upper": 0.7, "lower": 0.05, "frames": False, "shift_seconds": 1.44, "masks": {}},
    "ict": {"alpha": 2},
    "mean_teacher": {},
    "mixup": {"probability": 0.5, "alpha": 0.2},
    "mpr": {"weight": 0.05, "growth": 1.25},
    "prototypes": {"weight": 0.1, "temperature": 0.1, "per_class": 3, "momentum": 0.99, "confident": 0.9, "doubt": 0.5}
    | {"start": 0.5, "selective": True, "background": False, "true_labels": False},
    "rct": {},
    "sct": {"most_frames": 32, "most_bands": 4},
    "specaug": MASKS,
    "tcl": {"weight": 0.05},
    "time_shift": {"deviation_seconds": 1.44},
}


class Clip(NamedTuple):
    part: str  # strong, weak or unlabelled
    mel: torch.Tensor  # [bands, mel frames]
    labels: torch.Tensor  # [classes, frames]
    tags: torch.Tensor  # [classes]


class Scores(NamedTuple):
    frames: torch.Tensor  # [classes, frames]
    tags: torch.Tensor  # [classes]
    features: torch.Tensor  # [frames, size], after dropout
    states: torch.Tensor  # the same before dropout


def mean(values):
    return torch.stack([value.mean() for value in values]).mean()


def weighted_mean(pairs):
    total = sum(weight for _, weight in pairs)
    return sum(value * weight for value, weight in pairs) / total if total else torch.tensor(0.0)


def bce(score, target):
    return -target * score.log() - (1 - target) * (1 - score).log()


def squared(score, target):
    return (score - target) ** 2


def unit(vector):
    return vector / vector.norm(dim=-1, keepdim=True)


def members(clips, part):
    return [i for i, clip in enumerate(clips) if clip.part == part]


def draw_spans(rng, widths, length):
    """For each clip, the steps that lie in any of its stretches of these widths."""
    starts = rng.integers(0, length - widths + 1)
    return [
        sorted(
            {step for start, width in zip(starts[i], widths[i], strict=True) for step in range(start, start + width)}
        )
        for i in range(len(widths))
    ]


def equalised(mels, kind, rng):
    fewest, most, narrowest, lowest = {"linear": (3, 5, 6, -6), "step": (2, 4, 4, -4.5)}[kind]
    bins, bands = len(mels[0]), rng.integers(fewest, most + 1)
    slack = sorted(rng.integers(0, bins - bands * narrowest + 1, bands - 1))
    edges = [0, *(slack[k] + (k + 1) * narrowest for k in range(bands - 1)), bins]
    results = []
    for mel in mels:
        at_edges, gains = rng.uniform(lowest, 6, bands + 1), []
        for k in range(bands):
            width = edges[k + 1] - edges[k]
            slope = (at_edges[k + 1] - at_edges[k]) / width if kind == "linear" else 0
            gains += [float(10 ** ((at_edges[k] + slope * step) / 20)) for step in range(width)]
        results.append(mel * torch.tensor(gains)[:, None])
    return results


def masked(mels, options, rng):
    hidden = {}
    for axis, length in zip(("frequency", "time"), mels[0].shape, strict=True):
        widest = round(options[f"widest_{axis}_mask"] * length)
        hidden[axis] = draw_spans(rng, rng.integers(0, widest + 1, (len(mels), options[f"{axis}_masks"])), length)
    results = [mel.clone() for mel in mels]
    for i, mel in enumerate(mels):
        level = 10 ** mel.clamp(min=1e-5).log10().mean()
        results[i][hidden["frequency"][i]] = level
        results[i][:, hidden["time"][i]] = level
    return results


class Reference:
    """`state` maps `student`, `teacher`, `projector`, `teacher_projector` and `pool` to their named tensors."""

    def __init__(self, conf, methods, network, scale, clips_per_class, steps_per_epoch):
        """`network(tensors, inputs, training)` gives each clip's `Scores`; `methods` has the options that differ."""
        self.conf, self.network, self.scale, self.clips_per_class = conf, network, scale, clips_per_class
        self.methods = {name: DEFAULTS[name] | options for name, options in methods.items()}
        training = conf["training"]
        self.steps = training["n_steps"] or training["n_epochs"] * steps_per_epoch
        self.epochs = math.ceil(self.steps / steps_per_epoch)
        self.warmup = training["n_steps_warmup"] or training["n_epochs_warmup"] * steps_per_epoch
        self.subsample, self.hop = conf["data"]["net_subsample"], conf["feats"]["hop_length"] / conf["data"]["fs"]
        self.state, self.step, self.moments, self.in_prototype_phase = {}, 0, {}, False
        self.outcomes = defaultdict(set)

    def note(self, question, answer):
        """Record which way a condition went, so that a test can demand to have seen both."""
        self.outcomes[question] |= set(torch.as_tensor(answer).flatten().tolist())
        return answer

    # Passes

    def run(self, role, inputs, main=False, training=True):
        """Only the main pass keeps what it does to the batch-norm statistics. The teacher gets no gradient."""
        tensors = self.state[role] if main else {name: value.clone() for name, value in self.state[role].items()}
        with torch.set_grad_enabled(role == "student"):
            return self.network(tensors, inputs, training)

    def inputs(self, clips):
        """FilterAugment and SpecAugment are drawn anew for each model and pass."""
        mels = [clip.mel for clip in clips]
        if "filteraug" in self.methods:
            mels = equalised(mels, self.methods["filteraug"]["kind"], self.rng("filteraug"))
        if "specaug" in self.methods:
            mels = masked(mels, self.methods["specaug"], self.rng("specaug"))
        return self.scale(mels)

    def delayed(self, clip, frames):
        covered = clip.labels.shape[1] * self.subsample
        mel = torch.cat([clip.mel[:, :covered].roll(frames * self.subsample, 1), clip.mel[:, covered:]], 1)
        return clip._replace(mel=mel, labels=clip.labels.roll(frames, 1))

    def draw_delays(self, clips, seconds, rng):
        return [round(rng.normal(0, seconds / (self.hop * self.subsample))) for _ in clips]

    # The loss

    def forward(self, clips, generator):
        """The step's logged figures and its gradients. `generator(name)` is a method's fresh random generator."""
        self.step += 1
        self.rng, self.figures, methods = cache(generator), {}, self.methods
        self.r = math.exp(-5 * (1 - min(self.step / self.warmup, 1)) ** 2)
        self.rho = self.conf["training"]["const_max"] * self.r
        self.note("warming up", self.r < 1)

        if "time_shift" in methods:
            delays = self.draw_delays(clips, methods["time_shift"]["deviation_seconds"], self.rng("time_shift"))
            clips = [self.delayed(clip, delay) for clip, delay in zip(clips, delays, strict=True)]
        if "mixup" in methods:
            clips = self.mixed_up(clips, self.rng("mixup"), **methods["mixup"])
        self.clips, self.cut = clips, None
        self.views = [clips, *self.rct_views(self.rng("rct"))] if "rct" in methods else [clips]
        if "teacher" in self.state:
            self.teacher = self.run("teacher", self.inputs(clips), main=True)
        self.student_inputs = self.inputs(clips)
        self.student = self.run("student", self.student_inputs, main=True)
        self.students = [self.student] + [self.run("student", self.inputs(view)) for view in self.views[1:]]

        terms = {
            part: mean(self.supervised(part, *pair) for pair in zip(self.views, self.students, strict=True))
            for part in ("strong", "weak")
            if members(clips, part)
        }
        for name in ("cmt", "cutmix", "fixmatch", "ict", "mean_teacher", "mpr", "rct", "sct", "tcl", "prototypes"):
            if name in methods:
                terms |= {f"{name}/{term}": value for term, value in getattr(self, name)(**methods[name]).items()}
        terms["total"] = sum(terms.values())
        terms["total"].backward()
        figures = self.figures | {f"loss/{name}": value.item() for name, value in terms.items()}
        return figures, {
            (owner, name): tensor.grad
            for owner in ("student", "projector")
            for name, tensor in self.state.get(owner, {}).items()
            if tensor.grad is not None
        }

    def mixed_up(self, clips, rng, probability, alpha):
        if not self.note("mixup acts", rng.random() < probability):
            return clips
        results = list(clips)
        for part in ("strong", "weak"):
            own = members(clips, part)
            share, order = rng.beta(alpha, alpha), rng.permutation(len(own))
            for i, k in zip(own, order, strict=True):
                a, b = clips[i], clips[own[k]]
                if self.conf["training"]["mixup"] == "soft":
                    labels, tags = share * a.labels + (1 - share) * b.labels, share * a.tags + (1 - share) * b.tags
                else:
                    labels, tags = (a.labels + b.labels).clamp(max=1), (a.tags + b.tags).clamp(max=1)
                results[i] = Clip(part, share * a.mel + (1 - share) * b.mel, labels, tags)
        return results

    def class_weights(self):
        classes, options = self.conf["classes"], self.methods.get("class_weights")
        if options is None:
            return [1] * len(classes)
        if options["table"]:
            return [options["table"].get(name, 1) for name in classes]
        counts = [self.clips_per_class.get(name, min(self.clips_per_class.values())) for name in classes]
        weights = [count ** -options["power"] for count in counts]
        return [weight * len(weights) / sum(weights) for weight in weights]

    def supervised(self, part, clips, student):
        errors = [
            bce(student[i].frames, clips[i].labels) if part == "strong" else bce(student[i].tags, clips[i].tags)
            for i in members(clips, part)
        ]
        return mean(weight * error[c] for error in errors for c, weight in enumerate(self.class_weights()))

    def student_teacher_pairs(self):
        """Each clip of each view, with both models' scores."""
        teachers = [self.teacher] + [self.run("teacher", self.inputs(view)) for view in self.views[1:]]
        views = zip(self.views, self.students, teachers, strict=True)
        return [triple for view in views for triple in zip(*view, strict=True)]

    def mean_teacher(self):
        distance = {"mse": squared, "bce": bce}[self.conf["training"]["self_sup_loss"]]
        pairs = self.student_teacher_pairs()
        return {
            "frames": self.rho * mean(distance(s.frames, t.frames) for _, s, t in pairs),
            "clips": self.rho * mean(distance(s.tags, t.tags) for _, s, t in pairs),
        }

    def cmt(self, two_sided, soft_on_labelled, window):
        frames, tags, sure = [], [], 0.7 if two_sided else 0.5
        for clip, student, teacher in self.student_teacher_pairs():
            for s, w, s_t, w_t in zip(student.frames, student.tags, teacher.frames, teacher.tags, strict=True):
                if soft_on_labelled and clip.part != "unlabelled":
                    frames.append(squared(s, s_t))
                    tags.append(squared(w, w_t))
                    continue
                a = float(self.note("cmt: a class is present", w_t > sure))
                raw = [a * (score > sure) for score in s_t.tolist()]
                padded = raw[:1] * (window // 2) + raw + raw[-1:] * (window // 2)
                b = torch.tensor([sorted(padded[k : k + window])[window // 2] for k in range(len(raw))])
                self.note("cmt: the median changes a frame", b != torch.tensor(raw))
                tags.append(w_t * a * bce(w, a))
                frames.append(s_t * w_t * b * bce(s, b))
                if two_sided:
                    tags[-1] = tags[-1] + self.note("cmt: a class is absent", w_t <= 0.3) * (1 - w_t) * bce(w, 0)
                    frames[-1] = frames[-1] + ((s_t <= 0.3) & (b == 0)) * (1 - s_t) * bce(s, 0)
        return {"frames": self.rho * mean(frames), "clips": self.rho * mean(tags)}

    def fixmatch(self, weight, upper, lower, frames, shift_seconds, masks):
        rng, own = self.rng("fixmatch"), members(self.clips, "unlabelled")
        clips = [self.clips[i] for i in own]
        if {"filteraug", "specaug"} & self.methods.keys():
            weak = self.run("student", self.scale([clip.mel for clip in clips]))
        else:
            weak = [self.student[i] for i in own]
        delays = self.draw_delays(clips, shift_seconds, rng)
        mels = [self.delayed(clip, delay).mel for clip, delay in zip(clips, delays, strict=True)]
        strong = self.run("student", self.scale(masked(equalised(mels, "linear", rng), MASKS | masks, rng)))
        levels = {"clips": [(strong[i].tags, weak[i].tags) for i in range(len(own))]}
        if frames:
            levels["frames"] = [(strong[i].frames, weak[i].frames.roll(delays[i], 1)) for i in range(len(own))]
        terms = {}
        for level, pairs in levels.items():
            scores, guesses = (torch.stack(side) for side in zip(*pairs, strict=True))
            positive = self.note(f"fixmatch: positive {level}", guesses > upper)
            negative = self.note(f"fixmatch: negative {level}", guesses < lower)
            self.note(f"fixmatch: ignored {level}", ~positive & ~negative)
            self.figures[f"fixmatch/{level}_accepted_positive"] = positive.sum().item() / scores.numel()
            self.figures[f"fixmatch/{level}_accepted_negative"] = negative.sum().item() / scores.numel()
            total = bce(scores[positive], 1).sum() + bce(scores[negative], 0).sum()
            terms[level] = weight * self.r * total / scores.numel()
        return terms

    def ict(self, alpha):
        own = members(self.clips, "unlabelled")
        share = self.rng("ict").beta(alpha, alpha)
        pairs = [(i, own[k]) for i, k in zip(own, self.rng("ict").permutation(len(own)), strict=True)]
        x, t = self.student_inputs, self.teacher
        student = self.run("student", [share * x[i] + (1 - share) * x[j] for i, j in pairs])
        frames, tags = [], []
        for scores, (i, j) in zip(student, pairs, strict=True):
            frames.append(squared(scores.frames, share * t[i].frames + (1 - share) * t[j].frames))
            tags.append(squared(scores.tags, share * t[i].tags + (1 - share) * t[j].tags))
        return {"frames": self.rho * mean(frames), "clips": self.rho * mean(tags)}

    def sct(self, most_frames, most_bands):
        clips, count = self.clips, len(self.clips)
        delays = self.rng("sct").integers(-most_frames, most_frames + 1, count).tolist()
        rises = self.rng("sct").integers(-most_bands, most_bands + 1, count).tolist()
        raised = [clips[i]._replace(mel=clips[i].mel.roll(rises[i], 0)) for i in range(count)]
        delayed = [self.delayed(clips[i], delays[i]) for i in range(count)]
        on_raised, on_delayed = self.run("student", self.inputs(raised)), self.run("student", self.inputs(delayed))
        errors = [
            squared(on_delayed[i].frames, self.student[i].frames.detach().roll(delays[i], 1)) for i in range(count)
        ]
        return {
            "frequency_strong": self.supervised("strong", raised, on_raised),
            "frequency_weak": self.supervised("weak", raised, on_raised),
            "time_strong": self.supervised("strong", delayed, on_delayed),
            "time_consistency": self.rho / 2 * mean(errors),
        }

    def rct_views(self, rng):
        clips, count, self.sources = self.clips, rng.integers(2, 4), {}
        self.note("rct: three clips are summed", count == 3)
        for part in ("strong", "weak", "unlabelled"):
            own = members(clips, part)
            circle = [own[k] for k in rng.permutation(len(own))]
            for place, i in enumerate(circle):
                self.sources[i] = [circle[place - back] for back in range(count)]
        summed = []
        for i, clip in enumerate(clips):
            group = [clips[j] for j in self.sources[i]]
            mel = sum(source.mel**2 for source in group).sqrt()
            labels, tags = sum(source.labels for source in group), sum(source.tags for source in group)
            summed.append(Clip(clip.part, mel, labels.clamp(max=1), tags.clamp(max=1)))

        kind, m, self.delay = rng.choice(["delay", "silence", "pitch"]), int(rng.integers(1, 6)), 0
        for each in ("delay", "silence", "pitch"):
            self.note(f"rct: the warp is {each}", bool(kind == each))
        if kind == "delay":
            self.delay = round(m / (self.hop * self.subsample))
            return summed, [self.delayed(clip, self.delay) for clip in clips]
        if kind == "pitch":
            cents = rng.choice([-50, 50]) * m
            return summed, [clip._replace(mel=self.pitched(clip.mel, cents)) for clip in clips]
        silent = draw_spans(rng, np.full((len(clips), 5 * m), round(0.1 / self.hop)), clips[0].mel.shape[1])
        warped = [clip._replace(mel=clip.mel.clone()) for clip in clips]
        for clip, steps in zip(warped, silent, strict=True):
            clip.mel[:, steps] = clip.mel.min()
        return summed, warped

    def pitched(self, mel, cents):
        """Each band takes the level that lay that many cents below its centre."""
        low, high = (2595 * math.log10(1 + self.conf["feats"][key] / 700) for key in ("f_min", "f_max"))
        centres = 700 * (10 ** (np.linspace(low, high, len(mel) + 2)[1:-1] / 2595) - 1)
        columns = [np.interp(centres * 2 ** (-cents / 1200), centres, column) for column in mel.T.numpy()]
        return torch.tensor(np.array(columns).T, dtype=torch.float32)

    def rct(self):
        original, summed, warped = self.students
        terms = {"frames": 0, "clips": 0}
        for level, field in (("frames", "frames"), ("clips", "tags")):
            for part, weight in (("strong", 1 / 4), ("weak", 1 / 4), ("unlabelled", 1 / 2)):
                warp_errors, sum_errors = [], []
                for i in members(self.clips, part):
                    own = original[i].frames.roll(self.delay, 1) if level == "frames" else original[i].tags
                    warp_errors.append(squared(getattr(warped[i], field), own))
                    sources = torch.stack([getattr(original[j], field) for j in self.sources[i]])
                    present = self.note(f"rct: present {level}", (sources > 0.95).any(0))
                    absent = self.note(f"rct: absent {level}", (sources < 0.05).all(0))
                    scores = getattr(summed[i], field)
                    sum_errors.append(present * squared(scores, 1) + absent * squared(scores, 0))
                terms[level] += self.rho * weight * (mean(warp_errors) + mean(sum_errors)) / 2
        return terms

    def neighbours(self):
        """Each pair of neighbouring frames of strong clips. Mixed labels can change by less than 1."""
        for i in members(self.clips, "strong"):
            states, labels = self.student[i].states, self.clips[i].labels.T.tolist()
            lengths, directions = states.norm(dim=1), unit(states)
            cosines, relative_lengths = (directions[1:] * directions[:-1]).sum(1), lengths[1:] / lengths.mean()
            for k, (cosine, length) in enumerate(zip(cosines, relative_lengths, strict=True)):
                change = max(abs(before - after) for before, after in zip(labels[k], labels[k + 1], strict=True))
                self.note("labels change", change > 0)
                yield cosine, length, change

    def tcl(self, weight):
        pairs = list(self.neighbours())
        together = weighted_mean([(1 - cosine, 1 - change) for cosine, _, change in pairs])
        apart = weighted_mean([(cosine.clamp(min=0), change) for cosine, _, change in pairs])
        return {"neighbours": weight * self.r * (together + apart)}

    def mpr(self, weight, growth):
        short = weighted_mean([((growth - length).clamp(min=0), change) for _, length, change in self.neighbours()])
        return {"length": weight * self.r * short, "angle": self.tcl(weight)["neighbours"]}

    # LGC

    def cut_and_mixed(self):
        """For each frame of each mixed clip, the clip that it came from; and the student's scores on the mixtures."""
        if self.cut is None:
            clips, rng, options = self.clips, self.rng("cutmix"), self.methods["cutmix"]
            frames = clips[0].labels.shape[1]
            widths = [[round(frames * rng.uniform(options["shortest"], options["longest"]))] for _ in clips]
            spans, partners = draw_spans(rng, np.array(widths), frames), rng.permutation(len(clips))
            origins = [[partners[i] if k in spans[i] else i for k in range(frames)] for i in range(len(clips))]
            mixed = []
            for clip, origin in zip(clips, origins, strict=True):
                steps = range(clip.mel.shape[1])
                columns = [clips[origin[min(step // self.subsample, frames - 1)]].mel[:, step] for step in steps]
                mixed.append(clip._replace(mel=torch.stack(columns, 1)))
            self.cut = list(zip(origins, self.run("student", self.inputs(mixed)), strict=True))
        return self.cut

    def cutmix(self, weight, **_):
        """Equation 3."""
        if weight == 0:
            return {}
        errors = [
            squared(student.frames, torch.stack([self.teacher[j].frames[:, k] for k, j in enumerate(origin)], 1))
            for origin, student in self.cut_and_mixed()
        ]
        return {"frames": weight * self.rho * mean(errors)}

    def project(self, owner, features):
        linear = features @ self.state[owner]["weight"].T + self.state[owner]["bias"]
        return unit(torch.where(linear > 0, linear, 0.2 * linear))

    def probabilities(self, frames):
        """`[classes, frames]` as a list for each frame, with the background class if there is one."""
        rows = frames.T.tolist()
        return [[*row, 1 - max(row)] for row in rows] if self.methods["prototypes"]["background"] else rows

    def prototypes(self, weight, temperature, confident, doubt, selective, fewest_anchors=0, **_):
        """Equation 6, on the anchors."""
        if not self.note("the prototype phase has begun", self.in_prototype_phase):
            return {}
        pool, losses, frames = self.state["pool"], [], 0
        ready = [c for c, is_ready in enumerate(pool["ready"]) if is_ready]
        teacher = [self.probabilities(scores.frames) for scores in self.teacher]
        for origin, scores in self.cut_and_mixed():
            student, projected = self.probabilities(scores.frames), self.project("projector", scores.features)
            for k, j in enumerate(origin):
                frames += 1
                sure = [c for c in ready if teacher[j][k][c] > confident]
                if not sure:
                    continue
                if selective and self.note("a sure frame is strongly labelled", self.clips[j].part == "strong"):
                    continue
                if selective and not self.note("the student doubts", any(student[k][c] < doubt for c in sure)):
                    continue
                self.note("an anchor has several classes", len(sure) > 1)
                odds = ((pool["prototypes"] @ projected[k]).amax(1) / temperature).exp()
                losses.append(-(odds[sure] / odds[ready].sum()).log().mean())
        self.figures |= {"prototypes/anchor_share": len(losses) / frames, "prototypes/classes_ready": len(ready)}
        count = max(len(losses), fewest_anchors * frames)
        return {"contrast": weight * (sum(losses) / count if losses else 0 * projected.sum())}

    def high_quality_features(self, clips, teacher):
        """The paper's Q: for each class, the teacher's projections of the frames that surely hold it."""
        options, found = self.methods["prototypes"], defaultdict(list)
        for clip, scores in zip(clips, teacher, strict=True):
            evidence = clip.labels if options["true_labels"] and clip.part == "strong" else scores.frames
            projected = self.project("teacher_projector", scores.features)
            for k, row in enumerate(self.probabilities(evidence)):
                for c, probability in enumerate(row):
                    if probability > options["confident"]:
                        found[c].append(projected[k])
        return found

    @torch.no_grad()
    def start_epoch(self, epoch, batches, generator):
        """K-means as the phase begins. A class that lacked frames tries again after an epoch that showed enough."""
        if "prototypes" not in self.methods:
            return
        options, pool, rng = self.methods["prototypes"], self.state["pool"], generator("prototypes")
        count, was_in_phase = options["per_class"], self.in_prototype_phase
        self.in_prototype_phase = epoch >= math.floor(options["start"] * self.epochs)
        lacking = [c for c, is_ready in enumerate(pool["ready"]) if not is_ready]
        drawn = {c: [] for c in lacking if not was_in_phase or pool["frames_seen"][c] >= count}
        pool["frames_seen"].zero_()
        if not self.in_prototype_phase or not drawn:
            return
        for clips in batches:
            teacher = self.run("teacher", self.scale([clip.mel for clip in clips]), training=False)
            found = self.high_quality_features(clips, teacher)
            for c in drawn:
                drawn[c] += [(rng.random(), feature.tolist()) for feature in found[c]]
        for c, frames in drawn.items():
            if len(frames) >= count:
                if not options["true_labels"]:
                    self.note("a class joins late", was_in_phase)
                centres, _ = kmeans2([feature for _, feature in sorted(frames)], count, 30, minit="++", rng=rng)
                pool["prototypes"][c], pool["ready"][c] = unit(torch.tensor(centres)), True

    def move_prototypes(self):
        """Equations 4 and 5."""
        pool, beta = self.state["pool"], self.methods["prototypes"]["momentum"]
        for c, features in self.high_quality_features(self.clips, self.teacher).items():
            pool["frames_seen"][c] += len(features)
            if pool["ready"][c]:
                old = pool["prototypes"][c].clone()
                nearest = [int((old @ feature).argmax()) for feature in features]
                for j in set(nearest):
                    centroid = torch.stack([v for v, n in zip(features, nearest, strict=True) if n == j]).mean(0)
                    pool["prototypes"][c, j] = unit(beta * old[j] + (1 - beta) * centroid)

    # The updates

    @torch.no_grad()
    def update(self, gradients):
        """The prototypes move, then the averages, and last the student."""
        if self.in_prototype_phase:
            self.move_prototypes()
        kept = min(1 - 1 / (self.step + 1), self.conf["training"]["ema_factor"])
        for average, source in (("teacher", "student"), ("teacher_projector", "projector")):
            for name, tensor in self.state.get(average, {}).items():
                if self.state[source][name].requires_grad:
                    tensor.copy_(kept * tensor + (1 - kept) * self.state[source][name])

        opt = self.conf["opt"]
        rate = opt["lr"] * self.r
        if opt["schedule"] == "cosine":
            rate *= (1 + math.cos(math.pi * max(0, self.step - 1 - self.warmup) / (self.steps - self.warmup))) / 2
        elif self.step == 1:
            rate = 1e-3
        for (owner, name), gradient in gradients.items():
            weight = self.state[owner][name]
            if opt["name"] == "adamw":
                weight *= 1 - rate * opt["weight_decay"]
            count, first, second = self.moments.get((owner, name), (0, 0, 0))
            count, first, second = count + 1, 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            weight -= rate * first / (1 - 0.9**count) / ((second / (1 - 0.999**count)).sqrt() + 1e-8)
            self.moments[owner, name] = count, first, second

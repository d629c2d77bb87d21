"""Plant faults in the methods, one at a time, and see the reference catch each: python tests/plant_faults.py [WORD ...]

Words pick the faults whose file or case holds one of them. No file is changed: a forked child imports the faulty text.
"""

import multiprocessing
import os
import sys
import tempfile
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path

TESTS = Path(__file__).resolve().parent
PACKAGE = TESTS.parent / "dcase_lgc"

# For each file: the old text, the new text, and the case of tests/hooks/test_reference.py that must fail.
# fmt: off
FAULTS = {
    "hooks/methods/prototypes.py": [
        ("cut(step.main.teacher.frames)", "cut(step.main.student.frames)", "lgc"),
        ("cut(step.main.teacher.frames)", "step.main.teacher.frames", "lgc"),
        ("self._rows(view.student.frames)", "self._rows(step.main.student.frames)", "lgc"),
        ("view.batch.known_frames", "step.batch.known_frames", "lgc"),
        ("torch.where(batch.known_frames,", "torch.where(batch.known_clips[..., None],", "lgc_release"),
        ("view.student.features, teacher=False", "step.main.student.features, teacher=False", "no_sas"),
        ("view.student.features, teacher=False", "view.student.states, teacher=False", "lgc"),
        ("view.student.features, teacher=False", "view.student.features.detach(), teacher=False", "no_lc"),
        ("view.student.features, teacher=False", "view.student.features, teacher=True", "lgc"),
        ("teacher = step.main.teacher\n", "teacher = step.main.student\n", "lgc"),
        ("teacher=True), self._feeds(step.batch", "teacher=False), self._feeds(step.batch", "lgc"),
        ("self._feeds(step.batch, teacher.frames)", "self._feeds(step.batch, step.main.student.frames)", "no_mp"),
        ("self._attracted.clear()", "pass", "lgc"),
        ('epoch.survey("teacher")', 'epoch.survey("student")', "lgc"),
        ("epoch.index >= first", "epoch.index > first", "lgc"),
        ("(self.frames_seen >= self.options.per_class) | ", "", "lgc"),
        (" > options.confident) & self.ready", " > options.confident)", "lgc"),
        ("options.weight * loss", "options.weight * step.consistency_weight * loss", "lgc"),
        ("if self.options.true_labels:", "if False:", "lgc_release"),
        ("1 - rows.amax(1, keepdim=True)", "1 - rows.mean(1, keepdim=True)", "lgc_release"),
        ("self.options.momentum))", "0.99))", "lgc_release"),
    ],
    "hooks/methods/fixmatch.py": [
        ("step.main.student.part(step.batch.unlabelled)", "step.main.student.part(slice(len(clips)))", "fixmatch"),
        ('if step.main.inputs("student") is not step.main.unchanged:', "if False:", "fixmatch+specaug"),
        ('if step.main.inputs("student") is not step.main.unchanged:', "if True:", "fixmatch"),
        ("clips.scaled())", "clips.scaled(), update_statistics=True)", "fixmatch+filteraug"),
        ('step.run("student", augmented.scaled())', "step.view(augmented).student", "fixmatch+specaug"),
        ("augmented.scaled()", "clips.scaled()", "fixmatch"),
        ("weak_view.clips.detach()", "strong_view.clips.detach()", "fixmatch"),
        ("roll(weak_view.frames.detach(), shifts)", "weak_view.frames.detach()", "fixmatch on frames"),
        ("options.masks, self.rng", "Masks(), self.rng", "fixmatch on frames"),
        ("options.weight * step.ramp", "options.weight * step.consistency_weight", "fixmatch"),
        ("(positives + negatives)).mean()", "positives).mean()", "fixmatch"),
    ],
    "hooks/methods/cutmix.py": [
        ("step.main.teacher.frames", "step.main.student.frames.detach()", "no_gc"),
        ("cut(teacher))", "teacher)", "no_gc"),
        ("step.consistency_weight", "step.ramp", "no_gc"),
    ],
    "hooks/methods/class_weights.py": [
        ("weights / weights.mean()", "weights / weights.sum()", "class_weights"),
        ("from_table if options.table else from_data", "from_data", "table of weights"),
    ],
    "hooks/methods/cmt.py": [
        ("make_targets(teacher.frames, teacher.clips", "make_targets(teacher.frames, student.clips.detach()", "cmt"),
        ("view.batch.unlabelled.start", "view.batch.weak.start", "cmt"),
        ("present[..., None] & (frames > 0.5)", "frames > 0.5", "one-sided cmt"),
    ],
    "hooks/methods/filteraug.py": [
        ("self.options.kind, self.rng)", 'self.options.kind, self.rng) if role == "student" else batch', "filteraug"),
        ("/ 20))", "/ 10))", "step filteraug"),
    ],
    "hooks/methods/ict.py": [
        ("step.main.teacher.part", "step.main.student.part", "ict"),
        ("mix(teacher.clips, partners, own_share)", "teacher.clips", "ict"),
    ],
    "hooks/methods/mean_teacher.py": [
        ("view.teacher.clips", "view.teacher.frames.amax(2)", "baseline"),
        ("step.mean_over_views(self._distances)", "self._distances(step.main)", "rct"),
    ],
    "hooks/methods/mixup.py": [
        ("(batch.strong, batch.weak)", "(batch.strong, batch.weak, batch.unlabelled)", "baseline"),
        ('rule == "hard"', "False", "hard mixup"),
    ],
    "hooks/batch.py": [
        ("else mix(labels, partners, own_shares)", "else labels", "baseline"),
        ("labels.maximum(labels[partners])", "labels", "hard mixup"),
        ("labels[sources].amax(0)", "labels", "rct"),
        ("roll(x, shifts) if x.ndim == 3 else x", "x", "time_shift"),
        ("cut(x) if x.ndim == 3", "x if x.ndim == 3", "lgc"),
        ("clips < self.weak.stop", "clips < self.strong.stop", "supervised"),
    ],
    "features/mel.py": [
        ("centres / 2 **", "centres * 2 **", "rct"),
        ("times[:, :, None] | bands", "times[:, :, None] & bands", "time masks"),
        ("sources.square().sum(0).sqrt()", "sources.sum(0)", "rct"),
        (" - shifts[:, None]", " + shifts[:, None]", "sct"),
    ],
    "hooks/methods/mpr.py": [
        ("student.states", "student.features", "mpr"),
        ("relative[:, 1:]", "relative[:, :-1]", "mpr"),
    ],
    "hooks/methods/rct.py": [
        ("roll(original.frames, views.delays)", "original.frames", "rct"),
        ("roll(original.frames, views.delays)", "roll(original.frames.detach(), views.delays)", "rct"),
        ("(0.25, 0.25, 0.5)", "(0.25, 0.5, 0.25)", "rct"),
        ("5 * strength", "strength", "rct"),
    ],
    "hooks/methods/sct.py": [
        ("student.frames.detach()", "student.frames", "sct"),
        ("step.main.student.frames.detach()", "step.main.teacher.frames", "sct"),
        ("step.consistency_weight / 2", "step.consistency_weight", "sct"),
    ],
    "hooks/methods/specaug.py": [
        ("self.options, self.rng)", 'self.options, self.rng) if role == "student" else batch', "specaug"),
    ],
    "hooks/methods/tcl.py": [
        ("student.states", "student.features", "tcl"),
        ("[step.batch.strong]", "[step.batch.weak][: step.batch.sizes[0]]", "tcl"),
    ],
    "hooks/methods/time_shift.py": [
        ("self.rng))\n", "self.rng)).with_mel(batch.mel)\n", "time_shift"),
        ("order = 10", "order = 25", "time_shift"),
    ],
    "hooks/step.py": [
        ("update_statistics=self.is_main", "update_statistics=True", "no_gc"),
        ("update_statistics=self.is_main", 'update_statistics=self.is_main and role == "student"', "baseline"),
        ("for terms in each]).mean()", "for terms in each]).sum()", "rct"),
        ("weights[:, None] * errors", "errors", "class_weights"),
        ("batch.clip_labels[batch.weak]", "batch.clip_labels[: batch.sizes[1]]", "supervised"),
    ],
    "training/task.py": [
        ("        self._update_teacher()\n\n    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:\n        super().optimizer_step(*args, **kwargs)\n",  # noqa: E501
         "\n    def optimizer_step(self, *args, **kwargs):\n        super().optimizer_step(*args, **kwargs)\n        self._update_teacher()\n", "baseline"),  # noqa: E501
        ("for pair in hook.averaged_pairs]", "for pair in []]", "lgc"),
        ("ramp(self.progress.step + 1)", "ramp(self.progress.step)", "baseline"),
        ("teacher_momentum(self.progress.step)", "teacher_momentum(self.progress.step + 1)", "baseline"),
        ("learning_rate(self.progress.step)", "learning_rate(self.progress.step - 1)", "supervised"),
        ('AdamW if settings.name == "adamw"', "AdamW if False", "gong"),
        ("self.progress.epoch * self.loader.batches_per_epoch + batch_idx", "batch_idx", "baseline"),
    ],
}
# fmt: on


def try_fault(path, faulty_source, case, data):
    """In a child: import the product anew, with one file's text replaced. Exits with 0 if the case fails."""
    for name in list(sys.modules):
        if name.partition(".")[0] in ("dcase_lgc", "support", "test_reference"):
            del sys.modules[name]
    get_code, faulty = SourceFileLoader.get_code, compile(faulty_source, path, "exec")
    SourceFileLoader.get_code = lambda loader, name: faulty if Path(loader.path) == path else get_code(loader, name)
    tests = import_module("test_reference")
    try:
        tests.train_side_by_side(case, data)
    except AssertionError as error:
        print(f"    {str(error).splitlines()[0][:100]}", flush=True)
    else:
        sys.exit(2)


def main(words, folder):
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "DCASE_LGC_CACHE": str(folder / "cache")}
    sys.path[:0] = [str(TESTS.parent), str(TESTS / "hooks")]
    chosen = [
        (file, *fault)
        for file, faults in FAULTS.items()
        for fault in faults
        if not words or any(word in file or word in fault[2] for word in words)
    ]
    data = folder / "data"
    import_module("dcase_lgc.data.demo").synthesise(data, import_module("support").TINY_SIZES, seconds=2)
    # A case that fails without a fault would seem to catch them all. This also loads the libraries, once.
    for case in dict.fromkeys(case for *_, case in chosen):
        import_module("test_reference").train_side_by_side(case, data)

    problems = []
    for file, old, new, case in chosen:
        path, title = PACKAGE / file, f"{file} [{case}]: {old!r} -> {new!r}"
        source = path.read_text() if path.exists() else ""
        if source.count(old) != 1:
            problems.append(f"The old text occurs {source.count(old)} times, not once: {title}")
            continue
        print(title, flush=True)
        child = multiprocessing.get_context("fork").Process(
            target=try_fault, args=(path, source.replace(old, new), case, data)
        )
        child.start()
        child.join()
        if child.exitcode:
            problems.append(f"{'Not caught' if child.exitcode == 2 else 'Crashed, which proves nothing'}: {title}")
    print(*problems, f"{len(chosen) - len(problems)} of {len(chosen)} faults were caught.", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))

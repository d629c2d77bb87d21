"""Each conf's step time over the baseline's, at full size and batch 48, and the prototype loss's share of LGC's."""

import statistics
from dataclasses import replace

import torch
from harness import parser_for, report, scratch, seconds_of
from stepping import make_data, time_ours

from dcase_lgc.config.loading import load_config, shipped_confs
from dcase_lgc.hooks import Step
from dcase_lgc.hooks.loss import step_loss
from dcase_lgc.networks import Output
from dcase_lgc.training.task import Task

NO_OTHER_STEP = ("baseline", "small", "no_median", "classwise_median", "boxes", "ast")


def prototype_seconds(task: Task) -> float:
    """The hook's loss, its backward pass and its update, given the networks' outputs."""

    class WithLeafOutputs(Step):
        def run(self, *args: object, **kwargs: object) -> Output:
            with torch.no_grad():
                return Output(*(tensor.clone().requires_grad_() for tensor in super().run(*args, **kwargs)))

    hook, earlier = task.methods["prototypes"], replace(task.step, batch=task.loader[0].to(task.device))
    step = WithLeafOutputs(**vars(earlier))
    step_loss(step, task.methods)

    def work() -> None:
        hook.losses(step)["contrast"].backward()
        hook.before_optimizer_step(step)

    return statistics.median(seconds_of(work) for _ in range(9))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("confs", nargs="*", default=[name for name in shipped_confs() if name not in NO_OTHER_STEP])
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    with scratch() as folder:
        data = make_data(folder / "data")
        base, _ = time_ours([], data, arguments.baseline, {}, 3, 2 * arguments.steps)
        figures = {"baseline_seconds": base}
        for conf in arguments.confs:
            settings: dict[str, object] = {"training.batch_size": [12, 12, 24]}
            has_prototypes = load_config(conf).hooks.get("prototypes") is not None
            if has_prototypes:
                settings |= {"hooks.prototypes.start": 0}
            seconds, task = time_ours([conf], data, arguments.baseline, settings, 1, arguments.steps)
            figures[conf] = seconds / base
            if conf == "lgc":
                figures["prototype_share_of_lgc"] = prototype_seconds(task.cpu()) / seconds
    report(figures, arguments.json)


if __name__ == "__main__":
    main()

"""What a pretrained encoder costs: a step with a warm cache, filling that cache, and predicting."""

import torch
from harness import parser_for, report, scratch, seconds_of
from stepping import plan_for, time_ours

import dcase_lgc
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.demo import synthesise
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts.clips import Clips

SIZES = {"synth": 24, "weak": 28, "unlabeled": 48, "synth_val": 10, "test": 10}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("encoder", nargs="?", default="whisper")
    arguments = parser.parse_args()
    host, with_encoder, figures = arguments.baseline, ["best", arguments.encoder, "small"], {}
    with scratch() as folder:
        synthesise(data := folder / "data", SIZES, seconds=10)
        plan = plan_for(with_encoder, data, host, {})
        frontend = FrontEnd(plan.config, plan.network().inputs, plan.frozen_encoder)
        encoder, audio = frontend.embeddings.encoder, torch.randn(1, plan.config.clip_samples)
        with torch.no_grad():
            encoder(audio)
            bare = seconds_of(lambda: [encoder(audio) for _ in range(SIZES["unlabeled"])])
        filling = seconds_of(lambda: Clips(plan.corpus.splits["unlabeled"], frontend, plan.host).columns)
        figures |= {"encoder_seconds_a_clip": bare / SIZES["unlabeled"], "filling_share_of_that_rate": bare / filling}

        plain = time_ours(["best", "small"], data, host, {}, 4, 12)[0]
        for name, use_cnn in [("step_with_the_cnn", True), ("step_without_it", False)]:
            figures[name] = time_ours(with_encoder, data, host, {"net.use_cnn": use_cnn}, 4, 12)[0] / plain

        settings = {"training.n_steps": 1, "training.test": False, "postprocess.filter": "median"}
        (run,) = dcase_lgc.train(*with_encoder, data=data, baseline=host, out=folder / "run", settings=settings)
        predictor, clips = dcase_lgc.Predictor(run.folder, baseline=host), data / AUDIO["unlabeled"]
        predictor.predict(next(clips.iterdir()))
        figures["predict_times_real_time"] = 10 * SIZES["unlabeled"] / seconds_of(lambda: predictor.predict(clips))
    report(figures, arguments.json)


if __name__ == "__main__":
    main()

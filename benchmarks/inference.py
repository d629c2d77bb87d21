"""Audio to scores with the full-size network: short clips against the checkout's code, then long recordings."""

from pathlib import Path

import numpy as np
import soundfile
import torch
from harness import parser_for, python, report, scratch, seconds_of
from stepping import make_data, plan_for

import dcase_lgc
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.audio import read_audio


def rate_of_peer(data: Path, baseline: str) -> float:
    from peer import build_peer, shimmed

    plan = plan_for([], data, baseline, {})
    with shimmed(plan.host), torch.no_grad():
        peer = build_peer(plan.host, plan.config, data).eval()

        def work() -> None:
            for audio, *_ in peer.test_dataloader():
                peer.detect(peer.mel_spec(audio), peer.sed_student)

        return 10 * len(peer.test_data) / min(seconds_of(work) for _ in range(2))


def rate_of_ours(run: Path, clips: Path) -> float:
    predictor = dcase_lgc.Predictor(run)
    return 10 * len(list(clips.iterdir())) / min(seconds_of(lambda: predictor.predict(clips)) for _ in range(2))


def write_recording(path: Path, clips: list[Path], count: int) -> None:
    """`count` clips end to end in 44.1 kHz stereo, as recorders make it."""
    with soundfile.SoundFile(path, "w", 44100, 2) as file:
        for index in range(count):
            file.write(np.repeat(read_audio(clips[index % len(clips)], 44100)[:, None], 2, axis=1))


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    with scratch() as folder:
        data, run, figures = make_data(folder / "data"), folder / "run", {}
        if arguments.baseline:  # first, since ours changes how the process keeps memory
            figures["peer_times_real_time_on_clips"] = rate_of_peer(data, arguments.baseline)
        dcase_lgc.train(data=data, out=run, settings={"training.n_steps": 2, "training.test": False})
        clips = sorted((data / AUDIO["test"]).iterdir())
        figures["times_real_time_on_clips"] = rate_of_ours(run, data / AUDIO["test"])
        if arguments.baseline:
            figures["speedup"] = figures["times_real_time_on_clips"] / figures["peer_times_real_time_on_clips"]
        for minutes in (5, 60):
            write_recording(folder / "long.wav", clips, 6 * minutes)
            process = python("-m", "dcase_lgc", "predict", run, "--audio", folder / "long.wav")
            figures |= {
                f"{minutes}_minutes_times_real_time": 60 * minutes / process.seconds,
                f"{minutes}_minutes_gigabytes": process.gigabytes,
            }
    report(figures, arguments.json)


if __name__ == "__main__":
    main()

"""Writing a system as one ONNX file, from samples to frame scores."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import soxr
import torch
from onnxscript import optimizer
from torch.export import ExportedProgram

from dcase_lgc import __version__
from dcase_lgc.config.loading import Settings, conf_layers, find_conf, setting_layers
from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import Samples
from dcase_lgc.destinations import OutputFile, is_stream
from dcase_lgc.errors import RunError, UserError
from dcase_lgc.evaluation.scores import Scores, average, on_frame_grid
from dcase_lgc.files import PathLike
from dcase_lgc.hosts import open_host
from dcase_lgc.inference import exported
from dcase_lgc.inference.portable import Portable
from dcase_lgc.inference.system import System, checkpoint_paths

TOLERANCE = 1e-4
_OPSET, _IR_VERSION = 18, 8
_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the graph
# One window at a time stays in the processor's cache, and keeps memory flat for any number of clips.
_FOR_EACH_CLIP = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
detector (float[clips, samples] audio) => (float[clips, {frames}, {classes}] scores)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] back = {{-1}}, int64[1] last_but_one = {{-2}},
 int64[1] size = {{{size}}}, int64 window = {{{window}}}>
{{
    sizes = Shape <start = 1> (audio)
    excess = Greater (sizes, window)
    fault = Cast <to = 7> (excess)
    [audio_is_longer_than_window_seconds] length = Gather (sizes, fault)
    reversed = Slice (audio, last_but_one, zero, one, back)
    period = Concat <axis = 1> (audio, reversed)
    period_size = Shape <start = 1> (period)
    periods = Div (size, period_size)
    enough = Add (periods, one)
    repeats = Concat <axis = 0> (one, enough)
    repeated = Tile (period, repeats)
    mirrored = Slice (repeated, zero, size, one)
    scores = Scan <num_scan_inputs = 1, body = body () => () {{}}> (mirrored)
}}
"""


def export(
    *models: PathLike,
    out: PathLike,
    baseline: PathLike | None = None,
    confs: Sequence[PathLike] = (),
    settings: Settings = (),
    overwrite: bool = False,
) -> float:
    """Write a run, a checkpoint or an ensemble as an ONNX file, which is kept only if it gives their scores.

    It takes `audio` as `[clips, samples]`, up to a window long, and gives raw `scores` as `[clips, frames, classes]`.
    Returns the largest difference in score that the check found.

    >>> export("runs/lgc", out="lgc.onnx")
    >>> Predictor("lgc.onnx").predict("kitchen.wav").events
    """
    if not exported.is_exported(Path(out)) and not is_stream(Path(out)):
        raise UserError(f"--out {out}: the name must end in {exported.SUFFIX}.")
    if done := [model for model in models if exported.is_exported(Path(model))]:
        raise UserError(f"{done[0]} is exported already. Name a run or a checkpoint.")
    inputs = [*(path for model in models for path in checkpoint_paths(model)), *map(find_conf, confs)]
    destination = OutputFile(Path(out), overwrite, inputs).check()
    host = open_host(baseline)
    system = System(models, host, conf_layers(confs) + setting_layers(settings))
    _require_one_graph(system)
    metadata = exported.describe(system)
    body = _trace(Portable([member.plain_detector(host) for member in system.members]), system)
    content = _serialised(_for_each_clip(body, system.config), metadata)
    with destination.writing() as path:
        path.write_bytes(content)
        difference = _largest_difference(exported.ExportedSystem(path), system)
        if not difference <= TOLERANCE:
            raise RunError(
                f"{out} was not written: its scores differ from the model's by {difference:.1e}, past {TOLERANCE:.0e}."
            )
    return difference


def _require_one_graph(system: System) -> None:
    system.require_own_inputs()
    windows = {(member.config.data.fs, member.config.window_samples): member.path for member in system.members}
    if len(windows) > 1:
        each = ", ".join(f"{path} takes {size / rate:g} s at {rate} Hz" for (rate, size), path in windows.items())
        raise UserError(f"One file has one kind of window, but {each}. Export them apart.")
    stored = [(member.checkpoint.encoder, member.checkpoint.networks["student"]) for member in system.members]
    if sum(tensor.nbytes for parts in stored for weights in parts for tensor in weights.values()) > _MOST_BYTES:
        raise UserError("The weights pass the 2 GB that one ONNX file can hold. Export fewer or smaller models.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own workings. Whether its result is right is checked afterwards."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)


def _trace(portable: Portable, system: System) -> onnx.ModelProto:
    size = max(member.config.clip_samples for member in system.members)
    example = (torch.zeros(size), torch.tensor([size]))
    try:
        with _quietly(), torch.no_grad():
            traced = _with_float_bounds(torch.export.export(portable, example, strict=False))
            # Its own optimiser takes 1e-8 for 0, which would have the scaling divide silence by zero.
            program = torch.onnx.export(traced, opset_version=_OPSET, dynamo=True, optimize=False, verbose=False)
            assert program
            optimizer.fold_constants(program.model, onnx_shape_inference=True)
            optimizer.remove_unused_nodes(program.model)
    except Exception as error:  # it runs the user's own code, on tensors that hold no values
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(
            f"{system.members[0].path}: PyTorch can't export its network or inputs ({cause:.300}). Your own must be "
            "tensor operations, with no branch on the data."
        ) from error
    return program.model_proto


def _with_float_bounds(traced: ExportedProgram) -> ExportedProgram:
    """The exporter fails on bounds of mixed types, as in the official head's `clamp(1e-7, 1)`."""
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if node.meta["val"].is_floating_point():
            node.args = tuple(float(given) if isinstance(given, int) else given for given in node.args)
    return traced


def _for_each_clip(window: onnx.ModelProto, config: Config) -> onnx.ModelProto:
    """Mirror short clips as `FrontEnd.windows` does, refuse long ones, and run `window` on each."""
    body = onnx.compose.add_prefix_graph(window.graph, "window/", inplace=True)
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")  # stack traces, with the paths of this machine
    mirrored, length = body.input
    body.node.insert(0, onnx.helper.make_node("Identity", ["length"], [length.name]))
    body.input.remove(length)
    model = onnx.parser.parse_model(
        _FOR_EACH_CLIP.format(
            ir_version=_IR_VERSION,
            opset=_OPSET,
            frames=config.window_samples // config.frame_samples,
            classes=len(config.classes),
            size=mirrored.type.tensor_type.shape.dim[0].dim_value,
            window=config.window_samples,
        )
    )
    onnx.helper.get_node_attr_value(model.graph.node[-1], "body").CopyFrom(body)
    model.producer_name, model.producer_version = "dcase-lgc", __version__
    return model


def _serialised(model: onnx.ModelProto, metadata: dict[str, str]) -> bytes:
    """Fields are written in their order, so the checksum's entry comes last."""
    onnx.helper.set_model_props(model, metadata | {exported.CHECKSUM_KEY: "0" * exported.CHECKSUM_DIGITS})
    content = model.SerializeToString()
    return content[: -exported.CHECKSUM_DIGITS] + exported.checksum(content)


def trial_windows(config: Config) -> list[Samples]:
    """Tones and bursts over noise: as they are, with a silence, with no treble, and cut short. Then only silence."""
    size, rng = config.window_samples, np.random.default_rng(0)
    place = np.arange(size) / size
    tone = np.sin(2 * np.pi * 0.05 * size * (place + place**2)) * (place % 0.4 < 0.15)
    audio = (0.1 * tone + rng.standard_normal(size) * np.where(place % 0.3 < 0.05, 0.1, 0.01)).astype(np.float32)
    narrow = soxr.resample(soxr.resample(audio, 2, 1), 1, 2)[:size] + 1e-4 * rng.standard_normal(size, np.float32)
    return [audio, audio * (abs(place - 0.5) > 0.2), narrow, audio[: size // 3], 0 * audio]


def _largest_difference(file: exported.ExportedSystem, system: System) -> float:
    windows, each = trial_windows(system.config), []
    for scorer in system.scorers():
        config = scorer.config
        clips = (
            on_frame_grid(values, config.frame_seconds, config.data.audio_max_len) for values in scorer.score(windows)
        )
        each.append(Scores(config.classes, {str(index): clip for index, clip in enumerate(clips)}))
    return float(np.abs(file.score(windows) - [values for _, values in average(each).clips.values()]).max())

"""The one audio reader: FFmpeg's decoders through PyAV, as mono at the rate asked for."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import ArrayLike, NDArray

from dcase_lgc.console import progress_bar, say
from dcase_lgc.data.headers import Header, is_wav, read_header
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import plain

_VIDEO_SUFFIXES = (".mp4", ".webm", ".m4v", ".mov", ".mkv", ".avi", ".3gp")
SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".au", ".caf", ".w64", ".rf64"),
    *(".m4a", ".m4b", ".mka", ".aac", ".wma", ".amr"),
    *_VIDEO_SUFFIXES,
)
BLOCK_FRAMES = 2**18
# Each packet costs a call, but opening a file costs by the size of its first.
_WAV_PACKET_BYTES = 2**13, 2**18
_WAV_PACKETS = 64
MOST_CHANNELS = 64
OPTIONS = {
    # Only formats that hold their own samples: a playlist or a script could name other files, or the network.
    "format_whitelist": "wav,w64,aiff,au,caf,flac,ogg,mp3,aac,ac3,eac3,amr,wv,ape,asf,mov,matroska,avi,mpeg,mpegts,flv,"
    "nistsphere,voc,ircam",
    "protocol_whitelist": "file",
    # Or FFmpeg searches a whole WAV clip for a compressed stream in disguise.
    "max_probe_packets": "1",
}
# A lossy codec's stated length may count its run-in and padding.
_CODEC_SLACK_FRAMES = 4096
# Devices that record video drop a little of the sound to keep in step.
_VIDEO_SLACK_SHARE = 0.02

Samples = NDArray[np.float32]


class Block(NamedTuple):
    samples: Samples  # [frames, channels]
    rate: int

    def mono(self) -> Samples:
        """Channel by channel: many times as fast as `mean`, and rounded alike wherever a block is cut."""
        first, *others = self.samples.T
        return sum(others, first) * np.float32(1 / self.samples.shape[1]) if others else first

    def split(self) -> Iterator[Block]:
        return (Block(self.samples[i : i + BLOCK_FRAMES], self.rate) for i in range(0, len(self.samples), BLOCK_FRAMES))


class Resampler:
    """Mono audio as it comes. Where it is cut makes no difference."""

    def __init__(self, own_rate: int, rate: int) -> None:
        self.stream = soxr.ResampleStream(own_rate, rate, 1) if own_rate != rate else None

    def feed(self, mono: Samples) -> Samples:
        return self.stream.resample_chunk(np.ascontiguousarray(mono)) if self.stream else mono

    def finish(self) -> Samples:
        nothing = np.zeros(0, np.float32)
        return self.stream.resample_chunk(nothing, last=True) if self.stream else nothing


@dataclass(frozen=True, slots=True, weakref_slot=True)
class AudioFile:
    path: Path
    rate: int
    frames: int
    channels: int
    size: int
    modified: int
    start: float = 0
    is_excerpt: bool = False
    """If so, it stands for only `frames` of the recording, from `start` seconds on."""

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def samples_at(self, rate: int) -> int:
        return round(self.frames * rate / self.rate)

    def excerpt(self, start: float, end: float) -> AudioFile:
        """The part between these times, which count from its own start."""
        frames = min(self.frames, round(end * self.rate)) - round(start * self.rate)
        return replace(self, start=self.start + start, frames=frames, is_excerpt=True)

    def stream(self, rate: int) -> Iterator[Samples]:
        """Its mono samples at `rate`, block by block."""
        return Playhead(self.path, rate).read(self) if self.is_excerpt else stream_audio(self.path, rate)


class Playhead:
    """Reads excerpts of one recording in their order, so that all of them cost one pass of the decoder."""

    def __init__(self, path: Path, rate: int) -> None:
        self.path, self.rate, self.blocks = path, rate, stream_audio(path, rate)
        self.held, self.held_from = np.zeros(0, np.float32), 0

    def read(self, file: AudioFile) -> Iterator[Samples]:
        """Exactly `file.samples_at(rate)` samples: zeros make up what a resampler rounds away."""
        place = max(self.held_from, round(file.start * self.rate))
        end = place + file.samples_at(self.rate)
        while place < end:
            if len(piece := self.held[place - self.held_from : end - self.held_from]):
                place += len(piece)
                yield piece
            else:
                self.held_from += len(self.held)
                self.held = next(self.blocks, np.zeros(BLOCK_FRAMES, np.float32))


def clip_id(filename: str) -> str:
    """A clip's name without its audio suffix: what joins tables, audio files and score files."""
    name = plain(filename).replace("\\", "/").removeprefix("./").strip()
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name


def find_audio(folder: Path) -> list[str]:
    """The recordings at or below `folder`, as sorted relative names.

    Passed over are hidden files, pipes, Scaper's isolated sources, and videos that have no sound or whose sound lies
    beside them under the same name.
    """
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        found = [name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
        sounds = {os.path.splitext(name)[0] for name in found if not name.lower().endswith(_VIDEO_SUFFIXES)}
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = [name for name in visible if not _is_scaper_sources(here / name, sounds)]
        prefix = "" if here == folder else here.relative_to(folder).as_posix() + "/"
        names += [prefix + name for name in found if _is_recording(here / name, sounds)]
    return sorted(names)


def _is_scaper_sources(folder: Path, soundscapes: set[str]) -> bool:
    """Scaper keeps the parts of `x.wav` in `x_events/`, as `background0_*.wav`, `foreground0_*.wav` and so on."""
    if not folder.name.endswith("_events") or folder.name.removesuffix("_events") not in soundscapes:
        return False
    return all(re.match(r"\.|(back|fore)ground\d+[_.]", path.name) for path in folder.iterdir())


def _is_recording(path: Path, sounds: set[str]) -> bool:
    if path.is_fifo():
        return False
    if not path.name.lower().endswith(_VIDEO_SUFFIXES):
        return True
    with suppress(UserError), _opened(path) as container:  # a damaged one is named when it is read
        if container.streams.video and (path.stem in sounds or not container.streams.audio):
            say(f"Left out: {path}, a video {'beside its own sound' if container.streams.audio else 'without sound'}.")
            return False
    return True


@contextmanager
def _opened(path: Path, **options: str) -> Iterator[InputContainer]:
    if not path.is_file():
        raise UserError(f"{path}: no such audio file.")
    try:
        # The prefix keeps a name with a colon from being taken for an address.
        with av.open(f"file:{path}", container_options=OPTIONS | options) as container:
            yield container
    except av.FFmpegError as error:
        cause = f"not readable as audio ({error.strerror})" if path.stat().st_size else "empty"
        raise UserError(f"{path}: {cause}. Replace or remove it.") from None


def first_stream(name: object, container: InputContainer) -> tuple[AudioStream, av.Packet, Iterator[av.Packet]]:
    """The first audio stream, its first packet, and the others."""
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        raise UserError(f"{name}: has no audio stream that can be decoded. Replace or remove it.")
    stream = container.streams.audio[0]
    stream.codec_context.thread_count = 1  # starting threads takes longer than decoding a clip
    packets = container.demux(stream)
    first = next(packets)
    if not first.size:
        raise UserError(f"{name}: holds no samples. Replace or remove it.")
    return stream, first, packets


def _begin(path: Path, container: InputContainer) -> tuple[AudioStream, Header, Iterator[av.Packet]]:
    """The first audio stream, what is stated of its length, and its packets."""
    stream, first, packets = first_stream(path, container)
    header = read_header(path, container, stream, first.pos or 0)
    if header.is_cut:
        raise UserError(f"{path}: truncated: it ends before the size that it states. Replace or remove it.")
    return stream, header, chain([first], packets)


def _frames(path: Path, on_place: Callable[[int], object] | None = None, **options: str) -> Iterator[av.AudioFrame]:
    if is_wav(path):
        options["max_size"] = str(int(np.clip(path.stat().st_size // _WAV_PACKETS, *_WAV_PACKET_BYTES)))
    with _opened(path, **options) as container:
        stream, header, packets = _begin(path, container)
        if header.is_outgrown and is_wav(path) and "ignore_length" not in options:
            yield from _frames(path, on_place, ignore_length="1")
        elif fault := (yield from decode(container, stream, packets, header.seconds, on_place)):
            raise UserError(f"{path}: {fault}. Replace or remove it.")


def decode(
    container: InputContainer,
    stream: AudioStream,
    packets: Iterable[av.Packet],
    stated: float | None,
    on_place: Callable[[int], object] | None = None,
) -> Generator[av.AudioFrame, None, str | None]:
    """Decode as far as the stream goes. Returns the fault if it shows itself to lack a part, as of `stated` seconds."""
    seconds, place, has_failed, first, last = 0.0, 0.0, False, None, None
    for packet in packets:
        if on_place and packet.pos:
            on_place(packet.pos)
        try:
            frames = packet.decode()
        except av.FFmpegError:  # tags and junk between frames end here too, so the length decides
            has_failed = first is not None
            continue
        for last in frames:
            first, place = first or last, last.time or 0
            seconds += last.samples / last.sample_rate
            yield last
    if first is None or last is None:
        return "holds no samples"
    form = container.format.name
    if stated is None:
        return "truncated or damaged: a part can't be decoded" if has_failed and form in ("flac", "aac") else None
    slack = 0.002 + (_CODEC_SLACK_FRAMES / last.sample_rate if stream.codec_context.codec.lossy else 0)
    slack += _VIDEO_SLACK_SHARE * stated if container.streams.video and form not in ("flac", "mp3", "ogg") else 0
    # Only FLAC's closing frame is shorter than the others, and each frame states its own place.
    is_closed = form == "flac" and last.samples < first.samples and place < seconds and not has_failed
    if seconds < stated - slack and not is_closed:
        return f"truncated or damaged, with {seconds:.2f} of {stated:.2f} s"
    return None


def file_blocks(path: Path, on_place: Callable[[int], object] | None = None) -> Iterator[Block]:
    """`BLOCK_FRAMES` at a time. `on_place` is told each byte that the decoder reaches."""
    return in_blocks(path, _frames(path, on_place), BLOCK_FRAMES)


def in_blocks(name: object, frames: Iterable[av.AudioFrame], size: int) -> Iterator[Block]:
    queue, converters = av.AudioFifo(), {}
    for frame in frames:
        frame.pts = None  # or the queue refuses a gap in the timestamps
        try:
            queue.write(frame)
        except ValueError:  # files that were joined may change their rate or channels midway
            form = frame.format.name, frame.layout.name, frame.sample_rate
            if form not in converters:
                converters[form] = av.AudioResampler(queue.format, queue.layout, queue.sample_rate)
            for converted in converters[form].resample(frame):
                converted.pts, converted.time_base = None, frame.time_base
                queue.write(converted)
        while block := queue.read(size):
            yield _as_block(name, block)
    if block := queue.read():
        yield _as_block(name, block)


def _as_block(name: object, frame: av.AudioFrame) -> Block:
    stored = frame.to_ndarray()
    return Block(
        _as_floats(name, stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)), frame.sample_rate
    )


def _as_floats(name: object, stored: np.ndarray) -> Samples:
    """A copy, in which integers span -1 to 1."""
    if stored.dtype.kind != "f":
        samples = np.multiply(stored, 2.0 ** (1 - 8 * stored.itemsize), dtype=np.float32)
        return samples - 1 if stored.dtype.kind == "u" else samples
    if not np.isfinite(samples := stored.astype(np.float32)).all():
        raise UserError(f"{name}: holds NaN or infinite samples. Replace or remove it.")
    return samples


def array_block(name: str, array: ArrayLike, rate: float | None) -> Block:
    """A user's `[frames]` or `[frames, channels]`: floats, or integers that span their type."""
    stored = np.asarray(array)
    if rate is None or not 1000 <= rate <= 768000 or rate != int(rate):
        raise UserError(f"{name}: needs its sample rate in whole hertz, as in rate=44100 (given: {rate}).")
    if stored.dtype.kind != "f" and stored.dtype.name not in ("uint8", "int16", "int32"):
        raise UserError(f"{name}: holds {stored.dtype}. Give floats from -1 to 1, or int16, int32 or uint8.")
    if stored.ndim != 1 and not (stored.ndim == 2 and 0 < stored.shape[1] <= MOST_CHANNELS):
        raise UserError(f"{name}: has the shape {stored.shape}. Give [frames] or [frames, channels]; try `.T`.")
    return Block(_as_floats(name, stored[:, None] if stored.ndim == 1 else stored), int(rate))


def _measure(path: Path) -> tuple[int, int, int]:
    """Rate, frames and channels. Integer PCM of the stated size can hide no fault, so it alone isn't decoded."""
    if is_wav(path):
        with _opened(path, max_size="64") as container:
            stream, header, _ = _begin(path, container)
            codec = stream.codec_context
            if header.is_exact and stream.duration and codec.name.startswith(("pcm_s", "pcm_u")):
                return codec.sample_rate, stream.duration, codec.layout.nb_channels
    shapes = [(rate, *block.shape) for block, rate in file_blocks(path)]
    return shapes[0][0], sum(frames for _, frames, _ in shapes), shapes[0][2]


def probe(path: Path) -> AudioFile:
    """Check a file and describe it. A pipe is copied to a temporary file, which lasts as long as the result."""
    if path.is_fifo():
        return _probe_pipe(path)
    shape, status = _measure(path), path.stat()
    return AudioFile(path, *shape, status.st_size, status.st_mtime_ns)


def _probe_pipe(pipe: Path) -> AudioFile:
    with ExitStack() as cleanup:
        copy = cleanup.enter_context(tempfile.NamedTemporaryFile(suffix=pipe.suffix))
        with pipe.open("rb") as source:
            shutil.copyfileobj(source, copy)
        copy.flush()
        try:
            file = probe(Path(copy.name))
        except UserError as error:
            raise UserError(str(error).replace(copy.name, str(pipe))) from None
        weakref.finalize(file, cleanup.pop_all().close)
        return file


def probe_all(paths: Mapping[str, Path], problems: Problems, title: str = "Checking audio") -> dict[str, AudioFile]:
    """The files that can be read. The others are named in `problems`."""
    files = {}
    with progress_bar(title, len(paths)) as advance:
        for name, path in paths.items():
            with problems.gather():
                files[name] = probe(path)
            advance()
    return files


def stream_audio(path: Path, rate: int) -> Iterator[Samples]:
    """Yield a recording block by block, so that memory doesn't grow with its length."""
    resampler = None
    for block in file_blocks(path):
        resampler = resampler or Resampler(block.rate, rate)
        yield resampler.feed(block.mono())
    if resampler and len(rest := resampler.finish()):
        yield rest


def read_channels(path: Path) -> tuple[Samples, int]:
    """A whole recording as `[frames, channels]`, and its own rate."""
    blocks, rates = zip(*file_blocks(path), strict=True)
    return np.ascontiguousarray(np.concatenate(blocks)), rates[0]


def read_audio(path: Path, rate: int) -> Samples:
    """A whole recording as mono at `rate`."""
    return np.concatenate(list(stream_audio(path, rate)))


def pad_to(audio: Samples, length: int) -> Samples:
    """`audio`, followed by zeros if it is shorter than `length`."""
    return np.pad(audio, (0, length - len(audio))) if len(audio) < length else audio

"""The one audio reader: FFmpeg's decoders through PyAV, as mono at the rate asked for."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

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
_WAV_PACKET_BYTES = 2**13
_OPTIONS = {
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

    def excerpt(self, start: float, end: float) -> "AudioFile":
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
        with av.open(f"file:{path}", container_options=_OPTIONS | options) as container:
            yield container
    except av.FFmpegError as error:
        cause = f"not readable as audio ({error.strerror})" if path.stat().st_size else "empty"
        raise UserError(f"{path}: {cause}. Replace or remove it.") from None


def _begin(path: Path, container: InputContainer) -> tuple[AudioStream, Header, Iterator[av.Packet]]:
    """The first audio stream, what is stated of its length, and its packets."""
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        raise UserError(f"{path}: has no audio stream that can be decoded. Replace or remove it.")
    stream = container.streams.audio[0]
    stream.codec_context.thread_count = 1  # starting threads takes longer than decoding a clip
    packets = container.demux(stream)
    first = next(packets)
    if not first.size:
        raise UserError(f"{path}: holds no samples. Replace or remove it.")
    header = read_header(path, container, stream, first.pos or 0)
    if header.is_cut:
        raise UserError(f"{path}: truncated: it ends before the size that it states. Replace or remove it.")
    return stream, header, chain([first], packets)


def _frames(path: Path, **options: str) -> Iterator[av.AudioFrame]:
    """Decode as far as the stream goes, and then refuse a file that shows itself to lack a part."""
    if is_wav(path):
        options["max_size"] = str(_WAV_PACKET_BYTES)
    with _opened(path, **options) as container:
        stream, header, packets = _begin(path, container)
        if header.is_outgrown and is_wav(path) and "ignore_length" not in options:
            yield from _frames(path, ignore_length="1")
            return
        seconds, place, has_failed, first, last = 0.0, 0.0, False, None, None
        for packet in packets:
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
            raise UserError(f"{path}: holds no samples. Replace or remove it.")
        form, stated = container.format.name, header.seconds
        if stated is None:
            if has_failed and form in ("flac", "aac"):
                raise UserError(f"{path}: truncated or damaged: a part can't be decoded. Replace or remove it.")
            return
        slack = 0.002 + (_CODEC_SLACK_FRAMES / last.sample_rate if stream.codec_context.codec.lossy else 0)
        slack += _VIDEO_SLACK_SHARE * stated if container.streams.video and form not in ("flac", "mp3", "ogg") else 0
        # Only FLAC's closing frame is shorter than the others, and each frame states its own place.
        is_closed = form == "flac" and last.samples < first.samples and place < seconds and not has_failed
        if seconds < stated - slack and not is_closed:
            cause = f"truncated or damaged, with {seconds:.2f} of {stated:.2f} s"
            raise UserError(f"{path}: {cause}. Replace or remove it.")


def _blocks(path: Path) -> Iterator[tuple[Samples, int]]:
    """`[frames, channels]` and their rate, `BLOCK_FRAMES` at a time."""
    queue, converters = av.AudioFifo(), {}
    for frame in _frames(path):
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
        while block := queue.read(BLOCK_FRAMES):
            yield _as_floats(path, block), block.sample_rate
    if block := queue.read():
        yield _as_floats(path, block), block.sample_rate


def _as_floats(path: Path, block: av.AudioFrame) -> Samples:
    stored = block.to_ndarray()
    stored = stored.T if block.format.is_planar else stored.reshape(block.samples, -1)
    samples = np.empty(stored.shape, np.float32)
    if block.format.is_planar:
        for channel in range(stored.shape[1]):  # several times as fast as one transposing copy
            samples[:, channel] = stored[:, channel]
    else:
        samples[:] = stored
    if stored.dtype.kind != "f":
        samples *= 2.0 ** (1 - block.format.bits)
        return samples - 1 if stored.dtype.kind == "u" else samples
    if not np.isfinite(samples).all():
        raise UserError(f"{path}: holds NaN or infinite samples. Replace or remove it.")
    return samples


def _measure(path: Path) -> tuple[int, int, int]:
    """Rate, frames and channels. Integer PCM of the stated size can hide no fault, so it alone isn't decoded."""
    if is_wav(path):
        with _opened(path, max_size="64") as container:
            stream, header, _ = _begin(path, container)
            codec = stream.codec_context
            if header.is_exact and stream.duration and codec.name.startswith(("pcm_s", "pcm_u")):
                return codec.sample_rate, stream.duration, codec.layout.nb_channels
    shapes = [(rate, *block.shape) for block, rate in _blocks(path)]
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
    for block, own_rate in _blocks(path):
        channels = block.shape[1]
        mono = block[:, 0] if channels == 1 else block @ np.full(channels, 1 / channels, np.float32)
        if own_rate != rate:
            resampler = resampler or soxr.ResampleStream(own_rate, rate, 1)
            mono = resampler.resample_chunk(mono)
        yield mono
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_channels(path: Path) -> tuple[Samples, int]:
    """A whole recording as `[frames, channels]`, and its own rate."""
    blocks, rates = zip(*_blocks(path), strict=True)
    return np.concatenate(blocks), rates[0]


def read_audio(path: Path, rate: int) -> Samples:
    """A whole recording as mono at `rate`."""
    return np.concatenate(list(stream_audio(path, rate)))


def pad_to(audio: Samples, length: int) -> Samples:
    """`audio`, followed by zeros if it is shorter than `length`."""
    return np.pad(audio, (0, length - len(audio))) if len(audio) < length else audio

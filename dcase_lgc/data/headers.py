"""What an audio file states about its own length, to set against what it holds."""

import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from av.audio.stream import AudioStream
from av.container import InputContainer

# For these, FFmpeg puts a length of its own in place of one that doesn't fit. By the file's first bytes: where the
# samples' size is kept (back from the first sample, if negative), its type, and what else it counts.
_SIZE_FIELDS = {
    b"RIFF": (-4, "<I", 0),
    b"RIFX": (-4, ">I", 0),
    b"RF64": (28, "<Q", 0),
    b"BW64": (28, "<Q", 0),
    b"riff": (-8, "<Q", 24),
    b"caff": (-12, ">Q", 4),
}
# Raw streams, for which FFmpeg guesses a length from the file's size where none is stated.
_RAW_FORMATS = ("mp3", "aac", "ac3", "eac3", "amr")
LONGEST_OGG_PAGE = 65307
_LONGEST_PADDING = 1024


@dataclass(frozen=True)
class Header:
    seconds: float | None = None
    """The stated length, where only decoding can tell whether it is all there."""
    is_cut: bool = False
    is_exact: bool = False
    """The samples' stated size fits the file."""
    is_outgrown: bool = False
    """Samples go on past their stated size, as when a recorder stops before it has updated its header."""


def is_wav(path: Path) -> bool:
    """By the file's first bytes, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] == b"WAVE"


def read_header(path: Path, container: InputContainer, stream: AudioStream, start: int) -> Header:
    """Describe the file of `stream`, whose first packet lies at byte `start`."""
    form, seconds = container.format.name, _stated_seconds(container, stream)
    implied_bytes = round((seconds or 0) * (stream.codec_context.bit_rate or 0) / 8)
    with path.open("rb") as file:
        size, magic = os.fstat(file.fileno()).st_size, file.read(4)
        if form == "ogg":
            return Header(seconds, is_cut=ends_within_a_page(file, size))
        if form in _RAW_FORMATS:
            return Header(seconds if start + implied_bytes > size + 1 else None)
        if magic in _SIZE_FIELDS and form != "avi":
            place, kind, extra = _SIZE_FIELDS[magic]
            outer_size = file.read(4)
            file.seek(max(0, start + place) if place < 0 else place)
            stated_bytes = struct.unpack(kind, file.read(struct.calcsize(kind)))[0] - extra
        elif form in ("aiff", "au") and stream.codec_context.name.startswith("pcm"):
            outer_size, stated_bytes = file.read(4), implied_bytes
        else:
            return Header(seconds)
        lacking = start + stated_bytes - size
        if lacking > 0:
            is_vouched_for = outer_size in (struct.pack(f"{order}I", (size - 8) % 2**32) for order in "<>")
            # Some programs count the header in with the samples.
            return Header(is_cut=lacking > start and not is_vouched_for and not _is_placeholder(stated_bytes))
        is_outgrown = -lacking > _LONGEST_PADDING and not _is_metadata(file, start + stated_bytes, size)
        return Header(is_exact=stated_bytes > 0 and not is_outgrown, is_outgrown=is_outgrown)


def wav_samples(start: bytes) -> tuple[int, int] | None:
    """From a WAV's first bytes, if they reach that far: where its samples begin, and their size, or 0 if unknown."""
    place = 12
    while start[:4] + start[8:12] == b"RIFFWAVE" and place + 8 <= len(start):
        name, size = struct.unpack_from("<4sI", start, place)
        if name == b"data":
            return place + 8, 0 if _is_placeholder(size) else size
        place += 8 + size + size % 2
    return None


def mp3_bytes(start: bytes) -> int:
    """The size that an MP3's first frame states, or 0."""
    tag = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", start, re.DOTALL)
    return int.from_bytes(tag[1], "big") if tag else 0


def piped_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    """The length that FFmpeg finds in a pipe's header, unless that is a placeholder. It looks in no WAV or MP3."""
    seconds, codec = _stated_seconds(container, stream), stream.codec_context
    return None if not seconds or _is_placeholder(round(seconds * (codec.bit_rate or 0) / 8)) else seconds


def _stated_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    unit = stream.time_base or 0
    if container.format.name != "matroska,webm":
        return float(stream.duration * unit) if stream.duration else None
    # Matroska states where a track ends: in a tag, or for the file as a whole.
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        end = 3600 * hours + 60 * minutes + seconds
    except KeyError, ValueError:
        end = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
    return end - float((stream.start_time or 0) * unit) if end else None


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe put about the largest number that fits where the size belongs."""
    return size >= 2**62 or any(abs(size - limit) <= 2**24 + 2**16 for limit in (2**31, 2**32))


def _is_metadata(file: BinaryIO, place: int, size: int) -> bool:
    """Whether a chunk, a tag or mere padding starts at `place`, or after one byte of padding."""
    file.seek(place)
    following = file.read(_LONGEST_PADDING).removeprefix(b"\0")
    name, length = following[:4], int.from_bytes(following[4:8], "little")
    is_chunk = name.isascii() and name.decode().isprintable() and length < size
    return is_chunk or name.startswith((b"ID3", b"TAG", b"APET")) or not any(following)


def ends_within_a_page(file: BinaryIO, size: int) -> bool:
    """Ogg states no length but each page's own."""
    file.seek(max(0, size - LONGEST_OGG_PAGE))
    _, mark, page = file.read().rpartition(b"OggS\0")
    if not mark:
        return False
    count = page[21] if len(page) > 21 else 0
    return len(page) < 22 + count + sum(page[22 : 22 + count])

"""Audio from a pipe, decoded as it arrives."""

import io
import os
from collections.abc import Iterator
from itertools import chain

import av

from dcase_lgc.data.audio import OPTIONS, Block, decode, first_stream, in_blocks
from dcase_lgc.data.headers import LONGEST_OGG_PAGE, ends_within_a_page, mp3_bytes, piped_seconds, wav_samples
from dcase_lgc.errors import UserError

_HEADER_BYTES, _PACKET_BYTES = 2**14, 4096
_BLOCK_FRAMES = 2048
_REMEDY = "Send WAV, FLAC, Ogg or MP3 with its header, as `arecord` and `ffmpeg -i SOURCE -f wav -` do."


class _Source:
    """It can't seek, and returns whatever has arrived. It remembers enough to tell how the pipe ended."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.unread, self.tail, self.count = descriptor, b"", b"", 0
        while len(self.unread) < _HEADER_BYTES and (arrived := os.read(descriptor, _HEADER_BYTES)):
            self.unread += arrived
        self.head = self.unread

    def read(self, size: int) -> bytes:
        arrived, self.unread = self.unread[:size] or os.read(self.descriptor, size), self.unread[size:]
        self.tail, self.count = self.tail[-LONGEST_OGG_PAGE:] + arrived, self.count + len(arrived)
        return arrived


def pipe_blocks(descriptor: int, name: str) -> Iterator[Block]:
    """A pipe that shows itself to have ended in the middle is refused, but only after all that it held."""
    faults: list[str] = []
    seconds = 0.0
    for block in in_blocks(name, _frames(_Source(descriptor), name, faults), _BLOCK_FRAMES):
        seconds += len(block.samples) / block.rate
        yield block
    if faults:
        raise UserError(
            f"{name}: ended in the middle, after {seconds:.2f} s ({faults[0]}). The events up to there are kept. "
            "Check the program that feeds it."
        )


def _frames(source: _Source, name: str, faults: list[str]) -> Iterator[av.AudioFrame]:
    if not source.unread:
        raise UserError(f"{name}: ended before any audio came. {_REMEDY}")
    wav = wav_samples(source.head)
    options = OPTIONS | ({"max_size": str(_PACKET_BYTES), "ignore_length": str(int(not wav[1]))} if wav else {})
    try:
        container = av.open(source, "r", container_options=options)
    except av.FFmpegError as error:
        raise UserError(f"{name}: not readable as audio ({error.strerror}). {_REMEDY}") from None
    with container:
        try:
            stream, first, packets = first_stream(name, container)
            stated, codec = None if wav else piped_seconds(container, stream), stream.codec_context
            fault = yield from decode(container, stream, chain([first], packets), stated)
        except av.FFmpegError as error:
            faults.append(str(error.strerror))
            return
        form, frame_bytes = container.format.name, (codec.bit_rate or 0) // 8 // codec.sample_rate
        start, size = wav or (0, mp3_bytes(source.head) if form == "mp3" else 0)
        if fault:
            faults.append(fault)
        elif source.count < size:  # some programs count the header in with the samples
            faults.append(f"{source.count:,} of {start + size:,} bytes came")
        elif form == "ogg" and ends_within_a_page(io.BytesIO(source.tail), len(source.tail)):
            faults.append("its last page is cut")
        elif wav and not size and codec.name.startswith("pcm") and (source.count - start) % frame_bytes:
            faults.append("its last sample is cut")

"""Splits a connection's bytes into HTTP/2 frames, and joins the frames of a header block."""

from collections.abc import Iterator
from typing import cast

import hpack
from hyperframe.frame import ContinuationFrame, Frame, HeadersFrame

from clustermesh.listener import limits
from clustermesh.listener.stats import Reason, RefusedError

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADER_SIZE = 9


class FrameSplitter:
    """One direction of a connection, which must start with `preface`."""

    def __init__(self, preface: bytes = b"") -> None:
        self._preface = preface
        self._unread = b""

    def split(self, data: bytes) -> Iterator[tuple[Frame, memoryview]]:
        """Yields each complete frame, with its body not yet parsed, and all of its bytes."""
        if self._preface:
            size = min(len(data), len(self._preface))
            if data[:size] != self._preface[:size]:
                raise protocol_error("the client does not speak HTTP/2")
            data, self._preface = data[size:], self._preface[size:]
        rest = memoryview(self._unread + data)
        while len(rest) >= HEADER_SIZE:
            frame, length = Frame.parse_frame_header(rest[:HEADER_SIZE])
            if length > limits.MAX_FRAME_BYTES:
                raise protocol_error(f"a frame is over {limits.MAX_FRAME_BYTES} bytes")
            end = HEADER_SIZE + length
            if len(rest) < end:
                break
            yield frame, rest[:end]
            rest = rest[end:]
        self._unread = bytes(rest)


class HeaderReader:
    """Decodes a peer's header blocks. It must see all of them, since they share a table."""

    def __init__(self) -> None:
        self.unfinished: HeadersFrame | None = None  # until its last CONTINUATION comes
        self._decoder = hpack.Decoder(limits.MAX_HEADER_BYTES)

    def add(self, frame: Frame) -> tuple[HeadersFrame, list[tuple[bytes, bytes]]] | None:
        """Returns the block's first frame and its headers, once the block is complete."""
        first = self.unfinished
        if first is None and isinstance(frame, HeadersFrame):
            first = frame
        elif first and isinstance(frame, ContinuationFrame) and frame.stream_id == first.stream_id:
            first.data += frame.data
        else:
            raise protocol_error("the frames of a header block are out of order")
        if len(first.data) > limits.MAX_HEADER_BYTES:
            raise protocol_error(f"the headers are over {limits.MAX_HEADER_BYTES} bytes")
        self.unfinished = None if "END_HEADERS" in frame.flags else first
        if self.unfinished:
            return None
        try:
            headers = self._decoder.decode(first.data, raw=True)
        except hpack.HPACKError:
            raise protocol_error("the headers are too large or cannot be decoded") from None
        return first, cast(list[tuple[bytes, bytes]], headers)


def protocol_error(message: str) -> RefusedError:
    return RefusedError(Reason.PROTOCOL_ERROR, message)

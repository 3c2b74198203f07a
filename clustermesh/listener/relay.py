"""The HTTP/2 state of one peer's connection and of its own connection to etcd. It does no I/O.

No byte from the peer is copied to etcd: each frame that etcd gets is built here from checked
values. etcd's answers are copied to the peer undecoded. A stream has the same ID on both sides.

| Frame         | From the peer                         | From etcd                     |
|---------------|---------------------------------------|-------------------------------|
| HEADERS       | replaced by ours, or refused          | copied                        |
| DATA          | parsed and encoded again, or refused  | copied                        |
| RST_STREAM    | passed on                             | copied                        |
| WINDOW_UPDATE | passed on                             | copied                        |
| SETTINGS      | only the window size is passed on     | the same                      |
| PING          | answered here                         | answered here, all but one    |
| GOAWAY        | dropped                               | copied                        |

Flow control runs from end to end, so a slow reader's answers wait in etcd and not here. When we
drop data, we give its share of the window back to the sender.
"""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass

from hyperframe.exceptions import HyperframeError
from hyperframe.frame import (
    ContinuationFrame,
    DataFrame,
    Frame,
    GoAwayFrame,
    HeadersFrame,
    PingFrame,
    PushPromiseFrame,
    RstStreamFrame,
    SettingsFrame,
    WindowUpdateFrame,
)

from clustermesh.listener import limits
from clustermesh.listener.calls import Call, Method, refusal_block
from clustermesh.listener.frames import (
    HEADER_SIZE,
    PREFACE,
    FrameSplitter,
    HeaderReader,
    protocol_error,
)
from clustermesh.listener.stats import Reason, RefusedError

_NO_ERROR, _PROTOCOL_ERROR, _REFUSED_STREAM, _CANCEL, _ENHANCE_YOUR_CALM = 0, 1, 7, 8, 11
_FIRST_WINDOW, _MAX_WINDOW = 2**16 - 1, 2**31 - 1
_NEED_A_STREAM = (DataFrame, RstStreamFrame, WindowUpdateFrame)
_WINDOW_SIZE = SettingsFrame.INITIAL_WINDOW_SIZE
# etcd sends this ping and a window update for each request, to see if requests need a larger
# window. Ours never do, and while one such ping is unanswered it sends no other.
_BANDWIDTH_PING = bytes([2, 4, 16, 16, 9, 14, 7, 7])


@dataclass
class _Window:
    """How many bytes of answers the peer has made room for."""

    size: int
    was_empty: bool = False  # at the last check, and ever since

    def grow(self, amount: int) -> None:
        self.size += amount
        self.was_empty &= self.size <= 0
        if self.size > _MAX_WINDOW:
            raise protocol_error("a flow-control window is too large")


@dataclass
class _Stream:
    call: Call
    window: _Window
    started_at: float
    held: int = 0  # bytes that the peer has sent and etcd has not got
    is_answered: bool = False


class Relay:
    """Turns the bytes from each side into those to send, in `to_peer` and `to_etcd`.

    A refused call is answered and given to `on_refusal`. A method that raises RefusedError ends
    the whole connection. `of_peer` has the relays of all of this peer's connections.
    """

    def __init__(
        self, on_refusal: Callable[[RefusedError], None], now: float, of_peer: Collection["Relay"]
    ) -> None:
        settings = {
            SettingsFrame.MAX_CONCURRENT_STREAMS: limits.MAX_STREAMS,
            SettingsFrame.MAX_HEADER_LIST_SIZE: limits.MAX_HEADER_BYTES,
        }
        self.to_peer = bytearray(SettingsFrame(settings=settings).serialize())
        self.to_etcd = bytearray(PREFACE)
        self._on_refusal = on_refusal
        self._of_peer = of_peer
        self._now = now
        self._peer_frames, self._etcd_frames = FrameSplitter(PREFACE), FrameSplitter()
        self._headers = HeaderReader()
        self._streams: dict[int, _Stream] = {}
        self._last_stream_id = 0
        self._has_settings = False
        self._window = _Window(_FIRST_WINDOW)
        self._stream_window_size = _FIRST_WINDOW
        self._unanswered_ping: bytes | None = None
        self._sent_data_since_ping = False
        self._control_frames = limits.Allowance(
            limits.CONTROL_FRAMES_PER_SECOND, limits.CONTROL_FRAMES_BURST, now
        )

    def from_peer(self, data: bytes, now: float) -> None:
        self._now = now
        try:
            for frame, raw in self._peer_frames.split(data):
                frame.parse_body(raw[HEADER_SIZE:])
                self._peer_frame(frame)
        except HyperframeError:
            raise protocol_error("a frame is invalid") from None

    def from_etcd(self, data: bytes) -> None:
        for frame, raw in self._etcd_frames.split(data):
            if frame.stream_id:
                self._answer(frame, raw)
            else:
                self._etcd_control(frame, raw)

    def check(self, now: float) -> None:
        """Raises if the peer is dead or has stopped reading. Call it every `CHECK_SECONDS`."""
        if self._unanswered_ping:
            raise RefusedError(Reason.STALLED, "the peer did not answer a ping")
        for window in (self._window, *(each.window for each in self._streams.values())):
            if window.was_empty:
                raise RefusedError(Reason.STALLED, "the peer has stopped reading its answers")
            window.was_empty = window.size <= 0
        for each in self._streams.values():
            if each.call.method is not Method.WATCH and now - each.started_at > limits.CALL_SECONDS:
                raise RefusedError(Reason.STALLED, "a call has taken too long")
        # The content is random, so that a peer can answer only after reading all that came before.
        self._unanswered_ping = secrets.token_bytes(8)
        self.to_peer += PingFrame(opaque_data=self._unanswered_ping).serialize()

    def say_goodbye(self, refusal: RefusedError) -> None:
        """Tells the peer why its connection ends."""
        code = _PROTOCOL_ERROR if refusal.reason is Reason.PROTOCOL_ERROR else _ENHANCE_YOUR_CALM
        frame = GoAwayFrame(0, self._last_stream_id, code, str(refusal).encode())
        self.to_peer += frame.serialize()

    def _peer_frame(self, frame: Frame) -> None:
        if not self._has_settings and (type(frame) is not SettingsFrame or "ACK" in frame.flags):
            raise protocol_error("the first frame is not SETTINGS")
        if self._headers.unfinished or isinstance(frame, HeadersFrame | ContinuationFrame):
            if block := self._headers.add(frame):
                self._request_headers(*block)
            else:
                self._count_control_frame()
        elif isinstance(frame, PushPromiseFrame):
            raise protocol_error("a client cannot push")
        elif frame.stream_id > self._last_stream_id and isinstance(frame, _NEED_A_STREAM):
            raise protocol_error("a frame is for a stream that the client has not opened")
        elif isinstance(frame, DataFrame):
            self._request_data(frame)
        elif isinstance(frame, WindowUpdateFrame):
            self._window_update(frame)
        elif isinstance(frame, PingFrame):
            self._ping(frame)
        else:
            self._count_control_frame()
            if isinstance(frame, RstStreamFrame):
                self._cancel(frame.stream_id)
            elif isinstance(frame, SettingsFrame) and "ACK" not in frame.flags:
                self._settings(frame)

    def _request_headers(self, frame: HeadersFrame, headers: list[tuple[bytes, bytes]]) -> None:
        stream_id, ended = frame.stream_id, "END_STREAM" in frame.flags
        if stream_id % 2 == 0:
            raise protocol_error("a client's stream must have an odd ID")
        if stream_id <= self._last_stream_id:
            if stream_id in self._streams:
                refusal = RefusedError(Reason.MALFORMED_CALL, "the request has trailers")
                self._refuse(stream_id, refusal, ended)
            else:
                self._count_control_frame()
            return
        self._last_stream_id = stream_id
        if len(self._streams) >= limits.MAX_STREAMS:
            # This code tells a client that had not yet seen our limit that it may try again.
            self.to_peer += RstStreamFrame(stream_id, _REFUSED_STREAM).serialize()
            self._on_refusal(RefusedError(Reason.TOO_MANY_STREAMS, "too many calls are open"))
            self._count_control_frame()
            return
        try:
            call = Call(headers)
            if ended:
                raise RefusedError(Reason.MALFORMED_CALL, "the request has no message")
        except RefusedError as refusal:
            self._refuse(stream_id, refusal, ended)
            return
        self._streams[stream_id] = _Stream(call, _Window(self._stream_window_size), self._now)
        self.to_etcd += HeadersFrame(
            stream_id, call.header_block, flags=["END_HEADERS"]
        ).serialize()

    def _request_data(self, frame: DataFrame) -> None:
        stream_id, ended = frame.stream_id, "END_STREAM" in frame.flags
        stream = self._streams.get(stream_id)
        if stream is None or not (frame.data or ended):
            self._count_control_frame()
        if stream is None:
            self.to_peer += _window_updates(frame.body_len, 0)
            return
        self.to_peer += _window_updates(frame.body_len - len(frame.data), 0, stream_id)  # padding
        stream.held += len(frame.data)
        try:
            messages = stream.call.receive(frame.data, end=ended)
            if stream.call.watches:
                self._check_watches()
            if stream.call.keys:
                self._check_keys()
        except RefusedError as refusal:
            self._refuse(stream_id, refusal, ended)
            return
        frames = [DataFrame(stream_id, message) for message in messages]
        if ended:
            frames = frames or [DataFrame(stream_id)]
            frames[-1].flags.add("END_STREAM")
        for each in frames:
            stream.held -= len(each.data)
            self.to_etcd += each.serialize()

    def _check_watches(self) -> None:
        if sum(each.call.watches for each in self._streams.values()) > limits.MAX_WATCHES:
            message = f"the connection has over {limits.MAX_WATCHES} watches"
            raise RefusedError(Reason.TOO_MANY_WATCHES, message)

    def _check_keys(self) -> None:
        streams = (each for relay in self._of_peer for each in relay._streams.values())
        if sum(each.call.keys for each in streams) > limits.MAX_KEYS_AT_ONCE:
            message = f"the peer's open calls ask for over {limits.MAX_KEYS_AT_ONCE} keys"
            raise RefusedError(Reason.TOO_MANY_KEYS, message)

    def _window_update(self, frame: WindowUpdateFrame) -> None:
        if stream := self._streams.get(frame.stream_id):
            stream.window.grow(frame.window_increment)
        elif frame.stream_id == 0:
            self._window.grow(frame.window_increment)
        else:
            return
        self.to_etcd += _window_updates(frame.window_increment, frame.stream_id)

    def _ping(self, frame: PingFrame) -> None:
        if "ACK" not in frame.flags:
            # gRPC pings whenever data arrives, to measure the bandwidth. That is no flood.
            if not self._sent_data_since_ping:
                self._count_control_frame()
            self._sent_data_since_ping = False
            self.to_peer += PingFrame(0, frame.opaque_data, flags=["ACK"]).serialize()
        elif frame.opaque_data == self._unanswered_ping:
            self._unanswered_ping = None
        else:
            self._count_control_frame()

    def _settings(self, frame: SettingsFrame) -> None:
        self._has_settings = True
        size = frame.settings.get(_WINDOW_SIZE, self._stream_window_size)
        if size > _MAX_WINDOW:
            raise protocol_error("a flow-control window is too large")
        for each in self._streams.values():
            each.window.grow(size - self._stream_window_size)
        self._stream_window_size = size
        # Without a header table, each of etcd's header blocks stands alone. So we can drop one,
        # or add our own. etcd's acknowledgement goes to the peer.
        settings = {SettingsFrame.HEADER_TABLE_SIZE: 0, _WINDOW_SIZE: size}
        self.to_etcd += SettingsFrame(settings=settings).serialize()

    def _count_control_frame(self) -> None:
        if self._control_frames.spend(1, self._now):
            raise RefusedError(Reason.FLOOD, "too many resets, pings, settings or refused calls")

    def _refuse(self, stream_id: int, refusal: RefusedError, ended: bool) -> None:
        stream = self._cancel(stream_id)
        block = refusal_block(refusal, is_first=not (stream and stream.is_answered))
        flags = ["END_HEADERS", "END_STREAM"]
        self.to_peer += HeadersFrame(stream_id, block, flags=flags).serialize()
        if not ended:
            self.to_peer += RstStreamFrame(stream_id, _NO_ERROR).serialize()
        self._on_refusal(refusal)
        self._count_control_frame()

    def _cancel(self, stream_id: int) -> _Stream | None:
        if stream_id not in self._streams:
            return None
        self.to_etcd += RstStreamFrame(stream_id, _CANCEL).serialize()
        return self._forget(stream_id)

    def _forget(self, stream_id: int) -> _Stream:
        stream = self._streams.pop(stream_id)
        self.to_peer += _window_updates(stream.held, 0)
        return stream

    def _answer(self, frame: Frame, raw: memoryview) -> None:
        stream_id, length = frame.stream_id, len(raw) - HEADER_SIZE
        if isinstance(frame, HeadersFrame) and "END_HEADERS" not in frame.flags:
            # A frame of ours could land within the block. etcd's headers are never this large.
            raise RefusedError(Reason.ETCD_UNAVAILABLE, "etcd's headers do not fit in a frame")
        if (stream := self._streams.get(stream_id)) is None:
            if isinstance(frame, DataFrame):
                self.to_etcd += _window_updates(length, 0)
            return
        self.to_peer += raw
        if isinstance(frame, DataFrame):
            stream.window.size -= length
            self._window.size -= length
            self._sent_data_since_ping = True
        elif isinstance(frame, HeadersFrame):
            stream.is_answered = True
        if isinstance(frame, RstStreamFrame):
            self._forget(stream_id)
        elif "END_STREAM" in frame.flags and not self._forget(stream_id).call.ended:
            self.to_peer += RstStreamFrame(stream_id, _NO_ERROR).serialize()

    def _etcd_control(self, frame: Frame, raw: memoryview) -> None:
        frame.parse_body(raw[HEADER_SIZE:])
        if isinstance(frame, PingFrame):
            if frame.opaque_data != _BANDWIDTH_PING:
                self.to_etcd += PingFrame(0, frame.opaque_data, flags=["ACK"]).serialize()
        elif isinstance(frame, SettingsFrame) and "ACK" not in frame.flags:
            self.to_etcd += SettingsFrame(flags=["ACK"]).serialize()
            if (size := frame.settings.get(_WINDOW_SIZE)) is not None:
                self.to_peer += SettingsFrame(settings={_WINDOW_SIZE: size}).serialize()
        else:
            self.to_peer += raw


def _window_updates(amount: int, *stream_ids: int) -> bytes:
    """The frames that give `amount` bytes to each window. ID 0 is the whole connection's."""
    return b"".join(WindowUpdateFrame(each, amount).serialize() for each in stream_ids if amount)

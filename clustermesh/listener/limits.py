"""What the listener allows a stranger or a peer to use. The trust page lists these limits."""

MAX_HANDSHAKES = 256
HANDSHAKE_SECONDS = 10.0
MAX_HANDSHAKE_BYTES = 32 * 1024

MAX_CONNECTIONS_PER_PEER = 32
# All of a peer's connections share this rate. One that sends more is read more slowly.
REQUEST_BYTES_PER_SECOND = 64 * 1024
REQUEST_BYTES_BURST = 256 * 1024
# etcd holds a whole answer in memory until it is read. So the calls that a peer has open may ask
# for only this many keys. Each range counts as its limit, within the next two bounds.
MAX_KEYS_AT_ONCE = 8192
FEWEST_KEYS_PER_RANGE = 64
MOST_KEYS_PER_RANGE = 4096

# The rest are for one connection.
MAX_STREAMS = 32
MAX_WATCHES = 128
MAX_FRAME_BYTES = 16 * 1024
MAX_HEADER_BYTES = 8 * 1024
MAX_MESSAGE_BYTES = 8 * 1024
MAX_RANGES_PER_TXN = 16
# Frames that ask for no data, such as resets, pings and settings, and calls that are refused.
CONTROL_FRAMES_PER_SECOND = 50
CONTROL_FRAMES_BURST = 200
# We stop reading from etcd while this much waits to be sent to the peer.
MAX_UNSENT_BYTES = 64 * 1024
# From one check to the next, a peer must answer a ping and make room for any answer that waits.
CHECK_SECONDS = 20.0
# For any call but a watch. Our own reader gives up on a page before this.
CALL_SECONDS = 150.0


class Allowance:
    """A token bucket: it holds at most `burst`, and refills by `rate` each second."""

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self._rate, self._burst = rate, burst
        self._left, self._at = burst, now

    def spend(self, amount: float, now: float) -> float:
        """Takes `amount`, and returns the seconds until any debt is paid."""
        self._left = min(self._burst, self._left + (now - self._at) * self._rate) - amount
        self._at = now
        return max(0.0, -self._left / self._rate)

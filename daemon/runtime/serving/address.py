"""Parses the HOST:PORT values of flags."""

import re
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def split_address(text: str) -> Address:
    """Parses HOST:PORT, or raises ValueError. An empty host means every IPv4 interface."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([-\w.]*)):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9890")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))

"""Sends requests from inside a Pod, and prints a JSON line for each, with the time of its start.

    python client.py HOST PORT COUNT PERIOD MODE

In the mode `http`, each has its own DNS look-up and connection. `overlapping` is the same, but does
not wait for an answer before the next request. `udp` sends datagrams from one socket, so they are
one flow. Nothing is retried. It stops early if its input closes. It is run as a script, so it
imports nothing of ours.
"""

import functools
import http.client
import json
import os
import random
import select
import socket
import sys
import threading
import time

_TIMEOUT = 5


def _resolve(host: str) -> str:
    found = socket.getaddrinfo(host, None, socket.AF_INET, socket.SOCK_STREAM)
    # The C library sorts the nearest address first, which would always be a local Pod.
    return str(random.choice(found)[4][0])


def _get(host: str, port: int) -> dict[str, str]:
    address = host
    try:
        address = _resolve(host)
        connection = http.client.HTTPConnection(address, port, timeout=_TIMEOUT)
        connection.request("GET", "/")
        with connection.getresponse() as response:
            if response.status != 200:
                return {"error": f"{address}: status {response.status}"}
            return {"body": response.read(200).decode(errors="replace")}
    except (OSError, http.client.HTTPException) as error:
        return {"error": f"{address}: {error}"}


@functools.cache
def _flow(host: str, port: int) -> socket.socket:
    address = _resolve(host)
    flow = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    flow.settimeout(_TIMEOUT)
    flow.connect((address, port))
    return flow


def _exchange(host: str, port: int) -> dict[str, str]:
    try:
        flow = _flow(host, port)
        flow.send(b"?")
        return {"body": flow.recv(200).decode(errors="replace")}
    except OSError as error:
        return {"error": f"{host}: {error}"}


def main(host: str, port: str, count: str, period: str, mode: str) -> None:
    def send() -> None:
        outcome = {"time": time.time(), **(_exchange if mode == "udp" else _get)(host, int(port))}
        # One write, so that the lines of two threads cannot mix.
        os.write(sys.stdout.fileno(), f"{json.dumps(outcome)}\n".encode())

    for _ in range(int(count)):
        if mode == "overlapping":
            threading.Thread(target=send).start()
        else:
            send()
        if select.select([sys.stdin], [], [], float(period))[0]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])

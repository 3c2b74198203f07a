"""Sends HTTP requests from inside a Pod, and prints a JSON line for each.

    python client.py HOST PORT COUNT PERIOD

Each has its own DNS look-up and connection, and is never retried. It stops early if its input
closes. It is run as a script, so it imports nothing of ours.
"""

import http.client
import json
import random
import select
import socket
import sys
import time


def request(host: str, port: int) -> dict[str, str]:
    address = host
    try:
        found = socket.getaddrinfo(host, port, socket.AF_INET, socket.SOCK_STREAM)
        # The C library sorts the nearest address first, which would always be a local Pod.
        address = str(random.choice(found)[4][0])
        connection = http.client.HTTPConnection(address, port, timeout=5)
        connection.request("GET", "/")
        with connection.getresponse() as response:
            if response.status != 200:
                return {"error": f"{address}: status {response.status}"}
            return {"body": response.read(200).decode(errors="replace")}
    except (OSError, http.client.HTTPException) as error:
        return {"error": f"{address}: {error}"}


def main(host: str, port: str, count: str, period: str) -> None:
    for _ in range(int(count)):
        print(json.dumps({"time": time.time(), **request(host, int(port))}), flush=True)
        if select.select([sys.stdin], [], [], float(period))[0]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])

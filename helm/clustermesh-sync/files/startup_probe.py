# The startup probe. Each failed probe makes a Warning Event, so this one waits until the container
# is ready. After a minute it accepts any HTTP answer, since a restart would not fix an unreachable
# apiserver.
import http.client
import os
import sys
import time

deadline = time.monotonic() + 60
while True:
    try:
        connection = http.client.HTTPConnection(os.environ["POD_IP"], 9891, timeout=10)
        connection.request("GET", "/readyz")
        if connection.getresponse().status == 200 or time.monotonic() > deadline:
            break
    except OSError as error:
        if time.monotonic() > deadline:
            sys.exit(f"port 9891 does not answer: {error}")
    time.sleep(0.25)

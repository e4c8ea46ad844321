"""This program holds some megabytes, uses some seconds of CPU, and runs for some seconds.

known_size.py MEGABYTES CPU_SECONDS SECONDS
"""

import sys
import time

megabytes, cpu_seconds, seconds = map(float, sys.argv[1:])
held = bytearray(b"x") * int(megabytes * 2**20)
end = time.monotonic() + seconds
while time.process_time() < cpu_seconds:
    sum(range(10_000))
time.sleep(max(end - time.monotonic(), 0))

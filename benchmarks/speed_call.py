"""Prints the seconds that a Python statement takes: speed_call.py SETUP STATEMENT NAMES_AS_JSON REPEATS"""

import json
import statistics
import sys
import timeit

SLOW_SECONDS = 1

if __name__ == "__main__":
    setup, statement, names, repeats = sys.argv[1:]
    # timeit turns the collector off, and a real program has it on.
    prelude = "import gc; gc.enable(); from collections import deque; from pathlib import Path"
    timer = timeit.Timer(statement, f"{prelude}\n{setup}", globals=json.loads(names))
    seconds = [timer.timeit(1)]
    if seconds[0] < SLOW_SECONDS:
        seconds += timer.repeat(int(repeats) - 1, 1)
    print(statistics.median(seconds))

"""Sends a pickled job's requests to the C++ loader from eight threads. Run it as a script."""

import json
import pickle
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

loader, model, rows, expected, count = pickle.loads(Path(sys.argv[1]).read_bytes())
session = runpy.run_path(loader)["Session"](**model)


def is_right(number):
    index = number % len(rows)
    answer = session.run("serving_default", np.array([rows[index]], object))
    return answer["labels"][0, 0].decode() == expected[index] and answer["valid"][0] == bool(
        expected[index]
    )


right, megabytes = 0, []
with ThreadPoolExecutor(8) as pool:
    for quarter in np.split(np.arange(count), 4):
        right += sum(pool.map(is_right, quarter))
        megabytes.append(int(Path("/proc/self/statm").read_text().split()[1]) / 256)
imported = sorted({"ca_keras", "keras", "tensorflow"} & set(sys.modules))
print(json.dumps({"right": int(right), "megabytes": megabytes, "imported": imported}))

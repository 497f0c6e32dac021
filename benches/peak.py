"""Run a command that prints a JSON object, and print that with the command's peak memory as `peak_bytes`.

A process starts with its parent's peak, so this parent imports little.
"""

import json
import resource
import subprocess
import sys

if __name__ == "__main__":
    report = json.loads(subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=True).stdout)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({**report, "peak_bytes": peak}))

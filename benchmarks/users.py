"""Does a sweep of users recover a job's serial time, and does `predict --users` match the sweep?

    python -m benchmarks.users

The job's tasks sleep, so that four workers behave like four cores on any machine.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SERIAL_S, PARALLEL_S, WORKERS = 0.7333, 1.0667, 4

JOB = f"""
import time
from distributed import Client

with Client() as client:
    client.submit(time.sleep, {SERIAL_S}, key="serial").result()
    keys = [("parallel", index) for index in range(16)]
    client.gather(client.map(time.sleep, [{PARALLEL_S} / 16] * 16, key=keys))
"""


def dasklimits(*args):
    command = [sys.executable, "-m", "dasklimits", *map(str, args), "--workers", str(WORKERS)]
    return json.loads(subprocess.check_output([*command, "--json"]))


def main():
    with tempfile.TemporaryDirectory() as folder:
        job, trace = Path(folder, "job.py"), Path(folder, "job.trace")
        job.write_text(JOB)
        swept = dasklimits("sweep", job, "--users", "1,4,5", "--trace", trace)
        for name, built in (("serial_s", SERIAL_S), ("parallel_s", PARALLEL_S)):
            found = swept["multi_user"][name]
            print(f"{name}: built {built:.4f}, inferred {found:.4f} ({found / built - 1:+.1%})")
        for point in swept["points"]:
            users, measured = point["users"], point["wall_s"]
            predicted = dasklimits("predict", trace, "--users", users)["predictions"][0]["wall_s"]
            print(
                f"users {users}: measured {measured:.3f} s (median of {len(point['runs_s'])}), "
                f"predicted {predicted:.3f} s ({predicted / measured - 1:+.1%})"
            )


if __name__ == "__main__":
    main()

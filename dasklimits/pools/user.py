"""One simulated user: a process that records one run of a script.

    python -m dasklimits.pools.user TRACE ADDRESS embedded|running USERS SCRIPT [ARGS]...

It writes a line to standard output when its job is about to start, and starts once a line arrives
on standard input. The script has neither stream: all that it prints goes to standard error.
"""

import os
import sys
from pathlib import Path

from dasklimits.errors import LimitsError
from dasklimits.pools import fresh_keys
from dasklimits.recorder.script import record_script


def main(trace: str, address: str, pool: str, users: str, script: str, *args: str) -> None:
    go, ready = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def wait_for_the_others() -> None:
        os.write(ready, b"\n")
        if not os.read(go, 1):
            os._exit(1)  # the sweep has gone

    fresh_keys.salt_tokens()
    if int(users) > 1:
        fresh_keys.salt_given_keys()
    try:
        done = record_script(
            Path(script),
            args,
            Path(trace),
            address,
            embedded=pool == "embedded",
            on_start=wait_for_the_others,
        )
    except LimitsError as error:
        sys.exit(str(error))
    sys.exit(done.status)


if __name__ == "__main__":
    main(*sys.argv[1:])

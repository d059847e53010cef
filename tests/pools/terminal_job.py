import signal
import subprocess
import sys


def start_as_from_a_terminal(folder, *args):
    """Run Python in a process group of its own, which `os.killpg` can interrupt as Ctrl-C does."""
    return subprocess.Popen(
        [sys.executable, *args],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

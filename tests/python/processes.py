"""Child processes that are stopped, signalled or held to limits."""

import inspect
import os
import resource
import signal
import subprocess
import sys
import time


def set_signals(ignored=()):
    """Undoes what the tests inherited: a shell starts its background jobs with SIGINT ignored."""
    for number in [signal.SIGINT, signal.SIGHUP, signal.SIGTERM]:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)


def interrupt(cli, arguments, is_time, with_signal, *, ignored=()):
    """Runs a command in short steps, so that it stands still while `is_time` looks, and signals it there."""
    command = [cli.path, *map(str, arguments), "--threads", "1", "--backend", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=lambda: set_signals(ignored)) as process:
        try:
            while True:
                os.kill(process.pid, signal.SIGSTOP)
                state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                assert state.si_code == os.CLD_STOPPED, "the job ended before it could be interrupted"
                if is_time():
                    break
                os.kill(process.pid, signal.SIGCONT)
                time.sleep(0.0005)
            os.kill(process.pid, with_signal)
            process.send_signal(signal.SIGCONT)
            return process.wait(120)
        finally:
            process.kill()


def python(code, *arguments, **options):
    command = [sys.executable, "-c", inspect.cleandoc(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fill_the_disk():
    """No file can grow past 10,000 bytes."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

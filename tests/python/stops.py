"""Stops or kills the command just before its n-th change to the disk, so that no test needs a clock."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

# A file that is written in place is synced just before it gets its name. So these calls part all states of a store.
HOOK = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void before_a_change(void) {
    static atomic_long changes;
    if (++changes == atol(getenv("STOP_AT_CHANGE"))) raise(SIGSTOP);
}

int fsync(int descriptor) {
    struct stat file;
    if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode)) before_a_change();
    return 0;
}

int syncfs(int descriptor) {
    before_a_change();
    return 0;
}

int unlink(const char *path) {
    before_a_change();
    return unlinkat(AT_FDCWD, path, 0);
}
"""


class Stops:
    def __init__(self, cli, library):
        self.cli, self.library = cli, library

    @contextmanager
    def _started(self, change, arguments, environment):
        command = [self.cli.path, *map(str, arguments), "--threads=1", "--backend=cpu"]
        environment = (environment or os.environ) | {"LD_PRELOAD": str(self.library), "STOP_AT_CHANGE": str(change)}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                yield process, state.si_code == os.CLD_STOPPED
            finally:
                process.kill()

    def kill(self, change, *arguments, env=None):
        """Whether it was killed. With fewer changes to make, it must succeed."""
        with self._started(change, arguments, env) as (process, is_stopped):
            assert is_stopped or process.wait() == 0, process.stderr.read().decode()
            return is_stopped

    def kill_when(self, is_time, prepare, *arguments):
        """At the first change before which `is_time`. Each try starts from what `prepare` makes."""
        for change in range(1, 1000):
            prepare()
            assert self.kill(change, *arguments), "the job ended before it could be killed"
            if is_time():
                return

    @contextmanager
    def pause(self, change, *arguments, status=0):
        """It stands still for the length of the block, and then runs to its end."""
        with self._started(change, arguments, None) as (process, is_stopped):
            assert is_stopped, process.stderr.read().decode()
            yield
            process.send_signal(signal.SIGCONT)
            assert process.wait(120) == status, process.stderr.read().decode()


@pytest.fixture(scope="session")
def stops(cli, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the hook is loaded by LD_PRELOAD")
    folder = tmp_path_factory.mktemp("stops")
    (folder / "hook.c").write_text(HOOK)
    subprocess.run(["cc", "-shared", "-fPIC", "hook.c", "-o", "hook.so"], cwd=folder, check=True)
    return Stops(cli, folder / "hook.so")

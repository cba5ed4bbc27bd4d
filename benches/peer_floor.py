"""The least that a scan could cost: opening each file and reading 4 KiB. In C, since Python would take most of that."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from peer_timing import Run

SOURCE = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static char **names;
static long count, threads;

static void *read_share(void *number) {
    char head[4096];
    long files = 0;
    for (long i = count * (long)number / threads; i < count * ((long)number + 1) / threads; i++) {
        int file = open(names[i], O_RDONLY);
        files += read(file, head, sizeof head) > 0;
        close(file);
    }
    return (void *)files;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    threads = atol(argv[1]);
    count = atol(argv[2]);
    names = calloc(count, sizeof *names);
    for (long i = 0; i < count; i++) {
        size_t room = 0;
        if (getdelim(&names[i], &room, 0, stdin) < 0) return 1;
    }
    pthread_t workers[threads];
    long files = 0;
    double start = now();
    for (long i = 0; i < threads; i++)
        if (pthread_create(&workers[i], NULL, read_share, (void *)i)) return 1;
    for (long i = 0; i < threads; i++) {
        void *share;
        pthread_join(workers[i], &share);
        files += (long)share;
    }
    printf("%.9f %ld\n", now() - start, files);
}
"""


def prepare(files: list[Path], threads: int, scratch: Path) -> Callable[[], Run]:
    """Compiles the program, which times itself once it has the names."""
    program, names = str(scratch / "floor"), b"".join(bytes(file) + b"\0" for file in files)
    compiler = [os.environ.get("CC", "cc"), "-O2", "-pthread", "-x", "c", "-", "-o", program]
    subprocess.run(compiler, input=SOURCE, text=True, check=True)

    def run() -> Run:
        seconds, opened = subprocess.check_output([program, str(threads), str(len(files))], input=names).split()
        return Run(float(seconds), {"objects": int(opened)})

    return run

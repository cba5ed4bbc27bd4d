"""The `chunkscan` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Python's handler only sets a flag, which nothing would look at until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Mesa's device selection layer complains on stderr where there is no display.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    return _native.main(["chunkscan", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

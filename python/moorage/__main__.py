"""`python -m moorage`, for where the folder of pip's commands is not on the PATH."""

import os
import signal
import sys
from typing import NoReturn

from ._paths import PACKAGE


def main() -> NoReturn:
    # Python ignores these, and a program that replaces it would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PACKAGE / "bin" / "moorage", ["moorage", *sys.argv[1:]])


if __name__ == "__main__":
    main()

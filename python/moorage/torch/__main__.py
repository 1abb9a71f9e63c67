"""Builds the adapter ahead of time, for an image that has no compiler when it runs."""

import argparse
import sys

from ._build import InstallError
from ._install import build

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m moorage.torch", description=__doc__)
    parser.add_argument("command", choices=["build"])
    parser.parse_args()
    try:
        print(build())
    except InstallError as failure:
        sys.exit(f"moorage: {failure}")

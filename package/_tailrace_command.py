"""The wheel's `tailrace` command. It stands outside the package, which is slow to import."""

import importlib.metadata
import os
import sys


def main() -> None:
    binary = importlib.metadata.distribution("tailrace").locate_file("tailrace/bin/tailrace")
    os.execv(str(binary), sys.argv)

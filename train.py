"""The same as `tracegen train`."""

import sys

from tracegen.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

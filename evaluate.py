"""The same as `tracegen evaluate`."""

import sys

from tracegen.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))

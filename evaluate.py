"""Score the newest run, or another: `python evaluate.py --checkpoint RUN --data_dir DIR`."""

import sys

from pairtune.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))

"""Fine-tune a model: `python train.py --data_dir DIR`. Flags override config.py."""

import sys

from pairtune import PairtuneError
from pairtune.cli import main

if __name__ == "__main__":
    try:
        from config import config
    except PairtuneError as error:
        print(f"Error: config.py: {error}", file=sys.stderr)
        sys.exit(2)
    sys.exit(main(["train", *sys.argv[1:]], config))

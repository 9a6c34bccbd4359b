"""Your own settings. `python train.py` starts from these; `--config` and flags override them.

`python train.py --help_all` lists every setting. None means "choose for me".
"""

from pairtune import Config

config = Config(
    data_dir=None,
    preset="auto",  # "base" is the classic BERT run; also "fast" and "best".
    model=None,
    epochs=None,
    batch_size=None,
    learning_rate=None,
    max_length=None,
    seed=42,
)

"""A tokenizer that pairtune saved, opened without transformers, which is slow to import."""

import json
from pathlib import Path
from typing import Any

import tokenizers


class SavedTokenizer:
    """As much of a transformers tokenizer as scoring needs. It raises if the files lack any."""

    is_fast = True

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.name_or_path = str(folder)
        self.model_input_names: list[str] = settings["model_input_names"]
        self.padding_side: str = settings["padding_side"]
        self.truncation_side: str = settings["truncation_side"]
        self.split_special_tokens: bool = settings.get("split_special_tokens", False)
        self.backend_tokenizer = backend = tokenizers.Tokenizer.from_file(
            str(folder / "tokenizer.json")
        )
        self.added_tokens_decoder = backend.get_added_tokens_decoder()
        self.unk_token_id, self.pad_token_id = (
            backend.token_to_id(token) if (token := settings.get(name)) else None
            for name in ("unk_token", "pad_token")
        )

    def __call__(self, *columns: list[str], **_: Any) -> dict[str, list[list[int]]]:
        rows = [self.backend_tokenizer.encode(*texts) for texts in zip(*columns, strict=True)]
        found = {
            "input_ids": [row.ids for row in rows],
            "special_tokens_mask": [row.special_tokens_mask for row in rows],
        }
        if "token_type_ids" in self.model_input_names:
            found["token_type_ids"] = [row.type_ids for row in rows]
        return found

    def __deepcopy__(self, _: object) -> "SavedTokenizer":
        """It is never saved again, so it may be changed; and a copy takes as long as a load."""
        return self

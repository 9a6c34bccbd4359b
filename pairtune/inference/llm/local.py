"""A chat model that runs in this process, through transformers."""

from collections import defaultdict
from os.path import commonprefix

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

from pairtune.inference.llm.description import Description
from pairtune.inference.llm.prompt import Texts, Verdict, as_plain_text, messages
from pairtune.inference.llm.remote import RowRefused
from pairtune.models.devices import Hardware
from pairtune.models.loading import quiet_transformers
from pairtune.models.out_of_memory import out_of_memory
from pairtune.utils.errors import PairtuneError
from pairtune.utils.hub import download_errors


class LocalModel:
    """It writes nothing: its verdict is how likely its reply is to be each class's name."""

    def __init__(self, llm: Description, hardware: Hardware) -> None:
        self._llm, self._device = llm, hardware.device
        with download_errors("model", llm.model), quiet_transformers():
            self._tokenizer = AutoTokenizer.from_pretrained(llm.model, trust_remote_code=False)
            if not self._tokenizer.chat_template:
                raise PairtuneError(
                    f"{llm.model} is not a chat model. Name one, such as a model whose name ends "
                    "in Instruct, or give the `url` of a server."
                )
            self._model = AutoModelForCausalLM.from_pretrained(
                llm.model, dtype=hardware.dtype, trust_remote_code=False, use_kernels=False
            ).to(self._device)
        self._longest = getattr(self._model.config, "max_position_embeddings", None)
        added = self._tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]
        self._replies = self._reply_starts()

    def ask(self, texts: Texts) -> Verdict:
        """Read one row."""
        prompt = self._prompt(tuple(as_plain_text(text, self._control_tokens) for text in texts))
        if self._longest and len(prompt) >= self._longest:
            raise RowRefused(f"{self._llm.model} reads at most {self._longest:,} tokens")
        # Most names differ in their first token, so that one pass serves all.
        passes = {start[:-1]: self._read(prompt, start[:-1]) for start in self._replies}
        logs = defaultdict(list)
        for start, name in self._replies.items():
            logs[name].append(passes[start[:-1]][range(len(start)), start].sum())
        shares = torch.stack([torch.stack(each).logsumexp(0) for each in logs.values()]).softmax(0)
        if not shares.isfinite().all():
            raise PairtuneError(f"{self._llm.model} gives no number. Try --precision fp32.")
        return dict(zip(logs, shares.tolist(), strict=True))

    def _prompt(self, texts: Texts) -> list[int]:
        def written(has_system_role: bool) -> str:
            chat = messages(self._llm, texts, has_system_role)
            return self._tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )

        try:
            text = written(has_system_role=True)
        except TemplateError:
            text = written(has_system_role=False)
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _read(self, prompt: list[int], reply: tuple[int, ...]) -> torch.Tensor:
        """(len(reply) + 1, vocabulary): the log-probabilities of each next token of the reply."""
        tokens, kept = torch.tensor([[*prompt, *reply]], device=self._device), len(reply) + 1
        try:
            with torch.inference_mode():
                logits = self._model(tokens, use_cache=False, logits_to_keep=kept).logits
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise RowRefused(f"{self._llm.model} ran out of memory") from None
        return logits[0, -kept:].float().log_softmax(-1).cpu()

    def _reply_starts(self) -> dict[tuple[int, ...], str]:
        """For each name, as written and with a capital: its tokens, until no other has them."""
        tokenizer = self._tokenizer
        whole = {
            (*tokenizer.encode(spelling, add_special_tokens=False), tokenizer.eos_token_id): name
            for name in self._llm.classes
            for spelling in (name, name[0].upper() + name[1:])
        }
        starts = {}
        for tokens, name in whole.items():
            rivals = [theirs for theirs, other in whole.items() if other != name]
            shared = max(len(commonprefix([tokens, theirs])) for theirs in rivals)
            starts[tokens[: shared + 1]] = name
        return starts

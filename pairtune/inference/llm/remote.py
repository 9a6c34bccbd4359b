"""An LLM behind a server: OpenAI's chat completions, or System One."""

import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from pairtune.inference.llm.description import Description
from pairtune.inference.llm.prompt import (
    Texts,
    Verdict,
    as_plain_text,
    messages,
    named_class,
    sound_or_bare,
    with_probabilities,
    without_thoughts,
)
from pairtune.utils.errors import PairtuneError, require

_TIMEOUT_SECONDS = 300
_THINKING_TOKENS = 4096
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_ABOUT_THE_TEXTS = re.compile(
    r"(?i)context.(length|size|window)|too long|content.(filter|policy|management)"
    r"|inappropriate|flagged"
)


class Failure(Exception):
    """A request that gave no answer, and that may be tried again."""

    def __init__(self, why: str, *, is_free: bool, wait: float | None = None) -> None:
        """`is_free` says that no model has read it. `wait` is None where a pause is up to us."""
        super().__init__(why)
        self.is_free, self.wait = is_free, wait


class Busy(Failure):
    """The server asks for fewer requests."""


class RowRefused(Exception):
    """The LLM will not read these texts, as when they are too long for it."""


class Stop(PairtuneError):
    """No request can succeed as things are, as at a wrong address."""


class BadKey(Stop):
    """The server does not accept the key."""


class BadRequest(RowRefused):
    """The server objects to a request. Only others can show whether the row is at fault."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint


class _Server:
    """The `openai` client, held to one address and one key."""

    def __init__(self, llm: Description, file: str) -> None:
        assert llm.url
        self._openai = openai = require("openai", "llm", "Asking an LLM's server")
        self._llm, self._file, self._key = llm, file, _read_key(llm, file)
        connection = openai.DefaultHttpxClient(
            follow_redirects=False,  # A redirect would take the texts to another address.
            trust_env=urlsplit(llm.url).hostname not in _THIS_MACHINE,  # So would a proxy.
        )
        # The client's own retries would get past --max_requests uncounted.
        self._client = openai.OpenAI(
            base_url=llm.url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=_TIMEOUT_SECONDS,
            http_client=connection,
        )
        # The client adds headers from OPENAI_* variables, which were set for another server.
        plain = ("accept", "content-type", "user-agent")
        unwanted = [name for name in self._client.default_headers if name.lower() not in plain]
        self._headers = dict.fromkeys(unwanted, openai.Omit())
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.Omit()

    def _post(self, route: str, body: dict[str, Any], wanted: str) -> Any:
        """One entry of the reply. The client's errors are not chained, since they hold the key."""
        url = self._llm.url
        try:
            options: Any = {"headers": self._headers}
            reply = self._client.post(route, body=body, cast_to=object, options=options)
        except self._openai.APIStatusError as error:
            raise self._explain(error.response) from None
        except self._openai.APITimeoutError:
            raise Failure(f"{url} did not answer in time", is_free=False) from None
        except self._openai.APIConnectionError as error:
            never_left = type(error.__cause__).__name__ == "ConnectError"
            raise Failure(f"{url} cannot be reached", is_free=never_left) from None
        except ValueError:  # It is not JSON.
            reply = None
        if not isinstance(reply, dict) or wanted not in reply:
            raise Failure(f"{url}{route} gave a reply that has no `{wanted}`", is_free=False)
        return reply[wanted]

    def _explain(self, response: Any) -> Exception:
        """What an HTTP error means for the request and for those after it."""
        llm, status = self._llm, response.status_code
        said = response.text.replace(self._key, "[the key]") if self._key else response.text
        said = " ".join(said.split())
        what = f"{llm.url} answered HTTP {status}"
        if status in (401, 403) or (status == 400 and re.search(r"(?i)api.?key", said)):
            # Its words are left out, since they may show a part of the key.
            fix = f"Check the key in {llm.key_variable}"
            if not llm.key_variable:
                fix = f"Put a key in an environment variable, and name that in {self._file}, as "
                fix += 'in key_variable = "MY_KEY"'
            return BadKey(f"{what}: it does not accept the key. {fix}.")
        if status < 400:
            return Stop(f"{what}, a redirect, which is not followed. Mend `url` in {self._file}.")
        what += f" ({said[:300]})" if said else ""
        if status in (429, 503) and "insufficient_quota" not in said:
            return Busy(what, is_free=True, wait=_retry_after(response.headers))
        if status in (408, 409) or status >= 500:
            return Failure(what, is_free=False, wait=_retry_after(response.headers))
        if status == 413 or _ABOUT_THE_TEXTS.search(said):
            return RowRefused(what)
        message = f"{what}. Check `url`, `api` and `model` in {self._file}, and your account."
        return BadRequest(message, said) if status in (400, 422) else Stop(message)


class ChatServer(_Server):
    """OpenAI's chat completions. A setting that the server refuses is left out from then on."""

    def __init__(self, llm: Description, file: str) -> None:
        super().__init__(llm, file)
        longest_name = max(len(name.encode()) for name in llm.classes)
        self._settings: dict[str, Any] = {
            "temperature": 0,
            "max_tokens": 16 + longest_name,
            "logprobs": True,
            "top_logprobs": min(20, max(5, 2 * len(llm.classes))),
        }
        self._has_system_role = True
        self._usual, self._has_worked = self._settings, False

    def ask(self, texts: Texts) -> Verdict:
        """Make one request."""
        settings, classes = self._settings, list(self._llm.classes)
        chat = messages(self._llm, texts, self._has_system_role)
        body = {"model": self._llm.model, "messages": chat} | settings
        try:
            choices = self._post("/chat/completions", body, "choices")
        except BadRequest as refusal:
            if not self._ask_for_less(settings, refusal.complaint, len(chat) > 1):
                raise
            raise Failure(str(refusal), is_free=True, wait=0) from None
        self._has_worked = True
        reply = _entry(choices, 0, "message", "content")
        if isinstance(reply, list):
            reply = "".join(str(_entry(part, "text") or "") for part in reply)
        reply = without_thoughts(reply) if isinstance(reply, str) else ""
        was_cut_off = _entry(choices, 0, "finish_reason") == "length"
        if was_cut_off and not reply and "max_tokens" in settings:  # It was still thinking.
            self._settings = _without(settings, ["max_tokens"])
            raise Failure("the reply was cut off", is_free=False, wait=0)
        answer = named_class(reply, classes)
        if answer is None:
            return {}
        return with_probabilities(answer, classes, _entry(choices, 0, "logprobs"))

    def _ask_for_less(self, settings: dict[str, Any], complaint: str, had_system: bool) -> bool:
        """Drop what the complaint names, or else every setting. False if that cannot help."""
        if named := [name for name in settings if re.search(rf"\b{name}\b", complaint)]:
            self._settings = _without(settings, named)
        elif self._has_worked:
            return False
        elif had_system and "system" in complaint.lower():
            self._has_system_role = False
        elif settings:
            self._settings = {}
        else:  # No setting was at fault.
            self._settings, self._has_system_role = self._usual, True
            return False
        return True


class SystemOneServer(_Server):
    """System One, which gives a probability for each class and writes no text."""

    def ask(self, texts: Texts) -> Verdict:
        """Make one request."""
        llm, plain = self._llm, [as_plain_text(text) for text in texts]
        state = {"text_a": plain[0], "text_b": plain[1]} if len(plain) == 2 else plain[0]
        question = {"type": "choice", "instructions": llm.question, "criteria": llm.classes}
        body = {"model": llm.model, "state": state, "questions": {"label": question}}
        answers = self._post("/systemone", body, "answers")
        answer = named_class(str(_entry(answers, "label", "choice") or ""), llm.classes)
        if answer is None:
            return {}
        found = {name: _entry(answers, "label", "probabilities", name) for name in llm.classes}
        return sound_or_bare(found, answer)


def _without(settings: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The settings less these. A model that refuses `max_tokens` needs room to think."""
    dropped = {*names, "logprobs", "top_logprobs"} if "logprobs" in "".join(names) else {*names}
    kept = {name: value for name, value in settings.items() if name not in dropped}
    return kept | {"max_completion_tokens": _THINKING_TOKENS} if "max_tokens" in names else kept


def _entry(value: Any, *path: str | int) -> Any:
    """What lies at this path in some JSON; None if there is nothing."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _retry_after(headers: Any) -> float | None:
    """The seconds that Retry-After asks for, as a number or as a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _read_key(llm: Description, file: str) -> str | None:
    if llm.key_variable is None:
        return None
    key = os.environ.get(llm.key_variable, "").strip()
    if key and key.isascii() and key.isprintable():
        return key
    # A key that was written in place of its variable's name is not to be shown.
    name = llm.key_variable if llm.key_variable.isupper() else "that `key_variable` names"
    state = "holds characters that no key has" if key else "is not set"
    raise PairtuneError(f"{file}: the environment variable {name} {state}. Put the key in it.")

"""A client for any server that speaks OpenAI's chat completions.

The `openai` package is not used, because it sends headers from the environment to whatever server is named, and puts
no limit on a reply's size or total time.
"""

import json
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from time import monotonic, sleep
from typing import Any, NamedTuple

import requests

from mucil_jax.errors import Argument, InputError, Message, MucilError, Part, ResourceError
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import printable

Messages = Sequence[Mapping[str, Any]]

_ATTEMPTS = 5
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_REFUSAL_STATUSES = (400, 413, 422)
_MAX_WAIT_SECONDS = 60.0
_MAX_REPLY_BYTES = 2**20
# A small model rambles on to the limit, and a reasoning one needs far more before it answers at all.
_MAX_TOKENS = 160
_MAX_TOKENS_FOR_REASONING = 8192
_FEWEST_CHARACTERS_AT_LIMIT = 3 * _MAX_TOKENS  # A token of English has about four.
_CUT_REASONS = ("length", "model_length", "max_tokens")
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_REASONING_OPENS = re.compile(r"<(?:seed:)?think(?:ing)?>|\[THINK\]|\u25c1think\u25b7")
_REASONING_CLOSES = re.compile(r"</(?:seed:)?think(?:ing)?>|\[/THINK\]|\u25c1/think\u25b7")


class Reply(NamedTuple):
    """A model's answer without its reasoning, and whether the server cut it short at the token limit."""

    text: str
    is_cut: bool


class RefusedError(ResourceError):
    """The server will not take this request, but may take others."""


class _TemporaryError(MucilError):
    """A failure that may be over by the next attempt. `wait` is what the server asked for, in seconds."""

    def __init__(self, cause: Part, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Chat:
    """A language model on a server. Several threads may ask it at once.

    Args:
        endpoint: The server's address, up to `/v1` or in full.
        model: The model's name on that server.
        key: The API key, or empty. It goes to that address alone, and into no message.
        timeout: The seconds to wait for each reply.
    """

    def __init__(self, endpoint: str, model: str, key: str, timeout: float) -> None:
        url = _completions_url(endpoint)
        self._url = url.geturl()
        self._url_without_secrets = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        self._model = model
        self._key = key.strip()
        self._timeout = timeout
        self._options: dict[str, Any] = {"max_tokens": _MAX_TOKENS, "temperature": 0.7}
        self._reasons: bool | None = None  # Whether the model reasons before it answers, once a reply has shown that.
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The API key has characters that no key has. Set it again.")

    def ask(self, messages: Messages) -> Reply:
        """Returns the model's reply. It tries again after a time-out, a rate limit or a server's temporary fault."""
        for retry in range(_ATTEMPTS - 1):
            try:
                return self._attempt(messages)
            except _TemporaryError as error:
                wait = min(2.0**retry if error.wait is None else error.wait, _MAX_WAIT_SECONDS)
                log.info(Message(f"{self._url_without_secrets} ", error, f". Trying again in {wait:.0f} s."))
                sleep(wait)
        try:
            return self._attempt(messages)
        except _TemporaryError as error:
            raise ResourceError(f"{self._url_without_secrets} ", error, f", {_ATTEMPTS} times in a row.") from None

    def _attempt(self, messages: Messages) -> Reply:
        """Asks once, or again at once with other options if the model may be a reasoning one."""
        options = dict(self._options)  # Another thread may change them meanwhile.
        response, body = self._post({"model": self._model, "messages": messages, "stream": False} | options)
        refused_options = [name for name in options if name in body]
        if options.get("max_tokens") == _MAX_TOKENS_FOR_REASONING:
            refused_options.append("max_tokens")  # That may be more than the model's whole context.
        if response.status_code == 400 and refused_options:
            self._options.pop(refused_options[0], None)  # Reasoning models take neither option.
            return self._attempt(messages)
        self._check_status(response, body)
        try:
            reply, shows_reasoning = _parse_reply(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ResourceError(
                f"{self._url_without_secrets} did not answer with a chat completion ({self._excerpt(body)}). "
                "Check the endpoint."
            ) from None
        if shows_reasoning:
            self._reasons = True
        elif self._reasons is None and not reply.is_cut and reply.text.strip():
            self._reasons = False
        if not reply.is_cut:
            return reply
        # If a reply is too short to have used up the limit, the rest went on reasoning that the server does not report.
        is_just_wordy = self._reasons is False and len(reply.text) >= _FEWEST_CHARACTERS_AT_LIMIT
        if options.get("max_tokens") == _MAX_TOKENS and not is_just_wordy:
            self._options["max_tokens"] = _MAX_TOKENS_FOR_REASONING  # It is never lowered again.
            return self._attempt(messages)
        # Where a chat template opens the tag, reasoning that is cut short has no tag at all, and looks like an answer.
        if reply.text.strip() and (shows_reasoning or self._reasons is False):
            return reply
        log.warning("A reply reached the token limit with no sign that its reasoning was over, so it is not used.")
        return Reply("", is_cut=True)

    def _check_status(self, response: requests.Response, body: str) -> None:
        """Raises the error that fits any status but 200."""
        status = response.status_code
        if status == 200:
            return
        cause = f"answered {status} ({self._excerpt(body)})"
        if status in _TEMPORARY_STATUSES:
            wait = response.headers.get("Retry-After", "")
            raise _TemporaryError(cause, float(wait) if wait.isdecimal() else None)
        advice = "Check the API key." if status in (401, 403) else "Check the endpoint and the model's name."
        error_type = RefusedError if status in _REFUSAL_STATUSES else ResourceError
        raise error_type(f"{self._url_without_secrets} {cause}. {advice}")

    def _post(self, request: Mapping[str, Any]) -> tuple[requests.Response, str]:
        """Sends a request, and returns the response and its body, within the limits on time and size."""

        def authorise(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
            prepared.headers["Authorization"] = f"Bearer {self._key}"
            return prepared

        deadline = monotonic() + self._timeout
        too_slow = Message(f"took over {self._timeout:g} s (see ", Argument("timeout"), ")")
        body = b""
        try:
            with requests.post(
                self._url,
                json=request,
                auth=authorise if self._key else None,
                timeout=self._timeout,
                stream=True,
                allow_redirects=False,
            ) as response:
                for chunk in response.iter_content(1024):
                    body += chunk
                    if monotonic() > deadline:
                        raise _TemporaryError(too_slow)
                    if len(body) > _MAX_REPLY_BYTES:
                        raise ResourceError(
                            f"{self._url_without_secrets} answered with more than 1 MB. Check the endpoint."
                        )
        except requests.RequestException as error:
            if isinstance(error, requests.Timeout) or monotonic() > deadline:
                raise _TemporaryError(too_slow) from None
            if "Connection aborted" in str(error) or isinstance(error, requests.exceptions.ChunkedEncodingError):
                raise _TemporaryError("broke the connection") from None
            raise ResourceError(
                f"Cannot reach {self._url_without_secrets} ({type(error).__name__}). "
                "Check the address, and that the server is up."
            ) from None
        return response, body.decode(errors="replace")

    def _excerpt(self, body: str) -> str:
        """Returns the start of a response for a message, with the key hidden."""
        if self._key:
            body = body.replace(self._key, "***")
        return printable(" ".join(body.split())[:200])


def _completions_url(endpoint: str) -> urllib.parse.SplitResult:
    """Checks a server's address, and completes its path to `/v1/chat/completions`."""
    try:
        url = urllib.parse.urlsplit(endpoint.strip())
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("The endpoint must be an address that starts with http:// or https://, and often ends in /v1.")
    base = (url.path.rstrip("/") or "/v1").removesuffix("/chat/completions")
    return url._replace(path=f"{base}/chat/completions")


def _parse_reply(body: str) -> tuple[Reply, bool]:
    """Reads a chat completion without its reasoning, and tells whether a tag, a field or the usage shows any."""
    if body.lstrip().startswith("data:"):  # Some servers stream even when they are asked not to.
        events = [line.removeprefix("data:").strip() for line in body.splitlines() if line.startswith("data:")]
        parts = [json.loads(event) for event in events if event != "[DONE]"]
        choices = [choice for part in parts for choice in part["choices"][:1]]
    else:
        parts = [json.loads(body)]
        choices = [parts[0]["choices"][0]]
    text = "".join(map(_choice_text, choices))
    answer = _REASONING_OPENS.split(_REASONING_CLOSES.split(text)[-1])[0]
    has_field = any(_message(choice).get(field) for choice in choices for field in _REASONING_FIELDS)
    is_cut = any(choice.get("finish_reason") in _CUT_REASONS for choice in choices)
    return Reply(answer, is_cut), has_field or answer != text or any(_counts_reasoning(it.get("usage")) for it in parts)


def _counts_reasoning(usage: Mapping[str, Any] | None) -> bool:
    """Tells whether tokens went on hidden reasoning. Some servers count those apart, and some only in the total."""
    usage = usage or {}
    total, prompt, completion = (usage.get(f"{kind}_tokens") or 0 for kind in ("total", "prompt", "completion"))
    details = usage.get("completion_tokens_details") or usage
    return bool(details.get("reasoning_tokens") or (prompt and total > prompt + completion))


def _message(choice: Mapping[str, Any]) -> Any:
    """Returns a choice's message or streamed piece. One that was cut before its answer began may have neither."""
    return choice.get("message", choice.get("delta", {} if choice.get("finish_reason") in _CUT_REASONS else None))


def _choice_text(choice: Mapping[str, Any]) -> str:
    """Returns the text of a whole message or of a streamed piece. Its content is a string or a list of parts."""
    content = _message(choice).get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

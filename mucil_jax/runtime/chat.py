"""A client for any server that speaks OpenAI's chat completions."""

import json
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from time import monotonic, sleep
from typing import Any, NamedTuple

import requests

from mucil_jax.errors import MucilError
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import printable

_ATTEMPTS = 5
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 60.0
_MOST_BYTES = 2**20
# A small model rambles on to the limit, and a reasoning one needs far more before it answers at all.
_TOKENS, _TOKENS_TO_REASON = 160, 8192


class Reply(NamedTuple):
    """`text` is without any reasoning. `is_cut`: whether the server stopped it at the token limit."""

    text: str
    is_cut: bool


class RefusedError(MucilError):
    """The server will not take this request, and may take others."""


class _PassingError(Exception):
    """A failure that may be over by the next attempt. `wait` is what the server asked for, in seconds."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Chat:
    """`endpoint` is the address that ends in `/v1`, or the whole one. `key` goes there alone, and into no message."""

    def __init__(self, endpoint: str, model: str, key: str, timeout: float) -> None:
        try:
            parts = urllib.parse.urlsplit(endpoint.strip())
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise MucilError(
                "The endpoint must be an address that starts with http:// or https://, and often ends in /v1."
            )
        if not (key.strip().isascii() and key.strip().isprintable()):
            raise MucilError("The API key has characters that no key has. Set it again.")
        path = (parts.path.rstrip("/") or "/v1").removesuffix("/chat/completions") + "/chat/completions"
        self._url = parts._replace(path=path).geturl()
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self._model, self._key, self._timeout = model, key.strip(), timeout
        self._options: dict[str, Any] = {"max_tokens": _TOKENS, "temperature": 0.7}

    def ask(self, messages: Sequence[Mapping[str, Any]]) -> Reply:
        """Tries again after a time-out, a rate limit or a server's passing fault."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._once(messages)
            except _PassingError as error:
                if attempt == _ATTEMPTS:
                    raise MucilError(f"{self._shown} {error}, {_ATTEMPTS} times in a row.") from None
                wait = min(2.0 ** (attempt - 1) if error.wait is None else error.wait, _LONGEST_WAIT)
                log.info("%s %s. Trying again in %.0f s.", self._shown, error, wait)
                sleep(wait)
        raise AssertionError

    def _once(self, messages: Sequence[Mapping[str, Any]]) -> Reply:
        sent = dict(self._options)  # Another thread may change them meanwhile.
        response, body = self._post({"model": self._model, "messages": messages, "stream": False} | sent)
        status, said = response.status_code, self._quoted(body)
        if status in _PASSING_STATUSES:
            wait = response.headers.get("Retry-After", "")
            raise _PassingError(f"answered {status} ({said})", float(wait) if wait.isdecimal() else None)
        if status == 400 and (refused := [name for name in sent if name in body]):
            self._options.pop(refused[0], None)  # Reasoning models take neither option.
            return self._once(messages)
        if status != 200:
            advice = "Check the API key." if status in (401, 403) else "Check the endpoint and the model's name."
            kind = RefusedError if status in (400, 413, 422) else MucilError
            raise kind(f"{self._shown} answered {status} ({said}). {advice}")
        try:
            reply = _reply(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise MucilError(
                f"{self._shown} did not answer with a chat completion ({said}). Check the endpoint."
            ) from None
        if reply.is_cut and not reply.text.strip() and sent.get("max_tokens") == _TOKENS:
            self._options["max_tokens"] = _TOKENS_TO_REASON
            return self._once(messages)
        return reply

    def _post(self, request: Mapping[str, Any]) -> tuple[requests.Response, str]:
        def authorise(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
            prepared.headers["Authorization"] = f"Bearer {self._key}"
            return prepared

        deadline, body, late = monotonic() + self._timeout, b"", f"took over {self._timeout:g} s (see --timeout)"
        try:
            with requests.post(
                self._url,
                json=request,
                auth=authorise if self._key else None,
                timeout=self._timeout,
                stream=True,
                allow_redirects=False,
            ) as response:
                for part in response.iter_content(1024):
                    if monotonic() > deadline:
                        raise _PassingError(late)
                    if len(body := body + part) > _MOST_BYTES:
                        raise MucilError(f"{self._shown} answered with more than 1 MB. Check the endpoint.")
        except requests.RequestException as error:
            if isinstance(error, requests.Timeout) or monotonic() > deadline:
                raise _PassingError(late) from None
            if "Connection aborted" in str(error) or isinstance(error, requests.exceptions.ChunkedEncodingError):
                raise _PassingError("broke the connection") from None
            raise MucilError(
                f"Cannot reach {self._shown} ({type(error).__name__}). Check the address, and that the server is up."
            ) from None
        return response, body.decode(errors="replace")

    def _quoted(self, body: str) -> str:
        return printable(" ".join((body.replace(self._key, "***") if self._key else body).split())[:200])


def _reply(body: str) -> Reply:
    if body.lstrip().startswith("data:"):  # Some servers stream even when they are asked not to.
        events = [line[5:] for line in body.splitlines() if line.startswith("data:") and "[DONE]" not in line[:12]]
        choices = [choice for event in events for choice in json.loads(event)["choices"][:1]]
    else:
        choices = [json.loads(body)["choices"][0]]
    contents = [choice.get("message", choice.get("delta")).get("content") or "" for choice in choices]
    text = "".join(it if isinstance(it, str) else "".join(part.get("text", "") for part in it) for it in contents)
    text = re.sub(r"<think>.*?(</think>|$)", "", text, flags=re.DOTALL).rpartition("</think>")[2]
    return Reply(text, choices[-1].get("finish_reason") == "length")

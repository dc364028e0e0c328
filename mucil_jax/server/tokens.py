"""How a request proves that it has the server's token."""

import hmac
import secrets
import urllib.parse

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

_HALF = 32  # The letters in each half of the secret.


class Token:
    """Checks the token, which a request brings as a Bearer token, or has once exchanged for a secret.

    A browser sends a cookie to every port of a host, so another account's server there could collect it. A browser's
    cookie is therefore only half of the secret, and opens only the page's own files. The API also needs the other half,
    the key. The page gets that in its address, and keeps it in storage that belongs to one port.
    """

    def __init__(self, token: str) -> None:
        self._token = token.encode(errors="surrogateescape")
        self._secret = secrets.token_hex(_HALF)

    def exchanged(self, request: Request) -> Response | None:
        """Answers `/?token=TOKEN` with the secret, and with a way on to the page."""
        if request.scope["path"] != "/" or not any(map(self._is_token, _tokens_in_address(request))):
            return None
        is_browser = "text/html" in request.headers.get("accept", "")
        cookie = self._secret[:_HALF] if is_browser else self._secret
        response = RedirectResponse(f"./#key={self._secret[_HALF:]}" if is_browser else "./", 303)
        response.set_cookie(_cookie_name(request), cookie, httponly=True, samesite="lax")
        return response

    def is_proved(self, request: Request, needs_key: bool) -> bool:
        """Tells whether a request brings the token, or the secret."""
        bearer = request.headers.get("authorization", "").partition(" ")[2].strip(" ")
        # Of letters outside ASCII, curl sends UTF-8, and Python's clients send Latin-1.
        if self._is_token(bearer.encode("latin-1")) or self._is_token(bearer.encode()):
            return True
        given = request.cookies.get(_cookie_name(request), "") + request.query_params.get("key", "")
        length = 2 * _HALF if needs_key else _HALF
        return hmac.compare_digest(given[:length].encode(), self._secret[:length].encode())

    def _is_token(self, given: bytes) -> bool:
        return bool(self._token) and hmac.compare_digest(given, self._token)


def _cookie_name(request: Request) -> str:
    return f"mucil_token_{(request.scope.get('server') or ('', 0))[1]}"  # Each server on a host needs its own.


def _tokens_in_address(request: Request) -> list[bytes]:
    """Reads the address's token as a form encodes it, and as it is when pasted, with any `+`, `&` or `%` in it."""
    pasted = request.scope["query_string"].partition(b"token=")[2]
    return [request.query_params.get("token", "").encode(), urllib.parse.unquote_to_bytes(pasted), pasted]

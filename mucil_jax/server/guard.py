"""What a request must pass before any route sees it: its host, its origin, who sent it, and its size."""

import ipaddress
import urllib.parse

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mucil_jax.runtime import limits
from mucil_jax.server import accounts
from mucil_jax.server.tokens import Token

_JSON_BYTES = 2**23
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")
_NO_TOKEN = (
    "This server needs its token. Open the address that it printed, with ?token= and the token at its end; "
    "or send a Bearer token."
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    """Tells whether a name or an address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


class Guard:
    """Wraps the application.

    With a `token`, everyone needs it. Without one the server is local: it lets in the account that runs it, and whoever
    has the `guest_token`. It then answers only to loopback names, so that another site cannot reach it through the
    owner's browser by pointing its own name at this machine.
    """

    def __init__(self, app: ASGIApp, token: str, guest_token: str) -> None:
        self._app = app
        self._is_local = not token
        self._token = Token(token or guest_token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        is_upload = request.headers.get("content-type", "").lower().startswith("multipart/")
        most_bytes = limits.REQUEST_BYTES if is_upload else _JSON_BYTES
        too_large = f"That is more than the limit of {most_bytes >> 20} MB in one request. Send less at a time."
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most_bytes:
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        answer = self._from_elsewhere(request) or await self._from_stranger(request)
        if not answer and int(request.headers.get("content-length", 0)) > most_bytes:
            answer = _refusal(413, too_large)
        await (answer or self._app)(scope, counted, with_headers)

    def _from_elsewhere(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if self._is_local and not is_loopback(_host_name(host)):
            return _refusal(400, "This server answers only as localhost. For another name, set MUCIL_TOKEN.")
        origin = request.headers.get("origin")
        is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if (origin and origin.lower().partition("://")[2] != host) or (is_foreign and _is_api(request)):
            return _refusal(403, "A page from another site may not use this server.")
        return None

    async def _from_stranger(self, request: Request) -> Response | None:
        """Refuses a request that has no token and is not the owner's. A token in the page's address is exchanged."""
        if exchanged := self._token.exchanged(request):
            return exchanged
        if request.scope["path"] == "/healthz" or self._token.is_proved(request, needs_key=_is_api(request)):
            return None
        if self._is_local and await run_in_threadpool(_is_from_owner, request):
            return None
        return _refusal(401, _NO_TOKEN)


def _is_from_owner(request: Request) -> bool:
    """Tells whether the account that runs the server made this request itself, and not as a proxy for someone else."""
    # This must come first: uvicorn takes the client's address from X-Forwarded-For, which anyone can write.
    if any(name.startswith(_PROXY_HEADERS) for name in request.headers):
        return False
    client = request.scope.get("client")
    server = request.scope.get("server")
    return bool(client and server and accounts.is_own_socket(client, server))


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api/"))


def _host_name(host: str) -> str:
    """Returns a Host header without its port, or "" if it is not well formed."""
    try:
        return "" if "@" in host else urllib.parse.urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""

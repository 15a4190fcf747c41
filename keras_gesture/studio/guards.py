"""Admits only the requests of the studio's own page."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class GuardMiddleware:
    """Checks the `Host` and `Origin` headers, and the token that is the path's first segment.

    The token is not a cookie, since browsers send a host's cookies to all of its ports.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if not (reason := self._find_violation(scope)):
            await self._app({**scope, "root_path": f"/{self._token}"}, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send_with_headers)

    def _find_violation(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if (host := headers.get("host")) not in self._hosts:  # Prevents DNS rebinding.
            return "The Host header is not this server's loopback address."
        is_read_only = scope.get("method") in ("GET", "HEAD")  # Browsers omit Origin for these.
        if headers.get("origin") != f"http://{host}" and ("origin" in headers or not is_read_only):
            return "The Origin header is not this server's address."
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return "Open the address that `keras-gesture studio` printed. It is new for each run."
        return None

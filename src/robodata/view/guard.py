"""Keeps other web sites, which run in the same browser, from reading the data or writing edits."""

from __future__ import annotations

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)  # a tunnel may change the port
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # the same address shows another dataset tomorrow
}


class LocalOnly:
    """Middleware that answers only the page itself, and only under the names of this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(Headers(scope=scope), scope["path"])
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)


def _refusal(headers: Headers, path: str) -> str:
    host = headers.get("host", "")
    if not _LOCAL_HOST.fullmatch(host):
        return "robodata view answers only under the names 127.0.0.1 and localhost. From elsewhere, use an SSH tunnel."
    is_own_origin = "origin" not in headers or headers["origin"].partition("//")[2] == host
    # A link from another site, such as a notebook, may open the page. That site sees nothing of it.
    is_link = path == "/" and headers.get("sec-fetch-dest") == "document"
    is_own_site = headers.get("sec-fetch-site", "none") in ("same-origin", "none") or is_link
    return "" if is_own_origin and is_own_site else "robodata view does not answer other web sites."

"""Who gets in: one layer in front of every route and socket, Gradio's included."""

import hashlib
import ipaddress
import secrets
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_demo.web.openai.errors import error_response
from omni_demo.web.sign_in import BASIC, BEARER, SignIn, cookie_for, same_secret

FOR_PROGRAMS = ("v1", "metrics")  # a path's first part: what the API key guards, beside /ask
FOR_BOTH = ("gradio_api", "config")  # the page needs these, and so does gradio_client
VISITOR_COOKIE = "omni-visitor"
KEY_SUBPROTOCOL = "openai-insecure-api-key."
OTHER_SITES = "Requests from other sites are refused."
KEY_FOR_OTHER_SITES = "Requests from other sites need the key of a server started with --api-key."

# Gradio starts from inline scripts and evaluates its event handlers. Handlers in attributes, which
# is what injected HTML would run, stay forbidden, and so does every other origin.
POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; script-src-attr 'none'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; media-src 'self' blob:; "
    "font-src 'self' data:; object-src 'none'; frame-src 'none'; base-uri 'self'; "
    "form-action 'self'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """What the owner chose. docs/serving.md has the table of who then gets in."""

    auth: tuple[str, str] | None = None
    api_key: str | None = None
    open_page: bool = False  # the page does not ask for the key
    hosts: tuple[str, ...] = ()  # the server's own names, as `host_name` gives them

    @property
    def page_is_open(self) -> bool:
        return not self.auth and (self.open_page or not self.api_key)

    def sign_in(self, title: str) -> SignIn | None:
        if self.auth:
            return SignIn(*self.auth, title)
        return SignIn(None, self.api_key, title) if self.api_key and not self.open_page else None

    def has_key(self, request: HTTPConnection) -> bool:
        given = _bearer(request)
        return bool(given and self.api_key and same_secret(given, self.api_key))

    def lets_program_in(self, request: HTTPConnection) -> bool:
        """Of a request that the guard has let in, perhaps only because the page is open."""
        return not (self.page_is_open and self.api_key) or self.has_key(request)


def visitor_of(request: HTTPConnection) -> str:
    """Names the browser or the client that sent it; "" for any that keeps no cookies."""
    cookie = request.cookies.get(VISITOR_COOKIE)
    return hashlib.sha256(cookie.encode()).hexdigest()[:32] if cookie else ""


class Guard:
    def __init__(self, app: ASGIApp, access: Access, sign_in: SignIn | None) -> None:
        self.app = app
        self._access = access
        self._sign_in = sign_in
        # No credentials: another site's page gets in by a key that it was given, never by a cookie.
        self._guard_for_any_origin = CORSMiddleware(
            self._guard,
            allow_origins=["*"],
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._takes_any_origin(scope):
            return await self._guard_for_any_origin(scope, receive, send)
        return await self._guard(scope, receive, send)

    def _takes_any_origin(self, scope: Scope) -> bool:
        return bool(self._access.api_key) and _area(scope) == "v1"

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        refusal = self._refusal(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                # Not every browser repeats a Basic sign-in when it opens a socket.
                if self._sign_in and scope["path"] == "/" and not refusal:
                    headers.append("Set-Cookie", self._sign_in.cookie(request))
                if scope["path"] in ("/", "/config") and not (refusal or visitor_of(request)):
                    visitor = cookie_for(request, VISITOR_COOKIE, secrets.token_hex(16))
                    headers.append("Set-Cookie", visitor)
            await send(message)

        if refusal and scope["type"] == "websocket":
            refusal = PlainTextResponse(refusal.body, 403)  # a 401 would ask a browser to prompt
        return await (refusal or self.app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        path, area = request.scope["path"], _area(request.scope)
        if path == "/health":
            return None
        if not _is_same_origin(request):
            if self._takes_any_origin(request.scope) and _bearer(request) is not None:
                return None if self._access.has_key(request) else refuse_key(area)
            return _refuse(area, 403, KEY_FOR_OTHER_SITES if area == "v1" else OTHER_SITES)
        if self._sign_in and (path == "/login" or self._sign_in.admits(request)):
            return None
        key_opens_it = area in FOR_PROGRAMS + FOR_BOTH or not self._access.auth
        if key_opens_it and self._access.has_key(request):
            return None
        if self._access.api_key and area in FOR_PROGRAMS:
            return refuse_key(area)
        if not self._sign_in:
            return self._refuse_other_hosts(request, area)
        if path == "/":
            return self._sign_in.ask(request)
        if not self._access.auth:
            return refuse_key(area)
        advice = "Sign in with the user name and password, as HTTP Basic credentials."
        # A page that has been signed out says so itself. Each of its requests would raise a prompt.
        return _refuse(area, 401, advice, None if "referer" in request.headers else BASIC)

    def _refuse_other_hosts(self, request: HTTPConnection, area: str) -> Response | None:
        """A site that points its own name at this machine is the same origin (DNS rebinding).

        It has no secret, so only what is open needs this. It may come through a proxy, or set
        X-Forwarded-Host itself, so every name must be ours.
        """
        for name in map(host_name, _hosts(request)):
            ours = ("localhost", *self._access.hosts)
            if not (_is_ip_address(name) or any(fnmatchcase(name, own) for own in ours)):
                advice = f"If it is this server's, start it with --allow-host {name}"
                text = f"The name {name} is not allowed. {advice}, or set OMNI_ALLOW_HOST."
                return _refuse(area, 403, text)
        return None


def host_name(address: str) -> str:
    """`demo.example`, from a Host header or from a pasted `https://Demo.Example:8443/omni`."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        name = None
    return name.removesuffix(".") if name else address


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _hosts(request: HTTPConnection) -> list[str]:
    """What the client, and each proxy on the way, called this server."""
    lines = request.headers.getlist("host") + request.headers.getlist("x-forwarded-host")
    return ",".join(lines).replace(",", " ").split()


def _area(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix("/").partition("/")[0]


def _bearer(request: HTTPConnection) -> str | None:
    """A browser can set no header on a socket, so OpenAI's clients name a subprotocol instead."""
    for offered in request.scope.get("subprotocols", ()):
        if offered.startswith(KEY_SUBPROTOCOL):
            return str(offered.removeprefix(KEY_SUBPROTOCOL))
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def refuse_key(area: str = "") -> Response:
    advice = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
    return _refuse(area, 401, advice, BEARER)


def _refuse(area: str, status: int, text: str, headers: dict[str, str] | None = None) -> Response:
    if area != "v1":
        return PlainTextResponse(text, status, headers)
    response = error_response(status, text, "invalid_api_key" if status == 401 else None)
    response.headers.update(headers or {})
    return response


def _is_same_origin(request: HTTPConnection) -> bool:
    """Browsers name the page behind each socket and upload. Other clients name none."""
    origin = request.headers.get("origin")
    # Another origin's page cannot set X-Forwarded-Host, so a proxy's word is safe to take.
    return origin is None or origin.partition("://")[2] in _hosts(request)

"""The page's sign-in: `--auth`'s user and password, or else the API key.

Both can be typed into a form, which sets a cookie. `--auth` also takes HTTP Basic, but in another
site's frame a browser may show no Basic prompt, and the site's proxy may want the Authorization
header for itself. gradio_client's `auth=` posts the form too.
"""

import base64
import hashlib
import secrets

from fastapi import APIRouter
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from omni_demo.web.ui.markup import render

COOKIE = "omni-ticket"
BASIC = {"WWW-Authenticate": 'Basic realm="Omni Demo", charset="UTF-8"'}
BEARER = {"WWW-Authenticate": "Bearer"}


def same_secret(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def cookie_for(request: HTTPConnection, name: str, value: str) -> str:
    """Another site's frame keeps only a partitioned cookie, and that needs HTTPS."""
    schemes = [request.headers.get(header, "") for header in ("origin", "x-forwarded-proto")]
    secure = any(scheme.startswith("https") for scheme in [*schemes, request.url.scheme])
    reach = "SameSite=None; Secure; Partitioned" if secure else "SameSite=Lax"
    return f"{name}={value}; HttpOnly; {reach}"


class SignIn:
    def __init__(self, user: str | None, password: str, title: str) -> None:
        """With no user, the password is the API key."""
        self._title = title
        self._asks_key = user is None
        self._credentials = f"{user or ''}:{password}"
        self._basic = f"Basic {base64.b64encode(self._credentials.encode()).decode()}"
        # Derived and not random, so that a restart signs nobody out and a new password does.
        digest = hashlib.scrypt(self._credentials.encode(), salt=COOKIE.encode(), n=2**14, r=8, p=1)
        self._ticket = digest.hex()

    def admits(self, request: HTTPConnection) -> bool:
        has_password = same_secret(request.headers.get("authorization", ""), self._basic)
        return has_password or same_secret(request.cookies.get(COOKIE, ""), self._ticket)

    def cookie(self, request: HTTPConnection) -> str:
        return cookie_for(request, COOKIE, self._ticket)

    def ask(self, request: HTTPConnection) -> Response:
        """The browser's own prompt with the form behind it; in a frame, the form alone."""
        if self._asks_key:
            return self._form(request, BEARER)  # for which browsers have no prompt
        return self._form(request, None if _is_framed(request) else BASIC)

    async def take_form(self, request: Request) -> Response:
        form = await request.form(max_files=0, max_fields=2, max_part_size=4096)
        user, password = form.get("username"), str(form.get("password", ""))
        given = f":{password.strip()}" if self._asks_key else f"{user}:{password}"
        if not same_secret(given, self._credentials):
            return self._form(request, None, wrong=True)
        # Not a redirect, which gradio_client takes for a failure.
        onward = f"0; url=./{_query(request)}"
        return HTMLResponse(headers={"Refresh": onward, "Set-Cookie": self.cookie(request)})

    def _form(
        self, request: HTTPConnection, challenge: dict[str, str] | None, wrong: bool = False
    ) -> Response:
        asked = {"framed": _is_framed(request), "query": _query(request), "wrong": wrong}
        html = render("sign_in", title=self._title, asks_key=self._asks_key, **asked)
        return HTMLResponse(html, 401, challenge)


def sign_in_routes(sign_in: SignIn | None) -> APIRouter:
    router = APIRouter()

    @router.get("/login")
    async def back_to_the_page(request: Request) -> Response:
        """A wrong password leaves this address in the browser's bar."""
        return RedirectResponse(f"./{_query(request)}", 303)

    if sign_in:
        router.add_route("/login", sign_in.take_form, ["POST"])
    return router


def _query(request: HTTPConnection) -> str:
    """Carried through the sign-in, so that a link to a preset still runs it."""
    return f"?{request.query_params}" if request.query_params else ""


def _is_framed(request: HTTPConnection) -> bool:
    return request.headers.get("sec-fetch-dest") == "iframe"

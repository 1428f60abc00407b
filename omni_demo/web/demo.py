"""`Demo`: the `gr.Blocks` behind every way of starting.

Gradio takes routes, middleware and the theme only from whoever calls `launch` or mounts it. Here
they travel with the Blocks, so that a plain `demo.launch()` gives the whole product.
"""

import asyncio
import atexit
import hashlib
import html
import logging
import os
import secrets
import site as python_site
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self
from urllib.request import getproxies_environment

import gradio as gr
from fastapi import FastAPI
from gradio import utils as gradio_utils
from gradio.routes import App
from gradio.tunneling import CURRENT_TUNNELS
from starlette.types import ASGIApp

from omni_demo.errors import InputError
from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.presets import load_galleries
from omni_demo.terminal import exit_on_error, say
from omni_demo.web import server
from omni_demo.web.app import create_app, put_in_front
from omni_demo.web.ask import MAX_CALLS, Ask
from omni_demo.web.failures import explain
from omni_demo.web.folders import ServerFolder
from omni_demo.web.gradio_files import GradioFiles
from omni_demo.web.guard import host_name
from omni_demo.web.site import MAX_CHATS, Site
from omni_demo.web.ui.page import HEAD, THEME, Page

# Handlers that may run at once: two for each open page, the calls of /ask, and some to spare.
QUEUE_SLOTS = 2 * MAX_CHATS + MAX_CALLS + 100
MAX_SESSIONS = 4 * MAX_CHATS  # Gradio keeps the last values of each page that it has served
QUEUE_POLL_SECONDS = 0.01
MAX_SOCKET_MESSAGE_BYTES = 2**24  # a photo, in Realtime. Under a mount it is the default
SHARE_USER = "guest"
RELOAD_SCRIPT = """<script>
new EventSource("gradio_api/dev/reload").addEventListener("reload", () => location.reload());
</script>"""


class Demo(gr.Blocks):
    def __init__(self, setup: server.Setup, folder: ServerFolder) -> None:
        super().__init__(title=setup.branding.title, analytics_enabled=False, fill_width=True)
        # In dev mode Gradio would redraw its components in place, under the page's own scripts.
        self.reloads, self.dev_mode = self.dev_mode, False
        self.setup = setup
        self._folder = folder
        self._chosen_access = setup.access  # before any launch has added to it
        galleries, problems = load_galleries(setup.gallery_folders)
        self.site = Site(setup, galleries, folder.path)
        for problem in problems:  # for the owner alone, as they hold this machine's paths
            print(problem, file=sys.stderr)
        self.files = GradioFiles(self.site)
        self.extra_startup_events.append(self._on_startup)
        with self:
            self.ui = Page(self.site)
            self.ask_index: int = gr.api(Ask(self.site, self.files).ask, api_name="ask")["id"]

    @cached_property
    def guarded_app(self) -> ASGIApp:
        """Made at the first request: by then the sign-in is settled and the layout is complete."""
        self._housekeeping = asyncio.create_task(self.site.keep_house())
        self.files.publish(self.config)
        return create_app(self)

    def layout_digest(self) -> str:
        """The same after a restart only if a page that was left open is still the right one."""
        handlers = [handler.name for handler in self.fns.values()]
        shown = [
            [component["props"].get(name) for name in ("label", "value", "samples")]
            for component in self.config["components"]
        ]
        return hashlib.sha256(repr((handlers, shown)).encode()).hexdigest()[:16]

    # Starting and stopping

    def launch(  # type: ignore[override]
        self,
        *,
        share: bool | None = None,
        auth: tuple[str, str] | None = None,
        server_name: str | None = None,
        server_port: int | None = None,
        prevent_thread_lock: bool = False,
        debug: bool = False,
        **options: Any,
    ) -> Any:
        """As Gradio's. What is given here outranks the options and the variables."""
        options = {"quiet": True, "_frontend": False, **self._gradio_options(options)}
        if self._is_running_in_reload_thread:
            return super().launch(**options)  # which only takes the theme
        if self.is_running:
            say(f"Already running at {self.local_url}. Call close() first to launch it again.")
            return self.app, self.local_url, self.share_url
        is_script = not (hasattr(sys, "ps1") or sys.flags.interactive)
        blocks = debug or (is_script and not prevent_thread_lock)
        on_main_thread = threading.current_thread() is threading.main_thread()
        owns_process = blocks and is_script and on_main_thread
        setup = self.setup
        with exit_on_error() if owns_process else nullcontext():
            host = (server_name or setup.host).strip("[]")
            port = server.free_port(host, setup.port if server_port is None else server_port)
            share = self._will_share(share)
            made_up = self._settle_access(host, auth, share)
            if on_zero_gpu():  # whose CUDA is there only on this thread, and only before the launch
                setup.engines.load()
        lifetime = server.Lifetime() if owns_process else None
        launched = self._open(host, port, share, options)
        say(f"Open {self.local_url}")
        if made_up:
            say(f"Sign in as {SHARE_USER}, with the password {made_up}")
        setup.engines.start()
        atexit.register(self.close)
        if lifetime:
            lifetime.wait(setup.engines, self._close_for_good)
        elif blocks:
            self.block_thread()
            self.close()
        return launched

    def mount(self, app: FastAPI, path: str) -> None:
        async def let_uvicorn_stop(gradio_app: App) -> None:
            """It waits for every response to end, and an open page's never does."""
            await server.until_uvicorn_stops()
            await self._end_responses(gradio_app)

        @asynccontextmanager
        async def lifespan(gradio_app: App) -> AsyncIterator[None]:
            self.setup.engines.start()
            watching = asyncio.create_task(let_uvicorn_stop(gradio_app))
            yield
            watching.cancel()
            self._queue.close()
            await asyncio.to_thread(self.setup.engines.close)
            self._folder.delete()  # uvicorn raises its signal again, so no exit handler would run

        options = self._gradio_options({"app_kwargs": {"lifespan": lifespan}})
        gr.mount_gradio_app(app, self, f"/{path.strip('/')}", **options)
        self.custom_mount_path = None  # Gradio is never shown the prefix
        gradio_app = app.routes[-1].app  # type: ignore[attr-defined]
        gradio_app.startup_events_triggered = True  # by the lifespan, which does not note it
        put_in_front(gradio_app)

    def close(self, verbose: bool = False) -> None:
        """Stop the server and free the models. `launch` loads them again."""
        if not (self.is_running and self.local_url):
            return
        atexit.unregister(self.close)
        asyncio.run_coroutine_threadsafe(self._end_responses(self.server_app), self._loop).result()
        super().close(verbose)
        self.server.thread.join()
        for tunnel in CURRENT_TUNNELS:  # Gradio would leave it open to the port's next user
            if tunnel.share_token == self.share_token:
                tunnel.kill()
        self.share_url = None
        self.setup.engines.close()

    async def _end_responses(self, gradio_app: App) -> None:
        await self.setup.engines.end_requests()
        gradio_app.stop_event.set()

    def _close_for_good(self) -> None:
        self.close()
        self._folder.delete()

    async def _on_startup(self) -> None:
        if self.custom_mount_path is not None:
            raise InputError(
                "gr.mount_gradio_app would leave out the sign-in and the APIs. "
                "Call omni_demo.mount(app, path, demo)."
            )
        self._loop = asyncio.get_running_loop()

    def _gradio_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """What `launch` and `mount_gradio_app` both take."""
        self.max_threads = self._queue.max_thread_count = QUEUE_SLOTS
        self.state_session_capacity = MAX_SESSIONS
        return {
            "theme": THEME,
            "footer_links": ["api"],
            "max_file_size": self.site.profile.limits.file_bytes,
            "show_error": False,
            "run_history": False,
            "enable_monitoring": False,
            "mcp_server": False,
            "pwa": False,
            **given,
            "head": HEAD + (RELOAD_SCRIPT if self.reloads else "") + given.get("head", ""),
            "ssr_mode": False,  # Node would stand in front of the guard
        }

    def _will_share(self, share: bool | None) -> bool:
        """By Gradio's own rule, which shares from a hosted notebook unasked."""
        if share is None:
            share = self.setup.share
        if share is None:
            share = gradio_utils.colab_check() or gradio_utils.is_hosted_notebook()
        return share and not self.space_id

    def _settle_access(self, host: str, auth: tuple[str, str] | None, share: bool) -> str | None:
        """Returns the password, if one had to be made up."""
        access, made_up = self._chosen_access, None
        match auth:
            case None if share and access.page_is_open:
                auth = (SHARE_USER, made_up := secrets.token_urlsafe(12))
            case None:
                auth = access.auth
            case (str(user), str(password)) if user and password:
                auth = (user, password)
            case _:
                raise InputError("auth takes one (user, password), with neither left empty.")
        self.setup.access = replace(access, auth=auth, hosts=(*access.hosts, host_name(host)))
        vars(self).pop("guarded_app", None)  # of an earlier launch
        return made_up

    def _open(self, host: str, port: int, share: bool, options: dict[str, Any]) -> Any:
        if self.reloads:
            _reload_only_the_web()
        if proxies := getproxies_environment():  # Gradio starts its queue by calling itself
            os.environ["no_proxy"] = f"{proxies.get('no', '')},localhost,{host}".lstrip(",")
        app = App(**options.get("app_kwargs", {}))
        put_in_front(app)
        launched = super().launch(
            **{"max_threads": QUEUE_SLOTS, "state_session_capacity": MAX_SESSIONS, **options},
            _app=app,
            server_name=f"[{host}]" if ":" in host else host,
            server_port=port,
            share=share,
            prevent_thread_lock=True,
            num_workers=0,  # they would serve files with no guard
        )
        self.share = False  # the tunnel stays. Gradio would load the page's scripts from its CDN
        config = self.server.config  # uvicorn reads these at each use
        config.ws_max_size, config.ws_per_message_deflate = MAX_SOCKET_MESSAGE_BYTES, False
        config.ws_ping_interval, config.timeout_graceful_shutdown = 5, 1
        logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
        return launched

    # Around every handler

    def queue(self, *arguments: Any, **options: Any) -> Self:
        """The engine has a queue of its own, so Gradio's holds nothing back."""
        defaults = {"default_concurrency_limit": None, "max_size": QUEUE_SLOTS}
        super().queue(*arguments, **defaults | options)
        # Gradio has no settings for these. It polls a thousand times a second, and after each
        # event runs pandas over all the earlier ones, for a dashboard that we do not serve.
        self._queue.sleep_when_free = QUEUE_POLL_SECONDS
        self._queue.progress_update_sleep_when_free = 10 * QUEUE_POLL_SECONDS
        self._queue.ANAYLTICS_CACHE_FREQUENCY, self._queue.ANALYTICS_MAX_EVENTS = sys.maxsize, 1
        return self

    async def process_api(self, *arguments: Any, **call: Any) -> dict[str, Any]:
        """One step of any handler, the owner's own included."""
        try:
            if request := call.get("request"):
                sent = [call["inputs"], getattr(call.get("event_data"), "_data", None)]
                self.files.begin_step(request, sent if call.get("iterator") is None else [])
            return await super().process_api(*arguments, **call)
        except gr.Error:
            raise
        except Exception as error:  # noqa: BLE001 - Gradio would log its words, and hide them
            text = html.escape(explain(error), quote=False)  # a toast shows HTML
            raise gr.Error(text, print_exception=False) from None

    async def postprocess_data(self, *arguments: Any, **options: Any) -> list[Any]:
        outputs = await super().postprocess_data(*arguments, **options)
        self.files.grant(outputs)
        return outputs


def _reload_only_the_web() -> None:
    """A reload drops every watched module outside site-packages, so ours are passed off as that.

    The engine stays loaded, and its events must stay instances of the classes that handlers know.
    """
    web = Path(__file__).parent
    kept = [*python_site.getsitepackages(), *(set(web.parent.iterdir()) - {web}), server.__file__]
    vars(gradio_utils)["site"] = SimpleNamespace(getsitepackages=lambda: kept)


def _is_a_fault(record: logging.LogRecord) -> bool:
    """At exit uvicorn cancels the pages' open streams, and would log each as a crash."""
    is_cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (is_cancelled or "timeout graceful shutdown" in str(record.msg))

"""`omni-demo serve`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Base, HostEngine, Model, Presets, Site, TextOnly, load
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine, Progress
from omni_demo.errors import InputError
from omni_demo.feedback import FeedbackStore
from omni_demo.profiles import Profile
from omni_demo.site_file import load_site


def serve(
    context: typer.Context,
    model: Model = None,
    base: Base = None,
    host_engine: HostEngine = None,
    host: Annotated[
        str,
        typer.Option(envvar="GRADIO_SERVER_NAME", help="Use 0.0.0.0 to let other machines in."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, envvar="GRADIO_SERVER_PORT")] = 7860,
    share: Annotated[
        bool | None,
        typer.Option(
            "--share", envvar="GRADIO_SHARE", help="Open a public link, behind a password."
        ),
    ] = None,
    auth: Annotated[
        str | None,
        typer.Option(metavar="USER:PASSWORD", envvar="OMNI_AUTH", help="Ask visitors to sign in."),
    ] = None,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", envvar="OMNI_API_KEY", help="The key to the API and the page."),
    ] = None,
    open_page: Annotated[
        bool,
        typer.Option(
            "--open-page", envvar="OMNI_OPEN_PAGE", help="Let anyone use the page without the key."
        ),
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            envvar="OMNI_ALLOW_HOST",
            help="A name by which visitors reach this server with no sign-in or key.",
        ),
    ] = None,
    site: Site = None,
    presets: Presets = None,
    feedback: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", envvar="OMNI_FEEDBACK", help="Offer thumbs, and keep what they share."
        ),
    ] = None,
    text_only: TextOnly = False,
    replicas: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run N engines on Ray, one a GPU.")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="A", help="A Ray cluster to join. By default, start one.")
    ] = None,
) -> None:
    """Serve the page and the API."""
    from omni_demo.web import server
    from omni_demo.web.guard import Access, host_name
    from omni_demo.web.host import EngineHost

    # A value pasted into a Space's settings, or read from a file, often ends in a line break.
    user, _, password = (auth or "").rstrip("\r\n").partition(":")
    if auth is not None and not (user and password):
        raise InputError("--auth takes USER:PASSWORD, with neither left empty.")
    if api_key is not None and not (api_key := api_key.strip()):
        raise InputError("--api-key is empty.")
    if ray_address and not replicas:
        raise InputError("--ray-address needs --replicas.")
    names = ",".join([os.environ.get("SPACE_HOST", ""), *(allow_host or [])])
    access = Access(
        auth=(user, password) if auth else None,
        api_key=api_key,
        open_page=open_page,
        hosts=tuple(map(host_name, names.replace(",", " ").split())),
    )
    branding = load_site(site)
    profile, remarks = profile_for(model, text_only, host_engine, base=base)

    def start(profile: Profile, progress: Progress) -> Engine:
        if not replicas:
            return load_engine(profile, progress)
        from omni_demo.engines.cluster.engine import ClusterEngine

        return ClusterEngine(profile, progress, replicas, ray_address)

    setup = server.Setup(
        profile=profile,
        engines=EngineHost(partial(load, profile, remarks, loader=start)),
        access=access,
        branding=branding,
        gallery_folders=[*branding.galleries, *(presets or [])],
        feedback=FeedbackStore(feedback.expanduser()) if feedback else None,
        host=host,
        port=port,
        share=share,
    )
    if context.obj:  # `create_demo` reads the options through this command, and launches nothing
        context.obj(setup)
    else:
        server.build(setup).launch()

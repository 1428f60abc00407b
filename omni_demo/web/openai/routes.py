"""Everything under /v1."""

import time

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from omni_demo.errors import EngineError
from omni_demo.web.openai.completions import Completions
from omni_demo.web.openai.errors import Refusal, error_response
from omni_demo.web.openai.reply import MODEL
from omni_demo.web.site import Site

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
SERVED = "This server has POST /v1/chat/completions, GET /v1/models and GET /v1/models/{id}."


def api_routes(site: Site) -> APIRouter:
    router = APIRouter()
    router.add_route("/v1/chat/completions", Completions(site), ["POST"])  # type: ignore[arg-type]
    created = int(time.time())

    def describe(as_list: bool) -> JSONResponse:
        try:
            abilities = site.engines.ready().abilities
        except EngineError as error:
            return Refusal.of(error).response()
        model = {
            "id": MODEL,
            "object": "model",
            "created": created,
            "owned_by": MODEL,
            "title": abilities.title,
            "skills": sorted(abilities.skills),
            "voices": abilities.voices,
            "max_model_len": abilities.context_tokens,  # vLLM's name for it
        }
        return JSONResponse({"object": "list", "data": [model]} if as_list else model)

    @router.get("/v1/models")
    async def models() -> JSONResponse:
        return describe(as_list=True)

    @router.get("/v1/models/{name:path}")
    async def model(name: str) -> JSONResponse:
        if name != MODEL:
            return error_response(404, f"The only model is {MODEL}.", "model_not_found", "model")
        return describe(as_list=False)

    @router.api_route("/v1", methods=METHODS)
    @router.api_route("/v1/{rest:path}", methods=METHODS)
    async def unknown(request: Request) -> JSONResponse:
        if request.path_params.get("rest") in ("chat/completions", "models"):
            return error_response(405, SERVED, "method_not_allowed")
        return error_response(404, SERVED, "unknown_url")

    return router

"""The routes under /v1."""

import time

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.web.openai.chat_completions import ChatCompletions
from omni_demo.web.openai.completion import MODEL
from omni_demo.web.openai.endpoint import Arrivals
from omni_demo.web.openai.errors import Refusal, error_response
from omni_demo.web.openai.realtime.route import Realtime
from omni_demo.web.openai.speech import Speeches
from omni_demo.web.openai.transcriptions import Transcriptions
from omni_demo.web.site import Site

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
SERVED = (
    "This server has POST /v1/chat/completions, /v1/audio/transcriptions, /v1/audio/translations "
    "and /v1/audio/speech; GET /v1/models and /v1/models/{id}; and a WebSocket at /v1/realtime."
)
NOT_ON_ZERO_GPU = (
    "This API is not offered on ZeroGPU, which lends its GPU only to Gradio's requests. "
    "Call /ask with gradio_client."
)


def openai_routes(site: Site) -> APIRouter:
    router = APIRouter()
    if on_zero_gpu():
        router.add_route(
            "/v1{rest:path}", lambda _: error_response(404, NOT_ON_ZERO_GPU, "unknown_url"), METHODS
        )
        return router
    arrivals = Arrivals()
    endpoints = {
        "chat/completions": ChatCompletions(site, arrivals),
        "audio/transcriptions": Transcriptions(site, arrivals, "transcribe"),
        "audio/translations": Transcriptions(site, arrivals, "translate"),
        "audio/speech": Speeches(site, arrivals),
    }
    for path, endpoint in endpoints.items():
        router.add_route(f"/v1/{path}", endpoint, ["POST"])  # type: ignore[arg-type]
    router.add_websocket_route("/v1/realtime", Realtime(site).serve)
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
        if request.path_params.get("rest") in (*endpoints, "models"):
            return error_response(405, SERVED, "method_not_allowed")
        return error_response(404, SERVED, "unknown_url")

    return router

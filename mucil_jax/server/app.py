"""The application: the routes under `/api`, the page, and the page that describes the routes."""

import asyncio
import contextlib
import json
import os
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles

from mucil_jax import __version__, errors
from mucil_jax.files import image_formats
from mucil_jax.server import asking, auditing, changing, finding, photos, results, sorting, waiting, watching
from mucil_jax.server.guard import Guard
from mucil_jax.server.idling import IdleWatch
from mucil_jax.server.inbox import Inbox
from mucil_jax.server.jobs import Jobs
from mucil_jax.server.library import Library
from mucil_jax.server.page_words import error_fields
from mucil_jax.server.revisions import Seen, StaleError

_PAGE = Path(__file__).parent / "page"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
_STATUS_OF_ERROR = {
    errors.NotFoundError: 404,
    errors.BusyError: 409,
    StaleError: 412,
    errors.UnsupportedError: 422,
    errors.DamagedError: 500,
    errors.ResourceError: 503,
}


class _AsciiJson(JSONResponse):
    """JSON with all other letters escaped, so that it can hold a file's name that is not valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


class _PageFiles(StaticFiles):
    """The page's files, with their right types. Python would ask the system, which may call a script plain text."""

    def file_response(self, full_path: Any, *given: Any, **more: Any) -> Response:
        response = super().file_response(full_path, *given, **more)
        response.headers["Content-Type"] = f"{_MEDIA_TYPES.get(Path(full_path).suffix, 'text/plain')}; charset=utf-8"
        return response


def make_app(library: Library, token: str = "", guest_token: str = "") -> FastAPI:
    """Makes the application.

    With a `token`, every request but `/healthz` must bring it. Without one, the account that runs the server needs
    none, where the system can tell who connects, and everyone else needs the `guest_token`.
    """
    jobs = Jobs(library.learner, library.store)
    idle = IdleWatch(library.learner, jobs)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        jobs.pick_up()
        if library.inbox:
            sorting.start_scan(jobs)
        freeing = asyncio.create_task(idle.run())
        yield
        freeing.cancel()
        jobs.stop()
        library.store.close()

    # FastAPI's own pages of documentation would load scripts from the internet.
    app = FastAPI(
        title="mucil",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        default_response_class=_AsciiJson,
    )
    app.add_middleware(Guard, token=token, guest_token=guest_token)
    app.include_router(_api(library, jobs), prefix="/api", dependencies=[Depends(idle.count_request)])
    app.mount("/page", _PageFiles(directory=_PAGE))

    @app.exception_handler(errors.MucilError)
    def refuse(_: Request, error: errors.MucilError) -> JSONResponse:
        fields = error_fields(error)
        content = {"detail": fields["text"], "detail_fields": fields}
        if isinstance(error, StaleError):
            content |= {"revision": error.revision, "since": error.since}
        return _AsciiJson(content, _status_of(error))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Says that the server is up. It needs no token."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", media_type="text/html")

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        template = jinja2.Template((_PAGE.parent / "docs.html").read_text(encoding="utf-8"), autoescape=True)
        return HTMLResponse(template.render(api=app.openapi(), kind=_kind))

    return app


def _api(library: Library, jobs: Jobs) -> APIRouter:
    """Makes all the routes under `/api`."""

    def require_allowed(seen: Annotated[Seen, Depends()]) -> None:
        if library.is_read_only:
            raise HTTPException(403, "This server is read-only. Only whoever starts it can allow changes.")
        seen.require_current(library)

    turns = threading.Semaphore(os.cpu_count() or 2)  # More at once would only take more memory.
    folders = waiting.Waiting(library, jobs)
    inbox = Inbox(library, folders)
    api = APIRouter()
    changes = APIRouter()
    api.include_router(watching.routes(library, jobs, folders, inbox))
    api.include_router(asking.routes(library, turns))
    api.include_router(auditing.routes(library, turns))
    api.include_router(finding.routes(library, jobs))
    api.include_router(photos.routes(library, jobs, folders, turns, changes))
    api.include_router(waiting.routes(folders, changes))
    api.include_router(sorting.routes(library, jobs, inbox, changes))
    api.include_router(results.routes(library, inbox))
    changes.include_router(changing.routes(library, jobs, folders))
    api.include_router(changes, dependencies=[Depends(require_allowed)])
    return api


def _status_of(error: errors.MucilError) -> int:
    """Returns an error's status. That for too many pixels is often wrapped in another, so its words tell it."""
    too_many_pixels = image_formats.too_large(errors.ImageName("")).message.parts[-1]
    return 413 if too_many_pixels in error.message.parts else _STATUS_OF_ERROR.get(type(error), 400)


def _kind(schema: dict[str, Any]) -> str:
    """Writes the type in a JSON schema in a few words."""
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema or "enum" in schema:
        return " or ".join(schema.get("enum") or map(_kind, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_kind(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map to {_kind(schema['additionalProperties'])}"
    return "file" if schema.get("format") == "binary" or "contentMediaType" in schema else schema.get("type", "any")

"""The HTTP routes."""

import asyncio
import functools
import json
import math
import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket

from keras_gesture.data.previews import encode_preview
from keras_gesture.data.video import open_video
from keras_gesture.studio import api, exports, recordings
from keras_gesture.studio.camera import CameraSession
from keras_gesture.studio.errors import describe_error
from keras_gesture.studio.guards import GuardMiddleware
from keras_gesture.studio.workspace import Workspace, get_file_key

MAX_UPLOAD_BYTES, MAX_COMMAND_BYTES, MAX_CAMERA_COUNT = 2**30, 2**20, 4
_MAX_PREVIEW_SIDE, _PREVIEW_THREAD_COUNT = 640, 2
_PACKAGE = Path(__file__).parents[1]
# URLs mirror the package, so that the modules can import those of the exported site.
_STATIC_DIRECTORIES = "studio/static", "exporting/web/static"
Endpoint = Callable[[Request], Awaitable[Response]]


class _TooLargeError(ValueError):
    """A request body exceeds its limit."""


_ERROR_STATUSES: dict[type[Exception], int] = {
    _TooLargeError: 413,
    FileNotFoundError: 404,
    PermissionError: 403,
    FileExistsError: 409,
    ValueError: 400,
}


def _create_json_response(value: Any, status: int = 200) -> Response:
    """Escapes all but ASCII, since a file name may not be valid Unicode."""
    return Response(json.dumps(value), status, media_type="application/json")


def _report_errors(endpoint: Endpoint) -> Endpoint:
    async def respond(request: Request) -> Response:
        try:
            return await endpoint(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            statuses = (code for kind, code in _ERROR_STATUSES.items() if isinstance(error, kind))
            return _create_json_response({"error": describe_error(error)}, next(statuses, 500))

    return respond


async def _read_body(request: Request, max_bytes: int, write: Callable[[bytes], object]) -> None:
    """Passes the body to `write` in chunks. Raises as soon as it is known to exceed `max_bytes`."""
    error = _TooLargeError(f"The upload exceeds the limit of {max_bytes / 2**20:,.0f} MB.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise error
    async for chunk in request.stream():
        if (max_bytes := max_bytes - len(chunk)) < 0:
            raise error
        write(chunk)


@functools.lru_cache(256)
def _render_preview(path: Path, _key: str, size: int, start: float, end: float) -> bytes:
    """Cached here, so that no recording is left in the browser's cache on disk."""
    return encode_preview(open_video(path), size, start, end)


class _Endpoints:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._camera_count = workspace, 0
        self._preview_semaphore = asyncio.Semaphore(_PREVIEW_THREAD_COUNT)

    async def get_status(self, _: Request) -> Response:
        return _create_json_response(api.get_status(self._workspace))

    async def get_state(self, _: Request) -> Response:
        return _create_json_response(await asyncio.to_thread(api.get_state, self._workspace))

    async def run_command(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in api.COMMANDS:
            raise FileNotFoundError(f"There is no command {name!r:.60}.")
        await _read_body(request, MAX_COMMAND_BYTES, (body := bytearray()).extend)
        try:
            arguments = json.loads(body)
        except RecursionError:
            raise ValueError("The request is nested too deeply.") from None
        result = await asyncio.to_thread(api.COMMANDS[name], self._workspace, arguments)
        self._workspace.revision += 1
        return _create_json_response(result or {})

    async def upload_file(self, request: Request) -> Response:
        name, label, person = (request.query_params.get(x, "") for x in ("name", "label", "person"))
        with self._workspace.create_scratch_directory() as scratch:
            with (path := scratch / recordings.sanitize_file_name(name)).open("wb") as file:
                await _read_body(request, MAX_UPLOAD_BYTES, file.write)
            arguments = self._workspace, path, label, person
            result = await asyncio.to_thread(recordings.import_file, *arguments)
        return _create_json_response(result)

    async def get_preview(self, request: Request) -> Response:
        query = request.query_params
        start, end = float(query.get("start", 0)), float(query.get("end", math.inf))
        if not (
            0 <= start <= end and 16 <= (size := int(query.get("size", 0))) <= _MAX_PREVIEW_SIDE
        ):
            raise ValueError(f"Expected 0 <= start <= end and 16 <= size <= {_MAX_PREVIEW_SIDE}.")

        def render_preview() -> bytes:
            if "recording" in query:
                source: Any = recordings.find_recording(self._workspace, query["recording"])
            else:
                source = self._workspace.store.get_sample(query.get("clip", "")).first_source
            return _render_preview(source, get_file_key(source), size, start, end)

        async with self._preview_semaphore:
            if await request.is_disconnected():  # The page has scrolled on.
                raise ClientDisconnect
            return Response(await asyncio.to_thread(render_preview), media_type="image/webp")

    async def download_export(self, request: Request) -> Response:
        path = exports.get_export_path(self._workspace, kind := request.path_params["kind"])
        if not path.is_file():
            raise FileNotFoundError(f"{exports.FILE_NAMES[kind]} has not been exported yet.")
        return FileResponse(path, filename=exports.FILE_NAMES[kind])

    async def connect_camera(self, socket: WebSocket) -> None:
        if self._camera_count >= MAX_CAMERA_COUNT:
            await socket.close()
            return
        self._camera_count += 1
        try:
            await CameraSession(socket, self._workspace, "live" in socket.query_params).run()
        finally:
            self._camera_count -= 1


def create_app(workspace: Workspace, port: int, token: str) -> Starlette:
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say text/plain.
    endpoints = _Endpoints(workspace)
    routes = [
        Route("/api/status", _report_errors(endpoints.get_status)),
        Route("/api/state", _report_errors(endpoints.get_state)),
        Route("/api/preview", _report_errors(endpoints.get_preview)),
        Route("/api/download/{kind}", _report_errors(endpoints.download_export)),
        Route("/api/upload", _report_errors(endpoints.upload_file), methods=["POST"]),
        Route("/api/{name}", _report_errors(endpoints.run_command), methods=["POST"]),
        WebSocketRoute("/api/camera", endpoints.connect_camera),
        Route("/", lambda _: FileResponse(_PACKAGE / _STATIC_DIRECTORIES[0] / "index.html")),
        *(Mount(f"/{x}", StaticFiles(directory=_PACKAGE / x)) for x in _STATIC_DIRECTORIES),
    ]
    return Starlette(routes=routes, middleware=[Middleware(GuardMiddleware, port, token)])

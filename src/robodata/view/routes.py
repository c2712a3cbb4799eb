"""The server's addresses. Files are named by episode and camera, so no request can name a path."""

from __future__ import annotations

import json
import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from robodata.episode import Camera, FrameSource
from robodata.errors import RobodataError, UsageError
from robodata.view.arms import ArmPlanner
from robodata.view.describe import describe_episode, describe_library, feature_values, stream_ages
from robodata.view.guard import LocalOnly
from robodata.view.images import BATCH_FRAMES, ImageCache
from robodata.view.library import Library, NotFound
from robodata.view.marks import MarkFile, Marks
from robodata.view.packets import stored_clip
from robodata.view.scanning import Scan

_ASSETS = Path(__file__).with_name("assets")
_BYTES = "application/octet-stream"


@dataclass(frozen=True)
class Viewer:
    """One method for each address. Starlette runs those that are not async in threads."""

    library: Library
    marks: MarkFile
    arms: ArmPlanner
    scan: Scan
    heading: Mapping[str, str]  # the title, the edits file's name, the command that applies it, and the run's id
    images: ImageCache = field(default_factory=ImageCache)

    def app(self) -> Starlette:
        mimetypes.add_type("text/javascript", ".js")  # Windows may call it text/plain, which is refused for a module
        episode, camera = "/api/episodes/{number:int}", "/cameras/{camera:int}"
        routes = [
            Route("/api/dataset", self.dataset),
            Route("/api/suspects/{version:int}", self.suspects),
            Route(episode, self.episode),
            Route(f"{episode}/values", self.values),
            Route(f"{episode}/ages", self.ages),
            Route(f"{episode}/arm", self.arm),
            Route(f"{episode}/marks", self.save_marks, methods=["PUT"]),
            Route(f"{episode}{camera}/video", self.video),
            Route(f"{episode}{camera}/images/{{batch:int}}", self.image_batch),
            Mount("/", StaticFiles(directory=_ASSETS, html=True, follow_symlink=True)),
        ]
        return Starlette(routes=routes, middleware=[Middleware(LocalOnly)], exception_handlers={RobodataError: _error})

    def dataset(self, request: Request) -> Response:
        marked = self.marks.read()
        marks = {number: own.to_json() for number, own in marked.items()}
        versions = {number: own.version for number, own in marked.items()}
        return _json({**self.heading, **describe_library(self.library), "marks": marks, "versions": versions})

    def suspects(self, request: Request) -> Response:
        return _json(self.scan.report(request.path_params["version"]))

    def episode(self, request: Request) -> Response:
        return _json(describe_episode(self.library, _number(request)))

    def values(self, request: Request) -> Response:
        key = request.query_params.get("key", "")
        return Response(feature_values(self.library, _number(request), key), media_type=_BYTES)

    def ages(self, request: Request) -> Response:
        return Response(stream_ages(self.library, _number(request)), media_type=_BYTES)

    def arm(self, request: Request) -> Response:
        return _json(self.arms.plan(_number(request), request.query_params.get("name", "")))

    async def save_marks(self, request: Request) -> Response:
        """A tab that was left open must not write its marks into another dataset's file."""
        if request.query_params.get("dataset") != self.heading["dataset"]:
            raise UsageError("this page shows another dataset or edits file than the server now does; reload it")
        marks = Marks.from_json(await request.body())
        saved = await run_in_threadpool(self.marks.save, _number(request), marks, request.query_params.get("version"))
        return _json({"version": saved.version})

    def video(self, request: Request) -> Response:
        stored = stored_clip(self._camera(request)[0])
        if stored is None or not stored[0].path.is_file():
            raise NotFound("this camera has no video file")
        return FileResponse(stored[0].path, media_type="video/mp4")

    def image_batch(self, request: Request) -> Response:
        (frames, camera), batch = self._camera(request), request.path_params["batch"]
        if batch * BATCH_FRAMES >= len(frames):
            raise NotFound(f"this camera has only {len(frames):,} frames")
        name = _number(request), request.path_params["camera"]
        return Response(self.images.batch(name, frames, camera, batch), media_type=_BYTES)

    def _camera(self, request: Request) -> tuple[FrameSource, Camera]:
        number, at = _number(request), request.path_params["camera"]
        cameras, stored = (
            list(self.library.entry(number).source.schema.cameras.items()),
            self.library.episode(number).cameras,
        )
        if at >= len(cameras) or cameras[at][0] not in stored:
            raise NotFound(f"episode {number} has no camera {at}")
        key, camera = cameras[at]
        return stored[key], camera


def _number(request: Request) -> int:
    return int(request.path_params["number"])


def _json(data: Any, status: int = 200) -> Response:
    """Unlike `JSONResponse`, this escapes all but ASCII, so that it takes a file name that is not valid Unicode."""
    return Response(json.dumps(data, separators=(",", ":")), status, media_type="application/json")


def _error(request: Request, error: Exception) -> Response:
    return _json({"error": str(error)}, 404 if isinstance(error, NotFound) else 422)

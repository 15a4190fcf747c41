"""The camera's WebSocket: frames in; hands, scores and events out.

A binary message is a frame: its time in seconds as a little-endian float64, then a JPEG image.
A text message is a JSON request to save an interval of the frames received before it.
"""

import asyncio
import json
import math
import struct
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from starlette.websockets import WebSocket, WebSocketDisconnect

from keras_gesture.data.resize import limit_size
from keras_gesture.data.trimming import TimedFrames, trim_to_motion
from keras_gesture.data.video.images import decode_image
from keras_gesture.metadata import find_background_label
from keras_gesture.studio import recordings
from keras_gesture.studio.errors import describe_error
from keras_gesture.studio.fields import get_field
from keras_gesture.studio.processors import HandPreview, LiveRecognition
from keras_gesture.studio.workspace import MAX_FRAME_SIDE, Workspace, write_frames

EncodedFrame = tuple[float, bytes]
MAX_MESSAGE_BYTES = 2**20
_HISTORY_SECONDS, _MAX_HISTORY_BYTES, _MAX_HISTORY_FRAMES = 60, 2**28, 4000
_MAX_CLIP_SECONDS = 12
_TIMESTAMP = struct.Struct("<d")
_inference_thread = ThreadPoolExecutor(1)  # All tabs share one model.


def _decode_frame(data: bytes) -> np.ndarray:
    return limit_size(decode_image(data, "The camera frame"), MAX_FRAME_SIDE)


class FrameHistory:
    """The last 60 seconds of frames, still encoded."""

    def __init__(self) -> None:
        self.frames: deque[EncodedFrame] = deque()
        self._byte_count = 0

    def append(self, message: bytes) -> None:
        time = _TIMESTAMP.unpack_from(message)[0] if len(message) > _TIMESTAMP.size else math.nan
        if not math.isfinite(time) or (self.frames and time < self.frames[-1][0]):
            raise ValueError(f"A frame's time must be finite and non-decreasing. Received: {time}")
        self.frames.append((time, data := message[_TIMESTAMP.size :]))
        self._byte_count += len(data)
        while (
            self.frames[0][0] < time - _HISTORY_SECONDS
            or self._byte_count > _MAX_HISTORY_BYTES
            or len(self.frames) > _MAX_HISTORY_FRAMES
        ):
            self._byte_count -= len(self.frames.popleft()[1])

    def select(self, start: float, end: float) -> list[EncodedFrame]:
        frames = [frame for frame in self.frames if start <= frame[0] <= end]
        if len(frames) < 2:
            raise ValueError(
                "There are no camera frames from that time. Only the last "
                f"{_HISTORY_SECONDS} s are kept, and only while the tab is visible."
            )
        return frames


def _save_frames(
    workspace: Workspace, encoded: Sequence[EncodedFrame], request: dict[str, Any]
) -> dict[str, Any]:
    """Saves a clip, trimmed unless it is background. Without a label, it saves a recording."""
    label, person = get_field(request, "label", str), get_field(request, "person", str)
    frames: TimedFrames = ((time, _decode_frame(data)) for time, data in encoded)
    if label and encoded[-1][0] - encoded[0][0] > _MAX_CLIP_SECONDS:
        raise ValueError(f"A clip must be at most {_MAX_CLIP_SECONDS} s long.")
    if label and not find_background_label([label]):
        frames = trim_to_motion(frames)
    with workspace.create_scratch_directory() as scratch:
        path = write_frames(scratch / "camera.mp4", frames)
        if label:
            return recordings.add_clips(workspace, [(path, label)], person)
        return recordings.add_recording(workspace, path)


class CameraSession:
    """One connection. Every frame is kept, and the newest is processed whenever the CPU is free."""

    def __init__(self, socket: WebSocket, workspace: Workspace, is_live: bool) -> None:
        self._socket, self._workspace, self._history = socket, workspace, FrameHistory()
        self._processor = LiveRecognition(workspace) if is_live else HandPreview()
        self._has_new_frame = asyncio.Event()

    async def run(self) -> None:
        await self._socket.accept()
        async with asyncio.TaskGroup() as tasks:  # A save outlasts a disconnection.
            processing = tasks.create_task(self._process_frames())
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    if message.get("bytes") is None:
                        request = json.loads(message["text"])
                        tasks.create_task(self._save(get_field(request, "id", int), request))
                    else:
                        self._history.append(message["bytes"])
                        self._has_new_frame.set()
                except (ValueError, RecursionError) as error:
                    await self._send({"type": "error", "error": str(error)})
            processing.cancel()

    async def _send(self, message: dict[str, Any]) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # Raised once the socket is closed.
            await self._socket.send_json(message)

    async def _process_frames(self) -> None:
        """Stops at the first error. Frames are still kept, so recording continues to work."""

        def process(time: float, data: bytes) -> dict[str, Any]:
            result = self._processor.process(_decode_frame(data), time)
            return {"type": "frame", "time": time} | result

        try:
            while await self._has_new_frame.wait():
                self._has_new_frame.clear()
                future = _inference_thread.submit(process, *self._history.frames[-1])
                await self._send(await asyncio.wrap_future(future))
        except Exception as error:
            await self._send({"type": "error", "error": describe_error(error)})

    async def _save(self, request_id: int, request: dict[str, Any]) -> None:
        try:
            frames = self._history.select(*(get_field(request, x, float) for x in ("start", "end")))
            reply = await asyncio.to_thread(_save_frames, self._workspace, frames, request)
        except Exception as error:
            reply = {"error": describe_error(error)}
        await self._send({"type": "reply", "id": request_id} | reply)

"""Every request here goes to the server that the test starts."""

import json

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from keras_gesture.studio import app
from keras_gesture.studio.server import StudioServer
from tests.studio.client import TIMEOUT_SECONDS, Client, list_files, run_studio

ADD_CLASS = "api/add_class", json.dumps({"label": "wave"})


def test_listens_on_loopback_with_a_new_token_for_each_run(tmp_path):
    with run_studio(tmp_path) as first:
        assert first.server.socket.getsockname()[0] == "127.0.0.1"
        assert first.send_request("").status == 200
    with run_studio(tmp_path) as second:
        assert len(second.address.path) > 32
        assert second.send_request(first.address.path).status == 403


def test_every_route_requires_the_token(studio, add_clips):
    add_clips("push/01.mp4")
    token = studio.address.path.strip("/")
    paths = "", "studio/static/main.js", "api/state", "api/preview?clip=push/01.mp4&size=32"
    for path in paths:
        assert studio.send_request(path).status == 200
        for prefix in ("/", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/", f"//{token}/"):
            assert studio.send_request(prefix + path).status == 403
    assert studio.send_request(f"/{ADD_CLASS[0]}", ADD_CLASS[1]).status == 403
    with pytest.raises(InvalidStatus, match="403"):
        Client(f"{studio.origin}/wrong/").connect_camera()
    assert studio.get_state()["labels"] == ["push"]


def test_other_hosts_and_origins_are_refused(studio):
    port = studio.address.port
    for host in (f"other.invalid:{port}", f"localhost.other.invalid:{port}", "127.0.0.1"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert studio.send_request("api/state", headers=headers).status == 403
    for origin in ("http://other.invalid", "null", "http://127.0.0.1", f"{studio.origin}0"):
        assert studio.send_request("api/state", headers={"Origin": origin}).status == 403
        assert studio.send_request(*ADD_CLASS, {"Origin": origin}).status == 403
        with pytest.raises(InvalidStatus, match="403"):
            studio.connect_camera(origin=origin)
    assert studio.send_request(*ADD_CLASS, {"Origin": None}).status == 403
    assert studio.send_request(ADD_CLASS[0]).status == 405
    assert studio.get_state()["labels"] == []
    headers = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert studio.send_request(*ADD_CLASS, headers).status == 200


def test_responses_forbid_framing_caching_and_foreign_scripts(studio):
    headers = studio.send_request("").headers
    policy = set(headers["Content-Security-Policy"].split("; "))
    assert policy >= {"default-src 'self'", "frame-ancestors 'none'"}
    assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "same-origin")


def test_paths_outside_the_directory_are_refused(studio, add_clips, video_bytes, tmp_path):
    add_clips("wave/01.mp4", "../outside.mp4")
    (studio.root / ".studio/recordings").mkdir()
    for path in ("../outside.mp4", "wave/../../outside.mp4", str(tmp_path / "outside.mp4")):
        assert studio.send_request("api/preview", clip=path, size=32).status == 404
        assert studio.send_request("api/preview", recording=f"../../{path}", size=32).status == 404
        studio.run_command("delete_clips", 404, clips=[path])
        studio.run_command("delete_recording", 404, recording=path)
    for name in ("..", "../new", str(tmp_path / "new"), "..\\new", ".studio", "a\0b"):
        studio.run_command("add_class", 400, label=name)
        studio.run_command("delete_class", 400, label=name)
        studio.run_command("rename_class", 400, label="wave", newLabel=name)
        for field in ("label", "person", "stem"):
            parameters = {"clips": ["wave/01.mp4"], "label": "wave", field: name}
            studio.run_command("move_clips", 400, **parameters)
        for query in ({"label": name}, {"person": name}, {"name": f"{name}.mp4"}):
            query = {"name": "a.mp4", "label": "wave"} | query
            assert studio.send_request("api/upload", video_bytes, **query).status == 400
    for path in ("studio/static/../app.py", "studio/static/%2e%2e/app.py", "api/download/.."):
        assert studio.send_request(path).status == 404
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clips", "outside.mp4"]
    assert list_files(studio.root) == ["wave/01.mp4"]


@pytest.mark.parametrize("link", ["wave/01.mp4", "wave/ann", "wave"])
def test_symbolic_links_out_of_the_directory_are_not_followed(studio, add_clips, video_bytes, link):
    add_clips("wave/01.mp4", "wave/ann/01.mp4")
    clip_id = "wave/ann/01.mp4" if link == "wave/ann" else "wave/01.mp4"
    assert len(studio.get_state()["clips"]) == 2  # The link appears after the listing.
    (outside := studio.root.parent / "outside").mkdir()
    (studio.root / link).symlink_to((studio.root / link).rename(outside / "target"))
    expected_files = list_files(outside)

    assert studio.send_request("api/preview", clip=clip_id, size=32).status == 403
    studio.run_command("delete_clips", 403, clips=[clip_id])
    studio.run_command("start_training", 403)
    query = {"name": "a.mp4", "label": "wave", "person": "ann"}
    assert studio.send_request("api/upload", video_bytes, **query).status == 403
    state = studio.get_state()
    assert state["clips"] == []
    assert f"{link} leads outside" in state["error"]
    assert list_files(outside) == expected_files


def test_symbolic_links_in_the_state_directory_are_not_followed(
    studio, add_clips, video_bytes, tmp_path
):
    add_clips("wave/01.mp4", "../outside/a-b.mp4")
    outside, state_directory = tmp_path / "outside", studio.root / ".studio"
    (state_directory / "model.keras").symlink_to(outside / "a-b.mp4")
    for name in ("trash", "recordings"):
        (state_directory / name).symlink_to(outside)
    assert studio.send_request("api/download/keras").status == 403
    assert studio.send_request("api/preview", recording="a-b.mp4", size=32).status == 403
    assert studio.send_request("api/upload", video_bytes, name="a.mp4").status == 403
    studio.run_command("delete_clips", 403, clips=["wave/01.mp4"])
    studio.run_command("empty_trash", 403)

    (tmp_path / "other").mkdir()
    (tmp_path / "other/.studio").symlink_to(outside)
    with pytest.raises(PermissionError, match="leads outside"):
        StudioServer(tmp_path / "other", port=0)
    assert [path.name for path in outside.iterdir()] == ["a-b.mp4"]


def test_size_limits(studio, video_bytes, monkeypatch):
    query = {"name": "a.mp4", "label": "wave"}
    response = studio.send_request("api/upload", b"", {"Content-Length": str(2**30 + 1)}, **query)
    assert response.status == 413
    assert "1,024 MB" in response.parse_json()["error"]
    headers = {"Content-Length": str(2**20 + 1)}
    assert studio.send_request(ADD_CLASS[0], b"", headers).status == 413

    monkeypatch.setattr(app, "MAX_UPLOAD_BYTES", len(video_bytes))
    chunked_body = b"%x\r\n%bx\r\n0\r\n\r\n" % (len(video_bytes) + 1, video_bytes)
    headers = {"Transfer-Encoding": "chunked"}
    assert studio.send_request("api/upload", chunked_body, headers, **query).status == 413
    assert not list(studio.root.rglob("*.mp4"))
    assert studio.send_request("api/upload", video_bytes, **query).status == 200

    with studio.connect_camera() as socket, pytest.raises(ConnectionClosedError):
        socket.send(bytes(2**20 + 1))
        socket.recv(TIMEOUT_SECONDS)


def test_malformed_commands_are_client_errors(studio):
    for body in ("", "[]", "{", '{"label": 1}', '{"label": "\\ud800"}', "[" * 100_000):
        assert studio.send_request(ADD_CLASS[0], body).status == 400
    studio.run_command("no_such_command", 404)
    for query in ({"size": 10**6}, {"size": 32, "start": "nan"}, {"size": "x"}):
        assert studio.send_request("api/preview", **query).status == 400

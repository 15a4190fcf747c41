import re

import numpy as np

from benchmarks import web
from tests.exporting.web.fake_step import generate_color_frames


def test_frame_rate_table(fake_step, tmp_path, monkeypatch, capsys):
    settings = {"_WARM_UP_FRAME_COUNT": 1, "_FRAME_COUNT": 3, "_CAMERA_SIZE": (64, 48)}
    for name, value in (settings | {"_PAGES": {"Module": ("module.html", {})}}).items():
        monkeypatch.setattr(web, name, value)
    np.save(tmp_path / "video.npy", generate_color_frames())
    web.benchmark_frame_rate(fake_step, tmp_path / "video.npy")
    assert re.search(r"Module \| \d+\.\d( +\| \d+){2} +\| 100%", capsys.readouterr().out)

import pytest

from tests.browser import write_camera_file
from tests.exporting.web.fake_step import generate_color_frames, write_fake_step
from tests.exporting.web.sites import write_self_hosted_site


@pytest.fixture(scope="session")
def fake_step(tmp_path_factory):
    return write_fake_step(tmp_path_factory.mktemp("fake_step") / "step.onnx")


@pytest.fixture(scope="session")
def fake_site(fake_step, tmp_path_factory):
    return write_self_hosted_site(fake_step, tmp_path_factory.mktemp("fake_site"))


@pytest.fixture(scope="session")
def color_camera(tmp_path_factory):
    path = tmp_path_factory.mktemp("color_camera") / "colors.y4m"
    return write_camera_file(path, generate_color_frames(), fps=10)

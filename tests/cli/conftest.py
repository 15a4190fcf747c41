import pytest

from keras_gesture.cli import main


@pytest.fixture
def run_cli(capsys):
    """Runs the CLI in this process, asserts its exit status, and returns (stdout, stderr)."""

    def run_cli(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return run_cli

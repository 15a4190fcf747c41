"""The `keras-gesture` command. Each subcommand is a module with `add_arguments` and `run`.

A module's docstring is its help text. Heavy imports are deferred to `run`, so `--help` is fast.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence

import keras_gesture as kg
from keras_gesture.cli.common import print_error
from keras_gesture.cli.process import Terminated, handle_termination, import_libraries_quietly

_COMMANDS = (
    *("demo", "studio", "record", "train", "live", "predict", "evaluate", "export"),
    *("explain", "inspect", "pack", "models", "convert", "push", "doctor"),
)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("keras-gesture", description="Gesture recognition in video.")
    parser.add_argument("--version", action="version", version=kg.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv` (default: `sys.argv[1:]`) and returns its exit status."""
    args = _build_parser().parse_args(argv)

    def run_command() -> int | None:
        if getattr(args, "needs_keras", True):
            import_libraries_quietly()
        return args.run(args)

    return report_errors(run_command)


def report_errors(command: Callable[[], int | None]) -> int:
    """Runs `command` and returns its exit status.

    User errors are printed without a traceback, unless `KERAS_GESTURE_DEBUG` is set.
    """
    try:
        with handle_termination():
            return command() or 0
    except Terminated as termination:
        return termination.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reading process, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("KERAS_GESTURE_DEBUG"):
            raise
        print_error(error)
        return 1

"""Record, review, train, try and export in the browser."""

import argparse
import threading
import webbrowser
from pathlib import Path

from keras_gesture.utils.logging import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="the clips, with one subdirectory per class")
    add("--port", type=int, help="the port on 127.0.0.1 (default: 8642, or any free port)")
    add("--no-browser", action="store_true", help="print the address without opening it")


def run(args: argparse.Namespace) -> None:
    from keras_gesture.studio.server import StudioServer

    with StudioServer(args.directory, args.port) as server:
        logger.info(f"The studio for {args.directory} is at this address. Ctrl-C stops it.")
        print(server.url, flush=True)
        if not args.no_browser:  # A text-mode browser would block until it exits.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.run()

import threading
from unittest import mock

import pytest

from keras_gesture.streaming.window import Window


def test_closing_deletes_the_image_on_the_calling_thread(monkeypatch):
    tkinter = pytest.importorskip("tkinter")
    root, threads = mock.Mock(), []
    monkeypatch.setattr(tkinter, "Tk", lambda: root)
    monkeypatch.setattr(tkinter, "Label", lambda *_, **__: mock.Mock())
    monkeypatch.setattr(tkinter.Image, "__del__", lambda _: threads.append(threading.get_ident()))
    window = Window("title")
    with window:
        assert not threads
    assert threads == [threading.get_ident()]
    root.destroy.assert_called_once()

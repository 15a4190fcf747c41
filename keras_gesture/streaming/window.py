"""A Tkinter window that displays frames and collects key presses."""

import numpy as np


class NoDisplayError(OSError):
    """A window cannot be opened. The message states the cause."""


class Window:
    """A context manager. Closing the window and pressing Escape are both reported as `"q"`."""

    def __init__(self, title: str) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise NoDisplayError("Cannot open a window: tkinter is not installed.") from error
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise NoDisplayError(f"Cannot open a window: {error}.") from error
        self._keys: list[str] = []
        self._errors: list[BaseException] = []
        self._root.title(title)
        self._root.resizable(False, False)
        self._root.bind("<Key>", lambda event: self._keys.append(event.keysym.lower()))
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._keys.append("q"))
        # By default, Tkinter swallows a KeyboardInterrupt that is raised in a callback.
        self._root.report_callback_exception = lambda _, error, __: self._errors.append(error)
        self._image = tkinter.PhotoImage(master=self._root)
        tkinter.Label(self._root, image=self._image, borderwidth=0).pack()
        self._root.focus_force()

    def show(self, image: np.ndarray) -> list[str]:
        """Displays a uint8 RGB image, and returns the keys pressed since the last call."""
        height, width = image.shape[:2]
        self._image.configure(data=b"P6 %d %d 255 " % (width, height) + image.tobytes())
        self._root.update()
        if self._errors:
            raise self._errors[-1]
        keys, self._keys = self._keys, []
        return ["q" if key == "escape" else key for key in keys]

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        """Releases the Tk objects now: the garbage collector may run on another thread."""
        self._root.destroy()
        del self._image, self._root

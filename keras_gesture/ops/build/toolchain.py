"""Locates the C++ sources and the compiler, and defines the compiler flags."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The sources are inside an installed package, and next to the package in a checkout.
_PACKAGE = Path(__file__).resolve().parents[2]
SOURCES = next(p for p in (_PACKAGE, _PACKAGE.parent) if (p / "custom_ops").is_dir()) / "custom_ops"

COMMON_FLAGS = ("-std=c++17", "-fPIC", "-DNDEBUG", "-w")
ISA_FLAGS = ("-march=native",) if platform.machine() == "x86_64" else ()  # ARM64 always has NEON.
KERNEL_FLAGS = ("-O2", "-ffp-contract=fast", "-fvisibility=hidden", *ISA_FLAGS)
GLUE_FLAGS = ("-O0",)  # The glue code is slow to compile (TensorFlow's headers), not to run.
LINK_FLAGS = ("-shared", "-Wl,-undefined,error" if sys.platform == "darwin" else "-Wl,-z,defs")

_INSTALL_HINT = "Install one (`apt install g++`, or `xcode-select --install` on macOS), or set CXX."
_INTERRUPT_STATUSES = -1, -2, -9, -15  # By SIGHUP, SIGINT, SIGKILL or SIGTERM.
_TRANSIENT_ERROR = re.compile("No space left|quota exceeded|out of memory|Killed|Interrupt")


class NativeOpError(RuntimeError):
    """The native ops are unavailable. The message states the cause and the fix."""


class BuildError(NativeOpError):
    """A build step failed deterministically, so a retry would fail too."""


def find_compiler() -> list[str]:
    if sys.platform == "win32":
        raise NativeOpError("TensorFlow for Windows cannot link custom ops. Use WSL to get them.")
    if command := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(command[0]):
            raise NativeOpError(f"the C++ compiler CXX={command[0]} was not found. {_INSTALL_HINT}")
        return command
    for name in ("g++", "clang++", "c++"):
        if shutil.which(name):
            return [name]
    raise NativeOpError(f"no C++ compiler was found. {_INSTALL_HINT}")


def identify_compilers() -> list[object]:
    """Returns a value that changes when a compiler is selected, installed or upgraded."""
    commands = [*shlex.split(os.environ.get("CXX", "")), "g++", "clang++", "c++"]
    paths = filter(None, map(shutil.which, commands))
    return [commands, *((path, Path(path).stat().st_mtime_ns) for path in paths)]


def compute_source_hash() -> str:
    """Returns the SHA-256 of all C++ and CUDA sources."""
    files = sorted(path for path in SOURCES.rglob("*.[ch]*") if path.name[0] != ".")
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def get_cpu_identity() -> str:
    """Returns the architecture and CPU flags, since different machines may share a cache."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else [f"flags {platform.processor()}"]
    return platform.machine() + next((line for line in lines if line.startswith("flags")), "")


def run_process(command: Sequence[Any], **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs `command` without standard input, and captures its output as text."""
    options |= {"stdin": subprocess.DEVNULL, "capture_output": True}
    return subprocess.run(command, text=True, errors="replace", **options)


def run_build_step(command: Sequence[Any], error: str, env: dict[str, str] | None = None) -> None:
    """Runs `command`. On failure, raises with `error` and the tail of its standard error."""
    result = run_process(command, env=env)
    if status := result.returncode:
        stderr_tail = "\n".join(result.stderr.splitlines()[-12:])
        is_transient = status in _INTERRUPT_STATUSES or _TRANSIENT_ERROR.search(result.stderr)
        message = f"{error} (exit status {status}).\n{stderr_tail}".strip()
        raise (NativeOpError if is_transient else BuildError)(message)

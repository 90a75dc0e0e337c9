"""Lets a program ask for a checkpoint, keep checkpoints out of a section, or learn that it was resumed.

Put this file beside the program. Without Stillpoint these functions do nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

_PROCESS = ctypes.CDLL(None)


def _call(name: str, *arguments: object) -> int:
    function = getattr(_PROCESS, f"stillpoint_runtime_{name}", None)
    return int(function(*arguments)) if function else 0


def is_present() -> bool:
    """Whether the program runs under Stillpoint."""
    return hasattr(_PROCESS, "stillpoint_runtime_checkpoint")


def checkpoint(stop: bool = False) -> bool:
    """Asks for a checkpoint of the whole job, and with `stop` for the job to exit with status 75 after it.

    Any one rank may ask while MPI is up. The call does not wait, and returns whether the request was taken.
    """
    return _call("checkpoint", int(stop)) != 0


@contextlib.contextmanager
def fence() -> Iterator[None]:
    """No checkpoint is taken while any thread is inside. Fences nest."""
    _call("fence_enter")
    try:
        yield
    finally:
        _call("fence_leave")


def resumes() -> int:
    """How many resumes lie between the program's start and now."""
    return _call("resumes")


@contextlib.contextmanager
def excluded(buffer: Any) -> Iterator[None]:
    """Leaves a writable, contiguous buffer, such as a NumPy array, out of the checkpoints that are taken inside.

    After a resume its contents are undefined, so fill it again when `resumes` has changed.
    """
    # It also keeps the buffer from being moved or freed.
    held = (ctypes.c_char * memoryview(buffer).nbytes).from_buffer(buffer)
    _call("exclude", held, ctypes.c_size_t(len(held)))
    try:
        yield
    finally:
        _call("include", held, ctypes.c_size_t(len(held)))

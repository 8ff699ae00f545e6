"""Compilers choose among kernels by timing them, so only one worker at a time may use the GPU."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path


class GpuLock:
    """Shared between processes through a file. A process may take it again while it holds it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if self._held:
            yield
            return
        with self._path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._held = True
            try:
                yield
            finally:
                self._held = False
                fcntl.flock(file, fcntl.LOCK_UN)

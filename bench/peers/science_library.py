"""What the whole programs ask of a peer, and the slices that their stencils are written with."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from expressions import Array

State = tuple[Array, ...]

IN, BEFORE, AFTER = slice(1, -1), slice(None, -2), slice(2, None)
HEAD, TAIL, ALL = slice(None, -1), slice(1, None), slice(None)


class Library(Hashable, Protocol):
    """Any peer. `np` is numpy, cupy, jax.numpy or torch."""

    np: Any

    def astype(self, x: Array, dtype: object) -> Array: ...

    def arange(self, count: int) -> Array: ...

    def jit(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """For work that is not timed: compiled, where that is the quicker way to one result."""


class Loops(Library, Protocol):
    """NumPy, CuPy or JAX."""

    def set(self, x: Array, index: object, value: Array) -> Array:
        """x[index] = value, in place where the library can."""

    def minimum_into(self, x: Array, y: Array) -> Array: ...

    def loop(self, steps: range, body: Callable[[Array, State], State], state: State) -> State: ...

    def loop_while(
        self, keep_going: Callable[[State], Array], body: Callable[[State], State], state: State
    ) -> State: ...

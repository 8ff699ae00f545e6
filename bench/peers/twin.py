"""A program of bench/twins/, as the users of other libraries would write it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from expressions import Array
from science_models import Call

Inputs = dict[str, Array]
# It returns the call to time. Its second argument is `torch.compile`, a function that changes
# nothing, or `jax.jit`; for CuPy and NumPy, it is an `Eager`.
Builder = Callable[[Inputs, Any], Call]


@dataclass(frozen=True)
class Twins:
    # How far a result may be from Braze's, relative to its norm. For the losses of a training
    # run, that holds for each step.
    tolerance: float
    eager: Builder | None = None
    compile: Builder | None = None
    jax: Builder | None = None
    cupy: Builder | None = None

    def builder(self, peer: str) -> Builder | None:
        builders = {"eager": self.eager, "compile": self.compile, "jax": self.jax}
        return builders.get(peer, self.cupy)

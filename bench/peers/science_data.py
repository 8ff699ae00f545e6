"""The inputs of bench/inputs.cc and the checksum of bench/checksum.cc, on a peer's own device.

They are the same to the bit, so no array passes between Braze and a peer.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from expressions import Array
from results import Checksum, Input
from science_library import Library

WORD = 0xFFFFFFFF
DTYPE_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def scramble(bits: Array) -> Array:
    """Of 32 bits that are held in 64, since PyTorch has no arithmetic on uint32."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B & WORD
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35 & WORD
    return bits ^ (bits >> 16)


@functools.cache
def filler(
    xp: Library, shape: tuple[int, ...], dtype: str, low: float, high: float
) -> Callable[[int], Array]:
    kind = dtype.rstrip("0123456789")
    own_dtype = getattr(xp.np, DTYPE_KINDS[kind] + dtype.removeprefix(kind))
    width = float(np.float32(high) - np.float32(low))

    def fill(seed: int) -> Array:
        bits = scramble((xp.arange(math.prod(shape)) + seed) & WORD)
        # The product is exact in f64, and no compiler contracts it into the f32 addition.
        scaled = xp.astype(bits >> 8, xp.np.float64) * (width / 2**24)
        return xp.astype(xp.astype(scaled, xp.np.float32) + low, own_dtype).reshape(shape)

    return xp.jit(fill)


def make_inputs(xp: Library, specs: list[Input]) -> list[Array]:
    return [
        filler(xp, tuple(spec["shape"]), spec["dtype"], spec["low"], spec["high"])(scramble(number))
        for number, spec in enumerate(specs, start=1)
    ]


@functools.cache
def summer(xp: Library) -> Callable[[Array], Array]:
    def signed_sum(result: Array) -> Array:
        values = xp.astype(result.reshape(-1), xp.np.float64)
        return xp.np.where(scramble(xp.arange(len(values))) & 1 == 0, values, -values).sum()

    return xp.jit(signed_sum)


def signed_sums(xp: Library, results: list[Array]) -> list[float]:
    return [float(summer(xp)(result)) for result in results]


def check(sums: list[float], checksums: list[Checksum], tolerance: float) -> None:
    for number, (actual, expected) in enumerate(zip(sums, checksums, strict=True)):
        if not abs(actual - expected["signed_sum"]) <= tolerance * expected["norm"]:
            raise ValueError(
                f"result {number} has the checksum {actual:.15g}, but Braze's has "
                f"{expected['signed_sum']:.15g} and the norm {expected['norm']:.3g}"
            )

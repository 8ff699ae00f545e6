"""Compares every function, and printing, with NumPy on random inputs.

    python3 tests/numpy/compare.py build/bin/numpy_cases

It needs NumPy 2.1 or later, SciPy and the safetensors package, through whose files the values
travel. BRAZE_DEVICE chooses the device.
"""

import argparse
import itertools
import math
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import scipy.linalg
import scipy.sparse
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

Array = Any
Arrays = dict[str, Array]

HEADERS = Path(__file__).resolve().parents[2] / "frontend/include/braze"
COMPARED_HEADERS = (
    "creation elementwise indexing linalg manipulation operators products reductions searching "
    "sorting statistics type_info fft"
)
DTYPES = ("float64", "float32", "float16", "int32", "uint8", "bool")
# In units of a dtype's epsilon. The two sides round the steps of a sum or a solver differently.
TOLERANCE = 16
# A sum's error is relative to its terms, which are near 1 here, however much they cancel.
SUMS = re.compile(r"sum|mean|dot|conv|cov|cross|fft|@|applied\(np\.add")
SPECIAL_COUNT = 21 * 21  # of complex numbers whose parts are at the ends of cuts and ranges
SHARED = re.compile(r"(\w+)\n\1$")


def assigned(x: Array, index: object, value: Array) -> Array:
    result = x.copy()
    result[index] = value
    return result


def applied(function: Array, x: Array, index: object, value: Array) -> Array:
    result = x.copy()
    function.at(result, index, value)
    return result


def exactly(function: Array, x: Array) -> Array:
    return function(x.astype("float64")).astype(x.dtype)


def binned_sum(x: Array, bins: int, bounds: Array, weights: Array) -> Array:
    return np.histogram(x, bins, bounds, weights=weights)[0]


def conv(x: Array, w: Array, *window: Array) -> Array:
    stride, padding, dilation, groups = window
    x = np.pad(x, ((0, 0), (0, 0), *((each, each) for each in padding)))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    views = sliding_window_view(x.astype("float64"), spans, (2, 3))
    views = views[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(views, groups, 1), np.split(w, groups), strict=True)
    return np.concat([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1).astype(x.dtype)


HELPERS = {
    "np": np,
    "math": math,
    "scipy": scipy,
    "windows": sliding_window_view,
    **{function.__name__: function for function in (assigned, applied, exactly, binned_sum, conv)},
}


def edge_inputs(random: Array) -> Iterator[Arrays]:
    for dtype, shape in (
        *((dtype, (5, 7)) for dtype in ("float64", "float32", "float16", "int32")),
        ("float64", (1, 1)),
        ("float64", (0, 3)),
    ):
        scale = 2 if "float" in dtype else 9
        x, y = random.uniform(-scale, scale, (2, *shape)).astype(dtype)
        yield {"x": x, "y": y}
        if shape == (5, 7) and dtype in ("float64", "float32"):
            spoilt = assigned(x, (slice(3), 0), np.nan)
            spoilt[0], spoilt[3, :5], spoilt[4, 2] = np.nan, (np.inf, 0, -0.0, -1, 1), -np.inf
            yield {"x": spoilt, "y": y}


def signal_inputs(random: Array) -> Iterator[Arrays]:
    for dtype in ("complex128", "complex64"):
        for shape in ((5, 7), (1, 1), (0, 3)) if dtype == "complex128" else ((5, 7),):
            z, w = random.uniform(-2, 2, (2, *shape, 2)).view("complex128")[..., 0].astype(dtype)
            yield {"z": z, "w": w}
        limits = np.finfo(dtype)
        sizes = (0, limits.tiny, 1e-9, 0.5, 1, 2, 80, np.log(limits.max) + 0.2, limits.max, np.inf)
        parts = np.array([np.nan, *sizes, *np.negative(sizes, dtype="float64")], limits.dtype)
        special = np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
        yield {"z": special, "w": special[::-1].copy()}
    yield {"z": assigned(z, (slice(2), 3), (np.nan, complex(1, np.nan))), "w": w}


def random_inputs(dtype: str, random: Array) -> Arrays:
    def draw(*shape: int) -> Array:
        if dtype == "bool":
            return random.random(shape) < 0.5
        values = random.uniform(-2, 2, shape) if "float" in dtype else random.integers(-9, 9, shape)
        return values.astype(dtype)

    factor = random.normal(size=(4, 4))
    return {
        **{name: draw(5, 7) for name in "abc"},
        "v": draw(7),
        "m": (factor @ factor.T + 4 * np.eye(4)).astype(dtype if "float" in dtype else "float32"),
        "rows": random.integers(-5, 5, (5, 7)),
        "columns": random.integers(-7, 7, (5, 7), dtype=np.int32),
        "mask": random.random((5, 7)) < 0.5,
    }


def printed_inputs(random: Array) -> Arrays:
    arrays = {}
    for dtype in (*DTYPES, "int8", "int16", "int64", "uint16", "uint32", "uint64"):
        for shape in ((0, 2), (3,), (40,), (2, 3, 4), (2000,), (7, 30, 9)):
            for scale in (1e-6, 1, 100, 1e12) if "float" in dtype else (100,):
                values = random.normal(size=shape) * scale
                values = np.round(values, 2) if scale == 100 else values
                if "float" not in dtype:
                    values = values > 0 if dtype == "bool" else values.astype(int)
                arrays[f"{dtype} {shape} {scale}"] = values.astype(dtype)
    arrays["special"] = np.array([[np.nan, -np.inf, 1.5], [np.inf, -0.0, 100.25]], "float32")
    for dtype, scale in (("complex64", 1), ("complex64", 1e-6), ("complex128", 100)):
        values = np.round(random.normal(size=(3, 4, 2)), 3) * scale
        arrays[f"{dtype} {scale}"] = values.view("complex128")[..., 0].astype(dtype)
    arrays["complex special"] = np.array([complex(np.nan, 1), complex(-0.0, -np.inf), 2.5 - 10j])
    arrays["wide exponents"] = np.array([1e-300, 1.25, np.nan, -3e10])
    return arrays


def through_braze(program: Path, inputs: Arrays, suffix: str) -> Arrays:
    # The safetensors format has no complex128.
    if any(x.dtype.kind == "c" for x in inputs.values()):
        suffix = ".npz"
    with tempfile.TemporaryDirectory() as folder:
        given, taken = (Path(folder, name + suffix) for name in ("inputs", "results"))
        if suffix == ".npz":
            # The least usual form: compressed, big-endian and in Fortran order.
            odd = {k: x.astype(x.dtype.newbyteorder(">"), order="F") for k, x in inputs.items()}
            np.savez_compressed(given, **odd)
        else:
            safetensors.numpy.save_file(inputs, given)
        subprocess.run([program, given, taken], check=True)
        return dict(np.load(taken) if suffix == ".npz" else safetensors.numpy.load_file(taken))


def parts_agree(actual: Array, expected: Array) -> Array:
    """Each part by itself, with its sign. C leaves that open beside a NaN."""
    limits = np.finfo(actual.dtype)
    a, b = (np.stack([x.real, x.imag]) for x in (actual, expected))
    same_sign = (np.signbit(a) == np.signbit(b)) | np.isnan(expected)
    close = np.isclose(abs(a), abs(b), TOLERANCE * limits.eps, limits.tiny, equal_nan=True)
    return (close & same_sign).all(0)


def disagreement(actual: Array, expected: Array, input_dtype: str, is_sum: bool) -> str | None:
    if "float" not in input_dtype and actual.dtype == np.float32 and expected.dtype.kind == "f":
        expected = expected.astype(np.float32)  # the default float
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    if actual.dtype.kind == "c" and actual.shape == (SPECIAL_COUNT,):
        agree = parts_agree(actual, expected)
    elif actual.dtype.kind in "fc":
        tolerance = TOLERANCE * float(np.finfo(actual.dtype).eps)
        scale = np.median(np.abs(expected[np.isfinite(expected)])) if expected.size else 0
        scale = max(scale, 1) if is_sum else scale
        scale = 0 if actual.shape == (SPECIAL_COUNT,) else scale
        agree = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    else:
        agree = actual == expected
    return None if agree.all() else f"{actual[~agree][:4]}, not {expected[~agree][:4]}"


def function_failures(program: Path, random: Array) -> Iterator[str]:
    called: set[str] = set()
    every_input = [*(random_inputs(dtype, random) for dtype in DTYPES), *edge_inputs(random)]
    every_input += signal_inputs(random)
    # Side by side, since each case waits for a compiler.
    with ThreadPoolExecutor() as threads:
        suffixes = itertools.cycle((".npz", ".safetensors"))
        every_result = threads.map(through_braze, itertools.repeat(program), every_input, suffixes)
    for inputs, results in zip(every_input, every_result, strict=True):
        first = next(iter(inputs.values()))
        dtype = first.dtype.name
        # A result whose two lines are one word is a further input.
        shared = {name.split("\n")[0]: x for name, x in results.items() if SHARED.match(name)}
        names = HELPERS | inputs | shared
        for name, actual in results.items():
            cpp, python = name.split("\n")
            called.update(re.findall(r"(\w+)\(", cpp))
            expected = np.asarray(eval(python, names))
            if complaint := disagreement(actual, expected, dtype, bool(SUMS.search(python))):
                yield f"{cpp} of {dtype}{first.shape} is {complaint}"
        print(f"{len(results)} cases of {dtype}{first.shape}")
    for header in COMPARED_HEADERS.split():
        declared = re.findall(r"nodiscard\]\] \w+ (\w+)\(", (HEADERS / f"{header}.h").read_text())
        yield from (f"no case calls {name}" for name in sorted(set(declared) - called))


def printing_failures(program: Path, random: Array) -> Iterator[str]:
    inputs = printed_inputs(random)
    reals = {name: x for name, x in inputs.items() if x.dtype.kind != "c"}
    for suffix, given in ((".safetensors", reals), (".npz", inputs)):
        results = through_braze(program, given, suffix)
        for name, x in given.items():
            back = results[name]
            if (back.dtype, back.shape, back.tobytes()) != (x.dtype, x.shape, x.tobytes()):
                yield f"{name} comes back changed from a {suffix} file"
    for name, x in inputs.items():
        text = results[f"printed {name}"].tobytes().decode().rsplit(" ", 3)[0]
        if text != str(x):
            yield f"{name} prints as\n{text[:300]}\nand not as\n{str(x)[:300]}"
    print(f"{len(inputs)} arrays printed, and sent through both formats")


def sparse_file_failures(program: Path, random: Array) -> Iterator[str]:
    dense = random.normal(size=(6, 8)) * (random.random((6, 8)) < 0.3)
    kinds = itertools.product(("csr", "csc", "coo", "dia", "bsr"), ("matrix", "array"))
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "sparse.npz"), Path(folder, "results.npz")
        for form, kind in kinds:
            blocks = {"blocksize": (3, 2)} if form == "bsr" else {}
            matrix = getattr(scipy.sparse, f"{form}_{kind}")(dense, **blocks)
            scipy.sparse.save_npz(given, matrix, compressed=kind == "array")
            subprocess.run([program, given, taken], check=True)
            if not np.array_equal(np.load(taken)["dense"], dense):
                yield f"a {form}_{kind} loads as another matrix"
    print("SciPy's sparse files loaded")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", type=Path, help="numpy_cases, in a build's bin/")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random = np.random.default_rng(args.seed)
    program = args.program.resolve()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        failures = [*function_failures(program, random), *printing_failures(program, random)]
        failures += sparse_file_failures(program, random)
    print("\n".join(failures) or f"Everything agrees with NumPy {np.__version__}.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""For each program of `braze bench --science`: its peers, and what each of them runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import science_models as models
import science_programs as programs
import science_signals as signals
import science_stepping as stepping
from expressions import Array
from science_library import State

# It takes the peer's library, the inputs, and the row's arguments by name.
Function = Callable[..., State]
# It also takes `optimise`, and returns the call to time: see science_models.py.
Builder = Callable[..., models.Call]


@dataclass(frozen=True)
class Code:
    by_peer: dict[str, Function]
    # Makes the function's inputs from the row's, before the timing.
    prepare: Callable[[Any, list[Array]], list[Array]] = lambda _, inputs: inputs
    # From the row's arguments, for a program whose result rightly differs between libraries.
    tolerance: Callable[[dict[str, int]], float] | None = None


@dataclass(frozen=True)
class Model:
    by_peer: dict[str, Builder]


def torch_model(builder: Builder, compiled: Builder | None = None) -> Model:
    return Model({"eager": builder, "compile": compiled or builder})


def array_peers(function: Function, jax: Function | None = None) -> dict[str, Function]:
    return {"numpy": function, "cupy": function, "jax": jax or function}


def sampling_error(arguments: dict[str, int]) -> float:
    """Five deviations of two estimates' difference. A path's vega deviates by twice its mean."""
    return float(5 * 2 * (2 / arguments["paths"]) ** 0.5)


CODES: dict[str, Code | Model] = {
    "jacobi": Code(array_peers(stepping.jacobi)),
    "fdtd": Code(array_peers(stepping.fdtd)),
    "cavity_flow": Code(array_peers(stepping.cavity_flow)),
    "floyd_warshall": Code(array_peers(stepping.floyd_warshall)),
    "jacobi_1d": Code(array_peers(programs.jacobi_1d)),
    "cg": Code(array_peers(programs.cg)),
    "vadv": Code(array_peers(programs.vadv)),
    "selective_scan": Code(dict.fromkeys(("eager", "compile"), programs.selective_scan)),
    "mc_asian": Code(
        array_peers(programs.mc_asian_by_differences, jax=programs.mc_asian_by_gradient),
        prepare=lambda xp, _: [xp.random_state()],
        tolerance=sampling_error,
    ),
    "hdiff": Code(array_peers(programs.hdiff)),
    "blur_sobel": Code(
        array_peers(programs.blur_sobel_by_scipy, jax=programs.blur_sobel_by_slices)
    ),
    "mandelbrot1": Code(array_peers(programs.mandelbrot1)),
    # It is foreach kernels already, and trainers call it outside the compiled model.
    "grad_clip": Code({"eager": programs.grad_clip}, prepare=programs.parameters_with),
    "arc_distance": Code(array_peers(programs.arc_distance)),
    "compute": Code(array_peers(programs.compute)),
    "llama_decode": torch_model(models.llama_decode),
    "llama_decode_b32": torch_model(models.llama_decode),
    "llama_prefill": torch_model(models.llama_prefill),
    "moe": torch_model(models.moe),
    "int4_gemv": torch_model(models.int4_gemv),
    "int8_m8": torch_model(models.int8_m8),
    "attn_window": torch_model(models.attn_window_by_mask, compiled=models.attn_window_by_flex),
    "atax": Code(array_peers(programs.atax)),
    "gesummv": Code(array_peers(programs.gesummv)),
    "fft_filter": Code(array_peers(signals.fft_filter), prepare=signals.with_gains),
    "spmv": Code(
        array_peers(signals.spmv_by_scipy, jax=signals.spmv_by_segments),
        prepare=signals.sparse_system,
    ),
    "azimint_hist": Code(array_peers(signals.azimint_hist)),
    "quantile": Code(array_peers(signals.quantile), prepare=signals.with_quartiles),
    "trisolv": Code(
        array_peers(signals.trisolv_by_scipy, jax=signals.trisolv_by_jax),
        prepare=signals.triangular_system,
    ),
    "lstsq": Code(array_peers(signals.lstsq), prepare=signals.measured_twice),
    "conv3x3": torch_model(signals.conv3x3),
    "conv2d_bias": Code(
        array_peers(signals.conv2d_bias_by_windows, jax=signals.conv2d_bias_by_jax)
    ),
    "resnet50": torch_model(models.resnet50),
}

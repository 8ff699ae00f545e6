"""PyTorch: eager, torch.compile with static shapes, and the same with max-autotune."""

from collections.abc import Callable

import torch
import torch._inductor.config
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.runtime.benchmarking import benchmarker

from expressions import Array
from gpu_lock import GpuLock
from results import Input

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


class Torch:
    np = torch

    def __init__(self, device: str, lock: GpuLock) -> None:
        self.version = f"PyTorch {torch.__version__}"
        self._device = torch.device(device)
        self._on_gpu = self._device.type == "cuda"
        if self._on_gpu:
            torch.cuda.set_device(self._device)
        # The workers already fill the cores.
        torch._inductor.config.compile_threads = 1
        benchmarker.benchmark_gpu = lock.held()(benchmarker.benchmark_gpu)

    def astype(self, x: Array, dtype: object) -> Array:
        return x.to(dtype)

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self._device)

    def erf(self, x: Array) -> Array:
        return torch.erf(x)

    def rsqrt(self, x: Array) -> Array:
        return torch.rsqrt(x)

    def gelu_tanh(self, x: Array) -> Array:
        return torch.nn.functional.gelu(x, approximate="tanh")

    def silu(self, x: Array) -> Array:
        return torch.nn.functional.silu(x)

    def take_along_rows(self, x: Array, indices: Array) -> Array:
        return torch.gather(x, -1, indices)

    def uniform_pair(self, state: object, count: int) -> tuple[Array, Array]:
        return torch.rand(count, device=state), torch.rand(count, device=state)

    def random_state(self) -> object:
        return self._device

    def make_input(self, spec: Input) -> Array:
        low, high, shape = spec["low"], spec["high"], spec["shape"]
        if spec["dtype"] == "i64":
            return torch.randint(int(low), int(high), shape, device=self._device)
        empty = torch.empty(shape, dtype=DTYPES[spec["dtype"]], device=self._device)
        return empty.uniform_(low, high)

    def jit(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return function

    def optimise(
        self, peer: str, function: Callable[..., Array], **settings: object
    ) -> Callable[..., Array]:
        """The function as the peer runs it, with torch.compile's settings. It is not called."""
        if peer == "eager":
            return function
        if not self._on_gpu and not pick_vec_isa():
            raise RuntimeError("this PyTorch cannot compile vector code, so it is no fair peer")
        # Dynamo keeps its graphs on the code object, and searches them on every call.
        function.__code__ = function.__code__.replace()
        compiled: Callable[..., Array] = torch.compile(
            function, dynamic=False, fullgraph=True, **settings
        )
        return compiled

    def compile(
        self, peer: str, function: Callable[..., Array], inputs: list[Array]
    ) -> Callable[..., Array]:
        if peer == "eager":
            return function
        mode = "max-autotune-no-cudagraphs" if peer == "autotune" else None
        compiled = self.optimise(peer, function, mode=mode)
        self.wait(compiled(*inputs))
        return compiled

    def wait(self, outputs: object) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def free_memory(self) -> None:
        if self._on_gpu:
            torch.cuda.empty_cache()

"""Compiles the peers' workloads in many processes at once, and then times them one at a time."""

import multiprocessing
import queue
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import cast

import worker
from results import Timing, Workload

Task = tuple[str, Workload]  # a peer, and what it runs


def framework_of(peer: str) -> str:
    return peer if peer in ("jax", "cupy", "numpy") else "torch"


class Process:
    """One worker. It starts on its first call."""

    def __init__(self, setup: worker.Setup, timeout: int) -> None:
        self.framework = setup[1]
        self._setup = setup
        self._timeout = timeout
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def call(self, method: str, *arguments: object) -> object:
        future = self._executor.submit(worker.serve, self._setup, self._timeout, method, *arguments)
        return future.result()

    def close(self) -> None:
        self._executor.shutdown(wait=False)


class Pool:
    def __init__(
        self, kind: worker.WorkerClass, device: str, jobs: int, lock_file: Path, timeout: int
    ) -> None:
        # JAX holds the GPU while it compiles, so a second process would only wait.
        frameworks = ["jax"] + ["torch", "cupy", "numpy"] * jobs
        self._processes = [Process((kind, name, device, lock_file), timeout) for name in frameworks]
        self.versions: set[str] = set()

    def close(self) -> None:
        for process in self._processes:
            process.close()

    def run(self, tasks: list[Task], batch_seconds: float) -> Iterator[tuple[Task, Timing]]:
        outcomes = self._compile(tasks)
        for peer, workload in tasks:
            outcome = outcomes[peer, workload["name"]]
            try:
                if isinstance(outcome, RuntimeError):
                    raise outcome
                timing = cast(Timing, outcome.call("measure", peer, workload, batch_seconds))
            except RuntimeError as error:
                timing = Timing(failure=str(error)[:500])
            yield (peer, workload), timing

    def _compile(self, tasks: list[Task]) -> dict[tuple[str, str], Process | RuntimeError]:
        """For each task, the process that holds its function, or why there is none."""
        outcomes: dict[tuple[str, str], Process | RuntimeError] = {}
        waiting = {process.framework: queue.SimpleQueue[Task]() for process in self._processes}
        # The slowest start first: autotuned rows, then those with the most inputs.
        for task in sorted(
            tasks, key=lambda task: (task[0] != "autotune", -len(task[1]["inputs"]))
        ):
            waiting[framework_of(task[0])].put(task)

        def keep_busy(process: Process) -> None:
            while True:
                try:
                    peer, workload = waiting[process.framework].get_nowait()
                except queue.Empty:
                    return
                try:
                    self.versions.add(str(process.call("compile", peer, workload)))
                    outcomes[peer, workload["name"]] = process
                except RuntimeError as error:
                    outcomes[peer, workload["name"]] = error
                print(f"compiled {len(outcomes)}/{len(tasks)}: {workload['name']}, {peer}")

        with ThreadPoolExecutor(len(self._processes)) as threads:
            list(threads.map(keep_busy, self._processes))
        return outcomes

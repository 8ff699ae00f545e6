"""The twins of bench/twins/physics.cc. `xp` is torch, jax.numpy, cupy or numpy."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

PLASMA_STEPS = 5
PLASMA_DT = 0.1
BLAST_STEPS = 8
ADIABATIC_INDEX = 1.4
FIT_STEPS = 8
UNMIXING_STEPS = 30


def plasma_step(
    xp: ModuleType,
    to_index: Callable[[Array], Array],
    deposit: Callable[[Array, Array, int], Array],
    green: Array,
    position: Array,
    velocity: Array,
) -> State:
    # The grid's width is even, so the half spectrum gives it.
    nx, ny = green.shape[0], 2 * (green.shape[1] - 1)
    cell = xp.floor(position)
    part = position - cell
    low = to_index(cell)
    i = xp.stack([low[0], low[0] + 1]) % nx
    j = xp.stack([low[1], low[1] + 1]) % ny
    index = (i[:, None] * ny + j).reshape(4, -1)
    share = xp.stack([1 - part[0], part[0]])[:, None] * xp.stack([1 - part[1], part[1]])
    share = share.reshape(4, -1)
    counts = deposit(index.ravel(), share.ravel(), nx * ny).reshape(nx, ny)
    charge = counts * (nx * ny / position.shape[1]) - 1
    phi = xp.fft.irfft2(xp.fft.rfft2(charge) * green)
    ex = 0.5 * (xp.roll(phi, 1, 0) - xp.roll(phi, -1, 0)).ravel()
    ey = 0.5 * (xp.roll(phi, 1, 1) - xp.roll(phi, -1, 1)).ravel()
    force = xp.stack([(share * ex[index]).sum(0), (share * ey[index]).sum(0)])
    velocity = velocity + PLASMA_DT * force
    return position + PLASMA_DT * velocity, velocity, 0.5 * (ex * ex + ey * ey).sum()


def run_plasma(step: Callable[..., State], inputs: Inputs) -> State:
    state: State = (inputs["position"], inputs["velocity"])
    for _ in range(PLASMA_STEPS):
        state = step(inputs["green"], state[0], state[1])
    return state


def particle_in_cell_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def deposit(index: Array, share: Array, cells: int) -> Array:
        return share.new_zeros(cells).index_add_(0, index, share)

    def step(green: Array, position: Array, velocity: Array) -> State:
        return plasma_step(torch, lambda x: x.int(), deposit, green, position, velocity)

    function = optimise(step)
    return lambda: run_plasma(function, inputs)


def particle_in_cell_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def deposit(index: Array, share: Array, cells: int) -> Array:
        return jax.ops.segment_sum(share, index, cells)

    def run(green: Array, position: Array, velocity: Array) -> Array:
        step = partial(plasma_step, jnp, lambda x: x.astype(jnp.int32), deposit, green)
        start = (position, velocity, jnp.zeros((), position.dtype))
        return jax.lax.fori_loop(0, PLASMA_STEPS, lambda _, s: step(s[0], s[1]), start)

    function = optimise(run)
    return lambda: function(inputs["green"], inputs["position"], inputs["velocity"])


def particle_in_cell_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def deposit(index: Array, share: Array, cells: int) -> Array:
        counts = xp.zeros(cells, share.dtype)
        xp.add.at(counts, index, share)
        return counts

    step = partial(plasma_step, xp, lambda x: x.astype(xp.int32), deposit)
    return lambda: run_plasma(step, inputs)


def atom_energies(xp: ModuleType, position: Array, others: Array, box: Array) -> Array:
    apart = others - position[:, None]
    r = xp.linalg.vector_norm(apart - box * xp.round(apart / box), axis=-1)
    t = xp.clip((r - 4.2) / 0.7, 0, 1)
    taper = 1 - t * t * (3 - 2 * t)
    strain = r / 2.556 - 1
    repulsion = (taper * xp.exp(-10.96 * strain)).sum(1)
    return 0.0855 * repulsion - 1.224 * xp.sqrt((taper * xp.exp(-4.556 * strain)).sum(1))


def embedded_atom_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def energies(position: Array, neighbours: Array, box: Array) -> Array:
        # The gradient of index_select adds atomically, where that of indexing sorts.
        others = position.index_select(0, neighbours.ravel()).view(*neighbours.shape, 3)
        return atom_energies(torch, position, others, box)

    function = optimise(energies)

    def call() -> State:
        position = inputs["position"].detach().requires_grad_()
        with torch.enable_grad():
            each = function(position, inputs["neighbours"], inputs["box"])
            (gradient,) = torch.autograd.grad(each.sum(), position)
        return each.detach(), -gradient

    return call


def embedded_atom_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(position: Array, neighbours: Array, box: Array) -> State:
        def energy(x: Array) -> State:
            each = atom_energies(jnp, x, x[neighbours], box)
            return each.sum(), each

        gradient, each = jax.grad(energy, has_aux=True)(position)
        return each, -gradient

    function = optimise(run)
    return lambda: function(inputs["position"], inputs["neighbours"], inputs["box"])


def primitives(xp: ModuleType, q: Array) -> Array:
    u, v = q[1] / q[0], q[2] / q[0]
    return xp.stack([q[0], u, v, (ADIABATIC_INDEX - 1) * (q[3] - 0.5 * (q[1] * u + q[2] * v))])


def face(xp: ModuleType, s: Array, axis: int) -> State:
    energy = s[3] / (ADIABATIC_INDEX - 1) + 0.5 * s[0] * (s[1] * s[1] + s[2] * s[2])
    q = [s[0], s[0] * s[1], s[0] * s[2], energy]
    flux = [q[axis], q[1] * s[axis], q[2] * s[axis], (energy + s[3]) * s[axis]]
    flux[axis] = flux[axis] + s[3]
    return xp.stack(q), xp.stack(flux), abs(s[axis]) + xp.sqrt(ADIABATIC_INDEX * s[3] / s[0])


def outflow(xp: ModuleType, w: Array, axis: int) -> Array:
    back = w - xp.roll(w, 1, axis)
    ahead = xp.roll(w, -1, axis) - w
    half_slope = 0.5 * xp.clip(back, xp.clip(ahead, None, 0), xp.clip(ahead, 0, None))
    left = face(xp, w + half_slope, axis)
    right = face(xp, xp.roll(w - half_slope, -1, axis), axis)
    flux = 0.5 * (left[1] + right[1] - xp.maximum(left[2], right[2]) * (right[0] - left[0]))
    return flux - xp.roll(flux, 1, axis)


def blast_step(xp: ModuleType, gas: Array, time: Array) -> State:
    w = primitives(xp, gas)
    dt = 0.6 / (abs(w[1]) + abs(w[2]) + 2 * xp.sqrt(ADIABATIC_INDEX * w[3] / w[0])).max()
    trial = gas - dt * (outflow(xp, w, 1) + outflow(xp, w, 2))
    w = primitives(xp, trial)
    return 0.5 * (gas + trial - dt * (outflow(xp, w, 1) + outflow(xp, w, 2))), time + dt


def repeat(step: Callable[..., State], count: int, state: State) -> State:
    for _ in range(count):
        state = step(*state)
    return state


def blast_wave_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    step = optimise(partial(blast_step, torch))
    return lambda: repeat(step, BLAST_STEPS, (inputs["gas"], inputs["gas"].new_zeros(())))


def blast_wave_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(gas: Array) -> Array:
        start = (gas, jnp.zeros((), gas.dtype))
        return jax.lax.fori_loop(0, BLAST_STEPS, lambda _, s: blast_step(jnp, *s), start)

    function = optimise(run)
    return lambda: function(inputs["gas"])


def blast_wave_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    step = partial(blast_step, xp)
    return lambda: repeat(step, BLAST_STEPS, (inputs["gas"], xp.zeros((), xp.float32)))


def fit_cost(x: Array, y: Array, p: Array) -> Array:
    height, centre, width, offset, slope = (p[:, k, None] for k in range(5))
    return ((y - height / (1 + ((x - centre) / width) ** 2) - offset - slope * x) ** 2).sum(1)


def fit_start(xp: ModuleType, x: Array, y: Array) -> State:
    low = xp.amin(y, 1)
    guess = [xp.amax(y, 1) - low, x[y.argmax(1)], xp.full_like(low, 0.15), low, xp.zeros_like(low)]
    p = xp.stack(guess, 1)
    return p, fit_cost(x, y, p), xp.full_like(low, 0.01)


def fit_step(
    xp: ModuleType,
    solve: Callable[[Array, Array], Array],
    x: Array,
    y: Array,
    eye: Array,
    *state: Array,
) -> State:
    p, cost, damping = state
    height, centre, width, offset, slope = (p[:, k, None] for k in range(5))
    z = (x - centre) / width
    bell = 1 / (1 + z * z)
    shift = 2 * height / width * z * bell * bell
    slopes = xp.stack([bell, shift, shift * z, xp.ones_like(z), xp.broadcast_to(x, z.shape)], 1)
    normal = (slopes @ slopes.swapaxes(1, 2)) * (1 + damping[:, None, None] * eye)
    pull = slopes @ (y - height * bell - offset - slope * x)[..., None]
    trial = p + solve(normal, pull)[..., 0]
    trial_cost = fit_cost(x, y, trial)
    better = trial_cost < cost
    return (
        xp.where(better[:, None], trial, p),
        xp.minimum(trial_cost, cost),
        xp.where(better, damping / 5, damping * 5),
    )


def peak_fit_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def solve(a: Array, b: Array) -> Array:
        # Unlike solve, this does not wait for the device.
        return torch.linalg.solve_ex(a, b)[0]

    x, y = inputs["x"], inputs["spectra"]
    start = optimise(partial(fit_start, torch))
    step = partial(optimise(partial(fit_step, torch, solve)), x, y, torch.eye(5, device=x.device))
    return lambda: repeat(step, FIT_STEPS, start(x, y))[:2]


def peak_fit_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(x: Array, y: Array) -> Array:
        step = partial(fit_step, jnp, jnp.linalg.solve, x, y, jnp.eye(5, dtype=x.dtype))
        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(0, FIT_STEPS, lambda _, s: step(*s), fit_start(jnp, x, y))[:2]

    function = optimise(run)
    return lambda: function(inputs["x"], inputs["spectra"])


def peak_fit_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    x, y = inputs["x"], inputs["spectra"]
    step = partial(fit_step, xp, xp.linalg.solve, x, y, xp.eye(5, dtype=x.dtype))
    return lambda: repeat(step, FIT_STEPS, fit_start(xp, x, y))[:2]


def unmixing_step(
    xp: ModuleType,
    descending: Callable[[Array], Array],
    problem: State,
    momentum: Array,
    state: State,
) -> State:
    gram, target, rate, ranks = problem
    weights, ahead = state
    v = ahead - rate * (ahead @ gram - target)
    levels = (descending(v).cumsum(1) - 1) / ranks
    projected = xp.clip(v - xp.amax(levels, 1)[:, None], 0, None)
    return projected, projected + momentum * (projected - weights)


def unmix(
    xp: ModuleType,
    solve: Callable[[State, State], State],
    ranks: Array,
    library: Array,
    mixtures: Array,
) -> State:
    centre = library.mean(0)
    a, y = library - centre, mixtures - centre
    gram, target = a @ a.T, y @ a.T
    # Two tensors, as in later steps, so that torch.compile traces the step once.
    start = tuple(xp.full_like(target, 1 / len(a)) for _ in range(2))
    weights = solve((gram, target, 1 / abs(gram).sum(1).max(), ranks), start)[0]
    return weights, xp.sqrt(((weights @ a - y) ** 2).mean(1))


def run_fista(step: Callable[..., State], momenta: Array, problem: State, state: State) -> State:
    for momentum in momenta:
        state = step(problem, momentum, state)
    return state


def simplex_unmixing_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def descending(v: Array) -> Array:
        return v.sort(descending=True).values

    spectra = inputs["library"]
    ranks = torch.arange(1, len(spectra) + 1).to(spectra)
    k = torch.arange(UNMIXING_STEPS).to(spectra)
    solve = partial(run_fista, optimise(partial(unmixing_step, torch, descending)), k / (k + 3))
    return lambda: unmix(torch, solve, ranks, spectra, inputs["mixtures"])


def simplex_unmixing_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def solve(problem: State, start: State) -> Array:
        descending = partial(jnp.sort, descending=True, stable=False)
        step = partial(unmixing_step, jnp, descending, problem)
        return jax.lax.fori_loop(0, UNMIXING_STEPS, lambda k, s: step(k / (k + 3), s), start)

    def run(spectra: Array, mixtures: Array) -> State:
        ranks = jnp.arange(1, len(spectra) + 1, dtype=spectra.dtype)
        with jax.default_matmul_precision("highest"):
            return unmix(jnp, solve, ranks, spectra, mixtures)

    function = optimise(run)
    return lambda: function(inputs["library"], inputs["mixtures"])


def simplex_unmixing_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    spectra = inputs["library"]
    ranks = xp.arange(1, len(spectra) + 1, dtype=spectra.dtype)
    step = partial(unmixing_step, xp, lambda v: xp.sort(v)[:, ::-1])
    solve = partial(run_fista, step, [k / (k + 3) for k in range(UNMIXING_STEPS)])
    return lambda: unmix(xp, solve, ranks, spectra, inputs["mixtures"])


TWINS = {
    "particle_in_cell": Twins(
        1e-4,
        eager=particle_in_cell_torch,
        compile=particle_in_cell_torch,
        jax=particle_in_cell_jax,
        cupy=particle_in_cell_cupy,
    ),
    "embedded_atom": Twins(
        1e-10,
        eager=embedded_atom_torch,
        compile=embedded_atom_torch,
        jax=embedded_atom_jax,
    ),
    "blast_wave": Twins(
        1e-4,
        eager=blast_wave_torch,
        compile=blast_wave_torch,
        jax=blast_wave_jax,
        cupy=blast_wave_cupy,
    ),
    "peak_fit": Twins(
        1e-4,
        eager=peak_fit_torch,
        compile=peak_fit_torch,
        jax=peak_fit_jax,
        cupy=peak_fit_cupy,
    ),
    "simplex_unmixing": Twins(
        1e-4,
        eager=simplex_unmixing_torch,
        compile=simplex_unmixing_torch,
        jax=simplex_unmixing_jax,
        cupy=simplex_unmixing_cupy,
    ),
}

"""The twins of bench/twins/optimisation.cc."""

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

DT = 0.04
WHEELBASE = 2.7
LP_STEPS = 100
PTYCHOGRAPHY_MODEL = ("absorption", "phase", "probe_real", "probe_imag")


def terrain_cost(xp: Array, terrain: Array, x: Array, y: Array) -> Array:
    last = terrain.shape[0] - 2
    u, v = xp.clip(x, 0, last), xp.clip(y, 0, last)
    if xp.__name__ == "torch":
        i, j = u.int(), v.int()
    else:
        i, j = u.astype(xp.int32), v.astype(xp.int32)
    s, t = u - xp.floor(u), v - xp.floor(v)
    near = (1 - t) * terrain[i, j] + t * terrain[i, j + 1]
    far = (1 - t) * terrain[i + 1, j] + t * terrain[i + 1, j + 1]
    return (1 - s) * near + s * far


def drive(xp: Array, terrain: Array, state: State, control: Array) -> State:
    x, y, heading, speed, total = state
    speed = speed + DT * (5 * control[0] - 0.002 * xp.square(speed))
    turning = speed * xp.tan(control[1]) / WHEELBASE
    heading = heading + DT * turning
    x = x + DT * speed * xp.cos(heading)
    y = y + DT * speed * xp.sin(heading)
    cost = 10 * terrain_cost(xp, terrain, 600 + 10 * x, 600 + 10 * y)
    cost = cost + xp.square(speed - 12) + 0.02 * xp.square(speed * turning)
    return x, y, heading, speed, total + DT * cost


def starting_line(xp: Array, controls: Array) -> State:
    return tuple(xp.full_like(controls[0, 0], value) for value in (0, 0, 0, 10, 0))


def weigh_rollouts(xp: Array, controls: Array, end: State) -> State:
    cost = end[4] + 0.5 * xp.hypot(end[0] - 30, end[1] - 8)
    weights = xp.exp((cost.min() - cost) / 3)
    return controls @ (weights / weights.sum()), cost


def mppi_car_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    perturb = optimise(lambda plan, noise: (plan + noise).clamp(-0.6, 0.6))
    step = optimise(lambda terrain, state, control: drive(torch, terrain, state, control))
    weigh = optimise(lambda controls, end: weigh_rollouts(torch, controls, end))

    def call() -> State:
        controls = perturb(inputs["plan"], inputs["noise"])
        state = starting_line(torch, controls)
        for control in controls:
            state = step(inputs["map"], state, control)
        return tuple(weigh(controls, state))

    return call


def mppi_car_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def update(terrain: Array, plan: Array, noise: Array) -> State:
        controls = jnp.clip(plan + noise, -0.6, 0.6)
        end, _ = jax.lax.scan(
            lambda state, control: (drive(jnp, terrain, state, control), None),
            starting_line(jnp, controls),
            controls,
        )
        with jax.default_matmul_precision("highest"):
            return weigh_rollouts(jnp, controls, end)

    function = optimise(update)
    return lambda: function(inputs["map"], inputs["plan"], inputs["noise"])


def mppi_car_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        controls = xp.clip(inputs["plan"] + inputs["noise"], -0.6, 0.6)
        state = starting_line(xp, controls)
        for control in controls:
            state = drive(xp, inputs["map"], state, control)
        return weigh_rollouts(xp, controls, state)

    return call


def riccati_step(solve: Array, p: Array, system: State, weights: State) -> State:
    (a, b), (q, r) = system, weights
    pa, bt = p @ a, b.swapaxes(-1, -2)
    coupling = bt @ pa
    gain = solve(r + bt @ (p @ b), coupling)
    p = q + a.swapaxes(-1, -2) @ pa - coupling.swapaxes(-1, -2) @ gain
    return (p + p.swapaxes(-1, -2)) / 2, gain


def regulate(x: Array, a: Array, b: Array, gain: Array) -> Array:
    return a @ x - b @ (gain @ x)


def riccati_loops(xp: Array, inputs: Inputs, solve: Array, optimise: Optimise) -> Call:
    backward = optimise(lambda p, system, weights: riccati_step(solve, p, system, weights))
    forward = optimise(regulate)

    def call() -> State:
        a, b, q, r = (inputs[name] for name in "abqr")
        p, gains = xp.tile(q, (a.shape[1], 1, 1)), []
        for t in reversed(range(len(a))):
            p, gain = backward(p, (a[t], b[t]), (q, r))
            gains.append(gain)
        gains.reverse()
        x, path = inputs["start"], []
        for t, gain in enumerate(gains):
            x = forward(x, a[t], b[t], gain)
            path.append(x)
        return xp.stack(gains), xp.stack(path)

    return call


def riccati_lqr_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    # Unlike solve, solve_ex does not wait for the device.
    return riccati_loops(torch, inputs, lambda a, b: torch.linalg.solve_ex(a, b)[0], optimise)


def riccati_lqr_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def forward(x: Array, slices: State) -> tuple[Array, Array]:
        x = regulate(x, *slices)
        return x, x

    def design(a: Array, b: Array, q: Array, r: Array, start: Array) -> State:
        def backward(p: Array, system: State) -> tuple[Array, Array]:
            p, gain = riccati_step(jnp.linalg.solve, p, system, (q, r))
            return p, gain

        _, gains = jax.lax.scan(backward, jnp.broadcast_to(q, a.shape[1:]), (a, b), reverse=True)
        return gains, jax.lax.scan(forward, start, (a, b, gains))[1]

    function = optimise(design)
    return lambda: function(*(inputs[name] for name in ("a", "b", "q", "r", "start")))


def riccati_lqr_cupy(inputs: Inputs, library: Eager) -> Call:
    return riccati_loops(library.np, inputs, library.np.linalg.solve, lambda function: function)


def primal_step(x: Array, prices: Array, c: Array, tau: Array) -> State:
    moved = (x - tau * (c - prices)).clip(0, 1)
    return moved, 2 * moved - x


def dual_step(y: Array, cover: Array, b: Array, sigma: Array) -> Array:
    return (y + sigma * (b - cover)).clip(0, None)


def primal_dual_loop(xp: Array, inputs: Inputs, csr: Array, optimise: Optimise) -> Call:
    b, c = inputs["b"], inputs["c"]
    a = csr(inputs["a_offsets"], inputs["a_columns"], inputs["a_values"], (len(b), len(c)))
    t = csr(inputs["t_offsets"], inputs["t_columns"], inputs["t_values"], (len(c), len(b)))
    # torch.compile takes no sparse tensors, so the products stay outside.
    primal, dual = optimise(primal_step), optimise(dual_step)

    def call() -> State:
        x, y = xp.zeros_like(c), xp.zeros_like(b)
        for _ in range(LP_STEPS):
            x, ahead = primal(x, t @ y, c, inputs["tau"])
            y = dual(y, a @ ahead, b, inputs["sigma"])
        return x, y, c @ x

    return call


def primal_dual_lp_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    return primal_dual_loop(torch, inputs, torch.sparse_csr_tensor, optimise)


def primal_dual_lp_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def entries(name: str) -> State:
        counts = jnp.diff(inputs[f"{name}_offsets"])
        rows = jnp.repeat(jnp.arange(len(counts), dtype=jnp.int32), counts)
        return rows, inputs[f"{name}_columns"], inputs[f"{name}_values"]

    def product(matrix: State, x: Array, length: int) -> Array:
        rows, columns, values = matrix
        return jax.ops.segment_sum(values * x[columns], rows, length, indices_are_sorted=True)

    def solve(a: State, t: State, vectors: State) -> State:
        b, c, sigma, tau = vectors

        def step(_: Array, state: State) -> State:
            x, ahead = primal_step(state[0], product(t, state[1], len(c)), c, tau)
            return x, dual_step(state[1], product(a, ahead, len(b)), b, sigma)

        x, y = jax.lax.fori_loop(0, LP_STEPS, step, (jnp.zeros_like(c), jnp.zeros_like(b)))
        return x, y, c @ x

    function = optimise(solve)
    arguments = entries("a"), entries("t"), tuple(inputs[k] for k in ("b", "c", "sigma", "tau"))
    return lambda: function(*arguments)


def primal_dual_lp_cupy(inputs: Inputs, library: Eager) -> Call:
    def csr(offsets: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Array:
        return library.scipy("sparse").csr_matrix((values, columns, offsets), shape=shape)

    return primal_dual_loop(library.np, inputs, csr, lambda function: function)


def breed(xp: Array, inputs: Inputs, ranking: Array) -> Array:
    keys, inherit = inputs["keys"], inputs["inherit"]
    children = xp.where(
        inherit, keys[ranking[inputs["elite_rank"]]], keys[ranking[inputs["other_rank"]]]
    )
    return xp.concatenate([keys[ranking[: len(keys) - len(inherit)]], children])


def flow_shop_generation_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def machine(finish: Array, times: Array, order: Array) -> Array:
        work = times[order]
        busy = work.cumsum(1, dtype=torch.int32)
        return busy + (finish - busy + work).cummax(1).values

    step = optimise(machine)
    offspring = optimise(lambda given, ranking: breed(torch, given, ranking))

    def call() -> State:
        order = inputs["keys"].argsort(dim=1, stable=True)
        finish = torch.zeros_like(order, dtype=torch.int32)
        for times in inputs["times"]:
            finish = step(finish, times, order)
        makespan = finish[:, -1].contiguous()
        return makespan, offspring(inputs, makespan.argsort(stable=True))

    return call


def flow_shop_generation_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def generation(given: Inputs) -> State:
        order = jnp.argsort(given["keys"], axis=1)

        def machine(finish: Array, times: Array) -> tuple[Array, None]:
            work = times[order]
            busy = jnp.cumsum(work, axis=1, dtype=jnp.int32)
            return busy + jax.lax.cummax(finish - busy + work, axis=1), None

        finish, _ = jax.lax.scan(machine, jnp.zeros(order.shape, jnp.int32), given["times"])
        return finish[:, -1], breed(jnp, given, jnp.argsort(finish[:, -1]))

    function = optimise(generation)
    return lambda: function(dict(inputs))


def flow_shop_generation_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    machines, jobs = inputs["times"].shape

    def call() -> State:
        # CuPy has no running maximum, so this sweeps anti-diagonals, padded with an empty job.
        order = xp.argsort(inputs["keys"], axis=1, kind="stable").T.astype(xp.int32, order="C")
        order = xp.pad(order, ((machines - 1, machines - 1), (0, 0)), constant_values=jobs)
        times = xp.pad(inputs["times"], ((0, 0), (0, 1))).ravel()
        starts = xp.arange(machines, dtype=xp.int32)[:, None] * (jobs + 1)
        finish = xp.zeros((machines + 1, order.shape[1]), xp.int32)
        for diagonal in range(jobs + machines - 1):
            work = times.take(starts + order[diagonal : diagonal + machines][::-1])
            xp.add(xp.maximum(finish[1:], finish[:-1]), work, out=finish[1:])
        return finish[-1], breed(xp, inputs, xp.argsort(finish[-1], kind="stable"))

    return call


def misfit(xp: Array, model: State, corners: Array, span: Array, measured: Array) -> Array:
    absorption, phase, probe_real, probe_imag = model
    rows = corners[:, 0, None, None] + span[:, None]
    columns = corners[:, 1, None, None] + span
    wave = xp.exp(1j * phase - absorption)[rows, columns] * (probe_real + 1j * probe_imag)
    far = xp.fft.fft2(wave, norm="ortho")
    return xp.square(xp.sqrt(xp.square(far.real) + xp.square(far.imag) + 1e-3) - measured).sum()


def ptychography_gradient_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    corners, measured = inputs["corners"], inputs["measured"]
    span = torch.arange(measured.shape[-1], device=measured.device)
    function = optimise(lambda model: misfit(torch, model, corners, span, measured))

    def call() -> State:
        model = tuple(inputs[name].detach().requires_grad_() for name in PTYCHOGRAPHY_MODEL)
        with torch.enable_grad():
            loss = function(model)
            return loss.detach(), *torch.autograd.grad(loss, model)

    return call


def ptychography_gradient_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def gradient(model: State, corners: Array, measured: Array) -> State:
        span = jnp.arange(measured.shape[-1])
        loss, slopes = jax.value_and_grad(misfit, 1)(jnp, model, corners, span, measured)
        return loss, *slopes

    function = optimise(gradient)
    guess = tuple(inputs[name] for name in PTYCHOGRAPHY_MODEL)
    return lambda: function(guess, inputs["corners"], inputs["measured"])


TWINS = {
    "mppi_car": Twins(
        1e-4,
        eager=mppi_car_torch,
        compile=mppi_car_torch,
        jax=mppi_car_jax,
        cupy=mppi_car_cupy,
    ),
    "riccati_lqr": Twins(
        1e-10,
        eager=riccati_lqr_torch,
        compile=riccati_lqr_torch,
        jax=riccati_lqr_jax,
        cupy=riccati_lqr_cupy,
    ),
    "primal_dual_lp": Twins(
        1e-10,
        eager=primal_dual_lp_torch,
        compile=primal_dual_lp_torch,
        jax=primal_dual_lp_jax,
        cupy=primal_dual_lp_cupy,
    ),
    "flow_shop_generation": Twins(
        1e-12,
        eager=flow_shop_generation_torch,
        compile=flow_shop_generation_torch,
        jax=flow_shop_generation_jax,
        cupy=flow_shop_generation_cupy,
    ),
    "ptychography_gradient": Twins(
        1e-4,
        eager=ptychography_gradient_torch,
        compile=ptychography_gradient_torch,
        jax=ptychography_gradient_jax,
    ),
}

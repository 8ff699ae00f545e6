"""The loops of bench/science_workloads.cc, for any library with NumPy's operators."""

from expressions import Array
from science_library import AFTER, ALL, BEFORE, HEAD, IN, TAIL, Loops, State

VISCOSITY = 0.1


def jacobi(xp: Loops, a: Array, *, steps: int) -> State:
    def step(_: Array, state: State) -> State:
        (a,) = state
        total = a[IN, IN] + a[IN, BEFORE] + a[IN, AFTER] + a[BEFORE, IN] + a[AFTER, IN]
        return (xp.set(a, (IN, IN), 0.2 * total),)

    return xp.loop(range(steps), step, (a.copy(),))


def fdtd(xp: Loops, ex: Array, ey: Array, hz: Array, source: Array) -> State:
    def step(t: Array, state: State) -> State:
        ex, ey, hz = state
        ey = xp.set(ey, 0, source[t])
        ey = xp.set(ey, TAIL, ey[TAIL] - 0.5 * (hz[TAIL] - hz[HEAD]))
        ex = xp.set(ex, (ALL, TAIL), ex[ALL, TAIL] - 0.5 * (hz[ALL, TAIL] - hz[ALL, HEAD]))
        curl = ex[HEAD, TAIL] - ex[HEAD, HEAD] + ey[TAIL, HEAD] - ey[HEAD, HEAD]
        return ex, ey, xp.set(hz, (HEAD, HEAD), hz[HEAD, HEAD] - 0.7 * curl)

    return xp.loop(range(len(source)), step, (ex.copy(), ey.copy(), hz.copy()))


def around(f: Array) -> Array:
    return f[IN, AFTER] + f[IN, BEFORE] + f[AFTER, IN] + f[BEFORE, IN]


def cavity_flow(xp: Loops, u: Array, v: Array, p: Array, *, steps: int, iterations: int) -> State:
    h = 2 / (len(u) - 1)
    dt = h * h / (8 * VISCOSITY)

    def step(_: Array, state: State) -> State:
        u, v, p = state
        ux, vx = ((f[IN, AFTER] - f[IN, BEFORE]) / (2 * h) for f in (u, v))
        uy, vy = ((f[AFTER, IN] - f[BEFORE, IN]) / (2 * h) for f in (u, v))
        source = h * h / 4 * ((ux + vy) / dt - ux * ux - 2 * uy * vx - vy * vy)

        def relax(_: Array, state: State) -> State:
            (p,) = state
            p = xp.set(p, (IN, IN), 0.25 * around(p) - source)
            p = xp.set(p, (ALL, -1), p[ALL, -2])
            p = xp.set(p, 0, p[1])
            p = xp.set(p, (ALL, 0), p[ALL, 1])
            return (xp.set(p, -1, 0),)

        def advanced(f: Array, pressure_difference: Array) -> Array:
            centre = f[IN, IN]
            carried = u[IN, IN] * (centre - f[IN, BEFORE]) + v[IN, IN] * (centre - f[BEFORE, IN])
            moved = centre - dt / h * carried - dt / (2 * h) * pressure_difference
            return moved + VISCOSITY * dt / (h * h) * (around(f) - 4 * centre)

        (p,) = xp.loop(range(iterations), relax, (p,))
        new_u = advanced(u, p[IN, AFTER] - p[IN, BEFORE])
        new_v = advanced(v, p[AFTER, IN] - p[BEFORE, IN])
        return xp.set(xp.set(u, (IN, IN), new_u), -1, 1), xp.set(v, (IN, IN), new_v), p

    return xp.loop(range(steps), step, (u.copy(), v.copy(), p.copy()))


def floyd_warshall(xp: Loops, distance: Array) -> State:
    def step(k: Array, state: State) -> State:
        (distance,) = state
        return (xp.minimum_into(distance, distance[:, k][:, None] + distance[k]),)

    return xp.loop(range(len(distance)), step, (distance.copy(),))

"""The twins of bench/twins/robotics.cc."""

from collections.abc import Callable
from functools import partial

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

Binary = Callable[[Array, Array], Array]

ARM_STEPS = 10
NEIGHBOURS = 24


def small_product(a: Array, b: Array) -> Array:
    """A product that a compiler can fuse, as it cannot a library call on tiny matrices."""
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def arm_pose(xp: Array, cross: Binary, unit: Array, angles: Array, links: Array) -> State:
    position = xp.zeros_like(angles[:, :3])
    x, y, z = position + unit[0, :3], position + unit[1, :3], position + unit[2, :3]
    cos, sin = xp.cos(angles), xp.sin(angles)
    cos_twist, sin_twist = xp.cos(links[:, 2]), xp.sin(links[:, 2])
    axes, origins = [], []
    for joint in range(links.shape[0]):
        axes.append(z)
        origins.append(position)
        c, s = cos[:, joint, None], sin[:, joint, None]
        x, side = c * x + s * y, c * y - s * x
        position = position + links[joint, 0] * z + links[joint, 1] * x
        c, s = cos_twist[joint], sin_twist[joint]
        y, z = c * side + s * z, c * z - s * side
    spin = xp.stack(axes, 1)
    sweep = cross(spin, position[:, None] - xp.stack(origins, 1))
    return position, xp.stack([x, y, z], 1), xp.concatenate([sweep, spin], 2).swapaxes(1, 2)


def arm_step(
    xp: Array, cross: Binary, solve: Binary, unit: Array, angles: Array, inputs: Inputs
) -> Array:
    position, frame, jacobian = arm_pose(xp, cross, unit, angles, inputs["links"])
    turn = 0.5 * cross(frame, inputs["frame"]).sum(1)
    error = xp.concatenate([inputs["position"] - position, turn], 1)
    force = solve(jacobian @ jacobian.swapaxes(1, 2) + 0.01 * unit, error[..., None])
    return angles + (jacobian * force).sum(1)


def arm_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    unit = torch.eye(6, device=inputs["start"].device)

    def solve(a: Array, b: Array) -> Array:
        return torch.linalg.solve_ex(a, b)[0]  # does not wait for the host

    def advance(angles: Array) -> Array:
        return arm_step(torch, torch.linalg.cross, solve, unit, angles, inputs)

    def locate(angles: Array) -> Array:
        return arm_pose(torch, torch.linalg.cross, unit, angles, inputs["links"])[0]

    step, tool = optimise(advance), optimise(locate)

    def call() -> State:
        angles = inputs["start"]
        for _ in range(ARM_STEPS):
            angles = step(angles)
        return angles, tool(angles)

    return call


def arm_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(given: Inputs) -> State:
        unit = jnp.eye(6)

        def step(_: Array, angles: Array) -> Array:
            return arm_step(jnp, jnp.cross, jnp.linalg.solve, unit, angles, given)

        with jax.default_matmul_precision("highest"):
            angles = jax.lax.fori_loop(0, ARM_STEPS, step, given["start"])
        return angles, arm_pose(jnp, jnp.cross, unit, angles, given["links"])[0]

    function = optimise(program)
    return lambda: function(inputs)


def arm_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    unit = xp.eye(6, dtype=xp.float32)

    def call() -> State:
        angles = inputs["start"]
        for _ in range(ARM_STEPS):
            angles = arm_step(xp, xp.cross, xp.linalg.solve, unit, angles, inputs)
        return angles, arm_pose(xp, xp.cross, unit, angles, inputs["links"])[0]

    return call


def schur_step(
    xp: Array,
    cross: Binary,
    invert: Callable[[Array], Array],
    solve: Binary,
    segment_sum: Callable[[Array, Array, int], Array],
    eye: Callable[[int], Array],
    inputs: Inputs,
) -> State:
    seen_by, cameras = inputs["seen_by"], inputs["rotations"].shape[0]
    rotation = inputs["rotations"][seen_by]
    local = (rotation * inputs["points"][:, None, None]).sum(-1) + inputs["translations"][seen_by]
    depth = local[..., 2:]
    image = local[..., :2] / depth
    miss = image - inputs["pixels"]
    huber = xp.sqrt(0.01 / xp.clip(xp.sqrt((miss * miss).sum(-1)), 0.01, None))[..., None]
    residual = (huber * miss)[..., None]
    unit = eye(3)
    slope = (huber / depth)[..., None] * (unit[:2] - image[..., None] * unit[2])
    by_pose = xp.concatenate([slope, cross(local[:, :, None], slope)], -1)
    by_point = small_product(slope, rotation)

    inverse = invert(small_product(by_point.swapaxes(2, 3), by_point).sum(1) + 0.01 * unit)
    pull = (by_point * residual).sum((1, 2))
    coupling = small_product(by_pose.swapaxes(2, 3), by_point)
    gain = small_product(coupling, inverse[:, None])
    own = small_product(by_pose.swapaxes(2, 3), by_pose).reshape(-1, 6, 6)
    shared = xp.einsum("paik,pbjk->pabij", gain, coupling).reshape(-1, 6, 6)
    pairs = (seen_by[:, :, None] * cameras + seen_by[:, None]).reshape(-1)
    camera = seen_by.reshape(-1)
    blocks = segment_sum(own, camera * (cameras + 1), cameras**2)
    blocks = blocks - segment_sum(shared, pairs, cameras**2)
    system = blocks.reshape(cameras, cameras, 6, 6).swapaxes(1, 2).reshape(6 * cameras, -1)
    terms = (gain * pull[:, None, None]).sum(3) - (by_pose * residual).sum(2)
    right = segment_sum(terms.reshape(-1, 6), camera, cameras).reshape(-1, 1)

    poses = solve(system + 0.01 * eye(6 * cameras), right).reshape(-1, 6)
    push = (coupling * poses[seen_by][..., None]).sum((1, 2))
    return poses, -(inverse * (pull + push)[:, None]).sum(2), (residual * residual).sum()


def bundle_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    device = inputs["points"].device

    def invert(a: Array) -> Array:
        return torch.linalg.inv_ex(a)[0]

    def solve(a: Array, b: Array) -> Array:
        return torch.cholesky_solve(b, torch.linalg.cholesky_ex(a)[0])

    def segment_sum(values: Array, ids: Array, count: int) -> Array:
        return values.new_zeros((count, *values.shape[1:])).index_add_(0, ids, values)

    def eye(n: int) -> Array:
        return torch.eye(n, dtype=torch.float64, device=device)

    def program() -> State:
        return schur_step(torch, torch.linalg.cross, invert, solve, segment_sum, eye, inputs)

    function = optimise(program)
    return lambda: function()


def bundle_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def solve(a: Array, b: Array) -> Array:
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, lower=True), b)

    function = optimise(
        partial(schur_step, jnp, jnp.cross, jnp.linalg.inv, solve, jax.ops.segment_sum, jnp.eye)
    )
    return lambda: function(inputs)


def bundle_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    triangular = library.scipy("linalg").solve_triangular

    def solve(a: Array, b: Array) -> Array:
        lower = xp.linalg.cholesky(a)
        return triangular(lower, triangular(lower, b, lower=True), lower=True, trans="T")

    def segment_sum(values: Array, ids: Array, count: int) -> Array:
        total = xp.zeros((count, *values.shape[1:]))
        xp.add.at(total, ids, values)
        return total

    return lambda: schur_step(xp, xp.cross, xp.linalg.inv, solve, segment_sum, xp.eye, inputs)


def stereo_cost(xp: Array, left: Array, right: Array, columns: Array, shifts: Array) -> Array:
    match = xp.clip(columns[:, None] - shifts, 0, None)

    def edges(x: Array) -> Array:
        return xp.roll(x, -1, 1) - xp.roll(x, 1, 1)

    def differ(a: Array, b: Array) -> Array:
        return xp.clip(xp.abs(a[..., None] - b[:, match]), None, 40)

    return differ(left, right) + differ(edges(left), edges(right))


def stereo_step(xp: Array, last: Array, cost: Array) -> Array:
    best = xp.amin(last, -1)[..., None]
    # Repeating an end is harmless: it only offers the same disparity at a higher price.
    wide = xp.concatenate([last[..., :1], last, last[..., -1:]], -1)
    near = xp.minimum(wide[..., :-2], wide[..., 2:])
    return cost + xp.minimum(xp.minimum(last, near + 10), best + 120) - best


def stereo_sweeps(xp: Array, step: Binary, cost: Array) -> Array:
    """Both directions along the first axis, which share their launches."""
    both = xp.stack([cost, xp.flip(cost, (0,))], 1)
    last, paths = xp.zeros_like(both[0]), []
    for line in both:
        last = step(last, line)
        paths.append(last)
    both = xp.stack(paths)
    return both[:, 0] + xp.flip(both[:, 1], (0,))


def stereo_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def match(left: Array, right: Array, shifts: Array) -> Array:
        columns = torch.arange(left.shape[1], device=left.device)
        return stereo_cost(torch, left.int(), right.int(), columns, shifts)

    def advance(last: Array, cost: Array) -> Array:
        return stereo_step(torch, last, cost)

    def choose(down: Array, across: Array) -> State:
        least, disparity = (down + across.swapaxes(0, 1)).min(2)
        return disparity, least

    costs, step, winner = optimise(match), optimise(advance), optimise(choose)

    def call() -> State:
        cost = costs(inputs["left"], inputs["right"], inputs["shifts"])
        down = stereo_sweeps(torch, step, cost)
        return tuple(winner(down, stereo_sweeps(torch, step, cost.swapaxes(0, 1))))

    return call


def stereo_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def step(last: Array, cost: Array) -> tuple[Array, Array]:
        path = stereo_step(jnp, last, cost)
        return path, path

    def sweeps(cost: Array) -> Array:
        both = jnp.stack([cost, cost[::-1]], 1)
        paths = jax.lax.scan(step, jnp.zeros_like(both[0]), both)[1]
        return paths[:, 0] + paths[::-1, 1]

    def program(left: Array, right: Array, shifts: Array) -> State:
        columns = jnp.arange(left.shape[1])
        cost = stereo_cost(jnp, left.astype(jnp.int32), right.astype(jnp.int32), columns, shifts)
        total = sweeps(cost) + sweeps(cost.swapaxes(0, 1)).swapaxes(0, 1)
        return total.argmin(2), total.min(2)

    function = optimise(program)
    return lambda: function(inputs["left"], inputs["right"], inputs["shifts"])


def stereo_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    sweeps = partial(stereo_sweeps, xp, partial(stereo_step, xp))

    def call() -> State:
        left, right = inputs["left"].astype(xp.int32), inputs["right"].astype(xp.int32)
        cost = stereo_cost(xp, left, right, xp.arange(left.shape[1]), inputs["shifts"])
        total = sweeps(cost) + sweeps(cost.swapaxes(0, 1)).swapaxes(0, 1)
        return total.argmin(2), total.min(2)

    return call


def render(xp: Array, functions: Array, sample: Binary, grid: Array, inputs: Inputs) -> State:
    chord = inputs["leave"] - inputs["enter"]
    places = inputs["enter"][:, None] + inputs["fractions"][..., None] * chord[:, None]
    spacing = xp.sqrt((chord * chord).sum(1))[:, None] / places.shape[1]
    field = sample(grid, places)
    thickness = 4 * spacing * functions.softplus(field[0])
    weight = -xp.expm1(-thickness) * xp.exp(thickness - xp.cumsum(thickness, 1))
    colour = (weight * functions.sigmoid(field[1:])).sum(2) + 1 - weight.sum(1)
    return ((colour - inputs["photo"]) ** 2).mean(), colour


def radiance_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def sample(grid: Array, places: Array) -> Array:
        centred = (2 * places - 1)[None, None]
        return functional.grid_sample(grid[None], centred, align_corners=True)[0, :, 0]

    def program(grid: Array) -> State:
        loss, colour = render(torch, functional, sample, grid, inputs)
        return loss, colour.detach()

    function = optimise(program)

    def call() -> State:
        with torch.enable_grad():
            grid = inputs["grid"].detach().requires_grad_()
            loss, colour = function(grid)
            return loss.detach(), colour, torch.autograd.grad(loss, grid)[0]

    return call


def radiance_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp
    from jax.scipy.ndimage import map_coordinates

    def sample(grid: Array, places: Array) -> Array:
        where = [places[..., 2 - axis] * (grid.shape[1 + axis] - 1) for axis in range(3)]
        return jax.vmap(lambda channel: map_coordinates(channel, where, 1, "nearest"))(grid)

    def program(given: Inputs) -> State:
        derive = jax.value_and_grad(partial(render, jnp, jax.nn, sample), has_aux=True)
        (loss, colour), gradient = derive(given["grid"], given)
        return loss, colour, gradient

    function = optimise(program)
    return lambda: function(inputs)


def fit_planes(xp: Array, cloud: Array, batch: Array, nearest: Array) -> State:
    offsets = cloud[batch[:, None, None], nearest] - cloud[:, :, None]
    reach = (offsets * offsets).sum(3)[..., None]
    weight = 1 - reach / xp.amax(reach, 2)[:, :, None]
    centred = offsets - ((weight * offsets).sum(2) / weight.sum(2))[:, :, None]
    spread, axes = xp.linalg.eigh(small_product((weight * centred).swapaxes(2, 3), centred))
    normal = axes[..., 0]
    return normal * xp.sign((normal * cloud).sum(2))[..., None], spread[..., 0] / spread.sum(2)


def normals_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(cloud: Array) -> State:
        if torch.compiler.is_compiling():  # this fuses, and cdist does not
            apart = ((cloud[:, :, None] - cloud[:, None]) ** 2).sum(3)
        else:
            apart = torch.cdist(cloud, cloud)
        nearest = apart.topk(NEIGHBOURS, largest=False, sorted=False).indices
        return fit_planes(torch, cloud, torch.arange(len(cloud), device=cloud.device), nearest)

    function = optimise(program)
    return lambda: function(inputs["cloud"])


def normals_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(cloud: Array) -> State:
        apart = ((cloud[:, :, None] - cloud[:, None]) ** 2).sum(3)
        nearest = jax.lax.top_k(-apart, NEIGHBOURS)[1]
        return fit_planes(jnp, cloud, jnp.arange(len(cloud)), nearest)

    function = optimise(program)
    return lambda: function(inputs["cloud"])


def normals_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        cloud = inputs["cloud"]
        # A point's own norm does not change the order of its neighbours.
        apart = (cloud * cloud).sum(2)[:, None] - (2 * cloud) @ cloud.swapaxes(1, 2)
        nearest = xp.argpartition(apart, NEIGHBOURS - 1, axis=2)[..., :NEIGHBOURS]
        return fit_planes(xp, cloud, xp.arange(len(cloud)), nearest)

    return call


TWINS = {
    "arm_inverse_kinematics": Twins(
        1e-4, eager=arm_torch, compile=arm_torch, jax=arm_jax, cupy=arm_cupy
    ),
    # Only the damping fixes the gauge, so the system's condition number is about 1e6.
    "bundle_adjustment": Twins(
        1e-8, eager=bundle_torch, compile=bundle_torch, jax=bundle_jax, cupy=bundle_cupy
    ),
    # The costs are integers, and every library's argmin takes the first of equals.
    "semi_global_stereo": Twins(
        1e-10, eager=stereo_torch, compile=stereo_torch, jax=stereo_jax, cupy=stereo_cupy
    ),
    "voxel_radiance": Twins(1e-4, eager=radiance_torch, compile=radiance_torch, jax=radiance_jax),
    "cloud_normals": Twins(
        1e-4, eager=normals_torch, compile=normals_torch, jax=normals_jax, cupy=normals_cupy
    ),
}

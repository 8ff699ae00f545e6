// Programs of robotics, 3-D geometry, graphics, image processing and optimisation.
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

struct ArmPose {
  Tensor position;  // [arms, 3]
  Tensor frame;     // [arms, 3, 3], with an axis of the tool in each row
  Tensor jacobian;  // [arms, 6, joints]
};

// Each row of `links` has the Denavit-Hartenberg offset, length and twist.
ArmPose arm_pose(const Tensor& angles, const Tensor& links) {
  Tensor position = zeros({angles.shape()[0], 3});
  Tensor x = position + eye(3)[0];
  Tensor y = position + eye(3)[1];
  Tensor z = position + eye(3)[2];
  Tensors axes;
  Tensors origins;
  for (int64_t joint = 0; joint < links.shape()[0]; ++joint) {
    axes.push_back(z);
    origins.push_back(position);
    const Tensor angle = angles[{slice(), joint, newaxis}];
    const Tensor twist = links[{joint, 2}];
    const Tensor side = cos(angle) * y - sin(angle) * x;
    x = cos(angle) * x + sin(angle) * y;
    position += links[{joint, 0}] * z + links[{joint, 1}] * x;
    y = cos(twist) * side + sin(twist) * z;
    z = cos(twist) * z - sin(twist) * side;
  }
  const Tensor spin = stack(axes, 1);
  const Tensor sweep = linalg::cross(spin, expand_dims(position, 1) - stack(origins, 1));
  return {position, stack({x, y, z}, 1), concat({sweep, spin}, 2).T()};
}

// Moves a seven-joint arm to many tool poses, by ten steps of damped least squares.
TwinnedProgram arm_inverse_kinematics(Size size, Generator& random) {
  const int64_t arms = pick(size, 100'003, 2'003, 13);
  const Tensor twists = asarray({-1.F, 1.F, 1.F, -1.F, -1.F, 1.F, 0.F}) * (std::numbers::pi / 2);
  const Tensor links = stack({asarray({0.333F, 0.F, 0.316F, 0.F, 0.384F, 0.F, 0.107F}),
                              asarray({0.F, 0.F, 0.0825F, -0.0825F, 0.F, 0.088F, 0.F}), twists},
                             1);
  const Tensor solution = 4 * random.uniform({arms, 7}) - 2;
  const ArmPose goal = arm_pose(solution, links);
  return by_name({{"start", solution + 0.15 * random.normal({arms, 7})},
                  {"links", links},
                  {"position", goal.position},
                  {"frame", goal.frame}},
                 [](const NamedTensors& in) {
                   const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
                     const ArmPose pose = arm_pose(state[0], in.at("links"));
                     const Tensor turn = 0.5 * sum(linalg::cross(pose.frame, in.at("frame")), 1);
                     const Tensor error = concat({in.at("position") - pose.position, turn}, 1);
                     const Tensor gram = matmul(pose.jacobian, pose.jacobian.T()) + 0.01 * eye(6);
                     const Tensor force = linalg::solve(gram, expand_dims(error, 2));
                     return Tensors{state[0] + sum(pose.jacobian * force, 1)};
                   };
                   const Tensor angles = fori_loop(0, 10, step, {in.at("start")})[0];
                   return Tensors{angles, arm_pose(angles, in.at("links")).position};
                 });
}

Tensors schur_step(const NamedTensors& in) {
  const Tensor& seen_by = in.at("seen_by");
  const int64_t cameras = in.at("rotations").shape()[0];
  const Tensor rotation = take(in.at("rotations"), seen_by);
  const Tensor local = vecdot(rotation, in.at("points")[{slice(), newaxis, newaxis}]) +
                       take(in.at("translations"), seen_by);
  const Tensor depth = local[{ellipsis, slice(2, 3)}];
  const Tensor image = local[{ellipsis, slice(0, 2)}] / depth;
  const Tensor miss = image - in.at("pixels");
  const Tensor huber = sqrt(0.01 / maximum(linalg::vector_norm(miss, -1, keepdims), 0.01));
  const Tensor residual = expand_dims(huber * miss, -1);
  const Tensor unit = eye(3, DType::f64);
  const Tensor slope =
      expand_dims(huber / depth, -1) * (unit[slice(0, 2)] - expand_dims(image, -1) * unit[2]);
  const Tensor by_pose = concat({slope, linalg::cross(expand_dims(local, 2), slope)}, -1);
  const Tensor by_point = matmul(slope, rotation);

  const Tensor inverse = linalg::inv(sum(matmul(by_point.T(), by_point), 1) + 0.01 * unit);
  const Tensor pull = sum(matmul(by_point.T(), residual), 1, keepdims);
  const Tensor coupling = matmul(by_pose.T(), by_point);
  const Tensor gain = matmul(coupling, expand_dims(inverse, 1));
  const Tensor camera = seen_by[{ellipsis, newaxis, newaxis}];
  const Tensor rows = 6 * camera + arange(6)[{slice(), newaxis}];
  const Tensor columns = 6 * camera + arange(6);
  Tensor system = 0.01 * eye(6 * cameras, DType::f64);
  system = scatter_add(system, {rows, columns}, matmul(by_pose.T(), by_pose));
  system = scatter_add(system, {expand_dims(rows, 2), expand_dims(columns, 1)},
                       -einsum("paik,pbjk->pabij", {gain, coupling}));
  const Tensor terms = matmul(gain, pull) - matmul(by_pose.T(), residual);
  const Tensor right =
      scatter_add(zeros({6 * cameras}, DType::f64), {reshape(rows, {-1})}, reshape(terms, {-1}));

  const Tensor poses = reshape(linalg::cholesky_solve(linalg::cholesky(system), right), {-1, 6});
  const Tensor push = sum(coupling * expand_dims(take(poses, seen_by), -1), {1, 2});
  const Tensor moves = -vecdot(inverse, pull[{ellipsis, 0}] + expand_dims(push, 1));
  return {poses, moves, sum(square(residual))};
}

// One robust Levenberg-Marquardt step of bundle adjustment, by the Schur complement.
TwinnedProgram bundle_adjustment(Size size, Generator& random) {
  const int64_t points = pick(size, 100'003, 2'003, 41);
  const int64_t cameras = pick(size, 211, 53, 11);
  const int64_t views = 5;
  const Tensor yaw = 2 * std::numbers::pi * arange(cameras).astype(DType::f64) / cameras;
  const Tensor zero = zeros_like(yaw);
  const Tensor rotations =
      reshape(stack({cos(yaw), zero, sin(yaw), zero, zero + 1, zero, -sin(yaw), zero, cos(yaw)}, 1),
              {cameras, 3, 3});
  const Tensor translations = 0.2 * random.normal({cameras, 3}, DType::f64) + asarray({0., 0., 5.});
  const Tensor scene = 2 * random.uniform({points, 3}, DType::f64) - 1;
  const Tensor stride = random.integers(1, cameras / views + 1, {points, 1});
  const Tensor seen_by =
      (random.integers(0, cameras, {points, 1}) + stride * arange(views)) % cameras;
  const Tensor local = vecdot(take(rotations, seen_by), scene[{slice(), newaxis, newaxis}]) +
                       take(translations, seen_by);
  const Tensor pixels = local[{ellipsis, slice(0, 2)}] / local[{ellipsis, slice(2, 3)}];
  return by_name({{"rotations", rotations},
                  {"translations", translations + 0.02 * random.normal({cameras, 3}, DType::f64)},
                  {"points", scene + 0.03 * random.normal({points, 3}, DType::f64)},
                  {"seen_by", seen_by},
                  {"pixels", pixels + 0.001 * random.normal({points, views, 2}, DType::f64)}},
                 schur_step);
}

// Semi-global stereo matching along four paths: each pixel's disparity and its cost.
TwinnedProgram semi_global_stereo(Size size, Generator& random) {
  const int64_t height = pick(size, 375, 75, 9);
  const int64_t width = pick(size, 1242, 311, 23);
  const int64_t levels = pick(size, 96, 40, 7);
  const Tensor texture = random.integers(0, 240, {height, width + levels});
  const Tensor truth = floor_divide(arange(height)[{slice(), newaxis}] * levels, height);
  const Tensor seen = take_along_axis(texture, arange(width) + levels - truth, 1);
  return by_name(
      {{"left", (seen + random.integers(0, 16, {height, width})).astype(DType::u8)},
       {"right", texture[{slice(), slice(levels, none)}].astype(DType::u8)},
       {"shifts", arange(levels)}},
      [](const NamedTensors& in) {
        const Tensor left = in.at("left").astype(DType::i32);
        const Tensor right = in.at("right").astype(DType::i32);
        const Tensor match = maximum(expand_dims(arange(left.shape()[1]), 1) - in.at("shifts"), 0);
        const auto edges = [](const Tensor& x) { return roll(x, -1, 1) - roll(x, 1, 1); };
        const auto differ = [&](const Tensor& a, const Tensor& b) {
          return minimum(abs(expand_dims(a, 2) - take(b, match, 1)), 40);
        };
        const Tensor cost = differ(left, right) + differ(edges(left), edges(right));
        const auto step = [](const Tensors& state, const Tensors& slices) {
          const Tensor best = min(state[0], -1, keepdims);
          const Tensor wide = pad(state[0], {{0, 0}, {1, 1}}, 10'000);
          const Tensor near =
              minimum(wide[{slice(), slice(none, -2)}], wide[{slice(), slice(2, none)}]);
          const Tensor path = slices[0] + minimum(minimum(state[0], near + 10), best + 120) - best;
          return Scanned{.state = {path}, .outputs = {path}};
        };
        Tensor total = zeros_like(cost);
        for (const int axis : {0, 1}) {
          const Tensor start = zeros({cost.shape()[1 - axis], cost.shape()[2]}, DType::i32);
          for (const Direction direction : {Direction::forward, Direction::backward}) {
            total += scan(step, {start}, {cost}, axis, direction).outputs[0];
          }
        }
        return Tensors{argmin(total, 2), min(total, {2})};
      });
}

// Samples [channels, z, y, x] at places in the unit cube, whose last axis has x, y and z.
Tensor trilinear(const Tensor& grid, const Tensor& places) {
  Tensors cells;
  Tensors parts;
  for (int axis = 0; axis < 3; ++axis) {
    const Tensor place = places[{ellipsis, axis}] * (grid.shape()[3 - axis] - 1);
    cells.push_back(floor(place).astype(DType::i32));
    parts.push_back(place - floor(place));
  }
  const auto mix = [](const auto& at, const Tensor& part) {
    return (1 - part) * at(0) + part * at(1);
  };
  const auto line = [&](int z, int y) {
    return mix([&](int x) { return grid[{slice(), cells[2] + z, cells[1] + y, cells[0] + x}]; },
               parts[0]);
  };
  return mix([&](int z) { return mix([&](int y) { return line(z, y); }, parts[1]); }, parts[2]);
}

// Renders rays through a voxel radiance field, and gives the photometric loss and its gradient.
TwinnedProgram voxel_radiance(Size size, Generator& random) {
  const int64_t side = pick(size, 160, 43, 7);
  const int64_t rays = pick(size, 16'381, 331, 11);
  const auto on_face = [&](double z) {
    return concat({0.01 + 0.98 * random.uniform({rays, 2}), full({rays, 1}, z, DType::f32)}, 1);
  };
  return by_name(
      {{"grid", random.normal({4, side - 3, side, side + 1})},
       {"enter", on_face(0.01)},
       {"leave", on_face(0.99)},
       {"fractions", (arange(192) + random.uniform({rays, 192})).astype(DType::f32) / 192},
       {"photo", random.uniform({3, rays})}},
      [](const NamedTensors& in) {
        const Tensor chord = in.at("leave") - in.at("enter");
        const Tensor places = expand_dims(in.at("enter"), 1) +
                              expand_dims(in.at("fractions"), 2) * expand_dims(chord, 1);
        const Tensor spacing = linalg::vector_norm(chord, 1, keepdims) / places.shape()[1];
        const auto render = [&](const Tensors& grid) {
          const Tensor field = trilinear(grid[0], places);
          const Tensor thickness = 4 * spacing * logaddexp(field[0], 0);
          const Tensor weight = -expm1(-thickness) * exp(thickness - cumulative_sum(thickness, 1));
          const Tensor colour =
              sum(weight * nn::sigmoid(field[slice(1, none)]), 2) + 1 - sum(weight, 1);
          return Tensors{mean(square(colour - in.at("photo"))), colour};
        };
        const Derived result = value_and_grad(render, {in.at("grid")});
        return Tensors{result.values[0], result.values[1], result.derivatives[0]};
      });
}

// The outward normals and surface variation of point clouds, from each point's 24 nearest.
TwinnedProgram cloud_normals(Size size, Generator& random) {
  const int64_t clouds = pick(size, 7, 2, 2);
  const int64_t points = pick(size, 3571, 907, 131);
  const Tensor draws = random.normal({clouds, points, 3});
  const Tensor sphere = draws / linalg::vector_norm(draws, 2, keepdims);
  const Tensor radius =
      1 + 0.15 * prod(sin(4 * sphere), 2, keepdims) + 0.005 * random.normal({clouds, points, 1});
  return by_name({{"cloud", radius * sphere}}, [](const NamedTensors& in) {
    const Tensor& cloud = in.at("cloud");
    const Tensor apart = sum(square(expand_dims(cloud, 2) - expand_dims(cloud, 1)), 3);
    const Tensor nearest = topk(apart, 24, -1, SortOrder::ascending).indices;
    const Tensor batch = arange(cloud.shape()[0])[{slice(), newaxis, newaxis}];
    const Tensor offsets = cloud[{batch, nearest}] - expand_dims(cloud, 2);
    // The farthest neighbour has no weight, so a tie for that place does not matter.
    const Tensor reach = sum(square(offsets), 3, keepdims);
    const Tensor weight = 1 - reach / max(reach, 2, keepdims);
    const Tensor centred = offsets - sum(weight * offsets, 2, keepdims) / sum(weight, 2, keepdims);
    const auto [spread, axes] = linalg::eigh(matmul((weight * centred).T(), centred));
    const Tensor normal = axes[{ellipsis, 0}];
    return Tensors{normal * sign(sum(normal * cloud, 2, keepdims)),
                   spread[{ellipsis, 0}] / sum(spread, 2)};
  });
}

}  // namespace

TwinnedPrograms robotics_programs() {
  return {{"arm_inverse_kinematics", arm_inverse_kinematics},
          {"bundle_adjustment", bundle_adjustment},
          {"semi_global_stereo", semi_global_stereo},
          {"voxel_radiance", voxel_radiance},
          {"cloud_normals", cloud_normals}};
}

}  // namespace braze::bench

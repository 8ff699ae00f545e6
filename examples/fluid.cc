// Two shear layers roll up into vortices, by the lattice Boltzmann method on a periodic square. The
// time loop is plain, and never evaluates. It draws the vorticity:
//
//   fluid_example [DEVICE] [--full] [PICTURE.ppm]
//
// Under mpirun, each rank takes a band of rows.
#include <braze/distributed.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <numbers>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kSpeed = 0.1;  // in cells a step; sound travels at 0.58

// Each cell holds nine populations, which move to its neighbours or stay.
struct Link {
  int x;
  int y;
  double weight;
};
constexpr std::array<Link, 9> kLinks = {{{0, 0, 4.0 / 9},
                                         {1, 0, 1.0 / 9},
                                         {0, 1, 1.0 / 9},
                                         {-1, 0, 1.0 / 9},
                                         {0, -1, 1.0 / 9},
                                         {1, 1, 1.0 / 36},
                                         {-1, 1, 1.0 / 36},
                                         {-1, -1, 1.0 / 36},
                                         {1, -1, 1.0 / 36}}};

struct Flow {
  Tensor density, u, v;  // indexed by y, then x
};

Flow flow_of(const Tensors& f) {
  const Tensor density = f[0] + f[1] + f[2] + f[3] + f[4] + f[5] + f[6] + f[7] + f[8];
  return {density, (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density,
          (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density};
}

Tensors equilibrium(const Flow& flow) {
  const Tensor at_rest = 1 - 1.5 * (flow.u * flow.u + flow.v * flow.v);
  Tensors f;
  for (const Link& link : kLinks) {
    const Tensor along = link.x * flow.u + link.y * flow.v;
    f.push_back(link.weight * flow.density * (at_rest + along * (3 + 4.5 * along)));
  }
  return f;
}

// In each step the populations move along their links, and then relax towards their equilibrium.
Tensors take_steps(Tensors f, double viscosity, int64_t steps) {
  const double rate = 1 / (3 * viscosity + 0.5);
  for (int64_t step = 0; step < steps; ++step) {
    for (size_t i = 0; i < f.size(); ++i) f[i] = roll(f[i], {kLinks[i].y, kLinks[i].x}, {0, 1});
    const Tensors relaxed = equilibrium(flow_of(f));
    for (size_t i = 0; i < f.size(); ++i) f[i] += rate * (relaxed[i] - f[i]);
  }
  return f;
}

Flow advance(const Flow& start, double viscosity, int64_t steps) {
  return flow_of(take_steps(equilibrium(start), viscosity, steps));
}

// A band that wraps around by itself is wrong in one more row at each end after each step. So with
// a halo of several rows, it can take as many steps before it needs its neighbours again.
Flow advance_in_bands(const Flow& start, double viscosity, int64_t steps) {
  using namespace distributed;
  constexpr int64_t kWidestHalo = 8;
  const int64_t width = std::min(kWidestHalo, start.u.shape()[0] / world().size());
  require(width > 0, "there is a row for each rank");
  const auto own_rows = slice(width, -width);
  Tensors f = equilibrium({shard(start.density), shard(start.u), shard(start.v)});
  for (Tensor& band : f) band = with_halo(band, width, 0, Periodic::yes);
  const auto stretch_of = [&](int64_t count) {
    const auto step_and_exchange = [&](const Tensors& old) {
      Tensors bands = take_steps(old, viscosity, count);
      for (Tensor& band : bands) {
        const Tensor before = shift(band[slice(-2 * width, -width)], 1);
        const Tensor after = shift(band[slice(width, 2 * width)], -1);
        band.set({slice(none, width)}, before).set({slice(-width, none)}, after);
      }
      return bands;
    };
    return compile(step_and_exchange, f);
  };
  const Program stretch = stretch_of(width);
  for (; steps >= width; steps -= width) f = stretch(std::move(f));
  if (steps > 0) f = stretch_of(steps)(f);
  const Flow end = flow_of(f);
  return {all_gather(end.density[own_rows]), all_gather(end.u[own_rows]),
          all_gather(end.v[own_rows])};
}

// x and y, from 0 to 1.
Tensors grid(int64_t side, Device device) {
  const Tensor axis = linspace(0, 1, side, Endpoint::no, DType::f32, device);
  return meshgrid({axis, axis});
}

double average(const Tensor& x) { return mean(x).item<double>(); }
double energy(const Flow& flow) { return average(flow.u * flow.u + flow.v * flow.v) / 2; }

// The Taylor-Green vortex keeps its shape, and loses energy at a known rate.
void check_viscosity(Device device) {
  constexpr int kSide = 48, kSteps = 100;
  constexpr double kViscosity = 0.1, kWaveNumber = kTurn / kSide;
  const Tensors xy = grid(kSide, device);
  const Tensor x = kTurn * xy[0], y = kTurn * xy[1];
  const Flow start{ones_like(x), 0.01 * cos(x) * sin(y), -0.01 * sin(x) * cos(y)};
  const double left = energy(advance(start, kViscosity, kSteps)) / energy(start);
  const double theory = std::exp(-4 * kViscosity * kWaveNumber * kWaveNumber * kSteps);
  require(std::abs(left / theory - 1) < 0.01, "a Taylor-Green vortex decays as in theory");
}

Tensor vorticity(const Flow& flow) {
  return (roll(flow.v, -1, 1) - roll(flow.v, 1, 1) - roll(flow.u, -1, 0) + roll(flow.u, 1, 0)) / 2;
}

// Positive values glow orange, and negative ones blue.
void draw(const Tensor& field, const std::filesystem::path& path) {
  const Tensor scaled = (flip(field, 0) / max(abs(field)))[{ellipsis, newaxis}];
  const Tensor gain = where(scaled > 0, asarray({5.F, 1.7F, 0.5F}, field.device()),
                            asarray({0.5F, 2.F, 5.F}, field.device()));
  const Tensor colours = 255 * (1 - 0.95 * exp(-gain * abs(scaled)));
  const std::vector<uint8_t> pixels = colours.to_vector<uint8_t>();

  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << field.shape()[1] << " " << field.shape()[0] << "\n255\n";
  file.write(reinterpret_cast<const char*>(pixels.data()), std::ssize(pixels));
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
  std::cout << "The vorticity is in " << path.string() << "\n";
}

std::filesystem::path picture;

void fluid(const Options& options) {
  check_viscosity(options.device);

  const int64_t side = options.size(1024, 160);
  const auto reynolds = static_cast<double>(options.size(30'000, 5000));
  const auto sharpness = static_cast<double>(options.size(80, 40));
  const int64_t steps = std::lround(1.2 * static_cast<double>(side) / kSpeed);
  const Tensors xy = grid(side, options.device);
  const Flow start{ones_like(xy[0]), kSpeed * tanh(sharpness * (0.25 - abs(xy[1] - 0.5))),
                   0.05 * kSpeed * sin(kTurn * (xy[0] + 0.25))};
  const double viscosity = kSpeed * static_cast<double>(side) / reynolds;
  const distributed::Group world = distributed::world();
  Flow end;
  const double time = milliseconds(options.device, [&] {
    end = (world.size() == 1 ? advance : advance_in_bands)(start, viscosity, steps);
    eval({end.density, end.u, end.v});
  });
  if (world.rank() > 0) return;
  report(std::to_string(steps) + " steps, with compiling", time, "ms");
  if (world.size() > 1 && !options.full) {
    const Flow alone = advance(start, viscosity, steps);
    require(all(end.density == alone.density && end.u == alone.u && end.v == alone.v).item<bool>(),
            "the bands make up the flow of one process");
    std::cout << "The ranks agree with one process, bit for bit.\n";
  }

  require(std::abs(average(end.density) - 1) < 1e-3, "mass is conserved");
  require(energy(end) < energy(start), "viscosity takes energy away");
  require(average(end.v * end.v) > 50 * average(start.v * start.v), "the layers have rolled up");
  draw(vorticity(end), picture);
}

}  // namespace

int main(int argc, char** argv) try {
  (void)distributed::world();  // which chooses the default device
  const bool named = argc > 1 && std::string_view(argv[argc - 1]).ends_with(".ppm");
  picture = named ? argv[--argc] : std::filesystem::temp_directory_path() / "fluid.ppm";
  return run(argc, argv, fluid);
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

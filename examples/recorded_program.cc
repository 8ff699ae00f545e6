// Records a residual layer once, takes it through bytes, and replays what was loaded.
#include "example.h"

namespace {

using namespace braze;
using namespace example;

Tensors layer(const Tensors& inputs) {
  const Tensor& x = inputs[0];
  return {nn::layer_norm(x + tanh(matmul(x, inputs[1]) + inputs[2]))};
}

void recorded_program(const Options& options) {
  const Device device = options.device;
  const int64_t rows = options.size(16'384, 64);
  const int64_t width = options.size(1024, 32);
  const auto timed = [&](const std::string& name, const std::function<void()>& action) {
    report(name, milliseconds(device, action), "ms");
  };

  Generator random(5);
  Tensors inputs = {random.normal({rows, width}, DType::f32, device),
                    random.normal({width, width}, DType::f32, device) / 32,
                    random.normal({width}, DType::f32, device)};
  timed("allocate and fill", [&] { eval(inputs); });
  std::vector<std::byte> bytes;
  Program program;
  timed("record", [&] { program = compile(layer, inputs); });
  timed("serialise", [&] { bytes = program.serialize(); });
  timed("load", [&] { program = Program::deserialize(bytes); });
  Tensors outputs;
  timed("warm up", [&] { outputs = program(inputs); });
  {
    Tensors wide;
    for (const Tensor& input : inputs) wide.push_back(input.astype(DType::f64));
    require(allclose(outputs[0], layer(wide)[0], 0, 1e-4), "the replay agrees with f64");
  }

  const double time = microseconds(device, options.size(20, 1), [&] { outputs = program(inputs); });
  report("replay", time / 1000, "ms");
  report("memory traffic", static_cast<double>(explain(layer(inputs)).bytes_moved()) / time / 1e3,
         "GB/s");
  report("arithmetic", 2.0 * static_cast<double>(rows * width * width) / time / 1e6, "TFLOP/s");
  report("serialised size", static_cast<double>(bytes.size()) / 1e3, "kB");
  timed("free", [&] {
    program = {};
    inputs.clear();
    outputs.clear();
  });
  require(stats(device).bytes_in_use == 0, "all the memory is free again");
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, recorded_program); }

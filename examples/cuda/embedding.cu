// Braze inside a CUDA program: on its stream, in its memory, and in its CUDA graph beside a kernel
// of its own.
#include <braze/braze.h>
#include <cuda_runtime.h>

#include <cmath>
#include <iostream>

using namespace braze;

constexpr int kCount = 1 << 20;
constexpr int kSteps = 100;

__global__ void drift(float* positions, float distance) {
  positions[blockIdx.x * blockDim.x + threadIdx.x] += distance;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

int run() {
  const Device gpu = Device::cuda();
  cudaStream_t stream = nullptr;
  float* memory = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&memory, (kCount + 2) * sizeof(float)));
  const ScopedStream on_our_stream(stream, gpu);

  const Tensor positions = borrow(memory, {kCount}, gpu);
  const Tensor moments = borrow(memory + kCount, {2}, gpu);
  eval_into({positions}, {zeros({kCount}, DType::f32, gpu)});

  // A random walk. Each replay draws new numbers, also inside the graph.
  Generator random(1);
  const auto diffuse = [&](const Tensors& in) {
    const Tensor moved = in[0] + random.normal({kCount}, DType::f32, gpu);
    return Tensors{moved, stack({mean(moved), var(moved)})};
  };
  const BoundProgram step = compile(diffuse, {positions}).bind({positions}, {positions, moments});

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t launchable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  drift<<<kCount / 256, 256, 0, stream>>>(memory, 0.5F);
  step.run();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&launchable, graph));
  for (int i = 0; i < kSteps; ++i) check(cudaGraphLaunch(launchable, stream));

  const std::vector<float> found = moments.to_vector<float>();
  std::cout << "After " << kSteps << " steps the mean is " << found[0] << " and the variance "
            << found[1] << "; in theory they are " << 0.5 * kSteps << " and " << kSteps << ".\n";
  check(cudaGraphExecDestroy(launchable));
  check(cudaGraphDestroy(graph));
  check(cudaFree(memory));
  return std::abs(found[0] - 0.5 * kSteps) < 0.1 && std::abs(found[1] - kSteps) < 1 ? 0 : 1;
}

int main() {
  try {
    if (default_device() != Device::cpu()) return run();
    std::cout << "This example needs a GPU.\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}

#include "tests/codegen/backend_fixture.h"

#include <array>
#include <cstring>
#include <limits>

#include "codegen/cpu/compile.h"
#include "codegen/cuda/printer.h"
#include "ir/kernel_verify.h"
#include "runtime/device/backend.h"
#include "runtime/device/gpu.h"
#include "support/status.h"
#include "tests/support/simulator/simulator.h"

namespace braze::test {
namespace {

#ifdef BRAZE_WITH_CUDA
constexpr bool kBuiltWithCuda = true;
#else
constexpr bool kBuiltWithCuda = false;
#endif

// The arguments of all parts in turn.
using Memory = std::vector<SimulatedBuffer>;

const ir::Argument& argument_at(const ir::Kernel& kernel, size_t i) {
  return kernel.arguments[i % kernel.arguments.size()];
}

ir::Bits first_word(const Bytes& bytes) {
  ir::Bits bits = 0;
  std::memcpy(&bits, bytes.data(), std::min(bytes.size(), sizeof bits));
  return bits;
}

absl::Status run_in_simulator(const ir::Kernel& kernel, const std::vector<TestPart>& parts,
                              Memory& memory, int64_t dynamic_shared_bytes) {
  std::vector<SimulatedPart> launch;
  auto buffer = memory.begin();
  for (const TestPart& part : parts) {
    launch.push_back({.blocks = part.blocks});
    for (size_t i = 0; i < part.arguments.size(); ++i, ++buffer) {
      launch.back().arguments.push_back({.bits = first_word(buffer->bytes),
                                         .buffer = &*buffer,
                                         .length = std::ssize(buffer->bytes)});
    }
  }
  return simulate(kernel, launch, dynamic_shared_bytes);
}

absl::StatusOr<std::string> compile(const ir::Kernel& kernel, Runner runner,
                                    const ir::Target& target) {
  if (runner == Runner::kSse2) return compile_for_cpu(kernel, codegen::CpuLevel::kSse2);
  if (runner == Runner::kAvx2) return compile_for_cpu(kernel, codegen::CpuLevel::kAvx2);
  if (runner == Runner::kAvx512) return compile_for_cpu(kernel, codegen::CpuLevel::kAvx512);
  BRAZE_ASSIGN_OR_RETURN(const runtime::CompileJob job,
                         runner == Runner::kNvptx
                             ? runtime::nvptx_compile_job(kernel, target)
                             : runtime::cuda_compile_job(codegen::print_cuda(kernel), target));
  return job.compile();
}

absl::Status run_on_device(const ir::Kernel& kernel, Runner runner,
                           const std::vector<TestPart>& parts, Memory& memory,
                           int64_t dynamic_shared_bytes) {
  BRAZE_ASSIGN_OR_RETURN(runtime::Device* const device,
                         runtime::get_device(runner >= Runner::kNvrtc ? 0 : runtime::kCpuIndex));
  runtime::Backend& backend = runtime::Backend::of(*device);
  BRAZE_ASSIGN_OR_RETURN(const std::string binary, compile(kernel, runner, backend.target()));
  runtime::Launch launch{.threads = kernel.threads,
                         .dynamic_shared_bytes = dynamic_shared_bytes,
                         .part_starts = {0},
                         .header_words = kernel.batch / 2,
                         .part_words = static_cast<int>(kernel.arguments.size()),
                         .cost = std::numeric_limits<int32_t>::max()};
  BRAZE_ASSIGN_OR_RETURN(launch.kernel, backend.load(kernel, binary));
  for (const TestPart& part : parts) launch.part_starts.push_back(launch.blocks() + part.blocks);

  std::vector<uint64_t> words(launch.header_words + std::max(kernel.batch, 1) * launch.part_words);
  for (int part = 0; part < kernel.batch; ++part) {
    const uint64_t start =
        part < std::ssize(parts) ? launch.part_starts[part] : std::numeric_limits<int32_t>::max();
    words[part / 2] |= start << (part % 2 * 32);
  }
  std::vector<runtime::Buffer> buffers(memory.size());
  for (size_t i = 0; i < memory.size(); ++i) {
    const Bytes& bytes = memory[i].bytes;
    BRAZE_ASSIGN_OR_RETURN(buffers[i], backend.upload(bytes.data(), std::ssize(bytes)));
    words[launch.header_words + i] = argument_at(kernel, i).kind == ir::Argument::Kind::kScalar
                                         ? first_word(bytes)
                                         : reinterpret_cast<uint64_t>(buffers[i].data());
  }
  BRAZE_RETURN_IF_ERROR(backend.submit(
      [&](runtime::Queue& queue) { return queue.launch(launch, absl::MakeSpan(words)); }));
  for (size_t i = 0; i < memory.size(); ++i) {
    Bytes& bytes = memory[i].bytes;
    BRAZE_RETURN_IF_ERROR(backend.download(buffers[i], 0, std::ssize(bytes), bytes.data()));
  }
  return absl::OkStatus();
}

void only_compile(const ir::Kernel& kernel, Runner runner) {
  if (!kBuiltWithCuda) GTEST_SKIP() << "built without CUDA";
  const absl::Status status = compile(kernel, runner, ir::cuda_target(90)).status();
  ASSERT_TRUE(status.ok()) << status << "\n" << codegen::print_cuda(kernel);
  if (!::testing::Test::IsSkipped()) GTEST_SKIP() << "compiled, but there is no GPU";
}

}  // namespace

std::string BackendTest::case_name(const ::testing::TestParamInfo<Runner>& info) {
  constexpr std::array kNames = {"simulator", "sse2", "avx2", "avx512", "nvrtc", "nvptx"};
  return kNames[static_cast<size_t>(info.param)];
}

bool run_kernel(Runner runner, const ir::Kernel& kernel, std::vector<TestPart>& parts,
                int64_t dynamic_shared_bytes) {
  absl::Status status = ir::verify(kernel);
  if (status.ok() && runner >= Runner::kNvrtc && runtime::gpu_count() == 0) {
    only_compile(kernel, runner);
    return false;
  }
  Memory memory;
  std::vector<Elements*> arguments;
  for (TestPart& part : parts) {
    for (Elements& elements : part.arguments) {
      const size_t size = ir::byte_size(argument_at(kernel, memory.size()).dtype);
      Bytes bytes(elements.size() * size);
      for (size_t i = 0; i < elements.size(); ++i)
        std::memcpy(&bytes[i * size], &elements[i], size);
      memory.push_back({.bytes = std::move(bytes)});
      arguments.push_back(&elements);
    }
  }
  if (status.ok()) {
    status = runner == Runner::kSimulator
                 ? run_in_simulator(kernel, parts, memory, dynamic_shared_bytes)
                 : run_on_device(kernel, runner, parts, memory, dynamic_shared_bytes);
  }
  EXPECT_TRUE(status.ok()) << status;
  for (size_t i = 0; i < memory.size(); ++i) {
    const size_t size = ir::byte_size(argument_at(kernel, i).dtype);
    const std::byte* bytes = memory[i].bytes.data();
    for (ir::Bits& element : *arguments[i]) {
      std::memcpy(&element, bytes, size);
      bytes += size;
    }
  }
  return status.ok();
}

bool run_kernel(Runner runner, const ir::Kernel& kernel, int64_t blocks,
                std::vector<Elements>& arguments) {
  std::vector<TestPart> parts = {{blocks, std::move(arguments)}};
  const bool ran = run_kernel(runner, kernel, parts);
  arguments = std::move(parts[0].arguments);
  return ran;
}

std::vector<ir::DType> every_dtype() {
  std::vector<ir::DType> dtypes(ir::kDTypeCount);
  for (int i = 0; i < ir::kDTypeCount; ++i) dtypes[i] = static_cast<ir::DType>(i);
  return dtypes;
}

}  // namespace braze::test

#include "tests/codegen/backend_fixture.h"

#include <array>
#include <cstring>
#include <limits>

#include "codegen/cpu/compile.h"
#include "codegen/legalize.h"
#include "ir/kernel_verify.h"
#include "runtime/device/device.h"
#include "runtime/device/registry.h"
#include "support/status.h"
#include "tests/support/simulator/simulator.h"

namespace braze::test {
namespace {

#ifdef BRAZE_WITH_CUDA
constexpr bool kBuiltWithCuda = true;
#else
constexpr bool kBuiltWithCuda = false;
#endif

constexpr runtime::DeviceId kFirstGpu = {ir::BackendKind::kCuda, 0};

bool is_cuda(Runner runner) { return runner == Runner::kNvrtc || runner == Runner::kNvptx; }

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

absl::Status run_in_simulator(const ir::Kernel& kernel, const ir::Target& target,
                              const std::vector<TestPart>& parts, Memory& memory,
                              int64_t dynamic_shared_bytes) {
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
  return simulate(codegen::legalize(kernel, target), launch, target, dynamic_shared_bytes);
}

absl::StatusOr<std::string> compile(const ir::Kernel& kernel, Runner runner,
                                    const ir::Target& target) {
  if (runner == Runner::kSse2) return compile_for_cpu(kernel, codegen::CpuLevel::kSse2);
  if (runner == Runner::kAvx2) return compile_for_cpu(kernel, codegen::CpuLevel::kAvx2);
  if (runner == Runner::kAvx512) return compile_for_cpu(kernel, codegen::CpuLevel::kAvx512);
  BRAZE_ASSIGN_OR_RETURN(const runtime::CompileJob job,
                         runtime::compiler_for(target).job(
                             kernel, target, {.through_llvm = runner == Runner::kNvptx}));
  return job.compile();
}

absl::Status run_on_device(const ir::Kernel& kernel, Runner runner,
                           const std::vector<TestPart>& parts, Memory& memory,
                           int64_t dynamic_shared_bytes) {
  BRAZE_ASSIGN_OR_RETURN(runtime::Device* const device,
                         runtime::get_device(is_cuda(runner) ? kFirstGpu : runtime::kHost));
  BRAZE_ASSIGN_OR_RETURN(const std::string binary, compile(kernel, runner, device->target()));
  BRAZE_ASSIGN_OR_RETURN(runtime::KernelHandle loaded, device->load(kernel, binary));
  runtime::Launch launch(kernel, std::move(loaded));
  launch.dynamic_shared_bytes = dynamic_shared_bytes;
  launch.cost = std::numeric_limits<int32_t>::max();
  for (const TestPart& part : parts) launch.add_part(part.blocks);

  std::vector<runtime::Buffer> buffers(memory.size());
  for (size_t i = 0; i < memory.size(); ++i) {
    BRAZE_ASSIGN_OR_RETURN(buffers[i],
                           device->upload(memory[i].bytes.data(), std::ssize(memory[i].bytes)));
  }
  std::vector<uint64_t> words = launch.lay_out<uint64_t>(kernel, [&](int part, int number) {
    const size_t i = part * kernel.arguments.size() + number;
    return kernel.arguments[number].kind == ir::Argument::Kind::kScalar
               ? first_word(memory[i].bytes)
               : runtime::word_of(buffers[i].data());
  });
  BRAZE_RETURN_IF_ERROR(device->submit(
      [&](runtime::Queue& queue) { return queue.launch(launch, absl::MakeSpan(words)); }));
  for (size_t i = 0; i < memory.size(); ++i) {
    Bytes& bytes = memory[i].bytes;
    BRAZE_RETURN_IF_ERROR(device->download(buffers[i], 0, std::ssize(bytes), bytes.data()));
  }
  return absl::OkStatus();
}

void only_compile(const ir::Kernel& kernel, Runner runner) {
  if (!kBuiltWithCuda) GTEST_SKIP() << "built without CUDA";
  const absl::Status status = compile(kernel, runner, ir::cuda_target(90)).status();
  ASSERT_TRUE(status.ok()) << status;
  if (!::testing::Test::IsSkipped()) GTEST_SKIP() << "compiled, but there is no GPU";
}

}  // namespace

std::string BackendTest::case_name(const ::testing::TestParamInfo<Runner>& info) {
  constexpr std::array kNames = {"simulator", "sm_75_simulator", "sse2", "avx2",
                                 "avx512",    "nvrtc",           "nvptx"};
  return kNames[static_cast<size_t>(info.param)];
}

bool run_kernel(Runner runner, const ir::Kernel& kernel, std::vector<TestPart>& parts,
                int64_t dynamic_shared_bytes) {
  absl::Status status = ir::verify(kernel);
  if (status.ok() && is_cuda(runner) &&
      std::ranges::count(runtime::usable_devices(), kFirstGpu) == 0) {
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
    status = runner == Runner::kSimulator || runner == Runner::kOldSimulator
                 ? run_in_simulator(kernel, ir::cuda_target(runner == Runner::kSimulator ? 90 : 75),
                                    parts, memory, dynamic_shared_bytes)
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
  std::vector<ir::DType> dtypes(ir::kDTypes.size());
  std::ranges::transform(ir::kDTypes, dtypes.begin(), &ir::DTypeInfo::dtype);
  std::erase_if(dtypes, ir::is_complex);
  return dtypes;
}

}  // namespace braze::test

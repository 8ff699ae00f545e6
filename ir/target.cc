#include "ir/target.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace braze::ir {
namespace {

struct Architecture {
  int compute_capability;
  int sm_count;
  int threads_per_sm;
  int shared_kib_per_block;
  int shared_kib_per_sm;
  int largest_attention_head;  // of cuDNN's fused attention
  const Tuning* tuning;
};

// From here on, tensor cores take bf16 and TF32, and single instructions pack halves and keep NaN.
constexpr int kAmpere = 80;
constexpr int kHopper = 90;

// Only Hopper has been measured, so the others take its tuning.

constexpr auto kArchitectures = std::to_array<Architecture>({
    {75, 40, 1024, 64, 64, 0, &kHopperTuning},        // T4
    {80, 108, 2048, 163, 164, 128, &kHopperTuning},   // A100
    {86, 84, 1536, 99, 100, 128, &kHopperTuning},     // A40
    {87, 16, 1536, 163, 164, 128, &kHopperTuning},    // Orin
    {89, 142, 1536, 99, 100, 128, &kHopperTuning},    // L40
    {90, 132, 2048, 227, 228, 256, &kHopperTuning},   // H100
    {100, 148, 2048, 227, 228, 128, &kHopperTuning},  // B200
    {103, 148, 2048, 227, 228, 128, &kHopperTuning},  // B300
    {110, 20, 1536, 227, 228, 128, &kHopperTuning},   // Thor
    {120, 188, 1536, 99, 100, 128, &kHopperTuning},   // RTX PRO 6000
    {121, 48, 1536, 99, 100, 128, &kHopperTuning},    // GB10
});

// A CPU kernel keeps its shared arrays on the stack of the thread that runs it. Only a Fourier
// transform needs more than 64 KiB.
constexpr int64_t kStackArrayBytes = 768 << 10;

}  // namespace

Target cpu_target() {
  return {.name = "cpu",
          .static_shared_bytes = kStackArrayBytes,
          .shared_bytes_per_block = kStackArrayBytes,
          .libraries = {.convolutions = true, .sort = true},
          .tuning = &kX86Tuning};
}

Target cuda_target(int compute_capability) {
  Architecture nearest = kArchitectures.front();
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.compute_capability <= compute_capability) nearest = architecture;
  }
  const bool from_ampere = compute_capability >= kAmpere;
  return {.backend = BackendKind::kCuda,
          .name = "sm_" + std::to_string(compute_capability),
          .architecture = compute_capability,
          .execution = Execution::kSimt,
          .warp_size = 32,
          .sm_count = nearest.sm_count,
          .max_threads_per_sm = nearest.threads_per_sm,
          .max_threads_per_block = 1024,
          .static_shared_bytes = 48 << 10,
          .shared_bytes_per_block = int64_t{1024} * nearest.shared_kib_per_block,
          .shared_bytes_per_sm = int64_t{1024} * nearest.shared_kib_per_sm,
          .cache_bytes = 64 << 20,
          .source_language = SourceLanguage::kCuda,
          .instructions = {.rough_maths = true,
                           .slow_division = true,
                           .one_immediate = true,
                           .tensor_cores = from_ampere,
                           .async_products = compute_capability == kHopper,
                           .packs_halves = from_ampere,
                           .nan_keeping_extremes = from_ampere,
                           .atomic_add_flushes = true},
          .libraries = {.f16_products = true,
                        .bf16_products = from_ampere,
                        .tf32_products = from_ampere,
                        .product_epilogues = true,
                        .calls_are_launches = true,
                        .largest_attention_head = nearest.largest_attention_head,
                        .convolutions = true,
                        .long_ffts = true,
                        .operand_alignment = 256},
          .tuning = nearest.tuning};
}

Target opencl_target(const OpenClFigures& figures) {
  constexpr int kLargestBlock = 1024;
  constexpr int64_t kRoomyLocalBytes = 48 << 10;
  constexpr int64_t kMostLocalBytes = 64 << 10;  // a CPU offers more than its cache holds
  constexpr int64_t kDriverLocalBytes = 64;
  const bool is_roomy = figures.max_group_size >= kLargestBlock &&
                        figures.local_bytes >= kRoomyLocalBytes && figures.votes;
  const int threads = is_roomy ? kLargestBlock : kLeastOpenClGroup;
  const bool shuffles = figures.subgroup_width > 0;
  // Legalisation may add a word and a double word for each thread.
  const int64_t shared = std::min(figures.local_bytes, kMostLocalBytes) - kDriverLocalBytes -
                         (shuffles ? 0 : threads * 12);
  return {.backend = BackendKind::kOpenCl,
          .name = figures.ordinal < 0 ? "opencl" : "opencl:" + std::to_string(figures.ordinal),
          .architecture = figures.ordinal,
          .execution = Execution::kSimt,
          .warp_size = shuffles ? figures.subgroup_width : 32,
          .sm_count = figures.compute_units,
          .max_threads_per_sm = 2048,  // OpenCL does not say
          .max_threads_per_block = threads,
          .static_shared_bytes = shared,
          .shared_bytes_per_block = shared,
          .shared_bytes_per_sm = (is_roomy ? 4 : 2) * shared,
          // An address takes two words: its buffer, and an offset.
          .max_argument_bytes = figures.max_argument_bytes / 2 - int64_t{sizeof(uint64_t)},
          .max_buffer_bytes = figures.max_buffer_bytes,
          .blocks_cooperate = false,
          .source_language = SourceLanguage::kOpenCl,
          .instructions = {.shuffles = shuffles,
                           .votes = figures.votes,
                           .f64 = figures.f64,
                           .wide_atomics = figures.wide_atomics,
                           .all_atomics = false,
                           .indexed_arguments = false},
          .libraries = {.calls_are_launches = true,
                        .only_large_products = true,
                        .solvers_on_host = true},
          .tuning = is_roomy ? &kHopperTuning : &kSmallBlockTuning};
}

std::optional<Target> parse_target(std::string_view name) {
  if (name == "opencl") return opencl_target({});
  if (name == "cpu") return cpu_target();
  constexpr std::string_view kPrefix = "sm_";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int capability = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kPrefix.size(), end, capability).ptr != end ||
      std::ranges::count(kArchitectures, capability, &Architecture::compute_capability) == 0) {
    return std::nullopt;
  }
  return cuda_target(capability);
}

}  // namespace braze::ir

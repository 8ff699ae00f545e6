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
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {75, 40, 1024, 64, 64},      // T4
    {80, 108, 2048, 163, 164},   // A100
    {86, 84, 1536, 99, 100},     // A40
    {87, 16, 1536, 163, 164},    // Orin
    {89, 142, 1536, 99, 100},    // L40
    {90, 132, 2048, 227, 228},   // H100
    {100, 148, 2048, 227, 228},  // B200
    {103, 148, 2048, 227, 228},  // B300
    {110, 20, 1536, 227, 228},   // Thor
    {120, 188, 1536, 99, 100},   // RTX PRO 6000
    {121, 48, 1536, 99, 100},    // GB10
});

}  // namespace

std::string Target::name() const {
  return is_gpu() ? "sm_" + std::to_string(compute_capability) : "cpu";
}

Target cpu_target() { return {}; }

Target cuda_target(int compute_capability) {
  Architecture nearest = kArchitectures.front();
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.compute_capability <= compute_capability) nearest = architecture;
  }
  return {.kind = Target::Kind::kCuda,
          .compute_capability = compute_capability,
          .warp_size = 32,
          .sm_count = nearest.sm_count,
          .max_threads_per_sm = nearest.threads_per_sm,
          .shared_bytes_per_block = int64_t{1024} * nearest.shared_kib_per_block,
          .shared_bytes_per_sm = int64_t{1024} * nearest.shared_kib_per_sm};
}

std::optional<Target> parse_target(std::string_view name) {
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

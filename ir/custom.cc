#include "ir/custom.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace braze::ir {
namespace {

struct Sources {
  std::mutex mutex;
  std::deque<CustomSource> by_number;
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, int64_t> numbers;
};

// Never destroyed: the destructors of globals may still evaluate.
Sources& sources() {
  static auto* const all = new Sources;
  return *all;
}

constexpr size_t kFixedAttributes = 10;

}  // namespace

int64_t intern(CustomSource source) {
  auto& [mutex, by_number, numbers] = sources();
  const std::lock_guard lock(mutex);
  const auto found = numbers.find({source.name, source.text});
  if (found != numbers.end()) return found->second;
  const CustomSource& kept = by_number.emplace_back(std::move(source));
  return numbers[{kept.name, kept.text}] = std::ssize(by_number) - 1;
}

bool is_custom_source(int64_t number) {
  const std::lock_guard lock(sources().mutex);
  return number >= 0 && number < std::ssize(sources().by_number);
}

const CustomSource& custom_source(int64_t number) {
  const std::lock_guard lock(sources().mutex);
  return sources().by_number[number];
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string custom_declaration(int64_t number, const std::string& scope) {
  return absl::StrCat("namespace ", scope, " {\n", custom_source(number).text, "}\n");
}

bool calls_custom_function(const Kernel& kernel) {
  return std::ranges::count(kernel.body, Op::kCustom, &Instruction::op) > 0;
}

std::optional<CustomLaunch> CustomLaunch::of(const Node& node) {
  const Dims& a = node.attributes;
  if (a.size() <= kFixedAttributes) return std::nullopt;
  return CustomLaunch{.source = a[0],
                      .grid = {a[1], a[2], a[3]},
                      .block = {a[4], a[5], a[6]},
                      .shared_bytes = a[7],
                      .zero_outputs = a[8],
                      .inputs = a[9],
                      .output_offsets = {a.begin() + kFixedAttributes, a.end()}};
}

Dims CustomLaunch::attributes() const {
  Dims all = {source,   grid[0],  grid[1],      grid[2],      block[0],
              block[1], block[2], shared_bytes, zero_outputs, inputs};
  all.insert(all.end(), output_offsets.begin(), output_offsets.end());
  return all;
}

const char* CustomLaunch::broken_limit() const {
  constexpr int64_t kMaxThreads = 1024;
  constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();
  const auto within = [](const std::array<int64_t, 3>& size, const std::array<int64_t, 3>& limit) {
    return std::ranges::equal(size, limit, [](int64_t a, int64_t b) { return a >= 1 && a <= b; });
  };
  if (!within(grid, {kMaxInt, 65535, 65535})) {
    return "a grid has 1 to 2^31 - 1 blocks along x, and 1 to 65535 along y and z";
  }
  if (!within(block, {kMaxThreads, kMaxThreads, 64}) || product(block) > kMaxThreads) {
    return "a block has 1 to 1024 threads, and at most 64 along z";
  }
  return shared_bytes < 0 || shared_bytes > kMaxInt ? "the shared memory is out of range" : nullptr;
}

absl::Status check_custom_nodes(const Graph& graph, const Target& target) {
  if (target.is_gpu()) return absl::OkStatus();
  for (const Node& node : graph.nodes) {
    if (!is_custom(node.op)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(custom_source(node.attributes.at(0)).name,
                     " was traced on a GPU as CUDA source, which the CPU cannot run"));
  }
  return absl::OkStatus();
}

}  // namespace braze::ir

#include "ir/custom.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "ir/attributes.h"
#include "ir/opencl_source.h"

namespace braze::ir {

SourceHandle make_source(std::string name, std::string text) {
  const support::Digest digest = support::Digest::of(name + '\n' + text);
  return std::make_shared<const CustomSource>(
      CustomSource{.name = std::move(name), .text = std::move(text), .digest = digest});
}

SourceLanguage language_of(const CustomSource& source) {
  return source.text.starts_with(kOpenClMark) ? SourceLanguage::kOpenCl : SourceLanguage::kCuda;
}

const char* name(SourceLanguage language) {
  return language == SourceLanguage::kOpenCl ? "OpenCL" : "CUDA";
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string custom_declaration(const CustomSource& source, const std::string& scope) {
  return absl::StrCat("namespace ", scope, " {\n", source.text, "}\n");
}

std::optional<CustomLaunch> CustomLaunch::of(const Node& node) {
  const Dims& a = node.attributes;
  if (a.size() != CustomLaunch().attributes().size()) return std::nullopt;
  return CustomLaunch{.source = a[0],
                      .grid = {a[1], a[2], a[3]},
                      .block = {a[4], a[5], a[6]},
                      .shared_bytes = a[7],
                      .zero_outputs = a[8],
                      .inputs = a[9]};
}

Dims CustomLaunch::attributes() const {
  return {source,   grid[0],  grid[1],      grid[2],      block[0],
          block[1], block[2], shared_bytes, zero_outputs, inputs};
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
  for (const Node& node : graph.nodes) {
    if (!is_custom(node.op)) continue;
    const CustomSource& source = *graph.sources[source_number(node)];
    if (language_of(source) == target.source_language) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(source.name, " was traced on a GPU as ", name(language_of(source)),
                     " source, which ", target.is_simt() ? target.name : "the CPU", " cannot run"));
  }
  return absl::OkStatus();
}

}  // namespace braze::ir

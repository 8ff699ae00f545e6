// Users' CUDA or OpenCL source, which kCustom and kCustomKernel name by its number in
// Graph::sources.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ir/graph.h"
#include "ir/target.h"

namespace braze::ir {

constexpr bool is_custom(Op op) { return op == Op::kCustom || op == Op::kCustomKernel; }

// What every source defines: a function of the operands for kCustom, and a kernel for
// kCustomKernel.
inline constexpr const char* kCustomEntry = "braze_custom";

SourceHandle make_source(std::string name, std::string text);

SourceLanguage language_of(const CustomSource& source);
const char* name(SourceLanguage language);  // "CUDA"

bool is_identifier(std::string_view text);

// A CUDA function's source in a namespace of its own, where it clashes with nothing.
std::string custom_declaration(const CustomSource& source, const std::string& scope);

// The attributes of a kCustomKernel. The kernel takes the address of each input, the address of
// each output, and then each scalar by value.
struct CustomLaunch {
  int64_t source = 0;
  std::array<int64_t, 3> grid{};
  std::array<int64_t, 3> block{};
  int64_t shared_bytes = 0;
  int64_t zero_outputs = 0;  // not 0: the results are cleared before the launch
  int64_t inputs = 0;        // how many of the operands

  // Nothing if the number of attributes is wrong.
  static std::optional<CustomLaunch> of(const Node& node);
  [[nodiscard]] Dims attributes() const;
  // Which of CUDA's limits the grid or the block breaks, or null.
  [[nodiscard]] const char* broken_limit() const;
};

// Fails if the graph holds source that the target cannot run.
absl::Status check_custom_nodes(const Graph& graph, const Target& target);

}  // namespace braze::ir

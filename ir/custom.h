// Users' CUDA source, which kCustom and kCustomKernel name by a number.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace braze::ir {

constexpr bool is_custom(Op op) { return op == Op::kCustom || op == Op::kCustomKernel; }

// What every source defines: a __device__ function of the operands for kCustom, and an extern "C"
// kernel for kCustomKernel.
inline constexpr const char* kCustomEntry = "braze_custom";

struct CustomSource {
  std::string name;  // an identifier, for messages
  std::string text;
};

// Equal sources have one number, which is good only in this process. They are kept for ever.
int64_t intern(CustomSource source);
bool is_custom_source(int64_t number);
const CustomSource& custom_source(int64_t number);

bool is_identifier(std::string_view text);

// A function's source in a namespace of its own, where it clashes with nothing.
std::string custom_declaration(int64_t number, const std::string& scope);
bool calls_custom_function(const Kernel& kernel);

// The attributes of a kCustomKernel. The kernel takes the address of each input, the address of
// each output, and then each scalar by value.
struct CustomLaunch {
  int64_t source = 0;
  std::array<int64_t, 3> grid{};
  std::array<int64_t, 3> block{};
  int64_t shared_bytes = 0;
  int64_t zero_outputs = 0;  // not 0: the result is cleared before the launch
  int64_t inputs = 0;        // how many of the operands
  Dims output_offsets;       // in bytes, into the node's result

  // Nothing if there are too few attributes.
  static std::optional<CustomLaunch> of(const Node& node);
  [[nodiscard]] Dims attributes() const;
  // Which of CUDA's limits the grid or the block breaks, or null.
  [[nodiscard]] const char* broken_limit() const;
};

// Fails if the graph holds CUDA source and the target is the CPU.
absl::Status check_custom_nodes(const Graph& graph, const Target& target);

}  // namespace braze::ir

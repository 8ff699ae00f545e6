#include "ir/text/kernel_text.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/kernel_structure.h"

namespace braze::ir {
namespace {

template <class Named>
void append_target(std::string& text, const std::vector<Named>& list, int32_t target) {
  if (target >= 0 && target < std::ssize(list)) {
    text += list[target].name;
  } else {
    absl::StrAppend(&text, "#", target);
  }
}

void append_constant(std::string& text, const Instruction& instruction) {
  const auto bits = static_cast<Bits>(instruction.immediate);
  if (is_float(instruction.dtype)) {
    absl::StrAppendFormat(&text, " %#x (%g)", bits, to_double(bits, instruction.dtype));
  } else if (is_signed_integer(instruction.dtype)) {
    absl::StrAppend(&text, " ", to_int(bits, instruction.dtype));
  } else {
    absl::StrAppend(&text, " ", bits);
  }
}

void append_value(std::string& text, Value value) {
  if (value == kNoValue) {
    text += '_';
  } else {
    absl::StrAppend(&text, "%", value);
  }
}

// "shared tile[%4 + 8]"
void append_address(std::string& text, const Kernel& kernel, const Instruction& instruction) {
  if (instruction.space == Space::kShared) {
    text += " shared ";
    append_target(text, kernel.shared, instruction.target);
  } else {
    text += instruction.space == Space::kCoherent   ? " coherent "
            : instruction.space == Space::kStreamed ? " streamed "
            : instruction.space == Space::kOwned    ? " owned "
                                                    : " ";
    append_target(text, kernel.arguments, instruction.target);
  }
  text += '[';
  append_value(text, instruction.operands.empty() ? kNoValue : instruction.operands[0]);
  if (instruction.immediate != 0) absl::StrAppend(&text, " + ", instruction.immediate);
  text += ']';
}

void append_instruction(std::string& text, const Kernel& kernel, Value value) {
  const Instruction& instruction = kernel.body[value];
  const Code code = instruction.code;
  if (has_result(code)) absl::StrAppend(&text, "%", value, " = ");
  text += code == Code::kCompute ? name(instruction.op) : name(code);
  if (code == Code::kAtomic || code == Code::kExtremeNumber)
    text.append("_").append(name(instruction.op));
  if (has_result(code) || code == Code::kStore) text.append(" ").append(name(instruction.dtype));
  if (instruction.width != 1) absl::StrAppend(&text, "x", instruction.width);

  if (code == Code::kConstant) append_constant(text, instruction);
  if (code == Code::kArgument || code == Code::kCopyTile)
    append_target(text += ' ', kernel.arguments, instruction.target);
  if (is_access(code)) append_address(text, kernel, instruction);
  const bool masked = is_access(code) && instruction.operands.size() > 1;
  const size_t first = is_access(code) ? 2 : 0;
  for (size_t i = first; i < instruction.operands.size(); ++i) {
    append_value(text += i == first ? " " : ", ", instruction.operands[i]);
  }
  if (code == Code::kLane || is_exchange(code) || code == Code::kRole || code == Code::kInitBarrier)
    absl::StrAppend(&text, ", ", instruction.immediate);
  if (code == Code::kPickBytes || code == Code::kMultiplyAsync)
    absl::StrAppendFormat(&text, ", %#x", instruction.immediate);
  if (code == Code::kAwaitCopies || code == Code::kAwaitProducts)
    absl::StrAppend(&text, " but ", instruction.immediate);
  if (code == Code::kLoadMatrices && instruction.immediate != 0) text += " transposed";
  if (code == Code::kPackHalves || code == Code::kFmaPairs || code == Code::kMultiply)
    text.append(", ").append(name(DType(instruction.immediate)));
  if (code == Code::kCompute && instruction.op == Op::kCustom) {
    absl::StrAppend(&text, ", source ", instruction.immediate);
  }
  if (masked && instruction.operands[1] != kNoValue) {
    append_value(text += " if ", instruction.operands[1]);
  }
  if (instruction.multiple != 1) absl::StrAppend(&text, " multiple ", instruction.multiple);
  if (instruction.no_wrap) text += " no_wrap";
  if (instruction.strays) text += " strays";
}

void append_heading(std::string& text, const Kernel& kernel) {
  constexpr std::array<std::string_view, 3> kKinds = {"scalar", "input", "output"};
  absl::StrAppendFormat(&text, "kernel %s threads %d", kernel.name, kernel.threads);
  if (kernel.min_blocks_per_sm != 0) {
    absl::StrAppend(&text, " min_blocks ", kernel.min_blocks_per_sm);
  }
  if (kernel.batch != 0) absl::StrAppend(&text, " batch ", kernel.batch);
  if (kernel.common_arguments != 0) absl::StrAppend(&text, " common ", kernel.common_arguments);
  if (kernel.is_legalised) text += " legalised";
  text += '\n';
  for (const SourceHandle& source : kernel.sources) {
    absl::StrAppendFormat(&text, "  source %s %s\n", source->name, source->digest.hex());
  }
  for (const Argument& argument : kernel.arguments) {
    absl::StrAppendFormat(&text, "  %s %s %s\n", kKinds[static_cast<size_t>(argument.kind)],
                          name(argument.dtype), argument.name);
  }
  for (const SharedArray& array : kernel.shared) {
    absl::StrAppendFormat(&text, "  shared %s %s[%s]\n", name(array.dtype), array.name,
                          array.elements == 0 ? "" : absl::StrCat(array.elements));
  }
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  std::vector<std::string_view> names(kernel.body.size());
  for (const auto& [value, label] : kernel.names) {
    if (value >= 0 && value < std::ssize(names)) names[value] = label;
  }
  std::string text;
  append_heading(text, kernel);
  size_t depth = 1;
  for (Value value = 0; value < std::ssize(kernel.body); ++value) {
    const Code code = kernel.body[value].code;
    if (code == Code::kEnd && depth > 1) --depth;
    text.append(2 * depth, ' ');
    append_instruction(text, kernel, value);
    if (!names[value].empty()) text.append("  // ").append(names[value]);
    text += '\n';
    if (opens_region(code)) ++depth;
  }
  return text;
}

std::string to_string(const Kernel& kernel, Value value) {
  std::string text;
  append_instruction(text, kernel, value);
  return text;
}

}  // namespace braze::ir

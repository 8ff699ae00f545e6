#include "codegen/lower/cleanup.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"

#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Instruction;

void drop_unused(Builder::Draft& draft) {
  const std::vector<Instruction>& body = draft.kernel.body;
  std::vector<bool> used(body.size());
  for (auto value = draft.order.rbegin(); value != draft.order.rend(); ++value) {
    if (has_effect(body[*value].code)) used[*value] = true;
    if (!used[*value]) continue;
    for (const Value operand : body[*value].operands) {
      if (operand != kNoValue) used[operand] = true;
    }
  }
  std::erase_if(draft.order, [&](Value value) { return !used[value]; });
}

void narrow_loads(Builder::Draft& draft) {
  std::vector<Instruction>& body = draft.kernel.body;
  std::vector<unsigned> lanes(body.size());
  for (const Value value : draft.order) {
    if (body[value].code == Code::kLane && body[body[value].operands[0]].code == Code::kLoad)
      lanes[body[value].operands[0]] |= 1U << body[value].immediate;
  }
  std::vector<int> first_lane(body.size());
  std::vector<Value> replacement(body.size(), kNoValue);
  for (const Value value : draft.order) {
    Instruction& instruction = body[value];
    for (Value& operand : instruction.operands) {
      if (operand != kNoValue && replacement[operand] != kNoValue) operand = replacement[operand];
    }
    if (lanes[value] != 0) {
      const unsigned low = std::countr_zero(lanes[value]);
      const unsigned high = std::bit_width(lanes[value]) - 1;
      instruction.width = 1U << std::bit_width(low ^ high);
      first_lane[value] = static_cast<int>(low - low % instruction.width);
      instruction.immediate += first_lane[value] * byte_size(instruction.dtype) /
                               byte_size(draft.kernel.element_type(instruction));
    } else if (instruction.code == Code::kLane) {
      const Value load = instruction.operands[0];
      instruction.immediate -= first_lane[load];
      if (body[load].width == 1) replacement[value] = load;
    }
  }
  std::erase_if(draft.order, [&](Value value) { return replacement[value] != kNoValue; });
}

void move_loads_first(Builder::Draft& draft, int max_bytes, bool past_shuffles) {
  const std::vector<Instruction>& body = draft.kernel.body;
  std::vector<bool> early(body.size());
  for (auto begin = draft.order.begin(); begin != draft.order.end();) {
    const auto end = std::find_if(begin, draft.order.end(), [&](Value value) {
      return has_effect(body[value].code) || (is_exchange(body[value].code) && !past_shuffles);
    });
    int bytes = 0;
    for (auto value = begin; value != end && bytes < max_bytes; ++value) {
      if (body[*value].code != Code::kLoad) continue;
      early[*value] = true;
      bytes += std::max(4, body[*value].width * byte_size(body[*value].dtype));
    }
    for (auto value = end; value != begin;) {
      if (!early[*--value]) continue;
      for (const Value operand : body[*value].operands) {
        if (operand != kNoValue) early[operand] = true;
      }
    }
    std::stable_partition(begin, end, [&](Value value) { return early[value]; });
    begin = end == draft.order.end() ? end : end + 1;
  }
}

// Appends a number to each name that is not unique.
template <class Named>
void distinguish(std::vector<Named>& items) {
  absl::flat_hash_map<std::string, std::pair<int, int>> counts;  // in all, and so far
  for (const Named& item : items) ++counts[item.name].first;
  for (Named& item : items) {
    auto& [total, seen] = counts[item.name];
    if (total > 1) absl::StrAppend(&item.name, seen++);
  }
}

void renumber(Builder::Draft& draft) {
  ir::Kernel& kernel = draft.kernel;
  std::vector<Value> position(kernel.body.size(), kNoValue);
  std::vector<Instruction> body;
  body.reserve(draft.order.size());
  for (const Value value : draft.order) {
    position[value] = static_cast<Value>(body.size());
    for (Value& operand : body.emplace_back(std::move(kernel.body[value])).operands) {
      if (operand != kNoValue) operand = position[operand];
    }
  }
  kernel.body = std::move(body);
  for (auto& [value, name] : kernel.names) value = std::exchange(position[value], kNoValue);
  std::erase_if(kernel.names, [&](const auto& entry) {
    return entry.first == kNoValue || is_leaf(kernel.body[entry.first].code);
  });
}

}  // namespace

void arrange_arguments(Builder::Draft& draft) {
  ir::Kernel& kernel = draft.kernel;
  std::vector<int32_t*> uses;
  for (Instruction& instruction : kernel.body) {
    if (ir::names_argument(instruction)) uses.push_back(&instruction.target);
  }
  std::ranges::stable_sort(uses, std::greater(), [&](const int32_t* use) {
    const ir::Argument::Kind role = kernel.arguments[*use].kind;
    return std::pair(role == ir::Argument::Kind::kOutput, role == ir::Argument::Kind::kInput);
  });
  std::vector<int> renumbered(kernel.arguments.size(), -1);
  std::vector<ir::Argument> arguments;
  std::vector<ir::Binding> bindings;
  for (int32_t* use : uses) {
    if (renumbered[*use] < 0) {
      renumbered[*use] = static_cast<int>(arguments.size());
      arguments.push_back(kernel.arguments[*use]);
      bindings.push_back(draft.bindings[*use]);
    }
    *use = renumbered[*use];
  }
  kernel.arguments = std::move(arguments);
  draft.bindings = std::move(bindings);
  distinguish(kernel.arguments);
}

void clean_up(Builder::Draft& draft, int early_bytes, bool past_shuffles) {
  drop_unused(draft);
  narrow_loads(draft);
  if (early_bytes > 0) move_loads_first(draft, early_bytes, past_shuffles);
  renumber(draft);

  distinguish(draft.kernel.shared);
}

}  // namespace braze::codegen

#include "codegen/c/placement.h"

#include <algorithm>

#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::Instruction;
using ir::kNoValue;
using ir::Op;
using ir::Value;

// The most operations in one line's expression.
constexpr int kLongestExpression = 4;

bool is_op(const Instruction& instruction, Op op) {
  return instruction.code == Code::kCompute && instruction.op == op;
}

bool is_named_in_place(Code code) { return ir::is_leaf(code) || code == Code::kLane; }
bool is_expression(Code code) { return ir::is_arithmetic(code) || code == Code::kFirstBlock; }
// A write, a branch or a counted loop is printed only if something that is printed needs it.
bool is_always_printed(Code code) {
  const bool is_structure =
      code == Code::kWrite || (kind(code) == ir::CodeKind::kControl && code != Code::kLoop);
  return ir::has_effect(code) && !is_structure;
}

// Whether C evaluates the operand only under a condition, which would make it a branch.
bool is_conditional(const Instruction& user, size_t operand) {
  const bool logical =
      user.dtype == ir::DType::kBool && (is_op(user, Op::kAnd) || is_op(user, Op::kOr));
  const bool masked = ir::is_access(user.code) && user.operands[1] != kNoValue;
  return ((is_op(user, Op::kSelect) || logical) && operand > 0) || (masked && operand != 1);
}

class Placer {
 public:
  explicit Placer(const ir::Kernel& kernel)
      : kernel_(kernel),
        regions_(kernel),
        facts_(kernel.body.size()),
        placements_(kernel.body.size(), Placement::kNowhere) {}

  std::vector<Placement> run() && {
    find_live_values();
    inline_expressions();
    inline_reads();
    return std::move(placements_);
  }

 private:
  struct Facts {
    int uses = 0;
    Value user = kNoValue;  // one of them
    bool conditional = false;
    int length = 0;                // operations that it adds to its user's expression
    Value last_needed = kNoValue;  // the last line at which it is evaluated or used
    std::vector<Value> parts;      // a variable's writes, or a loop's breaks
  };

  // Calls visit(operand, conditional) for each operand.
  template <class Visit>
  void for_each_operand(const Instruction& user, Visit visit) const {
    for (size_t i = 0; i < user.operands.size(); ++i) {
      if (user.operands[i] != kNoValue) visit(user.operands[i], is_conditional(user, i));
    }
  }

  void find_live_values() {
    std::vector<Value> pending;
    const auto keep = [&](Value value) {
      if (value == kNoValue || placements_[value] != Placement::kNowhere) return;
      placements_[value] = Placement::kLine;
      pending.push_back(value);
    };
    for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
      const Instruction& instruction = kernel_.body[value];
      for (const Value operand : instruction.operands) {
        if (ir::writes_variables(instruction.code) && kernel_.body[operand].code == Code::kVariable)
          facts_[operand].parts.push_back(value);
      }
      if (instruction.code == Code::kBreakIf) facts_[regions_.owner[value]].parts.push_back(value);
      if (is_always_printed(instruction.code)) keep(value);
    }
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      keep(regions_.owner[value]);
      keep(regions_.end[value]);
      std::ranges::for_each(facts_[value].parts, keep);
      for_each_operand(kernel_.body[value], [&](Value operand, bool conditional) {
        keep(operand);
        ++facts_[operand].uses;
        facts_[operand].user = value;
        facts_[operand].conditional = conditional;
      });
    }
  }

  void inline_expressions() {
    std::vector<bool> named(kernel_.body.size());
    for (const auto& name : kernel_.names) named[name.first] = true;
    for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
      if (placements_[value] == Placement::kNowhere) continue;
      const Instruction& instruction = kernel_.body[value];
      Facts& facts = facts_[value];
      if (is_named_in_place(instruction.code)) {
        placements_[value] = Placement::kInline;
      } else if (facts.uses == 0 && instruction.code != Code::kFor &&
                 instruction.code != Code::kLoadMatrices) {
        placements_[value] = Placement::kEffect;
      } else if (is_expression(instruction.code) && facts.uses == 1 && !named[value] &&
                 regions_.owner[facts.user] == regions_.owner[value]) {
        int length = 1;
        for_each_operand(instruction,
                         [&](Value operand, bool) { length += facts_[operand].length; });
        const Instruction& user = kernel_.body[facts.user];
        const bool cheap =
            length == 1 && instruction.code == Code::kCompute && ir::info(instruction.op).cost <= 1;
        const bool crowded = facts.conditional || user.width > 1 || user.code == Code::kFor;
        if (crowded ? cheap : length < kLongestExpression) {
          placements_[value] = Placement::kInline;
          facts.length = length;
        }
      }
    }
  }

  // A variable stands for a read of it unless it changes while the read's value is needed.
  void inline_reads() {
    for (Value value = static_cast<Value>(kernel_.body.size()) - 1; value >= 0; --value) {
      if (placements_[value] == Placement::kNowhere) continue;
      const Instruction& instruction = kernel_.body[value];
      const Value last_needed = facts_[value].last_needed;
      if (instruction.code == Code::kRead &&
          std::ranges::none_of(facts_[instruction.operands[0]].parts,
                               [&](Value write) { return write > value && write < last_needed; })) {
        placements_[value] = Placement::kInline;
      }
      Value line = placements_[value] == Placement::kInline ? last_needed : value;
      if (instruction.code == Code::kFor) line = regions_.end[value];
      for_each_operand(instruction, [&](Value operand, bool) {
        Value needed = line;
        for (Value region = regions_.owner[value]; region > operand;
             region = regions_.owner[region]) {
          needed = regions_.end[region];
        }
        facts_[operand].last_needed = std::max(facts_[operand].last_needed, needed);
      });
    }
  }

  const ir::Kernel& kernel_;
  ir::Regions regions_;
  std::vector<Facts> facts_;
  std::vector<Placement> placements_;
};

}  // namespace

std::vector<Placement> lay_out(const ir::Kernel& kernel) { return Placer(kernel).run(); }

}  // namespace braze::codegen

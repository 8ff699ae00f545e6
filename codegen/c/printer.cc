#include "codegen/c/printer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/kernel_structure.h"

namespace braze::codegen {

using absl::StrCat;
using ir::Code;
using ir::Instruction;
using ir::kNoValue;
using ir::Value;

CPrinter::CPrinter(const ir::Kernel& kernel, Dialect& dialect)
    : kernel_(kernel),
      dialect_(dialect),
      placements_(lay_out(kernel)),
      values_(kernel.body.size()),
      labels_(kernel.body.size()) {
  for (const auto& [value, label] : kernel.names) labels_[value] = label;
}

std::string CPrinter::print_body() {
  for (const ir::Argument& argument : kernel_.arguments)
    arguments_.push_back({claim(argument.name)});
  for (const ir::SharedArray& array : kernel_.shared) shared_.push_back({claim(array.name)});
  for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
    if (placements_[value] != Placement::kNowhere) print(value);
  }
  return take_text();
}

// Macros and built-ins have capitals or a leading underscore, unless the dialect reserves them.
std::string CPrinter::claim(const std::string& wanted) {
  std::string stem = absl::AsciiStrToLower(wanted);
  if (stem.starts_with('_')) stem.insert(0, "v");
  if (dialect_.is_reserved(stem)) stem += '_';
  std::string name = stem;
  while (!copies_.try_emplace(name, 0).second)
    name = StrCat(stem, stem.ends_with('_') ? "" : "_", ++copies_[stem]);
  return name;
}

std::string CPrinter::name_for(Value value) {
  if (!labels_[value].empty()) return claim(labels_[value]);
  return claim(kernel_.body[value].code == Code::kFor ? "i" : StrCat("v", unnamed_++));
}

void CPrinter::line(const std::string& statement) {
  absl::StrAppend(&text_, std::string(2 * (last_lines_.size() + 1), ' '), statement, "\n");
}

void CPrinter::open(const std::string& statement) { open(statement, ""); }

void CPrinter::open(const std::string& statement, const std::string& last) {
  line(statement + " {");
  last_lines_.push_back(last);
}

void CPrinter::close() {
  if (!last_lines_.back().empty()) line(last_lines_.back());
  last_lines_.pop_back();
  line("}");
}

std::vector<Expression> CPrinter::operands(const Instruction& instruction) const {
  std::vector<Expression> all;
  for (const Value value : instruction.operands) all.push_back(values_[value]);
  return all;
}

std::string CPrinter::element(const Instruction& access) {
  Name& buffer = (access.space == ir::Space::kShared ? shared_ : arguments_)[access.target];
  buffer.is_used = true;
  const Expression& base = operand(access, 0);
  const std::string index =
      access.immediate == 0 ? base.text
      : base.text == "0"    ? StrCat(access.immediate)
                            : StrCat(base.within(Precedence::kSum),
                                  access.immediate < 0 ? " - " : " + ", std::abs(access.immediate));
  return StrCat(buffer.text, "[", index, "]");
}

bool CPrinter::is_one_element(const Instruction& access) const {
  return access.width == 1 && access.dtype == kernel_.element_type(access);
}

std::string CPrinter::address(const Instruction& access) {
  return StrCat(is_one_element(access) ? "" : StrCat("(", pointer_type(access), ")"), "&",
                element(access));
}

std::string CPrinter::memory(const Instruction& access) {
  return is_one_element(access) ? element(access) : StrCat("*", address(access));
}

Expression CPrinter::or_else(const Instruction& access, const std::string& text,
                             const std::string& zero) {
  if (access.operands[1] == kNoValue) return {text, access.dtype};
  return {StrCat(operand(access, 1).within(Precedence::kAnd), " ? ", text, " : ", zero),
          access.dtype, Precedence::kLoose};
}

void CPrinter::guarded_line(const Instruction& access, const std::string& statement) {
  line(access.operands[1] == kNoValue
           ? statement + ";"
           : StrCat("if (", operand(access, 1).text, ") ", statement, ";"));
}

// Prints an instruction that has no value, and gives the expression of any other.
Expression CPrinter::translate(const Instruction& instruction) {
  const Code code = instruction.code;
  const ir::DType dtype = instruction.dtype;
  if (ir::is_arithmetic(code) || ir::is_exchange(code))
    return compute(instruction, operands(instruction), dialect_);
  if (code == Code::kConstant)
    return literal(static_cast<ir::Bits>(instruction.immediate), dtype, dialect_);
  if (code == Code::kArgument) {
    arguments_[instruction.target].is_used = true;
    return {arguments_[instruction.target].text, dtype};
  }
  if (code == Code::kThread || code == Code::kBlock) {
    (code == Code::kThread ? uses_thread_ : uses_block_) = true;
    return {code == Code::kThread ? "thread" : "block", dtype};
  }
  if (code == Code::kLoad) return load(instruction);
  if (code == Code::kLane) {
    return {
        StrCat(operand(instruction, 0).text, ".", std::string(1, "xyzw"[instruction.immediate])),
        dtype};
  }
  if (code == Code::kAtomic || code == Code::kCompareSwap)
    return or_else(instruction, atomic(instruction));
  if (code == Code::kVariable || code == Code::kRead) return operand(instruction, 0);

  if (code == Code::kStore) {
    print_store(instruction);
  } else if (code == Code::kWrite) {
    line(StrCat(operand(instruction, 0).text, " = ", operand(instruction, 1).text, ";"));
  } else if (code == Code::kIf) {
    open(StrCat("if (", operand(instruction, 0).text, ")"));
  } else if (code == Code::kLoop) {
    line("#pragma unroll 1");
    open("while (true)");
  } else if (code == Code::kBreakIf) {
    line(StrCat("if (", operand(instruction, 0).text, ") break;"));
  } else if (code == Code::kEnd) {
    close();
  } else {
    return translate_own(instruction);
  }
  return {};
}

void CPrinter::print(Value value) {
  const Instruction& instruction = kernel_.body[value];
  if (placements_[value] == Placement::kEffect && ir::has_result(instruction.code)) {
    return guarded_line(instruction, atomic(instruction));  // nothing reads the old value
  }
  if (placements_[value] != Placement::kLine) {
    values_[value] = translate(instruction);
    return;
  }
  const std::string name = name_for(value);
  const std::string type = instruction.width > 1 ? dialect_.type(Words::of(instruction))
                                                 : dialect_.type(instruction.dtype);
  if (instruction.code == Code::kFor) {
    line("#pragma unroll 1");
    open(absl::Substitute(
        "for ($0 $1 = $2; $1 < $3; $1 += $4)", type, name, operand(instruction, 0).text,
        operand(instruction, 1).within(Precedence::kSum), operand(instruction, 2).text));
  } else {
    line(StrCat(instruction.code == Code::kVariable ? "" : "const ", type, " ", name, " = ",
                translate(instruction).text, ";"));
  }
  values_[value] = {name, instruction.dtype};
}

}  // namespace braze::codegen

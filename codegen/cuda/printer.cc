#include "codegen/cuda/printer.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "codegen/cuda/expression.h"
#include "codegen/cuda/helpers.h"
#include "codegen/cuda/placement.h"

namespace braze::codegen {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::Substitute;
using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::kNoValue;
using ir::Space;
using ir::Value;

class Printer {
 public:
  explicit Printer(const ir::Kernel& kernel)
      : kernel_(kernel),
        placements_(lay_out(kernel)),
        values_(kernel.body.size()),
        labels_(kernel.body.size()),
        argument_used_(kernel.arguments.size()),
        shared_used_(kernel.shared.size()) {
    for (const ir::Argument& argument : kernel.arguments)
      arguments_.push_back(claim(argument.name));
    for (const ir::SharedArray& array : kernel.shared) shared_.push_back(claim(array.name));
    for (const auto& [value, label] : kernel.names) labels_[value] = label;
  }

  std::string print() && {
    for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
      if (placements_[value] != Placement::kNowhere) print(value);
    }
    const std::string statements = std::exchange(text_, {});
    print_shared_arrays();
    if (kernel_.batch > 0) {
      print_choice_of_part();
    } else if (uses_block_) {
      line("const int block = blockIdx.x;");
    }
    if (uses_thread_) line("const int thread = threadIdx.x;");
    const std::string heading = this->heading();
    return StrCat(helpers_.declarations(), heading, text_, statements, "}\n");
  }

 private:
  // A name like `wanted` that nothing else has. CUDA's macros and built-ins have capitals or a
  // leading underscore.
  std::string claim(const std::string& wanted) {
    std::string stem = absl::AsciiStrToLower(wanted);
    if (stem.starts_with('_')) stem.insert(0, "v");
    if (is_reserved_in_cuda(stem)) stem += '_';
    std::string name = stem;
    while (!copies_.try_emplace(name, 0).second) {
      name = StrCat(stem, stem.ends_with('_') ? "" : "_", ++copies_[stem]);
    }
    return name;
  }

  std::string name_for(Value value) {
    if (!labels_[value].empty()) return claim(labels_[value]);
    const Code code = kernel_.body[value].code;
    return claim(code == Code::kFor ? "i" : StrCat("v", unnamed_++));
  }

  void line(const std::string& statement) {
    StrAppend(&text_, std::string(2 * depth_, ' '), statement, "\n");
  }

  void open(const std::string& statement) {
    line(statement + " {");
    ++depth_;
  }

  const Expression& operand(const Instruction& instruction, size_t i) const {
    return values_[instruction.operands[i]];
  }

  std::string argument(int32_t target) {
    argument_used_[target] = true;
    return arguments_[target];
  }

  std::string declaration_of_argument(size_t i) {
    const ir::Argument& argument = kernel_.arguments[i];
    return StrCat(argument.kind == ir::Argument::Kind::kInput ? "const " : "",
                  helpers_.type(argument.dtype),
                  argument.kind == ir::Argument::Kind::kScalar ? " " : "* ", arguments_[i]);
  }

  std::string heading() {
    std::string text;
    std::string parameters;
    if (kernel_.batch > 0) {
      text = "struct Part {\n";
      for (size_t i = 0; i < arguments_.size(); ++i) {
        StrAppend(&text, "  alignas(8) ", declaration_of_argument(i), ";\n");
      }
      StrAppend(&text, Substitute("};\n\nstruct Batch {\n  int first_block[$0];\n"
                                  "  Part part[$0];\n};\n\n",
                                  kernel_.batch));
      parameters = "const __grid_constant__ Batch batch";
    } else {
      for (size_t i = 0; i < arguments_.size(); ++i) {
        StrAppend(&parameters, i > 0 ? "," : "", "\n    ", declaration_of_argument(i));
      }
    }
    const int blocks = kernel_.min_blocks_per_sm;
    return Substitute("$0extern \"C\" __global__ void __launch_bounds__($1$2) $3($4) {\n", text,
                      kernel_.threads, blocks > 0 ? StrCat(", ", blocks) : "",
                      cuda_entry_name(kernel_), parameters);
  }

  void print_shared_arrays() {
    bool has_dynamic = false;
    for (size_t i = 0; i < shared_.size(); ++i) {
      if (!shared_used_[i]) continue;
      const ir::SharedArray& array = kernel_.shared[i];
      const std::string type = helpers_.type(array.dtype);
      if (array.elements > 0) {
        line(Substitute("alignas(16) __shared__ $0 $1[$2];", type, shared_[i], array.elements));
        continue;
      }
      if (!std::exchange(has_dynamic, true)) line("extern __shared__ uint4 dynamic_shared[];");
      line(Substitute("$0* $1 = ($0*)dynamic_shared;", type, shared_[i]));
    }
  }

  void print_choice_of_part() {
    line("int part = 0;");
    for (int step = kernel_.batch / 2; step > 0; step /= 2) {
      line(Substitute("if (batch.first_block[part + $0] <= (int)blockIdx.x) part += $0;", step));
    }
    if (uses_block_) line("const int block = blockIdx.x - batch.first_block[part];");
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!argument_used_[i]) continue;
      line(StrCat(declaration_of_argument(i), " = batch.part[part].", arguments_[i], ";"));
    }
  }

  std::string buffer(const Instruction& access) {
    if (access.space != Space::kShared) return argument(access.target);
    shared_used_[access.target] = true;
    return shared_[access.target];
  }

  // "i + 4"
  Expression index(const Instruction& access) const {
    const Expression& base = operand(access, 0);
    if (access.immediate == 0) return base;
    if (base.text == "0") return {StrCat(access.immediate), base.dtype, Precedence::kUnary};
    return {StrCat(base.within(Precedence::kSum), access.immediate < 0 ? " - " : " + ",
                   std::abs(access.immediate)),
            base.dtype, Precedence::kSum};
  }

  std::string address(const Instruction& access) {
    std::string element = StrCat("&", buffer(access), "[", index(access).text, "]");
    if (access.width == 1) return element;
    return StrCat("(", access.code == Code::kLoad ? "const " : "", helpers_.type(Words::of(access)),
                  "*)", element);
  }

  std::string memory(const Instruction& access) {
    return access.width == 1 ? address(access).substr(1) : StrCat("*", address(access));
  }

  Expression or_zero(const Instruction& access, const std::string& text) {
    if (access.operands[1] == kNoValue) return {text, access.dtype};
    return {StrCat(operand(access, 1).within(Precedence::kAnd), " ? ", text, " : ",
                   Words::of(access).count > 1 ? helpers_.type(Words::of(access)) + "{}" : "0"),
            access.dtype, Precedence::kLoose};
  }

  void guarded_line(const Instruction& access, const std::string& statement) {
    line(access.operands[1] == kNoValue
             ? statement + ";"
             : StrCat("if (", operand(access, 1).text, ") ", statement, ";"));
  }

  Expression mask(const Instruction& access) {
    return access.operands[1] == kNoValue ? Expression{"true"} : operand(access, 1);
  }

  Expression load(const Instruction& access) {
    if (is_plain_access(access)) return or_zero(access, memory(access));
    return call(helpers_.load(Words::of(access), access.space), {{address(access)}, mask(access)},
                access.dtype);
  }

  Expression lane(const Instruction& instruction) {
    const Instruction& wide = kernel_.body[instruction.operands[0]];
    const Words words = Words::of(wide);
    const int per_word = wide.width / words.count;
    Expression word = operand(instruction, 0);
    if (words.count > 1) word.text += {'.', "xyzw"[instruction.immediate / per_word]};
    if (per_word == 1) return word;
    const int64_t shift = instruction.immediate % per_word * 8 * ir::byte_size(wide.dtype);
    if (shift > 0) word = {StrCat(word.text, " >> ", shift), words.dtype, Precedence::kLoose};
    if (wide.dtype == DType::kBool) word = c_cast(word, DType::kU8, helpers_);
    return c_cast(word, wide.dtype, helpers_);
  }

  Expression stored_word(const Instruction& store, int first, int count) {
    if (count == 1) return operand(store, 2 + first);
    const bool rounds = rounds_in_pairs(kernel_, store, first);
    std::vector<Expression> elements;
    for (int i = first; i < first + count; ++i) {
      const Value element = store.operands[2 + i];
      elements.push_back(rounds ? operand(kernel_.body[element], 0) : values_[element]);
    }
    return call(
        rounds ? helpers_.floats_to_halves(store.dtype) : helpers_.pack(ir::byte_size(store.dtype)),
        elements, DType::kU32);
  }

  void print_store(const Instruction& store) {
    const Words words = Words::of(store);
    const int per_word = store.width / words.count;
    std::vector<Expression> parts;
    parts.reserve(words.count);
    for (int i = 0; i < words.count; ++i)
      parts.push_back(stored_word(store, i * per_word, per_word));
    const Expression value =
        words.count == 1 ? parts[0] : call("make_" + helpers_.type(words), parts, words.dtype);
    if (is_plain_access(store))
      return guarded_line(store, StrCat(memory(store), " = ", value.text));
    const std::string function = helpers_.store(words, store.space);
    line(call(function, {{address(store)}, value, mask(store)}, store.dtype).text + ";");
  }

  std::string atomic(const Instruction& access) {
    return call(helpers_.atomic(access.op, access.dtype), {{address(access)}, operand(access, 2)},
                access.dtype)
        .text;
  }

  Expression expression(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    switch (instruction.code) {
      case Code::kConstant:
        return literal(static_cast<ir::Bits>(instruction.immediate), dtype);
      case Code::kArgument:
        return {argument(instruction.target), dtype};
      case Code::kThread:
        uses_thread_ = true;
        return {"thread", dtype};
      case Code::kBlock:
        uses_block_ = true;
        return {"block", dtype};
      case Code::kLoad:
        return load(instruction);
      case Code::kLane:
        return lane(instruction);
      case Code::kAtomic:
        return or_zero(instruction, atomic(instruction));
      case Code::kVariable:
      case Code::kRead:
        return operand(instruction, 0);
      default:
        std::vector<Expression> operands;
        for (const Value value : instruction.operands) operands.push_back(values_[value]);
        return compute(instruction, operands, helpers_);
    }
  }

  void print_effect(const Instruction& instruction) {
    switch (instruction.code) {
      case Code::kStore:
        return print_store(instruction);
      case Code::kAtomic:
        return guarded_line(instruction, atomic(instruction));
      case Code::kWrite:
        return line(StrCat(operand(instruction, 0).text, " = ", operand(instruction, 1).text, ";"));
      case Code::kIf:
        return open(StrCat("if (", operand(instruction, 0).text, ")"));
      case Code::kLoop:
        line("#pragma unroll 1");
        return open("while (true)");
      case Code::kBreakIf:
        return line(StrCat("if (", operand(instruction, 0).text, ") break;"));
      case Code::kEnd:
        --depth_;
        return line("}");
      default:
        return line(instruction.code == Code::kBarrier ? "__syncthreads();" : "__threadfence();");
    }
  }

  void print(Value value) {
    const Instruction& instruction = kernel_.body[value];
    if (placements_[value] == Placement::kEffect) return print_effect(instruction);
    if (placements_[value] == Placement::kInline) {
      values_[value] = expression(instruction);
      return;
    }
    const std::string name = name_for(value);
    const std::string type = instruction.width > 1 ? helpers_.type(Words::of(instruction))
                                                   : helpers_.type(instruction.dtype);
    if (instruction.code == Code::kFor) {
      line("#pragma unroll 1");
      open(Substitute(
          "for ($0 $1 = $2; $1 < $3; $1 += $4)", type, name, operand(instruction, 0).text,
          operand(instruction, 1).within(Precedence::kSum), operand(instruction, 2).text));
    } else {
      line(StrCat(instruction.code == Code::kVariable ? "" : "const ", type, " ", name, " = ",
                  expression(instruction).text, ";"));
    }
    values_[value] = {name, instruction.dtype};
  }

  const ir::Kernel& kernel_;
  std::vector<Placement> placements_;
  CudaHelpers helpers_;
  std::vector<Expression> values_;

  std::vector<std::string> labels_;
  std::vector<std::string> arguments_;
  std::vector<std::string> shared_;
  absl::flat_hash_map<std::string, int>
      copies_;  // every name taken, and how often it was wanted again
  int unnamed_ = 0;

  std::vector<bool> argument_used_;
  std::vector<bool> shared_used_;
  bool uses_thread_ = false;
  bool uses_block_ = false;

  std::string text_;
  size_t depth_ = 1;
};

}  // namespace

std::string print_cuda(const ir::Kernel& kernel) { return Printer(kernel).print(); }

std::string cuda_entry_name(const ir::Kernel& kernel) { return "braze_" + kernel.name; }

}  // namespace braze::codegen

#include "codegen/cuda/printer.h"

#include <cassert>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "codegen/cuda/expression.h"
#include "codegen/cuda/helpers.h"
#include "codegen/cuda/matrix.h"
#include "codegen/cuda/placement.h"
#include "ir/custom.h"
#include "ir/kernel_structure.h"
#include "ir/matrix.h"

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
        helpers_(kernel),
        tile_maps_(ir::tile_maps(kernel)),
        values_(kernel.body.size()),
        labels_(kernel.body.size()),
        argument_used_(kernel.arguments.size()),
        shared_used_(kernel.shared.size()) {
    for (const ir::Argument& argument : kernel.arguments)
      arguments_.push_back(claim(argument.name));
    for (const ir::SharedArray& array : kernel.shared) shared_.push_back(claim(array.name));
    for (const auto& [value, label] : kernel.names) labels_[value] = label;
    if (!tile_maps_.empty()) maps_ = claim("maps");
  }

  std::string print() && {
    for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
      if (placements_[value] != Placement::kNowhere) print(value);
    }
    std::string statements = std::exchange(text_, {});
    if (kernel_.batch > 0) statements.insert(part_position_, arguments_of_part());
    print_shared_arrays();
    if (uses_block_) line("const int block = blockIdx.x;");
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

  [[nodiscard]] std::vector<Expression> operands(const Instruction& instruction) const {
    std::vector<Expression> all;
    for (const Value value : instruction.operands) all.push_back(values_[value]);
    return all;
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
      std::string common;
      for (int i = 0; i < std::ssize(arguments_); ++i) {
        StrAppend(i < kernel_.part_arguments() ? &text : &common, "  alignas(8) ",
                  declaration_of_argument(i), ";\n");
      }
      StrAppend(&text, Substitute("};\n\nstruct Batch {\n  int first_block[$0];\n"
                                  "  Part parts[$0];\n$1};\n\n",
                                  kernel_.batch, common));
      parameters = "const __grid_constant__ Batch batch";
    } else {
      for (size_t i = 0; i < arguments_.size(); ++i) {
        StrAppend(&parameters, i > 0 ? "," : "", "\n    ", declaration_of_argument(i));
      }
    }
    if (!tile_maps_.empty()) {
      StrAppend(&parameters, ",\n    const __grid_constant__ ",
                helpers_.tile_maps(std::ssize(tile_maps_) * std::max(kernel_.batch, 1)), " ",
                maps_);
    }
    const int blocks = kernel_.min_blocks_per_sm;
    return Substitute("$0extern \"C\" __global__ void __launch_bounds__($1$2) $3($4) {\n", text,
                      kernel_.threads, blocks > 0 ? StrCat(", ", blocks) : "",
                      cuda_entry_name(kernel_), parameters);
  }

  void print_shared_arrays() {
    bool has_dynamic = uses_chunks_;
    if (uses_chunks_) {
      line(StrCat("extern __shared__ __align__(", ir::kTileAlignment, ") uint4 dynamic_shared[];"));
      line(kFirstChunkLine);
    }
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

  std::string arguments_of_part() {
    std::string text;
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      if (!argument_used_[i]) continue;
      StrAppend(&text, "  ", declaration_of_argument(i), " = batch.",
                i < kernel_.part_arguments() ? StrCat("parts[", part_, "].") : "", arguments_[i],
                ";\n");
    }
    return text;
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

  [[nodiscard]] bool is_one_element(const Instruction& access) const {
    return access.width == 1 && access.dtype == kernel_.element_type(access);
  }

  std::string address(const Instruction& access) {
    std::string element = StrCat("&", buffer(access), "[", index(access).text, "]");
    if (is_one_element(access)) return element;
    return StrCat("(", access.code == Code::kLoad ? "const " : "", helpers_.type(Words::of(access)),
                  "*)", element);
  }

  std::string memory(const Instruction& access) {
    return is_one_element(access) ? address(access).substr(1) : StrCat("*", address(access));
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

  void print_store(const Instruction& store) {
    const Words words = Words::of(store);
    std::vector<Expression> parts;
    parts.reserve(words.count);
    for (int i = 0; i < words.count; ++i) parts.push_back(operand(store, 2 + i));
    const Expression value =
        words.count == 1 ? parts[0] : call("make_" + helpers_.type(words), parts, words.dtype);
    if (is_plain_access(store))
      return guarded_line(store, StrCat(memory(store), " = ", value.text));
    const std::string function = helpers_.store(words, store.space);
    line(call(function, {{address(store)}, value, mask(store)}, store.dtype).text + ";");
  }

  std::string atomic(const Instruction& access) {
    if (access.code == Code::kCompareSwap) {
      return call("atomicCAS", {{address(access)}, operand(access, 2), operand(access, 3)},
                  access.dtype)
          .text;
    }
    return call(helpers_.atomic(access.op, access.dtype), {{address(access)}, operand(access, 2)},
                access.dtype)
        .text;
  }

  std::string tile_map(const Instruction& copy) {
    const auto number =
        std::ranges::find(tile_maps_, ir::TileMap::of(kernel_, copy)) - tile_maps_.begin();
    return StrCat(maps_, ".of[",
                  kernel_.batch > 0 ? StrCat(tile_maps_.size(), " * ", part_, " + ") : "", number,
                  "]");
  }

  // Prints an instruction that has no value, and gives the expression of any other.
  Expression translate(const Instruction& instruction) {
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
        return {StrCat(operand(instruction, 0).text, ".",
                       std::string(1, "xyzw"[instruction.immediate])),
                dtype};
      case Code::kFirstBlock:
        return {StrCat("batch.first_block[", operand(instruction, 0).text, "]"), dtype};
      case Code::kCompareSwap:
      case Code::kAtomic:
        return or_zero(instruction, atomic(instruction));
      case Code::kVariable:
      case Code::kRead:
        return operand(instruction, 0);
      case Code::kCompute:
      case Code::kFma:
      case Code::kRoughExp2:
      case Code::kRoughReciprocal:
      case Code::kMulHigh:
      case Code::kQuotient:
      case Code::kModulo:
      case Code::kPopCount:
      case Code::kExtremeNumber:
      case Code::kPackHalves:
      case Code::kFmaPairs:
      case Code::kPickBytes:
      case Code::kShuffleXor:
      case Code::kShuffleUp:
      case Code::kShuffleFrom:
      case Code::kMatchBit:
        return compute(instruction, operands(instruction), helpers_);
      case Code::kLoadMatrices:
        uses_chunks_ = true;
        return {print_matrix(instruction, operands(instruction), helpers_), dtype};
      case Code::kCopyAsync:
        uses_chunks_ = true;
        line(print_copy(StrCat("&", buffer(instruction), "[", index(instruction).text, "]"),
                        mask(instruction), operand(instruction, 2), helpers_) +
             ";");
        break;
      case Code::kCommitCopies:
      case Code::kAwaitCopies:
      case Code::kMultiply:
      case Code::kMultiplyAsync:
      case Code::kFenceShared:
      case Code::kFenceProducts:
      case Code::kCommitProducts:
      case Code::kAwaitProducts:
      case Code::kInitBarrier:
      case Code::kArrive:
      case Code::kAwaitBarrier:
        uses_chunks_ |=
            instruction.code == Code::kMultiplyAsync || instruction.code == Code::kInitBarrier;
        for (const auto part :
             absl::StrSplit(print_matrix(instruction, operands(instruction), helpers_) + ";", '\n'))
          line(std::string(part));
        break;
      case Code::kCopyTile:
        line(print_tile_copy(instruction, tile_map(instruction), operands(instruction), helpers_) +
             ";");
        break;
      case Code::kRole:
        open(StrCat("if (", operand(instruction, 0).text, ")"));
        if (instruction.immediate != 0) line(print_register_change(instruction.immediate) + ";");
        role_depth_ = depth_;
        break;
      case Code::kStore:
        print_store(instruction);
        break;
      case Code::kWrite:
        line(StrCat(operand(instruction, 0).text, " = ", operand(instruction, 1).text, ";"));
        break;
      case Code::kIf:
        open(StrCat("if (", operand(instruction, 0).text, ")"));
        break;
      case Code::kLoop:
        line("#pragma unroll 1");
        open("while (true)");
        break;
      case Code::kBreakIf:
        line(StrCat("if (", operand(instruction, 0).text, ") break;"));
        break;
      case Code::kEnd:
        if (depth_ == role_depth_) {
          line("return;");
          role_depth_ = 0;
        }
        --depth_;
        line("}");
        break;
      case Code::kBarrier:
        line("__syncthreads();");
        break;
      case Code::kWarpBarrier:
        line("__syncwarp();");
        break;
      case Code::kFence:
        line("__threadfence();");
        break;
      case Code::kSelectPart:
        part_ = operand(instruction, 0).text;
        part_position_ = text_.size();
        break;
      case Code::kFor:   // see print()
      case Code::kPart:  // legalisation replaces it
        support::unreachable();
    }
    return {};
  }

  void print(Value value) {
    const Instruction& instruction = kernel_.body[value];
    if (placements_[value] == Placement::kEffect && ir::has_result(instruction.code)) {
      return guarded_line(instruction, atomic(instruction));  // nothing reads the old value
    }
    if (placements_[value] != Placement::kLine) {
      values_[value] = translate(instruction);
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
                  translate(instruction).text, ";"));
    }
    values_[value] = {name, instruction.dtype};
  }

  const ir::Kernel& kernel_;
  std::vector<Placement> placements_;
  CudaHelpers helpers_;
  std::vector<ir::TileMap> tile_maps_;
  std::string maps_;  // their parameter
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
  bool uses_chunks_ = false;

  std::string part_;          // the number of a batch's part
  size_t part_position_ = 0;  // in the statements, where its arguments are declared
  std::string text_;
  size_t depth_ = 1;
  size_t role_depth_ = 0;
};

}  // namespace

std::string print_cuda(const ir::Kernel& kernel) {
  if (kernel.is_source()) return kernel.sources[0]->text;
  assert(kernel.is_legalised);
  return Printer(kernel).print();
}

std::string cuda_entry_name(const ir::Kernel& kernel) {
  return kernel.is_source() ? ir::kCustomEntry : "braze_" + kernel.name;
}

}  // namespace braze::codegen

#include "codegen/cuda/printer.h"

#include <cassert>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "codegen/c/printer.h"
#include "codegen/cuda/helpers.h"
#include "codegen/cuda/matrix.h"
#include "ir/custom.h"
#include "ir/kernel_structure.h"
#include "ir/matrix.h"

namespace braze::codegen {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::Substitute;
using ir::Code;
using ir::Instruction;
using ir::kNoValue;

class CudaPrinter final : public CPrinter {
 public:
  CudaPrinter(const ir::Kernel& kernel, CudaHelpers& helpers)
      : CPrinter(kernel, helpers), helpers_(helpers), tile_maps_(ir::tile_maps(kernel)) {}

  std::string print() && {
    std::string statements = print_body();
    if (kernel().batch > 0) statements.insert(part_position_, arguments_of_part());
    print_shared_arrays();
    if (uses_block()) line("const int block = blockIdx.x;");
    if (uses_thread()) line("const int thread = threadIdx.x;");
    const std::string heading = this->heading();
    return StrCat(helpers_.declarations(), heading, take_text(), statements, "}\n");
  }

 private:
  static constexpr const char* kMaps = "maps";  // the parameter of the tile maps

  std::string declaration_of_argument(size_t i) {
    const ir::Argument& argument = kernel().arguments[i];
    return StrCat(argument.kind == ir::Argument::Kind::kInput ? "const " : "",
                  helpers_.type(argument.dtype),
                  argument.kind == ir::Argument::Kind::kScalar ? " " : "* ", arguments()[i].text);
  }

  std::string heading() {
    std::string text;
    std::string parameters;
    if (kernel().batch > 0) {
      text = "struct Part {\n";
      std::string common;
      for (int i = 0; i < std::ssize(arguments()); ++i) {
        StrAppend(i < kernel().part_arguments() ? &text : &common, "  alignas(8) ",
                  declaration_of_argument(i), ";\n");
      }
      StrAppend(&text, Substitute("};\n\nstruct Batch {\n  int first_block[$0];\n"
                                  "  Part parts[$0];\n$1};\n\n",
                                  kernel().batch, common));
      parameters = "const __grid_constant__ Batch batch";
    } else {
      for (size_t i = 0; i < arguments().size(); ++i) {
        StrAppend(&parameters, i > 0 ? "," : "", "\n    ", declaration_of_argument(i));
      }
    }
    if (!tile_maps_.empty()) {
      StrAppend(&parameters, ",\n    const __grid_constant__ ",
                helpers_.tile_maps(std::ssize(tile_maps_) * std::max(kernel().batch, 1)), " ",
                kMaps);
    }
    const int blocks = kernel().min_blocks_per_sm;
    return Substitute("$0extern \"C\" __global__ void __launch_bounds__($1$2) $3($4) {\n", text,
                      kernel().threads, blocks > 0 ? StrCat(", ", blocks) : "",
                      cuda_entry_name(kernel()), parameters);
  }

  void print_shared_arrays() {
    bool has_dynamic = uses_chunks_;
    if (uses_chunks_) {
      line(StrCat("extern __shared__ __align__(", ir::kTileAlignment, ") uint4 dynamic_shared[];"));
      line(kFirstChunkLine);
    }
    for (size_t i = 0; i < shared_arrays().size(); ++i) {
      if (!shared_arrays()[i].is_used) continue;
      const ir::SharedArray& array = kernel().shared[i];
      const std::string type = helpers_.type(array.dtype);
      if (array.elements > 0) {
        line(Substitute("alignas(16) __shared__ $0 $1[$2];", type, shared_arrays()[i].text,
                        array.elements));
        continue;
      }
      if (!std::exchange(has_dynamic, true)) line("extern __shared__ uint4 dynamic_shared[];");
      line(Substitute("$0* $1 = ($0*)dynamic_shared;", type, shared_arrays()[i].text));
    }
  }

  std::string arguments_of_part() {
    std::string text;
    for (int i = 0; i < std::ssize(arguments()); ++i) {
      if (!arguments()[i].is_used) continue;
      StrAppend(&text, "  ", declaration_of_argument(i), " = batch.",
                i < kernel().part_arguments() ? StrCat("parts[", part_, "].") : "",
                arguments()[i].text, ";\n");
    }
    return text;
  }

  std::string pointer_type(const Instruction& access) override {
    return StrCat(access.code == Code::kLoad ? "const " : "", helpers_.type(Words::of(access)),
                  "*");
  }

  Expression mask(const Instruction& access) {
    return access.operands[1] == kNoValue ? Expression{"true"} : operand(access, 1);
  }

  Expression load(const Instruction& access) override {
    const Words words = Words::of(access);
    if (is_plain_access(access))
      return or_else(access, memory(access), words.count > 1 ? helpers_.type(words) + "{}" : "0");
    return call(helpers_.load(words, access.space), {{address(access)}, mask(access)},
                access.dtype);
  }

  void print_store(const Instruction& store) override {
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

  std::string atomic(const Instruction& access) override {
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
        std::ranges::find(tile_maps_, ir::TileMap::of(kernel(), copy)) - tile_maps_.begin();
    return StrCat(kMaps, ".of[",
                  kernel().batch > 0 ? StrCat(tile_maps_.size(), " * ", part_, " + ") : "", number,
                  "]");
  }

  Expression translate_matrix(const Instruction& instruction) {
    const Code code = instruction.code;
    uses_chunks_ |=
        code == Code::kLoadMatrices || code == Code::kMultiplyAsync || code == Code::kInitBarrier;
    const std::string text =
        code == Code::kCopyTile
            ? print_tile_copy(instruction, tile_map(instruction), operands(instruction), helpers_)
            : print_matrix(instruction, operands(instruction), helpers_);
    if (code == Code::kLoadMatrices) return {text, instruction.dtype};
    for (const auto part : absl::StrSplit(text + ";", '\n')) line(std::string(part));
    return {};
  }

  Expression translate_own(const Instruction& instruction) override {
    const Code code = instruction.code;
    if (kind(code) == ir::CodeKind::kMatrix) return translate_matrix(instruction);
    if (code == Code::kFirstBlock)
      return {StrCat("batch.first_block[", operand(instruction, 0).text, "]"), instruction.dtype};
    if (code == Code::kSelectPart) {
      part_ = operand(instruction, 0).text;
      part_position_ = position();
    } else if (code == Code::kCopyAsync) {
      uses_chunks_ = true;
      line(print_copy("&" + element(instruction), mask(instruction), operand(instruction, 2),
                      helpers_) +
           ";");
    } else if (code == Code::kRole) {
      open(StrCat("if (", operand(instruction, 0).text, ")"), "return;");
      if (instruction.immediate != 0) line(print_register_change(instruction.immediate) + ";");
    } else {
      assert(kind(code) == ir::CodeKind::kSynchronisation);
      line(code == Code::kBarrier       ? "__syncthreads();"
           : code == Code::kWarpBarrier ? "__syncwarp();"
                                        : "__threadfence();");
    }
    return {};
  }

  CudaHelpers& helpers_;
  std::vector<ir::TileMap> tile_maps_;
  bool uses_chunks_ = false;
  std::string part_;          // the number of a batch's part
  size_t part_position_ = 0;  // in the statements, where its arguments are declared
};

}  // namespace

std::string print_cuda(const ir::Kernel& kernel) {
  if (kernel.is_source()) return kernel.sources[0]->text;
  assert(kernel.is_legalised);
  CudaHelpers helpers(kernel);
  return CudaPrinter(kernel, helpers).print();
}

std::string cuda_entry_name(const ir::Kernel& kernel) {
  return kernel.is_source() ? ir::kCustomEntry : "braze_" + kernel.name;
}

}  // namespace braze::codegen

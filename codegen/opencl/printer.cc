#include "codegen/opencl/printer.h"

#include <cassert>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "codegen/c/printer.h"
#include "codegen/opencl/dialect.h"
#include "ir/custom.h"

namespace braze::codegen {
namespace {

using absl::StrCat;
using absl::Substitute;
using ir::Code;
using ir::Instruction;

class OpenClPrinter final : public CPrinter {
 public:
  OpenClPrinter(const ir::Kernel& kernel, OpenClDialect& dialect)
      : CPrinter(kernel, dialect), dialect_(dialect) {}

  std::string print(const Subgroups& subgroups) && {
    const std::string statements = print_body();
    if (uses_thread()) line("const int thread = get_local_id(0);");
    if (kernel().batch > 0) {
      declare_batch();
    } else if (uses_block()) {
      line("const int block = get_group_id(0);");
    }
    for (int i = kernel().batch > 0 ? kernel().part_arguments() : 0; i < std::ssize(arguments());
         ++i)
      declare_argument(i);
    declare_shared_arrays();
    const bool chooses_width =
        dialect_.uses_subgroups() && subgroups.spelling == Subgroups::Spelling::kChosenWidth;
    return StrCat("#pragma OPENCL FP_CONTRACT OFF\n", dialect_.declarations(), batch_type_,
                  Substitute("__attribute__((reqd_work_group_size($0, 1, 1)))\n", kernel().threads),
                  chooses_width ? Substitute("__attribute__((intel_reqd_sub_group_size($0)))\n",
                                             subgroups.width)
                                : "",
                  "__kernel void ", opencl_entry_name(kernel()), "(\n    ",
                  absl::StrJoin(parameters_, ",\n    "), ") {\n", take_text(), statements, "}\n");
  }

 private:
  std::string type_of(int number) {
    const ir::Argument& argument = kernel().arguments[number];
    std::string element = dialect_.stored_type(argument.dtype);
    if (argument.kind == ir::Argument::Kind::kScalar) return element;
    return StrCat("__global ", argument.kind == ir::Argument::Kind::kInput ? "const " : "", element,
                  "*");
  }

  [[nodiscard]] bool is_scalar(int number) const {
    return kernel().arguments[number].kind == ir::Argument::Kind::kScalar;
  }

  void declare_argument(int number) {
    const auto& [name, is_used] = arguments()[number];
    const std::string type = type_of(number);
    if (is_scalar(number)) return parameters_.push_back(StrCat(type, " ", name));
    const std::string buffer = claim(name + "_buffer");
    const std::string offset = claim(name + "_offset");
    parameters_.push_back(StrCat(type, " ", buffer, ", ulong ", offset));
    if (is_used) line(StrCat(type, " ", name, " = ", buffer, " + ", offset, ";"));
  }

  void declare_batch() {
    const int count = kernel().part_arguments();
    batch_type_ =
        Substitute("typedef struct { int first_block[$0]; $1} Batch;\n", kernel().batch,
                   count > 0 ? Substitute("ulong part[$0][$1]; ", kernel().batch, count) : "");
    parameters_.emplace_back("const Batch batch");
    line("int part;");
    line("int block = get_group_id(0);");
    std::vector<std::string> words(count);
    for (int i = 0; i < count; ++i) {
      if (!arguments()[i].is_used) continue;
      words[i] = claim(arguments()[i].text + "_word");
      line(StrCat("ulong ", words[i], ";"));
    }
    choose_part(words, 0, kernel().batch);
    for (int i = 0; i < count; ++i) {
      const std::string value = is_scalar(i) ? scalar_in(words[i], i) : address_in(words[i], i);
      if (arguments()[i].is_used)
        line(StrCat(type_of(i), " ", arguments()[i].text, " = ", value, ";"));
    }
  }

  // A compiler copies a parameter that is indexed by a variable, so the bisection is written out.
  void choose_part(const std::vector<std::string>& words, int first, int count) {
    if (count > 1) {
      open(StrCat("if (block < batch.first_block[", first + count / 2, "])"));
      choose_part(words, first, count / 2);
      close();
      open("else");
      choose_part(words, first + count / 2, count / 2);
      return close();
    }
    line(StrCat("part = ", first, ";"));
    line(StrCat("block -= batch.first_block[", first, "];"));
    for (size_t i = 0; i < words.size(); ++i) {
      if (!words[i].empty()) line(StrCat(words[i], " = batch.part[", first, "][", i, "];"));
    }
  }

  std::string scalar_in(const std::string& word, int number) {
    const ir::DType dtype = kernel().arguments[number].dtype;
    const std::string bits =
        StrCat("(", dialect_.type(ir::unsigned_dtype(ir::byte_size(dtype))), ")", word);
    return dtype == ir::DType::kF32 || dtype == ir::DType::kF64
               ? StrCat("as_", type_of(number), "(", bits, ")")
               : bits;
  }

  // It adds the parameters of the slots.
  std::string address_in(const std::string& word, int number) {
    std::string choice;
    for (int slot = 0; slot < buffer_slots(kernel()); ++slot) {
      const std::string buffer = claim(StrCat(arguments()[number].text, "_slot", slot));
      parameters_.push_back(StrCat(type_of(number), " ", buffer));
      if (slot + 1 < buffer_slots(kernel()))
        absl::StrAppend(&choice, word, " >> ", kSlotShift, " == ", slot, " ? ", buffer, " : ");
      else
        choice += buffer;
    }
    return Substitute("($0) + ($1 & ((1UL << $2) - 1))", choice, word, kSlotShift);
  }

  void declare_shared_arrays() {
    bool has_dynamic = false;
    for (size_t i = 0; i < shared_arrays().size(); ++i) {
      const auto& [name, is_used] = shared_arrays()[i];
      if (!is_used) continue;
      const ir::SharedArray& array = kernel().shared[i];
      const std::string type = dialect_.stored_type(array.dtype);
      has_dynamic |= array.elements == 0;
      line(array.elements > 0
               ? Substitute("__local $0 $1[$2] __attribute__((aligned(16)));", type, name,
                            array.elements)
               : Substitute("__local $0* $1 = (__local $0*)dynamic_shared;", type, name));
    }
    if (has_dynamic) parameters_.emplace_back("__local uint4* dynamic_shared");
  }

  std::string pointer_to(const Instruction& access, const char* qualifier) {
    const Words words = Words::of(access);
    return StrCat(access.space == ir::Space::kShared ? "__local " : "__global ", qualifier,
                  words.count == 1 ? dialect_.stored_type(words.dtype) : dialect_.type(words), "*");
  }
  std::string pointer_type(const Instruction& access) override {
    return pointer_to(access, access.code == Code::kLoad ? "const " : "");
  }

  // Blocks share only flags, and the first guess of a compare-and-swap.
  std::string place(const Instruction& access) {
    return access.space == ir::Space::kCoherent
               ? StrCat("*(", pointer_to(access, "volatile "), ")&", element(access))
               : memory(access);
  }

  Expression load(const Instruction& access) override {
    const Words words = Words::of(access);
    return or_else(access, place(access),
                   words.count > 1 ? StrCat("(", dialect_.type(words), ")(0)") : "0");
  }

  void print_store(const Instruction& store) override {
    const Words words = Words::of(store);
    const std::vector<Expression> all = operands_from(store, 2);
    const Expression value =
        words.count == 1 ? all[0] : call(StrCat("(", dialect_.type(words), ")"), all, words.dtype);
    guarded_line(store, StrCat(place(store), " = ", value.text));
  }

  [[nodiscard]] std::vector<Expression> operands_from(const Instruction& access,
                                                      size_t first) const {
    std::vector<Expression> all;
    for (size_t i = first; i < access.operands.size(); ++i) all.push_back(operand(access, i));
    return all;
  }

  std::string atomic(const Instruction& access) override {
    std::vector<Expression> all = operands_from(access, 2);
    all.insert(all.begin(), {address(access)});
    return call(dialect_.atomic(access), all, access.dtype).text;
  }

  Expression translate_own(const Instruction& instruction) override {
    if (instruction.code == Code::kPart) return {"part"};
    assert(instruction.code == Code::kBarrier || instruction.code == Code::kWarpBarrier);
    line(instruction.code == Code::kBarrier ? "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
                                            : dialect_.warp_barrier());
    return {};
  }

  OpenClDialect& dialect_;
  std::vector<std::string> parameters_;
  std::string batch_type_;
};

}  // namespace

std::string print_opencl(const ir::Kernel& kernel, const Subgroups& subgroups) {
  if (kernel.is_source()) return kernel.sources[0]->text;
  assert(kernel.is_legalised);
  OpenClDialect dialect(kernel, subgroups);
  return OpenClPrinter(kernel, dialect).print(subgroups);
}

std::string opencl_entry_name(const ir::Kernel& kernel) {
  return kernel.is_source() ? ir::kCustomEntry : "braze_" + kernel.name;
}

}  // namespace braze::codegen

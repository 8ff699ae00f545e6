// Prints legalised kernel IR in a language of C's family: its names, lines, loops and branches. A
// back end's printer adds the heading, the memory accesses and the barriers.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/c/expression.h"
#include "codegen/c/placement.h"

namespace braze::codegen {

class CPrinter {
 protected:
  // `dialect` is first used by print_body().
  CPrinter(const ir::Kernel& kernel, Dialect& dialect);
  ~CPrinter() = default;

  virtual Expression load(const ir::Instruction& access) = 0;
  virtual void print_store(const ir::Instruction& store) = 0;
  virtual std::string atomic(const ir::Instruction& access) = 0;  // whatever its mask
  // A barrier, a fence, or an instruction that only some targets have. It is printed, unless it has
  // a value.
  virtual Expression translate_own(const ir::Instruction& instruction) = 0;
  // Of the access's words: "const float4*".
  virtual std::string pointer_type(const ir::Instruction& access) = 0;

  // Gives the statements. Later lines start a new text.
  std::string print_body();
  std::string take_text() { return std::exchange(text_, {}); }
  [[nodiscard]] size_t position() const { return text_.size(); }

  // A name like `wanted` that nothing else has.
  std::string claim(const std::string& wanted);
  void line(const std::string& statement);
  void open(const std::string& statement);
  // `last` is printed before the region closes.
  void open(const std::string& statement, const std::string& last);
  void close();

  [[nodiscard]] const Expression& operand(const ir::Instruction& instruction, size_t i) const {
    return values_[instruction.operands[i]];
  }
  [[nodiscard]] std::vector<Expression> operands(const ir::Instruction& instruction) const;

  std::string element(const ir::Instruction& access);  // "in[i + 4]"
  std::string address(const ir::Instruction& access);
  std::string memory(const ir::Instruction& access);
  // The access's `text` where its mask holds, and `zero` elsewhere.
  Expression or_else(const ir::Instruction& access, const std::string& text,
                     const std::string& zero = "0");
  void guarded_line(const ir::Instruction& access, const std::string& statement);

  struct Name {
    std::string text;
    bool is_used = false;
  };
  [[nodiscard]] const ir::Kernel& kernel() const { return kernel_; }
  [[nodiscard]] const std::vector<Name>& arguments() const { return arguments_; }
  [[nodiscard]] const std::vector<Name>& shared_arrays() const { return shared_; }
  // The statements then read `thread` and `block`.
  [[nodiscard]] bool uses_thread() const { return uses_thread_; }
  [[nodiscard]] bool uses_block() const { return uses_block_; }

 private:
  std::string name_for(ir::Value value);
  [[nodiscard]] bool is_one_element(const ir::Instruction& access) const;
  Expression translate(const ir::Instruction& instruction);
  void print(ir::Value value);

  const ir::Kernel& kernel_;
  Dialect& dialect_;
  std::vector<Placement> placements_;
  std::vector<Expression> values_;

  std::vector<std::string> labels_;
  std::vector<Name> arguments_;
  std::vector<Name> shared_;
  // Every name taken, and how often it was wanted again.
  absl::flat_hash_map<std::string, int> copies_;
  int unnamed_ = 0;
  bool uses_thread_ = false;
  bool uses_block_ = false;

  std::string text_;
  std::vector<std::string> last_lines_;  // of the open regions
};

}  // namespace braze::codegen

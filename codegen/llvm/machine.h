// Runs LLVM's optimiser and code generator.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace braze::codegen {

// One processor of a registered target. It never contracts or reorders floating-point arithmetic.
// LLVM takes milliseconds to set one up and cannot share it between threads, so an object borrows
// one from a pool.
class Machine {
 public:
  Machine(const std::string& triple, const std::string& processor, const std::string& features);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  // Gives an empty module this machine's triple and data layout.
  void adopt(llvm::Module& module) const;
  // `passes` is in the syntax of `opt -passes`.
  absl::Status optimise(llvm::Module& module, std::string_view passes);

  enum class Format : uint8_t { kObject, kAssembly };
  // `skipped` are optional passes of the code generator, named as `llc -time-passes` names them.
  absl::StatusOr<std::string> generate(llvm::Module& module, Format format,
                                       std::span<const std::string_view> skipped = {});

 private:
  std::string key_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace braze::codegen

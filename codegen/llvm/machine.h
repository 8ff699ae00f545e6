// Runs LLVM's optimiser and code generator.
#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace braze::codegen {

// LLVM does not clean up when an allocation throws through it, so its objects may then be half
// changed. This holds one, and leaks it rather than destroy it while an exception is passing.
template <class T>
class LeakedOnThrow {
 public:
  template <class... Arguments>
  explicit LeakedOnThrow(Arguments&&... arguments)
      : object_(new T(std::forward<Arguments>(arguments)...)) {}
  LeakedOnThrow(const LeakedOnThrow&) = delete;
  LeakedOnThrow& operator=(const LeakedOnThrow&) = delete;
  ~LeakedOnThrow() {
    if (std::uncaught_exceptions() == exceptions_) delete object_;
  }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  T* object_;
  int exceptions_ = std::uncaught_exceptions();
};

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
  int exceptions_ = std::uncaught_exceptions();
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace braze::codegen

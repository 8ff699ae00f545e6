// Libraries that are loaded on first use, so that Braze starts without them:
//
//   struct Blas { decltype(&cublasCreate) create; };
//
//   absl::StatusOr<Blas> load_blas() {
//     SharedLibrary library("libcublas.so.13");
//     const Blas blas = {.create = BRAZE_SYMBOL(library, cublasCreate)};
//     BRAZE_RETURN_IF_ERROR(library.status());
//     return blas;
//   }
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace braze::support {

// The library is never unloaded.
class SharedLibrary {
 public:
  // kProcess: the whole process sees its symbols, and a definition that came earlier wins.
  enum class Scope : uint8_t { kOwn, kProcess };
  explicit SharedLibrary(std::string file_name, Scope scope = Scope::kOwn);

  // Null if the library or the symbol is missing, which status() then reports as kUnavailable.
  void* find(const char* symbol);
  // For a function that older versions lack, which is then no error.
  template <class Function>
  Function* find_optional(const char* symbol) const {
    return reinterpret_cast<Function*>(look_up(symbol));
  }
  [[nodiscard]] const absl::Status& status() const { return status_; }

 private:
  void* look_up(const char* symbol) const;

  std::string file_name_;
  void* handle_;
  Scope scope_;
  absl::Status status_;
};

}  // namespace braze::support

// The typed address of a function. The name is expanded first: CUDA's headers rename many of them.
#define BRAZE_SYMBOL(library, function) \
  reinterpret_cast<decltype(&(function))>((library).find(BRAZE_QUOTE(function)))
#define BRAZE_QUOTE(text) #text

// A library's functions are listed once, in a macro that takes one of these.
// NOLINTBEGIN(bugprone-macro-parentheses): members' names.
#define BRAZE_DECLARE_FUNCTION(function) decltype(&::function) function;
#define BRAZE_LOAD_FUNCTION(function) functions.function = BRAZE_SYMBOL(library, function);
// NOLINTEND(bugprone-macro-parentheses)

// What an evaluation would do, and the names that it is told in.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "braze/program.h"
#include "braze/tensor.h"

namespace braze {

// Names the operations that this thread traces until the end of the scope, in reports, profiles and
// errors. Scopes nest: "layer.3/attention". An empty name adds nothing. A copy of each distinct
// name is kept until the process ends.
class ScopedName {
 public:
  [[nodiscard]] explicit ScopedName(std::string_view name);
  ScopedName(const ScopedName&) = delete;
  ScopedName& operator=(const ScopedName&) = delete;
  ~ScopedName();

 private:
  const char* outer_;
};

class Report {
 public:
  [[nodiscard]] int kernel_count() const;        // launches of kernels
  [[nodiscard]] int library_call_count() const;  // cuBLAS, cuSOLVER, cuDNN, BLAS and the like
  // What each step reads of its distinct inputs, and writes, summed over the steps.
  [[nodiscard]] int64_t bytes_moved() const;
  // The same under Fuse::no.
  [[nodiscard]] int64_t unfused_bytes_moved() const;
  // What one run allocates: its results and temporaries, but not a library's workspace.
  [[nodiscard]] int64_t peak_bytes() const;
  // Each step with its operations and their lines, and why values are stored between steps.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;    // the same, for scripts
  [[nodiscard]] std::string dot() const;     // for Graphviz, with a cluster for each step
  [[nodiscard]] std::string source() const;  // the generated kernels

 private:
  friend struct detail::Access;
  struct Contents;
  [[nodiscard]] const Contents& contents() const;
  std::shared_ptr<const Contents> contents_;
};

// Makes the plan without running it. The target is "" (the tensors' device), "cpu", or "sm_90" and
// the like, which need no GPU.
[[nodiscard]] Report explain(const Tensors& tensors, std::string_view target = "",
                             Location location = Location::current());

namespace detail {
Report explain_program(const Program& program, std::string_view target, Location location);
}

// The plan of a replay whose inputs the caller keeps. It is a template only so that explain({})
// stays a list of no tensors.
template <std::same_as<Program> P>
[[nodiscard]] Report explain(const P& program, std::string_view target = "",
                             Location location = Location::current()) {
  return detail::explain_program(program, target, location);
}

}  // namespace braze

// What the calls into NVIDIA's libraries have in common.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <type_traits>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "runtime/cuda/driver.h"
#include "support/shared_library.h"
#include "support/status.h"

// A library's functions are listed once, in a macro that takes one of these.
// NOLINTBEGIN(bugprone-macro-parentheses): members' names.
#define BRAZE_DECLARE_FUNCTION(function) decltype(&::function) function;
#define BRAZE_LOAD_FUNCTION(function) functions.function = BRAZE_SYMBOL(library, function);
// NOLINTEND(bugprone-macro-parentheses)

namespace braze::runtime::cuda {

// A library's handle for each GPU, made on first use and kept for ever.
template <class Handle>
class PerGpu {
 public:
  template <class Create>
  absl::StatusOr<Handle> get(int gpu, Create create) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = handles_.find(gpu); found != handles_.end()) return found->second;
    Handle handle{};
    BRAZE_RETURN_IF_ERROR(create(&handle));
    return handles_[gpu] = handle;
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<int, Handle> handles_;
};

}  // namespace braze::runtime::cuda

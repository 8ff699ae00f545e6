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

// Every helper kernel has blocks of this many threads.
inline constexpr int64_t kHelperThreads = 256;

// Launches a helper kernel with these arguments. A span stands for a struct that holds its words.
template <class... Arguments>
absl::Status launch_helper(CUfunction kernel, int64_t blocks, void* stream,
                           const Arguments&... arguments) {
  const auto address = []<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, absl::Span<const int64_t>>) {
      return const_cast<void*>(static_cast<const void*>(argument.data()));
    } else {
      return const_cast<void*>(static_cast<const void*>(&argument));
    }
  };
  std::array<void*, sizeof...(Arguments)> addresses = {address(arguments)...};
  return BRAZE_CU(cuLaunchKernel, kernel, static_cast<unsigned>(blocks), 1, 1, kHelperThreads, 1, 1,
                  0, static_cast<CUstream>(stream), addresses.data(), nullptr);
}

}  // namespace braze::runtime::cuda

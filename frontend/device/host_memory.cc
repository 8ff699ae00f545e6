#include "frontend/device/host_memory.h"

#include <utility>

#include "frontend/trace/call.h"

namespace braze::frontend {
namespace {

constexpr const char* kHostIsFull = "out of memory on the host";

// Copying an exception allocates nothing.
const OutOfMemory* without_a_line = nullptr;
// NOLINTNEXTLINE(bugprone-throw-keyword-missing): copies of it are thrown.
[[gnu::constructor]] void make_spare_error() { without_a_line = new OutOfMemory(kHostIsFull); }

template <class Allocate>
[[gnu::cold, gnu::noinline]] void* allocate_again(Allocate allocate) {
  for (const auto make_room : {support::release_caches, support::spend_reserve}) {
    make_room();
    try {
      return allocate();
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
  fail_for_host_memory();
}

template <class Allocate>
void* allocate_or_fail(Allocate allocate) {
  try {
    return allocate();
  } catch (const std::bad_alloc&) {
    return allocate_again(allocate);
  }
}

}  // namespace

void fail_for_host_memory() {
  static constinit thread_local bool is_describing = false;
  if (std::exchange(is_describing, true)) throw OutOfMemory(*without_a_line);
  const absl::Cleanup done = [] { is_describing = false; };
  try {
    throw OutOfMemory(error_text(line_of(Call::site()), kHostIsFull));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(*without_a_line);
  }
}

// The linker's --wrap sends the library's own calls of operator new here, LLVM's too. The program's
// operator new and its new-handler stay as they are.
void* real_new(size_t bytes) asm("__real__Znwm");
void* real_new_array(size_t bytes) asm("__real__Znam");
void* real_new_aligned(size_t bytes, std::align_val_t to) asm("__real__ZnwmSt11align_val_t");
void* checked_new(size_t bytes) asm("__wrap__Znwm");
void* checked_new_array(size_t bytes) asm("__wrap__Znam");
void* checked_new_aligned(size_t bytes, std::align_val_t to) asm("__wrap__ZnwmSt11align_val_t");

void* checked_new(size_t bytes) {
  return allocate_or_fail([=] { return real_new(bytes); });
}

void* checked_new_array(size_t bytes) {
  return allocate_or_fail([=] { return real_new_array(bytes); });
}

void* checked_new_aligned(size_t bytes, std::align_val_t to) {
  return allocate_or_fail([=] { return real_new_aligned(bytes, to); });
}

}  // namespace braze::frontend

// Destroys the library's statics when the library itself ends, after every program that uses it.
//
// C++ would destroy a function's static before any global that was constructed earlier. LLVM has
// such statics, and the destructor of a user's global may still need to compile a kernel.
#include <atomic>
#include <memory>

namespace braze::support {
namespace {

struct Destructor {
  void (*function)(void*);
  void* object;
  Destructor* earlier;
};

constinit std::atomic<Destructor*> latest = nullptr;

[[gnu::destructor]] void destroy_statics() {
  for (Destructor* next = latest.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Destructor> destructor(next);
    destructor->function(destructor->object);
    next = destructor->earlier;
  }
}

}  // namespace

// The linker's --wrap sends the library's own calls of __cxa_atexit here.
int defer_destructor(void (*function)(void*), void* object,
                     void* library) asm("__wrap___cxa_atexit");

int defer_destructor(void (*function)(void*), void* object, void* /*library*/) {
  auto* const added = new Destructor{.function = function, .object = object, .earlier = latest};
  while (!latest.compare_exchange_weak(added->earlier, added)) {
  }
  return 0;
}

}  // namespace braze::support

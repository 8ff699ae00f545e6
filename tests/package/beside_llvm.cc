// A program that has an LLVM of its own. Two copies that saw each other's symbols would register
// their options twice, and abort before main.
#include "braze/braze.h"

// NOLINTBEGIN(readability-identifier-naming): LLVM's C interface
extern "C" void* LLVMContextCreate();
extern "C" void LLVMContextDispose(void* context);
// NOLINTEND(readability-identifier-naming)

// It also has its own uses for names from the headers that braze.h leaves out.
using namespace braze;
struct Direction {};
constexpr int scan = 1;  // NOLINT(readability-identifier-naming)

int main() {
  static_assert(sizeof(Direction) == scan);
  void* context = LLVMContextCreate();
  const bool right = sum(braze::arange(100) * 2).item<int>() == 9900;
  LLVMContextDispose(context);
  return right ? 0 : 1;
}

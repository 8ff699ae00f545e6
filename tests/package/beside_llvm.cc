// A program that has an LLVM of its own. Two copies that saw each other's symbols would register
// their options twice, and abort before main.
#include "braze/braze.h"

// NOLINTBEGIN(readability-identifier-naming): LLVM's C interface
extern "C" void* LLVMContextCreate();
extern "C" void LLVMContextDispose(void* context);
// NOLINTEND(readability-identifier-naming)

int main() {
  void* context = LLVMContextCreate();
  const bool right = sum(braze::arange(100) * 2).item<int>() == 9900;
  LLVMContextDispose(context);
  return right ? 0 : 1;
}

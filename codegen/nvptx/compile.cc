#include "codegen/nvptx/compile.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/TargetSelect.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "codegen/llvm/machine.h"
#include "codegen/nvptx/emitter.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::codegen {
namespace {

// The kernel arrives unrolled and with its loads in place, and ptxas optimises again. libdevice's
// functions are simplified before they are copied to each call. instcombine is left out because it
// sinks arithmetic towards its use, which keeps more operands in registers.
constexpr std::string_view kGpuPasses =
    "function(sroa,instsimplify,simplifycfg,early-cse),always-inline,globaldce,function(adce)";

// ptxas does these again, with knowledge of the real machine.
constexpr auto kLeftToPtxas = std::to_array<std::string_view>({
    "Straight line strength reduction",
    "Early CSE",
    "Nary reassociation",
    "Canonicalize Freeze Instructions in Loops",
    "Loop Strength Reduction",
    "GPU Load and Store Vectorizer",
    "Early Tail Duplication",
    "Early Machine Loop Invariant Code Motion",
    "Machine Common Subexpression Elimination",
    "Machine code sinking",
    "Peephole Optimizations",
    "Machine Instruction Scheduler",
});

// Those that LLVM 19 knows. A later GPU takes the last one's PTX.
constexpr std::array kArchitectures = {75, 80, 86, 87, 89, 90};

void initialize_llvm_for_nvptx() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

// libdevice asks how it is being compiled. LLVM's own answers would choose approximate square
// roots.
void answer_reflection(llvm::Module& module, int architecture) {
  llvm::Function* reflect = module.getFunction("__nvvm_reflect");
  while (reflect != nullptr && !reflect->use_empty()) {
    auto* call = llvm::cast<llvm::CallInst>(reflect->user_back());
    llvm::StringRef question;
    llvm::getConstantStringInfo(call->getArgOperand(0)->stripPointerCasts(), question);
    const int answer = question == "__CUDA_ARCH"              ? architecture * 10
                       : question.starts_with("__CUDA_PREC_") ? 1
                                                              : 0;
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), answer));
    call->eraseFromParent();
  }
}

absl::Status link_maths(llvm::Module& module, std::string_view libdevice, int architecture) {
  const auto is_maths = [](const llvm::Function& function) {
    return function.getName().starts_with("__nv_");
  };
  if (std::ranges::none_of(module, is_maths)) return absl::OkStatus();
  auto library = llvm::getLazyBitcodeModule({libdevice, "libdevice"}, module.getContext());
  if (!library) {
    return absl::InternalError("cannot read libdevice: " + llvm::toString(library.takeError()));
  }
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  const auto internalize = [](llvm::Module& linked, const llvm::StringSet<>& names) {
    for (const auto& name : names) {
      llvm::GlobalValue* value = linked.getNamedValue(name.getKey());
      if (value != nullptr && !value->isDeclaration())
        value->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  };
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded,
                                internalize)) {
    return absl::InternalError("cannot link libdevice");
  }
  answer_reflection(module, architecture);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> compile_to_ptx(const ir::Kernel& kernel, int compute_capability,
                                           std::string_view libdevice) {
  const support::ForkGuard guard;
  initialize_llvm_for_nvptx();
  const int architecture = *std::prev(
      std::upper_bound(kArchitectures.begin() + 1, kArchitectures.end(), compute_capability));
  Machine machine("nvptx64-nvidia-cuda", absl::StrCat("sm_", architecture), "+ptx81");
  const LeakedOnThrow<llvm::LLVMContext> context;
  const LeakedOnThrow<llvm::Module> owned(kernel.name, *context);
  llvm::Module& module = *owned;
  machine.adopt(module);
  emit_for_nvptx(kernel, module);
  BRAZE_RETURN_IF_ERROR(link_maths(module, libdevice, architecture));
  BRAZE_RETURN_IF_ERROR(machine.optimise(module, kGpuPasses));
  return machine.generate(module, Machine::Format::kAssembly, kLeftToPtxas);
}

std::string_view nvptx_compiler_identity() { return "emitter 6 llvm " LLVM_VERSION_STRING; }

}  // namespace braze::codegen

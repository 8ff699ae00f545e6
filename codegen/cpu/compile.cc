#include "codegen/cpu/compile.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "codegen/cpu/emitter.h"
#include "codegen/llvm/machine.h"
#include "ir/kernel_structure.h"
#include "ir/text/kernel_text.h"
#include "support/address_space.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::codegen {
namespace {

// Goes up whenever the same kernel compiles to different code, so that cached objects expire.
constexpr int kRevision = 11;

// The kernel arrives vectorised and unrolled. What is left is to tidy up after the emitter.
constexpr std::string_view kPasses =
    "function(mem2reg,early-cse,adce,simplifycfg,loop-mssa(licm),early-cse)";

// Several times what LLVM takes for a kernel.
constexpr int64_t kLeastCompileBytes = int64_t{8} << 20;
constexpr int64_t kCompileBytesPerInstruction = int64_t{16} << 10;

struct Host {
  std::string processor;
  std::string features;
  CpuLevel level = CpuLevel::kSse2;
};

Host detect_host() {
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> list;
  for (const auto& feature : features) {
    list.push_back(absl::StrCat(feature.second ? "+" : "-", feature.first().str()));
  }
  std::ranges::sort(list);
  const auto has = [&](std::initializer_list<const char*> names) {
    return std::ranges::all_of(names, [&](const char* name) { return features.lookup(name); });
  };
  Host host{.processor = llvm::sys::getHostCPUName().str(), .features = absl::StrJoin(list, ",")};
  if (has({"avx2", "fma", "f16c"})) {
    const bool wide = has({"avx512f", "avx512bw", "avx512dq", "avx512vl"});
    host.level = wide ? CpuLevel::kAvx512 : CpuLevel::kAvx2;
  }
  return host;
}

const Host& host() {
  static const Host* const kHost = new Host(detect_host());
  return *kHost;
}

Machine machine_for(CpuLevel level) {
  initialize_llvm_for_cpu();
  const std::string triple = llvm::sys::getProcessTriple();
  if (level == host().level) return {triple, host().processor, host().features};
  return {triple, level == CpuLevel::kAvx2 ? "x86-64-v3" : "x86-64", ""};
}

absl::Status check_suits_cpu(const ir::Kernel& kernel) {
  if (kernel.threads != 1 && kernel.threads != 8 && kernel.threads != 16 && kernel.threads != 32) {
    return absl::InternalError(
        absl::StrCat("kernel ", kernel.name, ": a CPU has 1, 8, 16 or 32 lanes"));
  }
  for (ir::Value value = 0; value < std::ssize(kernel.body); ++value) {
    const ir::Instruction& instruction = kernel.body[value];
    if (instruction.code == ir::Code::kBarrier || instruction.width > 1 ||
        (instruction.space == ir::Space::kShared &&
         kernel.shared[instruction.target].elements == 0) ||
        (ir::is_exchange(instruction.code) && instruction.immediate >= kernel.threads)) {
      return absl::InternalError(absl::StrFormat("kernel %s: a CPU cannot run `%s`", kernel.name,
                                                 ir::to_string(kernel, value)));
    }
  }
  return absl::OkStatus();
}

// Gives `finish` the kernel's optimised module, and the machine that it is for.
template <class Finish>
absl::StatusOr<std::string> with_module(const ir::Kernel& kernel, CpuLevel limit, Finish finish) {
  BRAZE_RETURN_IF_ERROR(check_suits_cpu(kernel));
  const support::ForkGuard guard;
  const support::Room room;
  BRAZE_RETURN_IF_ERROR(
      room.for_heap(kLeastCompileBytes + kCompileBytesPerInstruction * std::ssize(kernel.body),
                    "compile a kernel"));
  const CpuLevel level = std::min(limit, host().level);
  Machine machine = machine_for(level);
  const LeakedOnThrow<llvm::LLVMContext> context;
  const LeakedOnThrow<llvm::Module> owned(kernel.name, *context);
  llvm::Module& module = *owned;
  machine.adopt(module);
  emit_for_cpu(kernel, level, module);
  BRAZE_RETURN_IF_ERROR(machine.optimise(module, kPasses));
  return finish(module, machine);
}

}  // namespace

absl::StatusOr<std::string> compile_for_cpu(const ir::Kernel& kernel, CpuLevel limit) {
  return with_module(kernel, limit, [](llvm::Module& module, Machine& machine) {
    return machine.generate(module, Machine::Format::kObject);
  });
}

absl::StatusOr<std::string> print_llvm(const ir::Kernel& kernel, CpuLevel limit) {
  return with_module(kernel, limit, [](llvm::Module& module, Machine&) {
    std::string text;
    llvm::raw_string_ostream(text) << module;
    return text;
  });
}

const std::string& cpu_compiler_identity() {
  static const std::string* const kIdentity =
      new std::string(absl::StrCat("emitter ", kRevision, " llvm " LLVM_VERSION_STRING " ",
                                   host().processor, " ", host().features));
  return *kIdentity;
}

void initialize_llvm_for_cpu() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
}

}  // namespace braze::codegen

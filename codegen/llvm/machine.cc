#include "codegen/llvm/machine.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <tuple>

#include "support/fork_gate.h"

namespace braze::codegen {
namespace {

struct Pool {
  std::mutex mutex;
  std::multimap<std::string, std::unique_ptr<llvm::TargetMachine>> idle;
};

// LLVM would abort where malloc fails. This copy of it is Braze's own, and so is the handler.
[[gnu::constructor]] void throw_when_llvm_lacks_memory() {
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

Pool& pool() {
  static Pool* const kPool = new Pool;
  return *kPool;
}

// A target builds its own pipeline. LLVM's switches for it are global, and would reach every
// target.
class SelectivePassManager final : public llvm::legacy::PassManager {
 public:
  explicit SelectivePassManager(std::span<const std::string_view> skipped) : skipped_(skipped) {}

  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    if (std::ranges::count(skipped_, std::string_view(pass->getPassName())) == 0) {
      PassManager::add(owned.release());
    }
  }

 private:
  std::span<const std::string_view> skipped_;
};

}  // namespace

Machine::Machine(const std::string& triple, const std::string& processor,
                 const std::string& features)
    : key_(processor + features) {
  {
    const support::Lock lock(pool().mutex);
    if (auto found = pool().idle.extract(key_)) {
      machine_ = std::move(found.mapped());
      return;
    }
  }
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string unused_error;
  machine_.reset(llvm::TargetRegistry::lookupTarget(triple, unused_error)
                     ->createTargetMachine(triple, processor, features, options, llvm::Reloc::PIC_,
                                           llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

Machine::~Machine() {
  if (std::uncaught_exceptions() > exceptions_) {
    std::ignore = machine_.release();  // see LeakedOnThrow
    return;
  }
  const support::Lock lock(pool().mutex);
  try {
    pool().idle.emplace(std::move(key_), std::move(machine_));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pool only saves time.
  }
}

void Machine::adopt(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple().str());
  module.setDataLayout(machine_->createDataLayout());
}

absl::Status Machine::optimise(llvm::Module& module, std::string_view passes) {
  // LLVM's passes crash on malformed input.
  std::string faults;
  if (llvm::raw_string_ostream stream(faults); llvm::verifyModule(module, &stream)) {
    return absl::InternalError("malformed LLVM IR: " + faults);
  }
  struct Managers {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager call_graphs;
    llvm::ModuleAnalysisManager modules;
    llvm::ModulePassManager passes;
  };
  const LeakedOnThrow<Managers> managers;
  auto& [loops, functions, call_graphs, modules, manager] = *managers;
  llvm::PassBuilder builder(machine_.get());
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  if (llvm::Error error = builder.parsePassPipeline(manager, passes)) {
    return absl::InternalError(llvm::toString(std::move(error)));
  }
  manager.run(module, modules);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Machine::generate(llvm::Module& module, Format format,
                                              std::span<const std::string_view> skipped) {
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  const LeakedOnThrow<SelectivePassManager> manager(skipped);
  if (machine_->addPassesToEmitFile(*manager, stream, nullptr,
                                    format == Format::kObject
                                        ? llvm::CodeGenFileType::ObjectFile
                                        : llvm::CodeGenFileType::AssemblyFile)) {
    return absl::InternalError("LLVM cannot generate code for " + module.getTargetTriple());
  }
  manager->run(module);
  return std::string(output);
}

}  // namespace braze::codegen

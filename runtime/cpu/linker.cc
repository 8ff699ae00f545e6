#include "runtime/cpu/linker.h"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Support/MemoryBuffer.h>

#include <mutex>

#include "support/address_space.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

namespace orc = llvm::orc;

constexpr std::string_view kLinkPurpose = "load a kernel";

absl::Status link_error(llvm::Error error, const std::string& details = "") {
  return absl::InternalError("cannot link a kernel: " + details + llvm::toString(std::move(error)));
}

// Each object goes into a library of its own, as they all export the same name. Linking takes well
// under a millisecond, so one lock serves.
class Linker {
 public:
  static absl::StatusOr<Linker*> create() {
    auto control = orc::SelfExecutorProcessControl::Create(
        nullptr, std::make_unique<orc::InPlaceTaskDispatcher>());
    if (!control) return link_error(control.takeError());
    return new Linker(std::move(*control));
  }

  absl::StatusOr<KernelHandle> link(const std::string& object) {
    auto kernel = std::make_shared<LinkedKernel>(*this);
    const support::Lock lock(mutex_);
    if (is_abandoned_) return support::no_room_to(kLinkPurpose);
    is_abandoned_ = true;
    const absl::Status status = add(object, *kernel);
    is_abandoned_ = false;
    BRAZE_RETURN_IF_ERROR(status);
    return kernel;
  }

  // An allocation has thrown through LLVM, which does not clean up. Its kernels stay loaded.
  bool is_abandoned() {
    const support::Lock lock(mutex_);
    return is_abandoned_;
  }

 private:
  struct LinkedKernel : CpuKernel {
    explicit LinkedKernel(Linker& owner) : linker(owner) {}
    ~LinkedKernel() override {
      const support::Lock lock(linker.mutex_);
      if (library == nullptr || linker.is_abandoned_) return;
      try {
        llvm::consumeError(linker.session_.removeJITDylib(*library));
      } catch (const std::exception&) {
        linker.is_abandoned_ = true;
      }
    }
    Linker& linker;
    orc::JITDylib* library = nullptr;
  };

  explicit Linker(std::unique_ptr<orc::ExecutorProcessControl> control)
      : session_(std::move(control)),
        layer_(session_),
        imports_(session_.createBareJITDylib("imports")) {
    session_.setErrorReporter(
        [this](llvm::Error error) { reported_ += llvm::toString(std::move(error)) + "; "; });
    orc::SymbolMap symbols;
    for (const codegen::CpuImport& import : codegen::cpu_imports()) {
      symbols[session_.intern(import.name)] = {
          orc::ExecutorAddr::fromPtr(import.address),
          llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
    }
    llvm::cantFail(imports_.define(orc::absoluteSymbols(std::move(symbols))));
  }

  absl::Status add(const std::string& object, LinkedKernel& kernel) {
    reported_.clear();
    kernel.library = &session_.createBareJITDylib("kernel" + std::to_string(++linked_));
    kernel.library->addToLinkOrder(imports_);
    if (auto error = layer_.add(*kernel.library, llvm::MemoryBuffer::getMemBufferCopy(object))) {
      return link_error(std::move(error));
    }
    auto entry = session_.lookup({kernel.library}, codegen::kCpuEntryName);
    if (!entry) return link_error(entry.takeError(), reported_);
    kernel.entry = entry->getAddress().toPtr<codegen::CpuEntry>();
    return absl::OkStatus();
  }

  std::mutex mutex_;
  bool is_abandoned_ = false;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_;
  orc::JITDylib& imports_;
  int64_t linked_ = 0;
  std::string reported_;  // what ORC would otherwise print
};

}  // namespace

absl::StatusOr<KernelHandle> link_object(const std::string& object) {
  // The linker's tables, and the pages that it maps, with a wide margin.
  constexpr int64_t kLeastBytes = int64_t{1} << 20;
  constexpr int64_t kBytesPerObjectByte = 16;
  static constinit std::mutex mutex;
  static constinit Linker* linker = nullptr;
  const support::Room room;
  BRAZE_RETURN_IF_ERROR(
      room.for_heap(kLeastBytes + kBytesPerObjectByte * std::ssize(object), kLinkPurpose));
  const support::Lock lock(mutex);
  if (linker == nullptr || linker->is_abandoned()) {
    BRAZE_ASSIGN_OR_RETURN(linker, Linker::create());
  }
  return linker->link(object);
}

}  // namespace braze::runtime

// Named ranges for Nsight. NVTX is only a header, which loads the library that a tool names.
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

#include "runtime/cuda/toolkit.h"

namespace braze::runtime::cuda {
namespace {

nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = nvtxDomainCreateA("Braze");
  return handle;
}

class Nvtx final : public RangeTool {
 public:
  void push(const std::string& label) const override {
    nvtxEventAttributes_t range{};
    range.version = NVTX_VERSION;
    range.size = sizeof(range);
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = label.c_str();
    nvtxDomainRangePushEx(domain(), &range);
  }

  void pop() const override { nvtxDomainRangePop(domain()); }
};

constexpr Nvtx kNvtx;

}  // namespace

const RangeTool* nvtx() {
  static const bool kWanted = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return kWanted ? &kNvtx : nullptr;
}

}  // namespace braze::runtime::cuda

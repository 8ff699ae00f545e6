// Named ranges for Nsight. NVTX is only a header, which loads the library that a tool names.
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

#include "runtime/device/gpu.h"

namespace braze::runtime {
namespace {

nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = nvtxDomainCreateA("Braze");
  return handle;
}

}  // namespace

bool tool_wants_ranges() {
  static const bool kWanted = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return kWanted;
}

void push_range(const std::string& label) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = sizeof(range);
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = label.c_str();
  nvtxDomainRangePushEx(domain(), &range);
}

void pop_range() { nvtxDomainRangePop(domain()); }

}  // namespace braze::runtime

// dlpack.h with DLPack 1's structure, which the header of Debian 12 (0.6) lacks.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>

#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  uint32_t major;
  uint32_t minor;
};

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace braze::frontend {

// 1.1 has the 8-bit floats. Later minor versions add only types and devices that Braze does not
// export.
inline constexpr DLPackVersion kDlVersion = {.major = 1, .minor = 1};
inline constexpr uint64_t kDlReadOnly = 1;

static_assert(offsetof(DLManagedTensorVersioned, flags) == 24 &&
                  offsetof(DLManagedTensorVersioned, dl_tensor) == 32 &&
                  sizeof(DLManagedTensorVersioned) == 80,
              "this is not the layout of DLPack 1");

}  // namespace braze::frontend

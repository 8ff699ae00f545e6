// Builds kernels with a device's driver, and passes them their arguments.
#pragma once

#include <vector>

#include "runtime/device/launch.h"
#include "runtime/opencl/buffers.h"
#include "runtime/opencl/hardware.h"

namespace braze::runtime::opencl {

class Program final : public LoadedKernel {
 public:
  // `binary` is what a build_job() has given for the kernel.
  static absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel, const std::string& binary,
                                           int ordinal);

  // For the thread that has the device's queue. It sets only the parameters that have changed.
  absl::StatusOr<cl_kernel> bind(const Launch& launch, absl::Span<const uint64_t> words,
                                 const BufferTable& buffers) const;

 private:
  // What one argument word becomes. See print_opencl().
  struct Word {
    enum class Kind : uint8_t { kTwoStarts, kScalar, kAddress };
    Kind kind;
    int bytes;  // of the scalar, or of the buffer's elements
    cl_uint parameter;
  };

  void list_words(const ir::Kernel& kernel);
  [[nodiscard]] absl::Status set(const Word& word, uint64_t value,
                                 const BufferTable& buffers) const;

  Owned<cl_program> program_;
  Owned<cl_kernel> kernel_;
  std::vector<Word> words_;
  cl_uint parameters_ = 0;  // of the words
  bool has_local_memory_ = false;

  mutable std::vector<uint64_t> bound_;  // empty if unknown
  mutable uint64_t removals_ = 0;        // of the buffer table, at that time
};

}  // namespace braze::runtime::opencl

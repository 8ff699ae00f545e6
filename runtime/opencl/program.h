// Builds kernels with a device's driver, and passes them their arguments.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/device/launch.h"
#include "runtime/opencl/buffers.h"
#include "runtime/opencl/hardware.h"

namespace braze::runtime::opencl {

class Program final : public LoadedKernel {
 public:
  // `binary` is what a build_job() has given for the kernel.
  static absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel, const std::string& binary,
                                           int ordinal);

  // For the thread that has the device's queue. Sets the parameters and calls `enqueue` with the
  // number of blocks: once, or several times for a batch that has more buffers than slots.
  using Enqueue = absl::FunctionRef<absl::Status(cl_kernel, int64_t blocks)>;
  [[nodiscard]] absl::Status launch(const Launch& launch, absl::Span<const uint64_t> words,
                                    const BufferTable& buffers, Enqueue enqueue) const;

 private:
  // What one argument word becomes. See print_opencl().
  struct Word {
    bool is_address;
    int bytes;          // of the scalar, or of the buffer's elements
    cl_uint parameter;  // the first, for an address
  };

  void list_words(const ir::Kernel& kernel);
  [[nodiscard]] absl::Status set(const Word& word, uint64_t value,
                                 const BufferTable& buffers) const;
  [[nodiscard]] absl::Status set_changed(absl::Span<const uint64_t> words,
                                         const BufferTable& buffers) const;
  // Sets as many parts from `first` on as the slots have room for, and gives their end.
  [[nodiscard]] absl::StatusOr<int> set_parts(const Launch& launch,
                                              absl::Span<const uint64_t> words, int first,
                                              const BufferTable& buffers) const;

  Owned<cl_program> program_;
  Owned<cl_kernel> kernel_;
  int batch_ = 0;
  int slots_ = 0;
  std::vector<Word> part_words_;  // in a batch
  std::vector<Word> words_;       // the others, which come last
  cl_uint parameters_ = 0;        // of all the words
  bool has_local_memory_ = false;

  mutable std::vector<uint64_t> bound_;  // for words_; empty if unknown
  mutable uint64_t removals_ = 0;        // of the buffer table, at that time
};

}  // namespace braze::runtime::opencl

// Bytes in and out of files, and tensors in and out of bytes. All throw at the current call.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "frontend/trace/trace.h"

namespace braze::frontend {

// A known number of bytes, read from first to last.
class Source {
 public:
  // Fills all the bytes that it is given, or returns why it cannot.
  using Read = std::function<absl::Status(void* into, int64_t bytes)>;

  Source(std::string name, int64_t size, Read read)
      : name_(std::move(name)), left_(size), read_(std::move(read)) {}
  static Source file(const std::filesystem::path& path);
  static Source memory(std::string name, absl::Span<const std::byte> bytes);

  [[nodiscard]] int64_t left() const { return left_; }
  // These check that enough is left before they allocate.
  std::string read_text(uint64_t bytes);
  uint64_t read_little_endian(int bytes);
  Tensor read_tensor(DType dtype, const Shape& shape, Device device, bool big_endian = false);

  // The bytes of a tensor of this type. Refuses a shape that is past the limits.
  [[nodiscard]] int64_t bytes_of(DType dtype, const Shape& shape) const;

  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const {
    fail(name_, ": ", pieces...);
  }

 private:
  void need(uint64_t bytes) const;
  void read(void* into, int64_t bytes);

  std::string name_;
  int64_t left_;
  Read read_;
};

using Sink = absl::FunctionRef<void(const void* data, int64_t bytes)>;

std::string little_endian(uint64_t value, int bytes);
// The elements as they lie in memory, a part at a time.
void write_elements(const Tensor& tensor, Sink sink);

// Calls `make` with the name of an empty file beside `path`, which then replaces `path`.
void replace_file(const std::filesystem::path& path,
                  absl::FunctionRef<void(const std::filesystem::path&)> make);
void write_file(const std::filesystem::path& path, absl::FunctionRef<void(Sink)> write);

}  // namespace braze::frontend

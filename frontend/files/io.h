// Bytes in and out of files, and tensors in and out of bytes. All throw at the current call.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "frontend/trace/trace.h"

namespace braze::frontend {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A known number of bytes, read from first to last.
class Source {
 public:
  // Fills all the bytes that it is given, or returns why it cannot. The offset is where the last
  // read ended, unless skip() was called.
  using Read = std::function<absl::Status(int64_t offset, void* into, int64_t bytes)>;

  Source(std::string name, int64_t size, Read read)
      : name_(std::move(name)), size_(size), read_(std::move(read)) {}
  static Source file(const std::filesystem::path& path);
  static Source memory(std::string name, absl::Span<const std::byte> bytes);

  // The first bytes of a file or of memory, which tell its format.
  [[nodiscard]] std::string_view start() const { return start_; }
  // Empty unless this is a file.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[nodiscard]] int64_t left() const { return size_ - offset_; }
  void skip(uint64_t bytes);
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
  void keep_start();

  std::string name_;
  std::filesystem::path path_;
  std::string start_;
  int64_t size_;
  int64_t offset_ = 0;
  Read read_;
};

using Sink = absl::FunctionRef<void(const void* data, int64_t bytes)>;

std::string little_endian(uint64_t value, int bytes);
// The elements as they lie in memory, a part at a time.
void write_elements(const Tensor& tensor, Sink sink);

// Replaces the file in one step, or leaves it as it was.
void write_file(const std::filesystem::path& path, absl::FunctionRef<void(Sink)> write);

}  // namespace braze::frontend

#include "frontend/files/io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "frontend/device/devices.h"
#include "frontend/device/transfer.h"
#include "frontend/files/draft.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/evaluate.h"

namespace braze::frontend {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

std::string last_error() { return std::generic_category().message(errno); }

// A file that is open for reading.
class File {
 public:
  // Opening a pipe would wait for a writer, without O_NONBLOCK.
  explicit File(const fs::path& path)
      : shown_(path.string()),
        descriptor_(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    expect(descriptor_ >= 0);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { ::close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void expect(bool succeeded) const {
    if (!succeeded) fail(shown_, ": ", last_error());
  }

 private:
  std::string shown_;
  int descriptor_;
};

// Repeats a read or a write until it has moved all the bytes.
absl::Status move_all(int64_t bytes, absl::FunctionRef<ssize_t(int64_t done)> move_some) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t moved = move_some(done);
    if (moved == 0) return absl::DataLossError("the file is cut short");
    if (moved < 0 && errno != EINTR) return absl::DataLossError(last_error());
    done += std::max<ssize_t>(moved, 0);
  }
  return absl::OkStatus();
}

void normalize(absl::Span<std::byte> bytes, DType dtype, bool big_endian) {
  const int width = ir::byte_size(to_ir(part_dtype(dtype)));
  if (dtype == DType::boolean) {
    for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
  } else if (big_endian) {
    for (auto* at = bytes.begin(); at != bytes.end(); at += width) std::reverse(at, at + width);
  }
}

}  // namespace

Source Source::file(const fs::path& path) {
  auto file = std::make_shared<File>(path);
  struct stat status{};
  file->expect(::fstat(file->descriptor(), &status) == 0);
  if (!S_ISREG(status.st_mode)) fail(path.string(), ": not a regular file");
  Source source(path.string(), status.st_size, [file](int64_t offset, void* into, int64_t bytes) {
    return move_all(bytes, [&](int64_t done) {
      return ::pread(file->descriptor(), static_cast<char*>(into) + done, bytes - done,
                     offset + done);
    });
  });
  source.path_ = path;
  source.keep_start();
  return source;
}

Source Source::memory(std::string name, absl::Span<const std::byte> bytes) {
  Source source(std::move(name), std::ssize(bytes),
                [bytes](int64_t offset, void* into, int64_t count) {
                  std::copy_n(bytes.begin() + offset, count, static_cast<std::byte*>(into));
                  return absl::OkStatus();
                });
  source.keep_start();
  return source;
}

void Source::keep_start() {
  constexpr int64_t kTellingBytes = 256;
  start_ = read_text(std::min(size_, kTellingBytes));
  offset_ = 0;
}

void Source::need(uint64_t bytes) const {
  if (bytes > static_cast<uint64_t>(left())) {
    refuse("the file is cut short: ", bytes, " more bytes are needed, and ", left(), " are left");
  }
}

void Source::skip(uint64_t bytes) {
  need(bytes);
  offset_ += static_cast<int64_t>(bytes);
}

void Source::read(void* into, int64_t bytes) {
  if (const absl::Status status = read_(offset_, into, bytes); !status.ok())
    refuse(status.message());
  offset_ += bytes;
}

std::string Source::read_text(uint64_t bytes) {
  need(bytes);
  std::string text(bytes, '\0');
  read(text.data(), static_cast<int64_t>(bytes));
  return text;
}

uint64_t Source::read_little_endian(int bytes) {
  uint64_t value = 0;
  std::memcpy(&value, read_text(bytes).data(), bytes);
  return value;
}

int64_t Source::bytes_of(DType dtype, const Shape& shape) const {
  if (const std::string fault = shape_fault(shape); !fault.empty()) refuse(fault);
  return ir::product(extents(shape)) * ir::byte_size(to_ir(dtype));
}

Tensor Source::read_tensor(DType dtype, const Shape& shape, Device device, bool big_endian) {
  const int64_t bytes = bytes_of(dtype, shape);
  need(bytes);
  const auto fill = [&](std::byte* host) {
    read(host, bytes);
    normalize(absl::MakeSpan(host, bytes), dtype, big_endian);
  };
  runtime::Buffer buffer;
  if (device == Device::cpu()) {
    buffer = allocate_for_program(device, bytes, [&] { return open(device).allocate(bytes); });
    fill(buffer.data());
  } else {
    runtime::Device& gpu = open(device);
    const auto host = std::make_unique_for_overwrite<std::byte[]>(bytes);
    fill(host.get());
    buffer = allocate_for_program(device, bytes, [&] { return gpu.upload(host.get(), bytes); });
  }
  return stored_tensor({std::move(buffer)}, dtype, shape, device);
}

std::string little_endian(uint64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(bytes)};
}

void write_elements(const Tensor& tensor, Sink sink) {
  constexpr int64_t kPartElements = int64_t{1} << 22;
  const int width = ir::byte_size(to_ir(tensor.dtype()));
  std::vector<std::byte> part(std::min(tensor.size(), kPartElements) * width);
  for (int64_t first = 0; first < tensor.size(); first += kPartElements) {
    const int64_t count = std::min(tensor.size() - first, kPartElements);
    download(tensor, first, count, part.data());
    sink(part.data(), count * width);
  }
}

void write_file(const fs::path& path, absl::FunctionRef<void(Sink)> write) {
  Draft draft(path);
  write([&](const void* data, int64_t bytes) {
    const absl::Status status = move_all(bytes, [&](int64_t done) {
      return ::write(draft.descriptor(), static_cast<const char*>(data) + done, bytes - done);
    });
    if (!status.ok()) fail(path.string(), ": ", status.message());
  });
  draft.commit();
}

}  // namespace braze::frontend

#include "frontend/files/zip_output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace braze::frontend {

zip_t* ZipOutput::open() {
  const auto call = [](void* self, void* data, zip_uint64_t bytes, zip_source_cmd_t command) {
    return static_cast<ZipOutput*>(self)->answer(command, data, bytes);
  };
  zip_source_t* source = zip_source_function_create(call, this, nullptr);
  zip_t* archive = zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) zip_source_free(source);
  return archive;
}

int64_t ZipOutput::answer(zip_source_cmd_t command, void* data, uint64_t bytes) {
  switch (static_cast<int>(command)) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE:
      return write_all(static_cast<const char*>(data), static_cast<int64_t>(bytes));
    case ZIP_SOURCE_SEEK_WRITE: {
      const auto& seek = *static_cast<const zip_source_args_seek_t*>(data);
      return checked(::lseek(descriptor_, seek.offset, seek.whence)) < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_TELL_WRITE:
      return checked(::lseek(descriptor_, 0, SEEK_CUR));
    case ZIP_SOURCE_ERROR: {
      const zip_error_t error = {.zip_err = ZIP_ER_WRITE, .sys_err = error_number_};
      return zip_error_to_data(&error, data, bytes);
    }
    default:  // there is nothing to read, and the caller commits or drops the draft
      return 0;
  }
}

int64_t ZipOutput::write_all(const char* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written = ::write(descriptor_, data + done, bytes - done);
    if (written < 0 && errno != EINTR) return checked(written);
    done += std::max<ssize_t>(written, 0);
  }
  return bytes;
}

int64_t ZipOutput::checked(int64_t result) {
  if (result >= 0) return result;
  if (error_number_ == 0) error_number_ = errno;
  return -1;
}

}  // namespace braze::frontend

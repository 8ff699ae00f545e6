// Lets libzip write a new archive straight into a file.
#pragma once

#include <zip.h>

#include <cstdint>

namespace braze::frontend {

// Given a file's name, libzip would write a draft of its own and have OpenSSL name it. That crashes
// once OpenSSL has shut down, as it has when the destructor of a global saves a checkpoint.
class ZipOutput {
 public:
  explicit ZipOutput(int descriptor) : descriptor_(descriptor) {}

  // An archive without entries, which must not outlive this. Null if there is no memory for it.
  zip_t* open();

 private:
  int64_t answer(zip_source_cmd_t command, void* data, uint64_t bytes);
  int64_t write_all(const char* data, int64_t bytes);
  int64_t checked(int64_t result);

  int descriptor_;
  int error_number_ = 0;
};

}  // namespace braze::frontend

// Lets libzip write a new archive straight into a file.
#pragma once

#include <zip.h>

#include <filesystem>
#include <fstream>

namespace braze::frontend {

// Given a file's name, libzip would write a draft of its own and have OpenSSL name it. That crashes
// once OpenSSL has shut down, as it has when the destructor of a global saves a checkpoint.
class ZipOutput {
 public:
  explicit ZipOutput(const std::filesystem::path& file) : file_(file, std::ios::binary) {}

  // An archive without entries, which must not outlive this. Null if there is no memory for it.
  zip_t* open();

 private:
  int64_t answer(zip_source_cmd_t command, void* data, uint64_t bytes);
  int64_t checked(int64_t result);

  std::ofstream file_;
  int error_number_ = 0;
};

}  // namespace braze::frontend

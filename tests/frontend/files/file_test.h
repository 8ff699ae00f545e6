// Files that are made byte by byte, and a folder for them.
#pragma once

#include <fstream>

#include "frontend/files/io.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace braze::test {

using frontend::little_endian;

inline std::string npy(const std::string& header, const std::string& data, int version = 1) {
  return "\x93NUMPY" + little_endian(version, 2) +
         little_endian(header.size(), version == 1 ? 2 : 4) + header + data;
}

inline std::string header(const std::string& descr, const std::string& shape,
                          bool fortran = false) {
  return "{'descr': " + descr + ", 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

inline std::string safetensors(const std::string& json, const std::string& data) {
  return little_endian(json.size(), 8) + json + data;
}

struct ZipEntry {
  std::string name;
  std::string data;
  uint64_t claimed_size = data.size();
};

// An archive of deflated entries, with their sizes in zip64 fields. Deflate's "stored" block needs
// no compressor.
inline std::string zip_of(const std::vector<ZipEntry>& entries) {
  const auto number = little_endian;
  std::string body;
  std::string directory;
  for (const auto& [name, data, claimed_size] : entries) {
    uint32_t crc = ~0U;
    for (const unsigned char byte : data) {
      crc ^= byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 * 0xedb88320);
    }
    const std::string packed = "\1" + number(data.size(), 2) + number(~data.size(), 2) + data;
    const std::string extra =
        number(1, 2) + number(16, 2) + number(claimed_size, 8) + number(packed.size(), 8);
    const std::string fields = number(45, 4) + number(8, 6) + number(~crc, 4) + number(~0ULL, 8) +
                               number(name.size(), 2) + number(extra.size(), 2);
    absl::StrAppend(&directory, "PK\1\2", number(45, 2), fields, std::string(10, '\0'),
                    number(body.size(), 4), name, extra);
    absl::StrAppend(&body, "PK\3\4", fields, name, extra, packed);
  }
  return body + directory + "PK\5\6" + number(0, 4) + number(entries.size(), 2) +
         number(entries.size(), 2) + number(directory.size(), 4) + number(body.size(), 6);
}

inline std::string zip64(const std::string& name, const std::string& data, uint64_t claimed_size) {
  return zip_of({{name, data, claimed_size}});
}

class FileTest : public DeviceTest {
 protected:
  [[nodiscard]] std::filesystem::path path(const std::string& name) const {
    return std::filesystem::path(folder_.path()) / name;
  }
  [[nodiscard]] std::filesystem::path file(const std::string& bytes,
                                           const std::string& name = "data") const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }
  [[nodiscard]] Tensor loaded(const std::string& bytes, Location here = Location::current()) const {
    return load(file(bytes), device(), here);
  }
  [[nodiscard]] NamedTensors all_loaded(const std::string& bytes,
                                        Location here = Location::current()) const {
    return load_all(file(bytes), device(), here);
  }
  [[nodiscard]] int64_t file_count() const { return std::ssize(folder_.files()); }

 private:
  ScratchFolder folder_;
};

}  // namespace braze::test

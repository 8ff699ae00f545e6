// Compiled kernels, kept between processes. Nothing here can fail: whatever goes wrong is a miss.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "support/digest.h"

namespace braze::runtime {

class DiskCache {
 public:
  // Each of these subfolders has an equal share of the capacity, so that a write looks at few
  // files.
  static constexpr int kShards = 256;

  // An empty folder name keeps nothing.
  DiskCache(std::string folder, int64_t capacity_bytes)
      : folder_(std::move(folder)), shard_bytes_(capacity_bytes / kShards) {}

  // In BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else $HOME/.cache/braze.
  static const DiskCache& of_process();

  [[nodiscard]] std::optional<std::string> read(const support::Digest& key) const;
  // Other processes see the whole entry or none of it. The entries used longest ago make room.
  void write(const support::Digest& key, std::string_view contents) const;
  // The path of a plain file with this CUDA source, for tools that show it.
  [[nodiscard]] std::optional<std::string> keep_source(std::string_view source) const;

  struct Usage {
    int64_t files = 0;
    int64_t bytes = 0;
  };
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] int64_t capacity_bytes() const { return shard_bytes_ * kShards; }
  // These count and remove only the files that a DiskCache writes.
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] std::error_code clear() const;  // why some file had to stay

 private:
  bool store(const std::string& path, std::string_view bytes) const;

  std::string folder_;
  int64_t shard_bytes_;
};

}  // namespace braze::runtime

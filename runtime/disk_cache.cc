#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace braze::runtime {
namespace {

namespace fs = std::filesystem;

// Room for some tens of thousands of kernels.
constexpr int64_t kCapacityBytes = int64_t{512} << 20;
// Far above any kernel, and keeps a damaged entry from being read into memory.
constexpr uintmax_t kMaxEntryBytes = uintmax_t{256} << 20;
constexpr size_t kDigits = 32;
constexpr std::string_view kSuffix = ".kernel";

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path folder_from_environment() {
  if (const auto folder = variable("BRAZE_CACHE_DIR"); !folder.empty()) {
    std::error_code ignored;
    return fs::absolute(folder, ignored);  // the program may change directory later
  }
  if (const auto base = variable("XDG_CACHE_HOME"); base.starts_with('/')) {
    return fs::path(base) / "braze";
  }
  if (const auto home = variable("HOME"); home.starts_with('/')) {
    return fs::path(home) / ".cache/braze";
  }
  return {};
}

fs::path entry_path(const std::string& folder, const Digest& key) {
  const std::string name = key.hex();
  return fs::path(folder) / name.substr(0, 2) / (name + std::string(kSuffix));
}

// An entry starts with this. It covers the key, so an entry under another's name is damaged too.
std::string checksum(const Digest& key, std::string_view contents) {
  return Digest::of(key.hex() + Digest::of(contents).hex()).hex();
}

// An entry, or a temporary file that a killed writer left. The folder may hold the user's files
// too.
bool is_ours(std::string_view name) {
  return name.size() > kDigits && name.substr(kDigits).starts_with(kSuffix) &&
         std::ranges::all_of(name.substr(0, kDigits), absl::ascii_isxdigit);
}

void shrink(const fs::path& shard, int64_t room) {
  struct File {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(shard, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!is_ours(entry->path().filename().native())) continue;
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(entry->file_size(gone));
    if (!gone) files.push_back({entry->last_write_time(gone), bytes, entry->path()});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  for (const File& file : files) {
    room -= file.bytes;
    if (room < 0) fs::remove(file.path, error);
  }
}

// Writing past `ulimit -f` kills the process.
bool may_write(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

const DiskCache& DiskCache::of_process() {
  static const auto* const cache = new DiskCache(folder_from_environment(), kCapacityBytes);
  return *cache;
}

std::optional<std::string> DiskCache::read(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = entry_path(folder_, key);
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  if (error || bytes < kDigits || bytes > kMaxEntryBytes) return std::nullopt;

  std::string entry(bytes, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), std::ssize(entry));
  std::string contents = entry.substr(kDigits);
  if (!entry.starts_with(checksum(key, contents))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return contents;
}

void DiskCache::write(const Digest& key, std::string_view contents) const {
  const std::string entry = checksum(key, contents).append(contents);
  if (folder_.empty() || std::ssize(entry) > shard_bytes_ || !may_write(entry.size())) return;
  const fs::path path = entry_path(folder_, key);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  shrink(path.parent_path(), shard_bytes_ - std::ssize(entry));

  std::string temporary = path.native() + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool written = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !written || rename(temporary.c_str(), path.c_str()) != 0) {
    fs::remove(temporary, error);
  }
}

}  // namespace braze::runtime

#include <zip.h>

#include <memory>

#include "absl/strings/escaping.h"
#include "frontend/files/npy.h"
#include "frontend/files/zip_output.h"

namespace braze::frontend {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = 65535 - kSuffix.size();
// Deflate cannot shrink anything further, so a larger size is a lie.
constexpr uint64_t kMaxExpansion = 1032;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const fs::path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive != nullptr) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason =
      code == ZIP_ER_NOZIP ? "the archive is cut short or damaged" : zip_error_strerror(&error);
  zip_error_fini(&error);
  fail(path.string(), ": ", reason);
}

Tensor read_entry(zip_t* archive, const zip_stat_t& entry, const std::string& name, Device device) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (file == nullptr) fail(name, ": ", zip_strerror(archive));
  Source source(name, static_cast<int64_t>(entry.size), [&file](void* into, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
      const int64_t count = zip_fread(file.get(), static_cast<char*>(into) + done, bytes - done);
      if (count <= 0) {
        return absl::DataLossError(count < 0 ? zip_file_strerror(file.get())
                                             : "the entry is cut short");
      }
      done += count;
    }
    return absl::OkStatus();
  });
  Tensor tensor = read_npy(source, device);
  // The checksum is compared when a read meets the end.
  char extra = 0;
  const int64_t count = zip_fread(file.get(), &extra, 1);
  if (count != 0)
    source.refuse(count < 0 ? zip_file_strerror(file.get()) : "there are bytes after the array");
  return tensor;
}

}  // namespace

NamedTensors read_npz(const fs::path& path, Device device) {
  uint64_t unclaimed = Source::file(path).left();
  const Archive archive = open_archive(path);
  NamedTensors tensors;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0)
      fail(path.string(), ": ", zip_strerror(archive.get()));
    std::string key = entry.name;
    // Folders, and what macOS adds when it packs one.
    if (key.ends_with('/') || key.starts_with("__MACOSX/")) continue;
    const std::string name = absl::StrCat(path.string(), ": ", absl::Utf8SafeCHexEscape(key));
    if (entry.comp_size > unclaimed || entry.size / kMaxExpansion > entry.comp_size ||
        (entry.comp_method == ZIP_CM_STORE && entry.size != entry.comp_size)) {
      fail(name, ": the entry's size, ", entry.size, " bytes, is more than the archive can hold");
    }
    unclaimed -= entry.comp_size;
    if (key.ends_with(kSuffix)) key.resize(key.size() - kSuffix.size());
    tensors[key] = read_entry(archive.get(), entry, name, device);
  }
  return tensors;
}

void write_npz(const fs::path& path, const NamedTensors& tensors) {
  if (tensors.empty()) {
    // libzip writes no archive without entries. This is the end of an empty directory.
    constexpr size_t kEmptyArchiveBytes = 22;
    std::string archive = "PK\5\6";
    archive.resize(kEmptyArchiveBytes);
    return write_file(path, [&](Sink sink) { sink(archive.data(), std::ssize(archive)); });
  }
  replace_file(path, [&](const fs::path& draft) {
    std::vector<std::string> contents;  // libzip reads them when the archive is closed
    contents.reserve(tensors.size());
    ZipOutput output(draft);
    Archive archive(output.open(), zip_discard);
    if (archive == nullptr) fail(path.string(), ": out of memory");
    const auto expect = [&](bool succeeded) {
      if (!succeeded) fail(path.string(), ": ", zip_strerror(archive.get()));
    };
    for (const auto& [name, tensor] : tensors) {
      if (name.size() > kMaxNameBytes || name.find('\0') != std::string::npos) {
        fail(path.string(), ": a name has a NUL in it, or is above the limit of ", kMaxNameBytes,
             " bytes");
      }
      std::string& bytes = contents.emplace_back();
      write_npy(tensor, [&bytes](const void* data, int64_t count) {
        bytes.append(static_cast<const char*>(data), count);
      });
      zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
      expect(source != nullptr);
      const int64_t index = zip_file_add(archive.get(), (name + std::string(kSuffix)).c_str(),
                                         source, ZIP_FL_ENC_GUESS);
      if (index < 0) zip_source_free(source);
      expect(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    }
    expect(zip_close(archive.get()) == 0);
    std::ignore = archive.release();  // closing has freed it
  });
}

}  // namespace braze::frontend

#include <zip.h>

#include <map>
#include <memory>

#include "absl/strings/escaping.h"
#include "frontend/files/draft.h"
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
  Source source(name, static_cast<int64_t>(entry.size),
                [&file](int64_t /*offset*/, void* into, int64_t bytes) {
                  for (int64_t done = 0; done < bytes;) {
                    const int64_t count =
                        zip_fread(file.get(), static_cast<char*>(into) + done, bytes - done);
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

// By their whole names. Of two entries with one name the later counts, as in Python's zipfile.
using ZipEntries = std::map<std::string, zip_stat_t>;

ZipEntries entries_of(zip_t* archive, const Source& source) {
  ZipEntries entries;
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive, index, 0, &entry) != 0) source.refuse(zip_strerror(archive));
    const std::string name = entry.name;
    // Folders, and what macOS adds when it packs one.
    if (!name.ends_with('/') && !name.starts_with("__MACOSX/")) entries[name] = entry;
  }
  return entries;
}

// By their names without ".npy". As in NumPy, the entry "a" hides the entry "a.npy".
ZipEntries arrays_among(const ZipEntries& entries) {
  ZipEntries arrays;
  for (const auto& [name, entry] : entries) {
    if (name.ends_with(kSuffix)) {
      arrays.try_emplace(name.substr(0, name.size() - kSuffix.size()), entry);
    } else {
      arrays[name] = entry;
    }
  }
  return arrays;
}

}  // namespace

bool is_pytorch_archive(const fs::path& path) {
  const Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (archive == nullptr) return false;
  bool has_pickle = false;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* text = zip_get_name(archive.get(), index, 0);
    const std::string_view name = text == nullptr ? "" : text;
    if (name.ends_with(kSuffix)) return false;
    has_pickle |= name.ends_with("/data.pkl");
  }
  return has_pickle;
}

Names names_in_npz(const Source& source) {
  const Archive archive = open_archive(source.path());
  return names_of(arrays_among(entries_of(archive.get(), source)));
}

NamedTensors read_npz(const Source& source, Device device, const Selection& wanted) {
  const Archive archive = open_archive(source.path());
  const ZipEntries entries = entries_of(archive.get(), source);
  ZipEntries arrays = arrays_among(entries);
  // NumPy also takes an entry's whole name.
  for (const auto& [name, entry] : entries) {
    if (wanted && wanted->contains(name)) arrays.try_emplace(name, entry);
  }
  check_selection(wanted, names_of(arrays), source);

  uint64_t unclaimed = source.left();
  std::map<uint64_t, Tensor> by_index;  // "a" and "a.npy" may ask for one entry
  NamedTensors tensors;
  for (const auto& [key, entry] : arrays) {
    if (wanted && !wanted->contains(key)) continue;
    if (const auto found = by_index.find(entry.index); found != by_index.end()) {
      tensors[key] = found->second;
      continue;
    }
    const std::string name =
        absl::StrCat(source.path().string(), ": ", absl::Utf8SafeCHexEscape(entry.name));
    if (entry.comp_size > unclaimed || entry.size / kMaxExpansion > entry.comp_size ||
        (entry.comp_method == ZIP_CM_STORE && entry.size != entry.comp_size)) {
      fail(name, ": the entry's size, ", entry.size, " bytes, is more than the archive can hold");
    }
    unclaimed -= entry.comp_size;
    tensors[key] = by_index[entry.index] = read_entry(archive.get(), entry, name, device);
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
  Draft draft(path);
  std::vector<std::string> contents;  // libzip reads them when the archive is closed
  contents.reserve(tensors.size());
  ZipOutput output(draft.descriptor());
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
    const int64_t index = zip_file_add(archive.get(), (name + std::string(kSuffix)).c_str(), source,
                                       ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    expect(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  expect(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // closing has freed it
  draft.commit();
}

}  // namespace braze::frontend

// Each save writes a new generation, shards-N/rank-R.safetensors. Once every rank has finished, the
// first replaces the manifest in one step, and only then removes the older generations.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "braze/files.h"
#include "braze/manipulation.h"
#include "frontend/distributed/groups.h"
#include "frontend/distributed/manifest.h"
#include "frontend/files/io.h"
#include "frontend/files/selection.h"
#include "frontend/ops/subscript.h"
#include "runtime/distributed/job.h"

namespace braze::distributed {
namespace {

using namespace frontend;
namespace fs = std::filesystem;

constexpr const char* kGenerationPrefix = "shards-";

fs::path generation_folder(const fs::path& folder, int64_t generation) {
  return folder / absl::StrCat(kGenerationPrefix, generation);
}

fs::path rank_file(const fs::path& folder, int64_t generation, int rank) {
  return generation_folder(folder, generation) / absl::StrCat("rank-", rank, ".safetensors");
}

// Gives what `work` has returned on each rank. If it throws on any, this throws on all.
std::vector<std::string> on_every_rank(const Group& group, absl::FunctionRef<std::string()> work) {
  constexpr char kResult = '=';
  constexpr char kFailure = '!';
  std::string own;
  try {
    own = kResult + work();
  } catch (const std::runtime_error& error) {
    own = kFailure +
          std::string(absl::StripPrefix(error.what(), error_text(line_of(Call::site()), "")));
  }
  std::vector<std::string> notes = share_notes(number_of(group), Call::name(), std::move(own));
  std::vector<std::string> failures;
  for (std::string& note : notes) {
    failures.push_back(note[0] == kFailure ? note.substr(1) : "");
    note.erase(0, 1);
  }
  if (!std::ranges::all_of(failures, &std::string::empty)) fail(runtime::by_ranks(failures));
  return notes;
}

std::string on_first_rank(const Group& group, absl::FunctionRef<std::string()> work) {
  return on_every_rank(group, [&] { return group.rank() == 0 ? work() : ""; })[0];
}

// A line for each tensor: its type, with a star for the axis of a part. Then a tab, and the length.
std::string list_parts(const Checkpoint& parts) {
  std::string text;
  for (const auto& [name, part] : parts) {
    const int axis = part.axis ? normalize_axis(*part.axis, part.tensor) : -1;
    absl::StrAppend(&text, in_quotes(name), " ", describe(part.tensor.dtype()), "[");
    for (int i = 0; i < part.tensor.ndim(); ++i)
      absl::StrAppend(&text, i > 0 ? "," : "",
                      i == axis ? "*" : absl::StrCat(part.tensor.shape()[i]));
    absl::StrAppend(&text, "]\t", axis < 0 ? 0 : part.tensor.shape()[axis], "\n");
  }
  return text;
}

Manifest agree_on_parts(const Checkpoint& parts, const Group& group) {
  std::vector<std::vector<std::string>> lists;
  for (const std::string& list : on_every_rank(group, [&] { return list_parts(parts); }))
    lists.push_back(absl::StrSplit(list, '\n'));
  Manifest manifest{.ranks = group.size()};
  auto part = parts.begin();
  for (size_t line = 0;; ++line, ++part) {
    std::vector<std::string> types;
    ir::Dims lengths;
    for (const std::vector<std::string>& list : lists) {
      const size_t tab = list[line].rfind('\t');
      types.push_back(list[line].empty() ? "nothing more" : list[line].substr(0, tab));
      lengths.push_back(list[line].empty() ? 0 : std::stoll(list[line].substr(tab + 1)));
    }
    if (std::ranges::count(types, types[0]) < group.size())
      fail("the ranks disagree about what they save: ", runtime::by_ranks(types));
    if (part == parts.end()) return manifest;
    const auto& [tensor, axis] = part->second;
    manifest.tensors[part->first] =
        axis ? ir::Division{normalize_axis(*axis, tensor), lengths} : ir::Division();
  }
}

std::vector<int64_t> generations_in(const fs::path& folder) {
  std::vector<int64_t> generations;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    absl::string_view number = name;
    if (uint32_t found = 0;
        absl::ConsumePrefix(&number, kGenerationPrefix) && absl::SimpleAtoi(number, &found))
      generations.push_back(found);
  }
  return generations;
}

// A file that someone else has put there stays, and so does its folder.
void remove_generation(const fs::path& folder, int64_t generation) {
  std::error_code ignored;
  const fs::path shards = generation_folder(folder, generation);
  if (fs::is_symlink(shards, ignored)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(shards, ignored)) {
    const std::string name = entry.path().filename();
    if ((name.starts_with("rank-") && name.ends_with(".safetensors")) ||
        name.starts_with(".braze-"))
      fs::remove(entry.path(), ignored);
  }
  fs::remove(shards, ignored);
}

// So that its names outlast a loss of power. Some file systems have no need, and refuse.
void flush_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

int64_t start_generation(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(folder.string(), ": ", error.message());
  // A file of that name may be another program's.
  if (const fs::path file = folder / Manifest::kFileName; fs::exists(file))
    Manifest::parse(Manifest::read(file), file);
  int64_t generation = 1;
  for (const int64_t earlier : generations_in(folder))
    generation = std::max(generation, earlier + 1);
  fs::create_directory(generation_folder(folder, generation), error);
  if (error) fail(folder.string(), ": ", error.message());
  return generation;
}

void write_shard(const fs::path& file, const Checkpoint& parts, int rank) {
  if (!fs::exists(file.parent_path()))
    fail(file.parent_path().string(), " is missing here; all ranks have to see the same folder");
  NamedTensors own;
  for (const auto& [name, part] : parts) {
    if (part.axis || rank == 0) own[name] = part.tensor;
  }
  save_all(file, own);
}

void publish(const fs::path& folder, const Manifest& manifest) {
  flush_folder(generation_folder(folder, manifest.generation));
  const std::string text = manifest.text();
  write_file(folder / Manifest::kFileName, [&](Sink sink) { sink(text.data(), std::ssize(text)); });
  flush_folder(folder);
  for (const int64_t generation : generations_in(folder)) {
    if (generation != manifest.generation) remove_generation(folder, generation);
  }
}

Tensor read_part(const fs::path& folder, const Manifest& manifest, const std::string& name,
                 const Group& group) {
  const auto read = [&](int rank, Device device) {
    return load_some(rank_file(folder, manifest.generation, rank), {name}, device).at(name);
  };
  const ir::Division& saved = manifest.tensors.at(name);
  if (!saved.exists()) return read(0, group.device());
  const auto axis = static_cast<int>(saved.axis);
  const ir::Division wanted = ir::Division::of(axis, saved.total(), group.size());
  const int64_t begin = wanted.start(group.rank());
  const int64_t end = wanted.start(group.rank() + 1);
  Tensors pieces;
  int64_t start = 0;
  for (int rank = 0; rank < manifest.ranks; start += saved.lengths[rank++]) {
    const int64_t length = saved.lengths[rank];
    const int64_t first = std::clamp<int64_t>(begin - start, 0, length);
    const int64_t last = std::clamp<int64_t>(end - start, 0, length);
    // An empty part takes its type from the last piece.
    if (first == last && !(pieces.empty() && rank + 1 == manifest.ranks)) continue;
    const Tensor piece = read(rank, Device::cpu());
    if (axis >= piece.ndim() || piece.shape()[axis] != length ||
        (!pieces.empty() && piece.dtype() != pieces[0].dtype())) {
      fail(rank_file(folder, manifest.generation, rank).string(), ": ", in_quotes(name), " is ",
           describe(piece), ", which does not fit the checkpoint");
    }
    pieces.push_back(last - first == length ? piece
                                            : along_axis(piece, axis, slice(first, last)).eval());
  }
  return (pieces.size() == 1 ? pieces[0] : concat(pieces, axis)).eval().to(group.device());
}

}  // namespace

void save_checkpoint(const fs::path& folder, const Checkpoint& parts, const Group& group,
                     Location location) {
  const Call call("save_checkpoint", location);
  Manifest manifest = agree_on_parts(parts, group);
  manifest.generation =
      std::stoll(on_first_rank(group, [&] { return absl::StrCat(start_generation(folder)); }));
  try {
    on_every_rank(group, [&] {
      write_shard(rank_file(folder, manifest.generation, group.rank()), parts, group.rank());
      return "";
    });
  } catch (const Error&) {
    if (group.rank() == 0) remove_generation(folder, manifest.generation);
    throw;
  }
  on_first_rank(group, [&] {
    publish(folder, manifest);
    return "";
  });
}

Checkpoint load_checkpoint(const fs::path& folder, const Group& group, Location location) {
  const Call call("load_checkpoint", location);
  const fs::path file = folder / Manifest::kFileName;
  const std::string text = on_first_rank(group, [&] {
    if (!fs::exists(file))
      fail(folder.string(), " holds no checkpoint: it has no ", Manifest::kFileName);
    return Manifest::read(file);
  });
  const Manifest manifest = Manifest::parse(text, file);
  Checkpoint parts;
  on_every_rank(group, [&] {
    for (const auto& [name, division] : manifest.tensors) {
      parts.try_emplace(name, read_part(folder, manifest, name, group),
                        division.exists() ? std::optional<int>(division.axis) : std::nullopt);
    }
    return "";
  });
  return parts;
}

bool has_checkpoint(const fs::path& folder, const Group& group, Location location) {
  const Call call("has_checkpoint", location);
  return !on_first_rank(group, [&] {
            return fs::exists(folder / Manifest::kFileName) ? "yes" : "";
          }).empty();
}

}  // namespace braze::distributed

#include "frontend/files/shard_index.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "frontend/files/formats.h"
#include "frontend/files/safetensors.h"

namespace braze::frontend {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxIndexBytes = 100'000'000;

// By the name of a tensor: its shard, from the index's folder.
using WeightMap = std::map<std::string, fs::path>;

// An index may come from someone else, so it cannot have just any file read.
fs::path shard_name(const std::string& text, const Source& index) {
  const fs::path name = text;
  if (text.find('\0') != std::string::npos || name.is_absolute() || !name.has_filename() ||
      std::ranges::count(name, fs::path("..")) > 0) {
    index.refuse("the shard ", in_quotes(text),
                 " is not a file in the index's folder; a shard's path is relative, and has no "
                 "\"..\"");
  }
  return name.lexically_normal();
}

WeightMap read_weight_map(Source& index) {
  if (index.left() > kMaxIndexBytes) index.refuse("the index is above the limit of 100 MB");
  const std::string text = index.read_text(index.left());
  check_nesting(text, "the index", index);
  nlohmann::json json;
  try {
    json = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string reason = error.what();  // after a code in brackets
    constexpr size_t kShown = 300;
    index.refuse("the index is not valid JSON: ", reason.substr(reason.find(' ') + 1, kShown));
  }
  const auto listed = json.find("weight_map");
  if (listed == json.end() || !listed->is_object()) {
    index.refuse(
        "this JSON has no \"weight_map\" object, so it is not a model.safetensors.index.json");
  }
  WeightMap shards;
  for (const auto& [name, shard] : listed->items()) {
    if (!shard.is_string()) index.refuse("the shard of ", in_quotes(name), " is not a file's name");
    shards[name] = shard_name(shard.get<std::string>(), index);
  }
  return shards;
}

// The index and its shards may each be a link: the Hugging Face cache has them in ../../blobs. So
// the folder is the one that the caller named, and only links to folders are refused.
Source open_shard(const fs::path& name, const Source& index) {
  std::error_code error;
  fs::path folder = index.path().parent_path();
  for (const fs::path& part : name.parent_path()) {
    folder /= part;
    if (fs::is_symlink(folder, error)) {
      index.refuse("the shard ", in_quotes(name), " is not a file in the index's folder; ",
                   in_quotes(part), " is a link to another folder");
    }
  }
  const fs::path path = folder / name.filename();
  if (fs::status(path, error).type() == fs::file_type::not_found) {
    index.refuse("the shard ", in_quotes(name),
                 fs::is_symlink(path, error) ? " is a link to a missing file" : " is missing",
                 "; download it into the index's folder");
  }
  Source shard = Source::file(path);
  if (const Format format = identify(shard);
      format != Format::kSafetensors && format != Format::kUnknown) {
    index.refuse("the shard ", in_quotes(name), " is not a .safetensors file");
  }
  return shard;
}

}  // namespace

Names names_in_index(Source& index) { return names_of(read_weight_map(index)); }

NamedTensors read_shards(Source& index, Device device, const Selection& wanted) {
  const WeightMap shards = read_weight_map(index);
  check_selection(wanted, names_of(shards), index);
  std::map<fs::path, Names> by_shard;
  for (const auto& [name, shard] : shards) {
    if (!wanted || wanted->contains(name)) by_shard[shard].insert(name);
  }
  // Reading takes minutes, so an incomplete download is found first.
  for (const auto& [shard, names] : by_shard) {
    Source source = open_shard(shard, index);
    const Names held = names_in_safetensors(source);
    for (const std::string& name : names) {
      if (held.contains(name)) continue;
      index.refuse("the index puts ", in_quotes(name), " in the shard ", in_quotes(shard),
                   ", which has no such tensor");
    }
  }
  NamedTensors tensors;
  for (const auto& [shard, names] : by_shard) {
    Source source = open_shard(shard, index);
    tensors.merge(read_safetensors(source, device, names).tensors);
  }
  return tensors;
}

}  // namespace braze::frontend

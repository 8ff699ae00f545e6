#include "frontend/distributed/manifest.h"

#include <nlohmann/json.hpp>

#include "frontend/files/formats.h"
#include "frontend/files/safetensors.h"

namespace braze::frontend {
namespace {

constexpr const char* kCheckpointFormat = "braze.checkpoint";
constexpr int kCheckpointVersion = 1;
constexpr int64_t kMaxManifestBytes = 100'000'000;

bool is_possible(const ir::Division& division, int ranks) {
  return division.axis >= 0 && division.axis < ir::kMaxRank &&
         std::ssize(division.lengths) == ranks &&
         std::ranges::all_of(
             division.lengths,
             [ranks](int64_t length) {
               return length >= 0 && length <= std::min(ir::kMaxElements, INT64_MAX / ranks);
             });
}

}  // namespace

std::string Manifest::text() const {
  nlohmann::json json = {{"format", kCheckpointFormat},
                         {"version", kCheckpointVersion},
                         {"generation", generation},
                         {"ranks", ranks},
                         {"tensors", nlohmann::json::object()}};
  for (const auto& [name, division] : tensors) {
    nlohmann::json& entry = json["tensors"][name];
    if (!division.exists()) continue;
    entry = {{"axis", division.axis},
             {"lengths", std::vector(division.lengths.begin(), division.lengths.end())}};
  }
  return json.dump() + "\n";
}

std::string Manifest::read(const std::filesystem::path& file) {
  Source source = Source::file(file);
  identify(source);
  if (source.left() > kMaxManifestBytes) source.refuse("it is above the limit of 100 MB");
  std::string text = source.read_text(source.left());
  check_nesting(text, "it", source);
  return text;
}

Manifest Manifest::parse(const std::string& text, const std::filesystem::path& file) try {
  const nlohmann::json json = nlohmann::json::parse(text);
  if (!json.contains("format") || json.at("format") != kCheckpointFormat)
    fail(file.string(), ": save_checkpoint has not written this file");
  if (json.at("version") != kCheckpointVersion) {
    fail(file.string(), ": the checkpoint has format version ", json.at("version").get<int64_t>(),
         ", and this Braze reads version ", kCheckpointVersion);
  }
  Manifest manifest{json.at("generation").get<int64_t>(), json.at("ranks").get<int>()};
  if (manifest.ranks < 1) fail(file.string(), ": the number of ranks is invalid");
  for (const auto& [name, entry] : json.at("tensors").items()) {
    ir::Division& division = manifest.tensors[name];
    if (entry.is_null()) continue;
    const auto lengths = entry.at("lengths").get<std::vector<int64_t>>();
    division = {entry.at("axis").get<int64_t>(), {lengths.begin(), lengths.end()}};
    if (!is_possible(division, manifest.ranks))
      fail(file.string(), ": the axis or the lengths of ", in_quotes(name), " are invalid");
  }
  return manifest;
} catch (const nlohmann::json::exception&) {
  fail(file.string(), ": it is damaged, or save_checkpoint has not written it");
}

}  // namespace braze::frontend

#include "frontend/program/program_file.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "braze/distributed.h"
#include "frontend/distributed/collectives.h"
#include "frontend/files/formats.h"
#include "frontend/files/safetensors.h"
#include "frontend/program/saved_graph.h"
#include "ir/attributes.h"
#include "support/intern.h"
#include "support/utf8.h"

namespace braze::frontend {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "braze.program";

std::string constant_name(size_t number) { return absl::StrCat("constant.", number); }

std::string checksum_of(const Safetensors& file) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  const auto add = [&](const void* data, int64_t bytes) {
    XXH3_128bits_update(&state, data, bytes);
  };
  const auto add_text = [&](const std::string& text) { add(text.c_str(), std::ssize(text) + 1); };
  for (const auto& [key, value] : file.metadata) {
    if (key == "checksum") continue;
    add_text(key);
    add_text(value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    add_text(name);
    add_text(describe(tensor));
    write_elements(tensor, add);
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

// {"texts": [...], "nodes": [[file, line, function], ...], "functions": [[[file, ...], ...], ...]},
// where names are positions in "texts". A node that has a scope lists it fourth.
std::string lines_text(const Recording& recording, const FunctionLines& functions) {
  std::map<std::string_view, size_t> positions;
  Json lines = {{"texts", Json::array()}, {"functions", Json::array()}};
  const auto position_of = [&](std::string_view text) {
    const auto [entry, is_new] = positions.try_emplace(text, positions.size());
    if (is_new) lines["texts"].push_back(std::string(text));
    return entry->second;
  };
  const auto list_of = [&](const std::vector<ir::SourceLine>& nodes) {
    Json list = Json::array();
    for (const ir::SourceLine& line : nodes) {
      list.push_back(Json::array({position_of(line.file), line.line, position_of(line.function)}));
      if (!line.scope.empty()) list.back().push_back(position_of(line.scope));
    }
    return list;
  };
  lines["nodes"] = list_of(recording.graph.lines);
  for (const std::vector<ir::SourceLine>& function : functions)
    lines["functions"].push_back(list_of(function));
  return lines.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

class Reader {
 public:
  explicit Reader(Source& source)
      : source_(source), file_(read_safetensors(source, Device::cpu())) {}

  Recording read() && {
    check_envelope();
    try {
      read_graph(Json::parse(file_.metadata["lines"]));
      read_parameters();
      read_generators(Json::parse(file_.metadata["generators"]));
    } catch (const Json::exception&) {
      source_.refuse("the program's source lines or generators are malformed");
    }
    read_shard_owner();
    if (recording_.input_count == 0) recording_.device = default_device();
    return std::move(recording_);
  }

 private:
  int number(const char* key) {
    int value = 0;
    if (!absl::SimpleAtoi(file_.metadata[key], &value) || value < 0) {
      source_.refuse("the program has no valid \"", key, "\"");
    }
    return value;
  }

  void check_envelope() {
    if (file_.metadata["format"] != kFormat) source_.refuse("this is not a saved program");
    version_ = number("version");
    if (version_ < 1 || version_ > kFormatVersion) {
      source_.refuse("the program has format version ", version_,
                     ", and this Braze reads versions 1 to ", kFormatVersion,
                     version_ > kFormatVersion ? ": it was saved by a newer release" : "");
    }
    if (file_.metadata["checksum"] != checksum_of(file_)) {
      source_.refuse("the checksum does not match: the program was damaged or altered");
    }
  }

  // A process that is alone may want to inspect it.
  void read_shard_owner() {
    recording_.shard_owner = file_.metadata["rank"];
    if (recording_.shard_owner.empty() || distributed::world().size() == 1 ||
        recording_.shard_owner == own_rank())
      return;
    source_.refuse("the program takes the shard of rank ",
                   support::printable(recording_.shard_owner), ", and this is rank ", own_rank(),
                   "; save it on each rank, or call shard outside of it");
  }

  void read_graph(const Json& lines) {
    for (const Json& text : lines.at("texts"))
      texts_.emplace_back(support::intern(text.get<std::string>()));
    FunctionLines functions;
    const Json none = Json::array();
    for (const Json& function : lines.contains("functions") ? lines.at("functions") : none) {
      functions.emplace_back();
      for (const Json& site : function) functions.back().push_back(line_at(site));
    }
    absl::StatusOr<ir::Graph> graph = load_graph(file_.metadata["graph"], version_, functions);
    if (!graph.ok()) source_.refuse("the program's graph is invalid: ", graph.status().message());
    if (graph->outputs.empty()) source_.refuse("the program has no outputs");
    for (ir::NodeId id = 0; id < graph->size(); ++id) {
      graph->lines.push_back(
          line_at(lines.at("nodes").at(std::exchange(graph->nodes[id].origin, id))));
    }
    recording_.graph = *std::move(graph);
  }

  void read_parameters() {
    const ir::Graph& graph = recording_.graph;
    recording_.input_count = number("inputs");
    const int64_t count = recording_.input_count + std::ssize(file_.tensors);
    bool in_order = count <= graph.size();
    for (ir::NodeId id = 0; in_order && id < graph.size(); ++id) {
      const bool is_parameter = graph[id].op == ir::Op::kParameter;
      in_order =
          id < count ? is_parameter && ir::parameter_info(graph[id]).number == id : !is_parameter;
    }
    if (!in_order) source_.refuse("the graph does not start with the inputs and the constants");
    for (ir::NodeId id = recording_.input_count; id < count; ++id) {
      const std::string name = constant_name(recording_.captures.size());
      const auto found = file_.tensors.find(name);
      if (found == file_.tensors.end() || describe(found->second) != to_string(graph[id].type)) {
        source_.refuse("the program lacks ", name, " of type ", to_string(graph[id].type));
      }
      recording_.captures.push_back(found->second);
    }
  }

  ir::SourceLine line_at(const Json& site) {
    const auto text_at = [&](const Json& position) {
      if (position.get<size_t>() >= texts_.size()) source_.refuse("a source line names no text");
      return texts_[position.get<size_t>()];
    };
    return {text_at(site.at(0)), site.at(1).get<int>(), text_at(site.at(2)),
            site.size() > 3 ? text_at(site.at(3)) : ""};
  }

  // The verifier has seen one value of each slot, so one that varies must not be an offset.
  void read_generators(const Json& generators) {
    const ir::Graph& graph = recording_.graph;
    std::vector<bool> is_fixed(graph.scalars.size());
    for (const ir::Node& node : graph.nodes) {
      if (node.op == ir::Op::kScalar && node.type.dtype == ir::DType::kU64) continue;
      ir::for_each_slot(node.op, node.attributes, [&](int64_t slot) { is_fixed[slot] = true; });
    }
    for (const Json& generator : generators) {
      const auto slot = generator.at("slot").get<size_t>();
      if (slot >= is_fixed.size() || is_fixed[slot]) source_.refuse("a generator has a bad slot");
      is_fixed[slot] = true;
      recording_.draws.push_back(
          {.counter = std::make_shared<std::atomic<uint64_t>>(generator.at("next").get<uint64_t>()),
           .slot = static_cast<int64_t>(slot),
           .count = generator.at("count").get<uint64_t>()});
    }
  }

  Source& source_;
  Safetensors file_;
  int version_ = 0;
  std::vector<std::string_view> texts_;
  Recording recording_;
};

}  // namespace

void write_recording(const Recording& recording, Sink sink) {
  Json generators = Json::array();
  for (const Recording::Draws& draws : recording.draws) {
    generators.push_back(
        {{"slot", draws.slot}, {"count", draws.count}, {"next", draws.counter->load()}});
  }
  FunctionLines function_lines;
  const std::string graph = checked(saved_text(recording.graph, &function_lines));
  Safetensors file{.metadata = {{"format", kFormat},
                                {"version", absl::StrCat(kFormatVersion)},
                                {"inputs", absl::StrCat(recording.input_count)},
                                {"graph", graph},
                                {"lines", lines_text(recording, function_lines)},
                                {"generators", generators.dump()}}};

  if (!recording.shard_owner.empty()) file.metadata["rank"] = recording.shard_owner;

  eval(recording.captures);
  for (size_t number = 0; number < recording.captures.size(); ++number) {
    file.tensors[constant_name(number)] = recording.captures[number];
  }
  file.metadata["checksum"] = checksum_of(file);
  write_safetensors(file, sink);
}

Recording read_recording(Source& source) {
  if (const Format format = identify(source);
      format != Format::kSafetensors && format != Format::kUnknown) {
    source.refuse("this is not a saved program");
  }
  return Reader(source).read();
}

}  // namespace braze::frontend

#include "frontend/files/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"

namespace braze::frontend {
namespace {

using Json = nlohmann::json;

// By DType.
constexpr std::array<std::string_view, ir::kDTypeCount> kDTypeNames = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

constexpr const char* kMetadata = "__metadata__";
constexpr int kLengthBytes = 8;
constexpr uint64_t kMaxJsonBytes = 100'000'000;  // the format's own limit
constexpr int kMaxNesting = 32;

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

std::string quoted(const std::string& text) {
  constexpr size_t kShown = 200;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.substr(0, kShown)), "\"");
}

// The format nests three deep. Each further bracket would cost the JSON parser a hundred bytes.
void check_nesting(const std::string& json, const Source& source) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMaxNesting) source.refuse("the header is nested more than ", kMaxNesting, " deep");
  }
}

Entry parse_entry(const std::string& name, const Json& fields, const Source& source) {
  const auto malformed = [&](const char* key) {
    source.refuse("the tensor ", quoted(name), " has no valid \"", key, "\"");
  };
  const auto numbers = [&](const char* key) {
    const auto list = fields.find(key);
    if (list == fields.end() || !list->is_array()) malformed(key);
    std::vector<uint64_t> values;
    for (const Json& value : *list) {
      if (!value.is_number_unsigned()) malformed(key);
      values.push_back(value.get<uint64_t>());
    }
    return Shape(values);
  };
  const auto code = fields.find("dtype");
  if (code == fields.end() || !code->is_string()) malformed("dtype");
  const auto* found = std::ranges::find(kDTypeNames, code->get<std::string>());
  if (found == kDTypeNames.end()) {
    source.refuse("the tensor ", quoted(name), " has the dtype ", quoted(code->get<std::string>()),
                  ", which is not supported");
  }
  const Shape offsets = numbers("data_offsets");
  if (offsets.size() != 2) malformed("data_offsets");
  Entry entry{name, static_cast<DType>(found - kDTypeNames.begin()), numbers("shape"), offsets[0],
              offsets[1]};
  if (entry.end - entry.begin != source.bytes_of(entry.dtype, entry.shape)) {
    source.refuse("the offsets of the tensor ", quoted(name), " do not match its type, ",
                  describe(entry.dtype), describe(entry.shape));
  }
  return entry;
}

// Sorts the entries, which must cover the rest of the file exactly.
void check_layout(std::vector<Entry>& entries, const Source& source) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      source.refuse("the tensor ", quoted(entry.name), " overlaps another, or follows a gap");
    }
    covered = entry.end;
  }
  if (covered != source.left()) {
    source.refuse(covered > source.left() ? "the file is cut short" : "the file is too long",
                  ": its tensors have ", covered, " bytes, and it holds ", source.left());
  }
}

}  // namespace

Safetensors read_safetensors(Source& source, Device device) {
  const uint64_t length = source.read_little_endian(kLengthBytes);
  if (length > kMaxJsonBytes) {
    source.refuse("not a .safetensors file, or its header is above the limit of 100 MB");
  }
  const std::string text = source.read_text(length);
  check_nesting(text, source);
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) source.refuse("the .safetensors header is not a JSON object");
  Safetensors contents;
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != kMetadata) {
      entries.push_back(parse_entry(name, fields, source));
      continue;
    }
    for (const auto& [key, value] : fields.items()) {
      if (value.is_string()) contents.metadata[key] = value.get<std::string>();
    }
  }
  check_layout(entries, source);
  for (const Entry& entry : entries) {
    contents.tensors[entry.name] = source.read_tensor(entry.dtype, entry.shape, device);
  }
  return contents;
}

void write_safetensors(const Safetensors& contents, Sink sink) {
  if (contents.tensors.contains(kMetadata)) fail("no tensor can be called ", kMetadata);
  Json header = Json::object();
  if (!contents.metadata.empty()) header[kMetadata] = contents.metadata;
  // The widest elements go first, so that every tensor is aligned.
  std::vector<const Tensor*> order;
  int64_t offset = 0;
  for (const int width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (ir::byte_size(to_ir(tensor.dtype())) != width) continue;
      Json& fields = header[name];
      fields["dtype"] = kDTypeNames[static_cast<int>(tensor.dtype())];
      fields["shape"] = std::vector<int64_t>(tensor.shape().begin(), tensor.shape().end());
      fields["data_offsets"] = std::vector<int64_t>{offset, offset + tensor.size() * width};
      offset += tensor.size() * width;
      order.push_back(&tensor);
    }
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("a name is not UTF-8");
  }
  text.resize(ir::round_up(std::ssize(text), kLengthBytes), ' ');
  if (text.size() > kMaxJsonBytes) fail("the header is above the limit of 100 MB");
  text.insert(0, little_endian(text.size(), kLengthBytes));
  sink(text.data(), std::ssize(text));
  for (const Tensor* tensor : order) write_elements(*tensor, sink);
}

}  // namespace braze::frontend

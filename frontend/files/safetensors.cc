#include "frontend/files/safetensors.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

namespace braze::frontend {
namespace {

using Json = nlohmann::json;

// By DType. The format itself has no C128, but saved programs need one.
constexpr std::array<std::string_view, ir::kDTypeCount> kDTypeNames = {
    "BOOL", "I8",   "I16", "I32", "I64",     "U8",      "U16", "U32", "U64",
    "F16",  "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2", "C64", "C128"};

constexpr const char* kMetadata = "__metadata__";
constexpr int kLengthBytes = 8;
constexpr uint64_t kMaxJsonBytes = 100'000'000;  // the format's own limit
constexpr int kMaxNesting = 32;                  // the format nests three deep

struct Entry {
  std::string name;
  std::string dtype;
  ir::Dims shape;
  int64_t begin;
  int64_t end;
};

struct Listing {
  std::vector<Entry> entries;  // in the order of their bytes
  std::map<std::string, std::string> metadata;
};

Entry parse_entry(const std::string& name, const Json& fields, const Source& source) {
  const auto malformed = [&](const char* key) {
    source.refuse("the tensor ", in_quotes(name), " has no valid \"", key, "\"");
  };
  const auto numbers = [&](const char* key) {
    const auto list = fields.find(key);
    if (list == fields.end() || !list->is_array()) malformed(key);
    ir::Dims values;
    for (const Json& value : *list) {
      if (!value.is_number_unsigned() ||
          value.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
        malformed(key);
      }
      values.push_back(value.get<int64_t>());
    }
    return values;
  };
  const auto code = fields.find("dtype");
  if (code == fields.end() || !code->is_string()) malformed("dtype");
  const ir::Dims offsets = numbers("data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0]) malformed("data_offsets");
  return {name, code->get<std::string>(), numbers("shape"), offsets[0], offsets[1]};
}

// Refuses an entry that cannot be read as a tensor.
DType readable_dtype(const Entry& entry, const Source& source) {
  const auto* found = std::ranges::find(kDTypeNames, entry.dtype);
  if (found == kDTypeNames.end()) {
    source.refuse("the tensor ", in_quotes(entry.name), " has the dtype ", in_quotes(entry.dtype),
                  ", which is not supported; load_some can read the other tensors");
  }
  const auto dtype = static_cast<DType>(found - kDTypeNames.begin());
  const Shape shape = make_shape(entry.shape);
  if (entry.end - entry.begin != source.bytes_of(dtype, shape)) {
    source.refuse("the offsets of the tensor ", in_quotes(entry.name), " do not match its type, ",
                  describe(dtype), describe(shape));
  }
  return dtype;
}

// Sorts the entries, which must cover the rest of the file exactly.
void check_layout(std::vector<Entry>& entries, const Source& source) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      source.refuse("the tensor ", in_quotes(entry.name), " overlaps another, or follows a gap");
    }
    covered = entry.end;
  }
  if (covered != source.left()) {
    source.refuse(covered > source.left() ? "the file is cut short" : "the file is too long",
                  ": its tensors have ", covered, " bytes, and it holds ", source.left());
  }
}

Listing read_listing(Source& source) {
  const uint64_t length = source.read_little_endian(kLengthBytes);
  if (length > kMaxJsonBytes) {
    source.refuse("not a .safetensors file, or its header is above the limit of 100 MB");
  }
  const std::string text = source.read_text(length);
  check_nesting(text, "the header", source);
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) source.refuse("the .safetensors header is not a JSON object");
  Listing listing;
  for (const auto& [name, fields] : header.items()) {
    if (name != kMetadata) {
      listing.entries.push_back(parse_entry(name, fields, source));
      continue;
    }
    for (const auto& [key, value] : fields.items()) {
      if (value.is_string()) listing.metadata[key] = value.get<std::string>();
    }
  }
  check_layout(listing.entries, source);
  return listing;
}

Names names_among(const std::vector<Entry>& entries) {
  Names names;
  for (const Entry& entry : entries) names.insert(entry.name);
  return names;
}

}  // namespace

void check_nesting(const std::string& json, const char* what, const Source& source) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMaxNesting) source.refuse(what, " is nested more than ", kMaxNesting, " deep");
  }
}

Names names_in_safetensors(Source& source) { return names_among(read_listing(source).entries); }

Safetensors read_safetensors(Source& source, Device device, const Selection& wanted) {
  Listing listing = read_listing(source);
  if (wanted) {
    check_selection(wanted, names_among(listing.entries), source);
    std::erase_if(listing.entries,
                  [&](const Entry& entry) { return !wanted->contains(entry.name); });
  }
  // A refusal comes before any tensor takes time and memory.
  for (const Entry& entry : listing.entries) readable_dtype(entry, source);
  Safetensors contents{.metadata = std::move(listing.metadata)};
  int64_t offset = 0;
  for (const Entry& entry : listing.entries) {
    source.skip(entry.begin - std::exchange(offset, entry.end));
    contents.tensors[entry.name] =
        source.read_tensor(readable_dtype(entry, source), make_shape(entry.shape), device);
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
  for (const int width : {16, 8, 4, 2, 1}) {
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

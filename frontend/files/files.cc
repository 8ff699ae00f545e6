#include "braze/files.h"

#include "absl/strings/ascii.h"
#include "frontend/files/formats.h"
#include "frontend/files/npy.h"
#include "frontend/files/safetensors.h"
#include "frontend/files/shard_index.h"

namespace braze {

using namespace frontend;

namespace {

// An unknown file that is not text goes to the .safetensors reader, which says what is wrong with
// it.
Format format_with_names(const Source& source) {
  const Format format = identify(source);
  if (format == Format::kNpy) source.refuse("this is a .npy file, which load reads");
  if (format == Format::kUnknown && source.left() > 8 &&
      source.start().find('\0') == std::string_view::npos) {
    source.refuse(
        "not a .safetensors file or an .npz, and not an index of shards, which is JSON that starts "
        "with \"{\"");
  }
  return format;
}

NamedTensors read_named(const std::filesystem::path& file, Device device, const Selection& wanted) {
  Source source = Source::file(file);
  const Format format = format_with_names(source);
  if (format == Format::kZip) return read_npz(source, device, wanted);
  if (format == Format::kJson) return read_shards(source, device, wanted);
  return read_safetensors(source, device, wanted).tensors;
}

}  // namespace

Tensor load(const std::filesystem::path& npy, Device device, Location location) {
  const Call call("load", location);
  Source source = Source::file(npy);
  identify(source);
  return read_npy(source, device);
}

void save(const std::filesystem::path& npy, const Tensor& tensor, Location location) {
  const Call call("save", location);
  tensor.eval();
  write_file(npy, [&](Sink sink) { write_npy(tensor, sink); });
}

NamedTensors load_all(const std::filesystem::path& npz_or_safetensors, Device device,
                      Location location) {
  const Call call("load_all", location);
  return read_named(npz_or_safetensors, device, std::nullopt);
}

NamedTensors load_some(const std::filesystem::path& file, const std::vector<std::string>& names,
                       Device device, Location location) {
  const Call call("load_some", location);
  return read_named(file, device, Names(names.begin(), names.end()));
}

std::vector<std::string> names_in(const std::filesystem::path& file, Location location) {
  const Call call("names_in", location);
  Source source = Source::file(file);
  const Format format = format_with_names(source);
  const Names names = format == Format::kZip    ? names_in_npz(source)
                      : format == Format::kJson ? names_in_index(source)
                                                : names_in_safetensors(source);
  return {names.begin(), names.end()};
}

void save_all(const std::filesystem::path& npz_or_safetensors, const NamedTensors& tensors,
              Location location) {
  const Call call("save_all", location);
  const std::string extension = absl::AsciiStrToLower(npz_or_safetensors.extension().string());
  if (extension != ".npz" && extension != ".safetensors") {
    fail(npz_or_safetensors.string(), ": the name must end in .npz or .safetensors");
  }
  Tensors values;
  for (const auto& [name, tensor] : tensors) values.push_back(tensor);
  eval(values);
  if (extension == ".npz") return write_npz(npz_or_safetensors, tensors);
  write_file(npz_or_safetensors, [&](Sink sink) { write_safetensors({.tensors = tensors}, sink); });
}

}  // namespace braze

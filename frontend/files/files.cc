#include "braze/files.h"

#include "absl/strings/ascii.h"
#include "frontend/files/npy.h"
#include "frontend/files/safetensors.h"

namespace braze {

using namespace frontend;

Tensor load(const std::filesystem::path& npy, Device device, Location location) {
  const Call call("load", location);
  Source source = Source::file(npy);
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
  Source source = Source::file(npz_or_safetensors);
  // A .safetensors file starts with a length, which may look like any magic, and then a brace.
  constexpr int kTellingBytes = 9;
  const std::string start = Source::file(npz_or_safetensors).read_text(kTellingBytes);
  if (start.starts_with(kNpyMagic)) source.refuse("this is a .npy file, which load reads");
  if (start.starts_with(kZipMagic) && start.back() != '{')
    return read_npz(npz_or_safetensors, device);
  return read_safetensors(source, device).tensors;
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

// NumPy's and safetensors' files. Loading goes by a file's contents, whatever its name. Saving
// evaluates first, and replaces the file in one step: a failure leaves the old one as it was.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "braze/tensor.h"

namespace braze {

[[nodiscard]] Tensor load(const std::filesystem::path& npy, Device device = default_device(),
                          Location location = Location::current());
void save(const std::filesystem::path& npy, const Tensor& tensor,
          Location location = Location::current());

using NamedTensors = std::map<std::string, Tensor>;
// This and the next two also take a model.safetensors.index.json, which stands for its shards.
[[nodiscard]] NamedTensors load_all(const std::filesystem::path& npz_or_safetensors,
                                    Device device = default_device(),
                                    Location location = Location::current());
// The names, sorted. No tensor is read, so they may be of any type.
[[nodiscard]] std::vector<std::string> names_in(const std::filesystem::path& file,
                                                Location location = Location::current());
// Throws if a name is missing. The other entries are not read, so they may be of any type.
[[nodiscard]] NamedTensors load_some(const std::filesystem::path& file,
                                     const std::vector<std::string>& names,
                                     Device device = default_device(),
                                     Location location = Location::current());
// The extension, .npz or .safetensors, chooses the format.
void save_all(const std::filesystem::path& npz_or_safetensors, const NamedTensors& tensors,
              Location location = Location::current());

}  // namespace braze

// NumPy's and safetensors' files. Loading goes by a file's contents, whatever its name. Saving
// evaluates first, and replaces the file in one step: a failure leaves the old one as it was.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "braze/tensor.h"

namespace braze {

[[nodiscard]] Tensor load(const std::filesystem::path& npy, Device device = default_device(),
                          Location location = Location::current());
void save(const std::filesystem::path& npy, const Tensor& tensor,
          Location location = Location::current());

using NamedTensors = std::map<std::string, Tensor>;
[[nodiscard]] NamedTensors load_all(const std::filesystem::path& npz_or_safetensors,
                                    Device device = default_device(),
                                    Location location = Location::current());
// The extension, .npz or .safetensors, chooses the format.
void save_all(const std::filesystem::path& npz_or_safetensors, const NamedTensors& tensors,
              Location location = Location::current());

}  // namespace braze

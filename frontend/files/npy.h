// NumPy's .npy format, versions 1 to 3, and its .npz archives.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "braze/files.h"
#include "frontend/files/io.h"

namespace braze::frontend {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK";

Tensor read_npy(Source& source, Device device);
void write_npy(const Tensor& tensor, Sink sink);

NamedTensors read_npz(const std::filesystem::path& path, Device device);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace braze::frontend

// NumPy's .npy format, versions 1 to 3, and its .npz archives.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "braze/files.h"
#include "frontend/files/io.h"
#include "frontend/files/selection.h"

namespace braze::frontend {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK";

Tensor read_npy(Source& source, Device device);
void write_npy(const Tensor& tensor, Sink sink);

// torch.save writes zip archives too.
bool is_pytorch_archive(const std::filesystem::path& path);
// For both, the source is a file.
Names names_in_npz(const Source& source);
NamedTensors read_npz(const Source& source, Device device, const Selection& wanted);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace braze::frontend

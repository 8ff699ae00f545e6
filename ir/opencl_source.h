// Users' OpenCL C. The language has neither namespaces nor templates, and a kernel with local
// memory cannot be called, so the text itself is rewritten. Its lines keep their numbers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/dtype.h"

namespace braze::ir {

// The first line of every such CustomSource, by which it is told from CUDA.
inline constexpr std::string_view kOpenClMark = "// OpenCL C\n";

// Of a real dtype in memory. A bool and the floats that OpenCL lacks are unsigned integers.
const char* opencl_type(DType dtype);

// With macros around it that put `prefix` before all that it declares, and that end its own.
std::string with_private_names(std::string_view source, const std::string& prefix);

// Makes the kernel `name` one with these `parameters`, whose own become its first variables and
// start from `values`.
absl::StatusOr<std::string> with_parameters(std::string_view source, std::string_view name,
                                            std::string_view new_name, std::string_view parameters,
                                            const std::vector<std::string>& values);

}  // namespace braze::ir

// The tensor-core instructions of kernel IR, as CUDA with inline PTX.
#pragma once

#include <string>

#include "absl/types/span.h"
#include "codegen/cuda/helpers.h"

namespace braze::codegen {

// Declares the chunk at which dynamic shared memory starts, from which the others count.
inline constexpr const char* kFirstChunkLine =
    "const unsigned first_chunk = (unsigned)__cvta_generic_to_shared(dynamic_shared) / 16;";

// The expression of a kLoadMatrices, or the statement of another CodeKind::kMatrix but kCopyTile.
std::string print_matrix(const ir::Instruction& instruction, absl::Span<const Expression> operands,
                         CudaHelpers& helpers);

std::string print_copy(const std::string& address, const Expression& mask, const Expression& chunk,
                       CudaHelpers& helpers);

// `map` is the address of its ir::TileMap.
std::string print_tile_copy(const ir::Instruction& copy, const std::string& map,
                            absl::Span<const Expression> operands, CudaHelpers& helpers);

// The statement with which a kRole of this `immediate` starts.
std::string print_register_change(int64_t immediate);

}  // namespace braze::codegen

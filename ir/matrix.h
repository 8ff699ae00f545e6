// How the tensor-core instructions of kernel IR lay out their matrices. These are the layouts of
// PTX's mma.sync.m16n8k16, ldmatrix and wgmma.
//
// Lane l of a warp is place l % 4 of quad l / 4. In an 8x8 matrix of halves, quad q has row q, and
// place p its columns 2p and 2p + 1 as a pair.
//   - `a` is 16x16. Its pairs are the upper left, lower left, upper right and lower right matrix.
//   - `b` is 16x8, and is held transposed. Its pairs are the first and the second half of the
//   depth.
//   - The sums are f32. Of each 8 columns a lane has four: two in row q, then two in row q + 8.
//   - In kLoadMatrices, lanes 8i to 8i + 7 name the rows of matrix i.
//   - The four warps of a kMultiplyAsync take 16 rows each.
//   - Operands of 8 bits have two neighbours along the depth in place of each half, and are never
//     transposed. The sums of integers are i32.
//
// A tile in shared memory is a row of panels. A panel has 64 halves, or 8 chunks, in each row, and
// starts on a multiple of 64 chunks. Chunk c of row r lies at place c ^ (r % 8), so that eight rows
// of one column are in different banks. kMultiplyAsync names a chunk as if nothing were moved.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "ir/kernel.h"

namespace braze::ir {

inline constexpr int kChunkBytes = 16;
inline constexpr int kChunkHalves = 8;
inline constexpr int kPanelChunks = 8;
inline constexpr int kPanelHalves = kPanelChunks * kChunkHalves;
inline constexpr int kTileAlignment = 1024;  // in bytes

inline constexpr int kQuadLanes = 4;
inline constexpr int kWarpRows = 16;  // of a product
inline constexpr int kStepColumns = 8;
inline constexpr int kStepDepth = 16;
inline constexpr int kWarpgroupWarps = 4;

// How many elements take the place of a half.
constexpr int per_half(DType operands) { return 2 / byte_size(operands); }
constexpr DType type_of_sums(DType operands) {
  return is_float(operands) ? DType::kF32 : DType::kI32;
}

// Added to each row of the sums in shared memory, which keeps a warp's stores in different banks.
inline constexpr int kPlanePadding = 8;

// The `immediate` of a kMultiplyAsync. An operand's tile has the depth along its rows, unless it is
// transposed.
struct AsyncProduct {
  DType operands = DType::kBF16;
  bool overwrites = false;  // the sums, rather than adding to them
  bool a_is_transposed = false;
  bool b_is_transposed = false;
  int16_t columns = 0;
  int16_t b_panel_chunks = 0;  // from one panel to the next

  static AsyncProduct of(int64_t immediate) { return std::bit_cast<AsyncProduct>(immediate); }
  [[nodiscard]] int64_t immediate() const { return std::bit_cast<int64_t>(*this); }
  [[nodiscard]] int sums() const { return columns / 2; }  // in each lane
};

// The operands of a kCopyTile, with which one thread has the tensor memory accelerator fill the
// first rows of a panel from a matrix in the buffer `target`. What lies outside the matrix is 0.
struct TileCopy {
  enum Operand : uint8_t {
    kStart,  // of the matrix, in chunks
    kRow,    // of the panel's first element
    kColumn,
    kChunk,    // the panel's
    kBarrier,  // which counts the panel's bytes as they land
    // The rest are kArgument instructions.
    kRows,
    kColumns,
    kPitch,      // in chunks
    kPanelRows,  // up to 256
  };
};

// What the host describes to the accelerator for each launch. All but the last name arguments.
struct TileMap {
  static constexpr int kBytes = 128;

  int buffer;
  int rows;
  int columns;
  int pitch;
  int panel_rows;
  int element_bytes;

  static TileMap of(const Kernel& kernel, const Instruction& copy);
  bool operator==(const TileMap&) const = default;
};

// Without repeats. A launch passes those of all its parts in one last parameter, part by part.
std::vector<TileMap> tile_maps(const Kernel& kernel);

}  // namespace braze::ir

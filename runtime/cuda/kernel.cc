#include "runtime/cuda/kernel.h"

#include <array>

#include "runtime/cuda/driver.h"

namespace braze::runtime::cuda {
namespace {

// A third axis steps through the buffer chunk by chunk, so that a matrix can start at any of them.
absl::Status encode(const ir::TileMap& map, absl::Span<const uint64_t> arguments,
                    CUtensorMap& encoded) {
  const std::array<cuuint64_t, 3> extents = {arguments[map.columns], arguments[map.rows],
                                             uint64_t{1} << 31};
  const std::array<cuuint64_t, 2> strides = {arguments[map.pitch] * ir::kChunkBytes,
                                             ir::kChunkBytes};
  const std::array<cuuint32_t, 3> panel = {
      static_cast<cuuint32_t>(ir::kPanelChunks * ir::kChunkBytes / map.element_bytes),
      static_cast<cuuint32_t>(arguments[map.panel_rows]), 1};
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  return BRAZE_CU(
      cuTensorMapEncodeTiled, &encoded,
      map.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
      extents.size(), reinterpret_cast<void*>(arguments[map.buffer]), extents.data(),
      strides.data(), panel.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace

absl::Status KernelParameters::add_tile_maps(const Launch& launch,
                                             absl::Span<const uint64_t> words) {
  static_assert(sizeof(CUtensorMap) == ir::TileMap::kBytes);
  maps_.resize(launch.tile_maps.size() * std::max(2 * launch.header_words, 1));
  auto next = maps_.begin();
  for (size_t part = 0; part + 1 < launch.part_starts.size(); ++part) {
    for (const ir::TileMap& map : launch.tile_maps) {
      BRAZE_RETURN_IF_ERROR(
          encode(map, words.subspan(launch.header_words + part * launch.part_words), *next++));
    }
  }
  pointers_.push_back(maps_.data());
  return absl::OkStatus();
}

}  // namespace braze::runtime::cuda

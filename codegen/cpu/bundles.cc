#include "codegen/cpu/bundles.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "ir/kernel_structure.h"
#include "ir/schedule.h"

namespace braze::codegen {
namespace {

using ir::Code;

size_t largest_bundle(const ir::Kernel& kernel) { return std::min(kernel.threads, 16); }

using ByImmediate = std::map<int64_t, ir::Value>;

bool may_affect_loads(Code code) { return ir::has_effect(code) && code != Code::kWrite; }

void bundle_neighbours(const ByImmediate& loads, size_t largest,
                       absl::flat_hash_map<ir::Value, Bundle>& bundles) {
  for (auto next = loads.begin(); next != loads.end();) {
    size_t present = 1;
    while (present < largest && loads.contains(next->first + present)) ++present;
    Bundle bundle(std::bit_floor(present));
    for (ir::Value& load : bundle) load = (next++)->second;
    if (bundle.size() >= ir::kLeastCpuTransposedWidth) bundles[std::ranges::min(bundle)] = bundle;
  }
}

}  // namespace

absl::flat_hash_map<ir::Value, Bundle> find_bundles(const ir::Kernel& kernel,
                                                    const std::vector<Lanes>& lanes) {
  absl::flat_hash_map<ir::Value, Bundle> bundles;
  std::map<std::tuple<int32_t, ir::Value, ir::Value>, ByImmediate> by_target_index_and_mask;
  for (ir::Value value = 0; value < std::ssize(kernel.body); ++value) {
    const ir::Instruction& instruction = kernel.body[value];
    const auto& operands = instruction.operands;
    if (instruction.code == Code::kLoad && instruction.space == ir::Space::kGlobal) {
      const std::optional<int64_t> stride = lanes[operands[0]].stride;
      if (stride && std::abs(*stride) <= 2) continue;
      by_target_index_and_mask[{instruction.target, operands[0], operands[1]}].emplace(
          instruction.immediate, value);
    } else if (may_affect_loads(instruction.code)) {
      for (const auto& [key, loads] : by_target_index_and_mask)
        bundle_neighbours(loads, largest_bundle(kernel), bundles);
      by_target_index_and_mask.clear();
    }
  }
  return bundles;
}

absl::flat_hash_map<ir::Value, Bundle> find_store_bundles(const ir::Kernel& kernel,
                                                          const std::vector<Lanes>& lanes) {
  absl::flat_hash_map<ir::Value, Bundle> bundles;
  for (ir::Value value = 0; value < std::ssize(kernel.body); ++value) {
    const ir::Instruction& first = kernel.body[value];
    if (first.code != Code::kStore || first.space != ir::Space::kGlobal) continue;
    const std::optional<int64_t> stride = lanes[first.operands[0]].stride;
    if (stride && std::abs(*stride) <= 1) continue;
    Bundle bundle;
    for (ir::Value next = value; next < std::ssize(kernel.body); ++next) {
      const ir::Instruction& store = kernel.body[next];
      if (store.code != Code::kStore || store.space != first.space ||
          store.target != first.target || store.immediate != first.immediate + (next - value) ||
          store.operands[0] != first.operands[0] || store.operands[1] != first.operands[1])
        break;
      bundle.push_back(next);
    }
    bundle.resize(
        std::bit_floor(std::min(bundle.size(), stride == 2 ? 2 : largest_bundle(kernel))));
    if (bundle.size() < (stride == 2 ? 2 : ir::kLeastCpuTransposedWidth)) continue;
    value = bundle.back();
    bundles[bundle[0]] = bundle;
  }
  return bundles;
}

std::vector<llvm::Value*> interleave(IrBuilder& builder, std::vector<llvm::Value*> columns) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(columns[0]->getType())->getNumElements();
  const llvm::SmallVector<int, 16> order = llvm::createInterleaveMask(lanes, 2);
  const size_t half = columns.size() / 2;
  for (size_t round = 1; round < columns.size(); round *= 2) {
    std::vector<llvm::Value*> zipped;
    for (size_t i = 0; i < half; ++i) {
      for (const unsigned first : {0U, lanes}) {
        zipped.push_back(builder.CreateShuffleVector(columns[i], columns[i + half],
                                                     llvm::ArrayRef(order).slice(first, lanes)));
      }
    }
    columns = std::move(zipped);
  }
  return columns;
}

std::vector<llvm::Value*> transpose(IrBuilder& builder, Operands rows) {
  const size_t count = llvm::cast<llvm::FixedVectorType>(rows[0]->getType())->getNumElements();
  std::vector<llvm::Value*> vectors;
  const size_t rows_each = rows.size() / count;
  for (size_t first = 0; first < rows.size(); first += rows_each) {
    vectors.push_back(rows_each == 1
                          ? rows[first]
                          : llvm::concatenateVectors(builder, rows.slice(first, rows_each)));
  }
  // Each round puts the even elements first, which moves one bit of j to the top of the position.
  for (size_t round = 1; round < count; round *= 2) {
    std::vector<llvm::Value*> sorted;
    for (const unsigned parity : {0, 1}) {
      for (size_t i = 0; i < count; i += 2) {
        sorted.push_back(builder.CreateShuffleVector(
            vectors[i], vectors[i + 1], llvm::createStrideMask(parity, 2, rows.size())));
      }
    }
    vectors = std::move(sorted);
  }
  return vectors;
}

}  // namespace braze::codegen

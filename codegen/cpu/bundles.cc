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

constexpr size_t kLargestBundle = 16;

using ByImmediate = std::map<int64_t, ir::Value>;

bool may_affect_loads(Code code) { return ir::has_effect(code) && code != Code::kWrite; }

void bundle_neighbours(const ByImmediate& loads, absl::flat_hash_map<ir::Value, Bundle>& bundles) {
  for (auto next = loads.begin(); next != loads.end();) {
    size_t present = 1;
    while (present < kLargestBundle && loads.contains(next->first + present)) ++present;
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
      if (stride && std::abs(*stride) <= 1) continue;
      by_target_index_and_mask[{instruction.target, operands[0], operands[1]}].emplace(
          instruction.immediate, value);
    } else if (may_affect_loads(instruction.code)) {
      for (const auto& [key, loads] : by_target_index_and_mask) bundle_neighbours(loads, bundles);
      by_target_index_and_mask.clear();
    }
  }
  return bundles;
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

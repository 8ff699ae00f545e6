// Chooses between a library and a kernel of our own, for each product that tensor cores can take.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/contraction.h"
#include "ir/target.h"

namespace braze::passes {

struct ProductChoice {
  std::optional<ir::ProductShape> generated;
  ir::DType operands = ir::DType::kBF16;  // as tensor cores take them
  std::string_view note;                  // the reason, for explain()
};

// One entry for each node.
std::vector<ProductChoice> choose_products(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes

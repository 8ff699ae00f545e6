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
  bool pads = false;                      // operands whose rows are not aligned get copies that are
  std::string_view note;                  // the reason, for explain()
};

// Whether copies that align the rows of a half product's operands are worth their time.
bool gains_by_padding(const ir::ProductShape& shape, const ir::Target& target);

// One entry for each node.
std::vector<ProductChoice> choose_products(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes

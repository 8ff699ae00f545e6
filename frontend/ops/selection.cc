#include "frontend/ops/selection.h"

#include "braze/elementwise.h"
#include "frontend/device/options.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/trace/walk.h"
#include "frontend/transforms/wrappers.h"

namespace braze::frontend {

// What a selection shares with those that are computed from it.
struct Selector::Picking {
  explicit Picking(const Tensor& given) : mask(given) {}

  [[nodiscard]] std::optional<Tensor> known_positions() const {
    const TraceLock lock;
    return positions;
  }

  // Evaluates the count, the first time.
  Tensor find_positions() {
    if (std::optional<Tensor> known = known_positions()) return *std::move(known);
    const Tensor found = true_positions(mask.tensor());
    const TraceLock lock;
    if (!positions) positions = found;
    return *positions;
  }

  Use mask;
  Site site = Call::site();
  std::optional<Tensor> positions;  // needs the lock
};

namespace {

// Work on dense values also computes the hidden ones, so a long chain is better compacted.
constexpr int kMaxSelectionDepth = 32;

struct Selection final : Recipe {
  Selection(Tensor values, Selector of) : dense(std::move(values)), selector(std::move(of)) {}

  [[nodiscard]] int rank() const { return static_cast<int>(dense.node().shape.size()); }
  [[nodiscard]] int axis() const { return rank() - selector.from_end; }
  [[nodiscard]] const Node& mask_node() const { return selector.picking->mask.node(); }

  [[nodiscard]] Tensor decides_shape() const override { return selector.picking->mask.tensor(); }

  [[nodiscard]] Tensor make() const override {
    const ResumedCall call(selector.picking->site);
    OptionalTensors indices(rank());
    indices[axis()] = selector.picking->find_positions();
    Tensor values = dense.tensor();
    // CheckNans passes only those hidden NaNs that a `where` discards.
    if (selector.depth > 0 && is_inexact(values.dtype()))
      values = where(mask_along(decides_shape(), axis(), rank()), values, constant_like(0, values));
    return AdvancedIndex(std::move(values), indices, axis()).read();
  }

  Use dense;
  Selector selector;
};

std::shared_ptr<const Selection> selection_of(const Tensor& tensor) {
  return std::static_pointer_cast<const Selection>(recipe_of(tensor));
}

// Once the positions are known, compacting is the cheaper. A tracer can never be compacted.
bool is_worth_continuing(const Selection& selection) {
  return selection.mask_node().is_tracer() || (selection.selector.depth < kMaxSelectionDepth &&
                                               !selection.selector.picking->known_positions());
}

}  // namespace

Tensor Selector::operator()(Tensor dense) const {
  const DType dtype = dense.dtype();
  const Device device = dense.device();
  return defer(std::make_shared<const Selection>(std::move(dense), *this), dtype, device);
}

Tensor select_along(Tensor dense, int axis, const Tensor& mask) {
  const Selector select = {.picking = std::make_shared<Selector::Picking>(mask),
                           .from_end = dense.ndim() - axis};
  // A check for NaNs should meet only the elements that the program has asked for.
  if (dense.size() == 0 || (checks_nans() && !node_of(mask).is_tracer()))
    return Selection(std::move(dense), select).make();
  start_generation();
  return select(std::move(dense));
}

Tensor mask_along(const Tensor& mask, int axis, int rank) {
  ir::Dims shape(rank, 1);
  shape[axis] = mask.size();
  return reshaped(mask, make_shape(shape));
}

std::optional<Selected> selected(const Tensor& tensor) {
  const std::shared_ptr<const Selection> selection = selection_of(tensor);
  if (selection == nullptr) return std::nullopt;
  return Selected{selection->dense.tensor(), selection->axis(), selection->decides_shape()};
}

Selector unselect_all(std::initializer_list<Tensor*> operands) {
  std::vector<std::pair<Tensor*, std::shared_ptr<const Selection>>> selections;
  std::vector<const Tensor*> others;
  const Selection* largest = nullptr;
  for (Tensor* operand : operands) {
    if (std::shared_ptr<const Selection> selection = selection_of(*operand)) {
      if (largest == nullptr || selection->dense.node().size > largest->dense.node().size)
        largest = selection.get();
      selections.emplace_back(operand, std::move(selection));
    } else if (Access::pointer(*operand) != nullptr) {
      others.push_back(operand);
    }
  }
  if (largest == nullptr) return {};

  Selector select = largest->selector;
  const Shape& shape = largest->dense.node().shape;
  for (const auto& [operand, selection] : selections) {
    if (&selection->mask_node() != &largest->mask_node() ||
        selection->selector.from_end != select.from_end || !is_worth_continuing(*selection) ||
        broadcast_shapes(selection->dense.node().shape, shape) != shape) {
      return {};
    }
    select.depth = std::max(select.depth, selection->selector.depth + 1);
  }
  for (const Tensor* other : others) {
    const bool varies = other->ndim() >= select.from_end && other->shape()[-select.from_end] != 1;
    if (varies || broadcast_shapes(other->shape(), shape) != shape) return {};
  }
  for (const auto& [operand, selection] : selections) *operand = selection->dense.tensor();
  const Tensor counts = mask_along(largest->decides_shape(), 0, select.from_end);
  for (Tensor* operand : operands) {
    if (Access::pointer(*operand) != nullptr) *operand = stop_gradient_unless(*operand, counts);
  }
  return select;
}

}  // namespace braze::frontend

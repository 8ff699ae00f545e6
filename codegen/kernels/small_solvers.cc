// Loads small matrices into shared memory, factors them there, and stores the results. Like those
// of a guarded library call, they are all NaN for a matrix that is not finite, which raises no
// fault.
#include <limits>

#include "absl/strings/str_cat.h"
#include "codegen/kernels/shared_matrix.h"
#include "codegen/kernels/steps.h"
#include "ir/function.h"
#include "ir/library/descriptor.h"

namespace braze::codegen {
namespace {

using enum DType;
using ir::Solver;

class SolverKernel {
 public:
  SolverKernel(const ir::Plan& plan, ir::NodeId id)
      : plan_(plan),
        id_(id),
        node_(plan.graph[id]),
        shape_(*ir::SmallSolver::of(plan.graph, node_, plan.target)),
        dtype_(plan.graph[node_.operands[0]].type.dtype),
        a_(w_, shape_, dtype_),
        zero_(a_.order.like(0)) {}

  ir::Launch launch() && {
    const int64_t groups = shape_.batch * shape_.groups_per_matrix();
    find_own_matrix(groups);
    load_matrix();
    const Expr fails = solve();
    if (!ir::fault_text(node_).empty()) {
      const auto check = std::ranges::lower_bound(plan_.checks, id_) - plan_.checks.begin();
      bindings_.push_back({ir::Binding::Kind::kFault, check});
      w_.output("fault", kI32, ir::Space::kCoherent)
          .store(zero_, zero_.like(1), fails & is_finite_ & counts_);
    }
    ir::Kernel kernel = std::move(w_).finish(absl::StrCat("small_", std::string(name(node_.op))),
                                             int64_t{shape_.lanes} * shape_.groups);
    return {.kernel = std::make_shared<const ir::Kernel>(std::move(kernel)),
            .parts = {{ir::ceil_div(groups, shape_.groups), std::move(bindings_)}}};
  }

 private:
  Expr scalar(std::string_view name, int64_t value) {
    bindings_.push_back(literal_binding(value));
    return w_.scalar(name, kI64);
  }
  Array operand(std::string_view name, int number) {
    bindings_.push_back(buffer_binding(node_.operands[number]));
    return w_.input(name, dtype_);
  }
  Array result(std::string_view name, int number) {
    bindings_.push_back(buffer_binding(ir::result_node(plan_.graph, id_, number)));
    return w_.output(name, node_.result_types()[number].dtype);
  }
  [[nodiscard]] Expr or_nan(Expr value) const {
    return is_finite_.select(value, a_.number(std::numeric_limits<double>::quiet_NaN()));
  }
  // Of that element of the matrix, in an array that has `count` for each.
  [[nodiscard]] Expr position(Expr element, int64_t count) const {
    return matrix_ * count + element.as(kI64);
  }

  // Spare groups repeat the last, since every thread has to reach the barriers.
  void find_own_matrix(int64_t groups) {
    const Expr wanted = w_.block().as(kI64) * shape_.groups + a_.group.as(kI64);
    const Expr last = scalar("last", groups - 1);
    counts_ = (last >= wanted).named("counts");
    matrix_ = wanted.apply(Op::kMinimum, last).named("matrix");
    first_side_ = matrix_.like(0);
    if (shape_.groups_per_matrix() == 1) return;
    const Expr parts = scalar("parts", shape_.groups_per_matrix());
    first_side_ = (matrix_ % parts * shape_.sides_each).named("first_side");
    matrix_ = (matrix_ / parts).named("matrix");
  }

  // In the order of memory, in which each of the columns follows the last.
  void for_each_element(int64_t columns,
                        absl::FunctionRef<void(Expr element, Expr row, Expr column)> body) {
    constexpr int64_t kLoadsAtOnce = 4;
    const int64_t count = shape_.order * columns;
    const int64_t at_once = std::min(kLoadsAtOnce, ir::ceil_div(count, a_.lanes));
    w_.for_range(a_.lane, zero_.like(count), at_once * a_.lanes, [&](Expr first) {
      for (int64_t i = 0; i < at_once; ++i) {
        // Past the end, a lane repeats its own first element.
        const Expr element = (first + i * a_.lanes < count).select(first + i * a_.lanes, first);
        body(element, element % shape_.order, element / shape_.order);
      }
    });
  }

  void load_matrix() {
    const Array matrices = operand("a", 0);
    const bool is_symmetric = shape_.solver == Solver::kCholesky || shape_.solver == Solver::kEigh;
    a_.set(a_.order, zero_, a_.number(1));
    a_.meet();
    for_each_element(shape_.order, [&](Expr element, Expr row, Expr column) {
      if (ir::solver_form(node_) == ir::SolverForm::kRowMajor) std::swap(row, column);
      const Expr value = matrices.load(position(element, shape_.order * shape_.order));
      const Expr is_read = is_symmetric ? row >= column : w_.integer(kBool, 1);
      a_.set(row, column, value, is_read);
      if (is_symmetric) a_.set(column, row, value, is_read);
      const Expr is_finite =
          value.apply(Op::kAbs) < a_.number(std::numeric_limits<double>::infinity());
      a_.set(a_.order, zero_, a_.number(0), is_read & is_finite.apply(Op::kNot));
    });
    a_.meet();
    is_finite_ = shape_.solver == Solver::kTriangularSolve
                     ? w_.integer(kBool, 1)
                     : (a_.at(a_.order, zero_) != a_.number(0)).named("is_finite");
  }

  // Says whether it fails.
  Expr solve() {
    switch (shape_.solver) {
      case Solver::kSolve:
      case Solver::kTriangularSolve:
        return solve_for_sides();
      case Solver::kLu:
        return store_factors(factor_with_pivots());
      case Solver::kCholesky:
        return store_factors(factor_cholesky(a_));
      case Solver::kEigh:
        return eigenvectors();
      case Solver::kDeterminant:
      case Solver::kQr:
      case Solver::kSvd:
        break;
    }
    support::unreachable();
  }

  Expr solve_for_sides() {
    const Array given = operand("b", 1);
    const Expr sides = scalar("sides", shape_.sides);
    const Expr first = (matrix_ * sides + first_side_) * shape_.order;
    const auto exists = [&](Expr side) { return first_side_ + side.as(kI64) < sides; };
    for_each_element(shape_.sides_each, [&](Expr element, Expr row, Expr side) {
      a_.set(row, a_.order + side, given.load(first + element.as(kI64), exists(side)));
    });
    a_.meet();
    const bool is_general = shape_.solver == Solver::kSolve;
    if (is_general) factor_lu(a_, [](Expr /*step*/, Expr /*row*/) {});
    const Expr is_singular = substitute(a_, shape_.sides_each, /*is_upper=*/is_general);
    const Array solutions = result("x", 0);
    for_each_element(shape_.sides_each, [&](Expr element, Expr row, Expr side) {
      solutions.store(first + element.as(kI64), or_nan(a_.at(row, a_.order + side)),
                      counts_ & exists(side));
    });
    return is_singular;
  }

  Expr factor_with_pivots() {
    const Array pivots = result("pivots", 1);
    return factor_lu(a_, [&](Expr step, Expr row) {
      pivots.store(position(step, shape_.order), is_finite_.select(row, step) + 1,
                   counts_ & (a_.lane == 0));
    });
  }

  Expr store_factors(Expr fails) {
    const Array factors = result("factors", 0);
    for_each_element(shape_.order, [&](Expr element, Expr row, Expr column) {
      factors.store(position(element, shape_.order * shape_.order), or_nan(a_.at(row, column)),
                    counts_);
    });
    return fails;
  }

  // Gives what the matrix has been divided by, so that no rotation overflows.
  Expr shrink_if_huge() {
    constexpr double kFactor = 256;
    const Variable largest = w_.variable(a_.number(0));
    a_.for_each(zero_, zero_.like(shape_.order * shape_.order), [&](Expr element) {
      const Expr value = a_.at(element / shape_.order, element % shape_.order);
      largest.set(largest.get().apply(Op::kMaximum, value.apply(Op::kAbs)));
    });
    const double most =
        dtype_ == kF64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    const Expr is_huge = a_.number(most / kFactor) < largest.get();
    a_.meet();
    a_.share(zero_, a_.order, [&](Expr row) {
      a_.for_each(zero_, a_.order, [&](Expr column) {
        a_.set(row, column, a_.at(row, column) * a_.number(1 / kFactor), is_huge);
      });
    });
    a_.meet();
    return is_huge.select(a_.number(kFactor), a_.number(1));
  }

  // The sides start as the identity, and end with an eigenvector in each row.
  Expr eigenvectors() {
    for_each_element(shape_.order, [&](Expr /*element*/, Expr row, Expr column) {
      a_.set(row, a_.order + column, (row == column).as(dtype_));
      a_.set(row, column, a_.number(0), is_finite_.apply(Op::kNot));
    });
    a_.meet();
    const Expr scale = shrink_if_huge();
    const bool diverges = plan_.target.is_simt() && shape_.lanes == 1;
    const Expr fails = diagonalise(a_, diverges ? 1 : plan_.target.warp_size);
    const Array vectors = result("vectors", 0);
    const Array values = result("values", 1);
    a_.share(zero_, a_.order, [&](Expr k) {
      const Expr value = a_.at(k, k);
      const Variable rank = w_.variable(zero_);
      a_.for_each(zero_, a_.order, [&](Expr j) {
        const Expr other = a_.at(j, j);
        rank.set(rank.get() + ((other < value) | ((other == value) & (j < k))).as(kI32));
      });
      const Expr place = position(rank.get(), shape_.order);
      values.store(place, or_nan(value * scale), counts_);
      a_.for_each(zero_, a_.order, [&](Expr j) {
        vectors.store(place * shape_.order + j.as(kI64), or_nan(a_.at(k, a_.order + j)), counts_);
      });
    });
    return fails;
  }

  const ir::Plan& plan_;
  ir::NodeId id_;
  const ir::Node& node_;
  ir::SmallSolver shape_;
  DType dtype_;
  KernelWriter w_;
  SharedMatrix a_;
  Expr zero_;
  std::vector<ir::Binding> bindings_;
  Expr matrix_;
  Expr first_side_;
  Expr counts_;  // the group is not spare
  Expr is_finite_;
};

}  // namespace

void lower_small_solver(const ir::Plan& plan, ir::Step& step) {
  step.launches = {SolverKernel(plan, step.nodes.front()).launch()};
}

}  // namespace braze::codegen

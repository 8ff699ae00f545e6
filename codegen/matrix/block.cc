#include "codegen/matrix/block.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "codegen/matrix/pairs.h"
#include "ir/contraction.h"

namespace braze::codegen {

MatrixBlock::MatrixBlock(Context& kernel)
    : context(kernel),
      b(kernel.b),
      schedule(kernel.schedule),
      matrix(schedule.matrix),
      values(kernel),
      thread(b, b.thread()),
      lane((thread & (context.warp_size - 1)).named("lane")),
      warp((thread >> std::countr_zero<unsigned>(context.warp_size)).named("warp")),
      quad((lane >> std::countr_zero<unsigned>(ir::kQuadLanes)).named("quad")),
      place((thread & (ir::kQuadLanes - 1)).named("place")) {
  for (const ir::Member& member : context.group.members) {
    if (kind(context.graph[member.node].op) == ir::OpKind::kContraction)
      contractions.push_back(member.node);
  }
  operand_type = context.graph[context.graph[contractions[0]].operands[0]].type.dtype;
  enter_tile({b, b.block()});
}

std::pair<Expr, Expr> MatrixBlock::divide(Expr value, const std::string& name, int64_t divisor) {
  const int shift = 31 + std::bit_width(static_cast<uint64_t>(divisor - 1));
  const Expr reciprocal(b, b.size("per_" + name, DType::kU32, (int64_t{1} << shift) / divisor + 1));
  const Expr product = value.as(DType::kU32).as(DType::kU64) * reciprocal.as(DType::kU64);
  const Expr quotient = (product >> size(name + "_shift", shift).as(DType::kU64)).as(DType::kI32);
  return {quotient, value - quotient * size(name, divisor)};
}

void MatrixBlock::enter_tile(Expr index) {
  tile = index;
  split = number(0);
  if (matrix.may_split) std::tie(tile, split) = divide(tile, "splits", schedule.splits);
  const bool is_attention = schedule.kind == ir::Schedule::Kind::kAttention;
  const auto [rest, neighbour] = divide(tile, "neighbours", matrix.neighbours);
  const auto [outer, along] =
      divide(rest, "tiles_along", schedule.rows[is_attention ? 1 : 2].count());
  const Expr across = outer * size("neighbours", matrix.neighbours) + neighbour;
  if (is_attention) {
    batch = across;
    row_tile =
        matrix.starts_at_end ? size("tiles_along", schedule.rows[1].count()) - along - 1 : along;
    first_column = number(0);
  } else {
    std::tie(batch, row_tile) = divide(across, "row_tiles", schedule.rows[1].count());
    first_column = (along * schedule.rows[2].span()).named("first_column");
  }
  batch = batch.named("matrix");
  first_row = (row_tile * schedule.rows[1].span()).named("first_row");
}

Index MatrixBlock::bind(Expr position, int64_t extent, int64_t multiple) {
  return context.addressing.bind(wide(position).value(), extent, multiple);
}

Index MatrixBlock::clamped(Expr position, std::string_view axis, int64_t extent, int64_t multiple) {
  const Expr last = size(absl::StrCat("last_", std::string(axis)), extent - multiple);
  return bind(position.apply(Op::kMinimum, last), extent, multiple);
}

std::vector<Position> MatrixBlock::run_from(Expr first, int count, std::string_view axis,
                                            int64_t extent) {
  const auto together = static_cast<int>(std::gcd<int64_t>(count, extent));
  std::vector<Position> run;
  for (int i = 0; i < count; i += together) {
    const Expr start = first + i;
    const Index index = bind(start, extent, together);
    const Value mask = (start < size(axis, extent)).value();
    for (int j = 0; j < together; ++j)
      run.push_back({context.pool.add(index, context.pool.literal(j)), mask});
  }
  return run;
}

void MatrixBlock::for_range(Expr begin, Expr end, Expr step, absl::FunctionRef<void(Expr)> body) {
  b.for_range(begin.value(), end.value(), step.value(), [&](Value counter) { body({b, counter}); });
}

void MatrixBlock::issue(Code code, int64_t immediate, absl::Span<const Value> operands) {
  b.effect({.code = code, .immediate = immediate, .operands = {operands.begin(), operands.end()}});
}

std::vector<Value> MatrixBlock::zeroed_variables(int count, DType dtype, std::string_view name) {
  std::vector<Value> variables(count);
  for (Value& variable : variables) variable = b.named(b.variable(b.bits(dtype, 0)), name);
  return variables;
}

Exprs MatrixBlock::load(const Memory& memory, Expr index, int64_t immediate, int width, Expr mask) {
  Exprs loaded;
  for (const Value value :
       context.addressing.load_run(memory, index.value(), immediate, width, mask.value()))
    loaded.emplace_back(b, value);
  return loaded;
}

void MatrixBlock::store(const Memory& memory, Expr index, int64_t immediate, const Exprs& stored,
                        Expr mask) {
  std::vector<Value> plain(stored.size());
  std::ranges::transform(stored, plain.begin(), &Expr::value);
  context.addressing.store_run(memory, index.value(), immediate, plain, mask.value());
}

Site MatrixBlock::result_site(Expr row, Index column, Value mask) {
  const ir::Dims& shape = context.graph[contractions[0]].type.shape;
  const Index matrices = bind(batch, schedule.rows[0].extent);
  ir::Coordinates at = {matrices, bind(row, schedule.rows[1].extent), column};
  if (schedule.kind == ir::Schedule::Kind::kAttention)
    at = {context.pool.divide(matrices, shape[2]), at[1], context.pool.modulo(matrices, shape[2]),
          column};
  return {.point = {.at = ir::reshape(context.pool, at, shape, context.group.domain.extents())},
          .mask = mask};
}

void MatrixBlock::for_each_score(Index matrix_index, std::array<Index, 2> rows, Expr first_key,
                                 int count, ScoreVisit visit) {
  const int64_t keys = schedule.inner.extent;
  const Expr first = first_key + place * 2;
  const Index start = bind(first, ir::round_up(keys, matrix.depth) - count + ir::kStepColumns, 2);
  const Expr left = size("keys", keys) - first;
  for (int i = 0; i < count / 2; ++i) {
    const int key = i / 4 * ir::kStepColumns + i % 2;
    const Expr exists = left > key;
    const Expr may_load = keys % 2 == 0 ? left > key - i % 2 : exists;
    visit(i, {matrix_index, rows[i / 2 % 2], context.pool.add(start, context.pool.literal(key))},
          exists, keys % matrix.depth == 0 ? kNoValue : may_load.value());
  }
  values.raise_faults();
}

void MatrixBlock::store_softmax_state(Expr row, Expr greatest, Expr total, Expr mask) {
  for (const ir::Member& member : context.group.members) {
    const ir::Node& node = context.graph[member.node];
    if (node.op != Op::kSoftmaxState || !member.stored) continue;
    const ir::Dims& shape = node.type.shape;
    const ir::Coordinates at = {bind(batch, shape[0]), bind(row, shape[1]), ir::IndexPool::kZero};
    const Expr divisor = (total == real(0)).select(real(1), total);
    const Expr value = std::array{greatest, divisor, real(1) / divisor}[node.attributes[0]];
    context.addressing.store(context.output(member.node),
                             {{ir::flatten(context.pool, at, shape), mask.value(), value.value()}});
  }
}

Value MatrixBlock::word(NodeId operand, absl::Span<const Element> elements) {
  absl::InlinedVector<Value, 4> parts;
  for (const auto& [at, mask] : elements) {
    Value value = values.at(operand, at, mask);
    // A masked load gives zeros by itself, also those of padding.
    const auto is_loaded_under = [&](Value element, Value condition) {
      const Value source = b[element].code == Code::kLane ? b[element].operands[0] : element;
      return b[source].code == Code::kLoad && b[source].operands[1] == condition;
    };
    const ir::Instruction choice = b[value];
    const bool is_padded = choice.code == Code::kCompute && choice.op == Op::kSelect &&
                           choice.operands[2] == b.bits(operand_type, 0) &&
                           is_loaded_under(choice.operands[1], b.both(mask, choice.operands[0]));
    if (is_padded) value = choice.operands[1];
    const bool is_loaded = is_padded || is_loaded_under(value, mask);
    parts.push_back(is_loaded ? value : b.select(mask, value, b.bits(operand_type, 0)));
  }
  return parts.size() == 2 ? pair_of(b, parts[0], parts[1]) : word_of_bytes(b, parts);
}

}  // namespace braze::codegen

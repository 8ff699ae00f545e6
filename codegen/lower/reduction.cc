// A kernel walks along its rows once for each stage of reductions. Results that have an element
// for each point are written in the last pass, when nothing reads the inputs any more.
#include <optional>

#include "codegen/lower/column_sums.h"
#include "codegen/lower/row_reductions.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

class ReductionKernel {
 public:
  ReductionKernel(Context& context, Value block, ColumnSums* columns)
      : context_(context),
        columns_(columns),
        tiling_(context, block),
        values_(context),
        stores_(context, values_),
        combiner_(context, tiling_) {
    for (const NodeId input : context.schedule.cached) {
      const DType dtype = context.graph[input].type.dtype;
      caches_.push_back({input, context.shared("row", dtype, 0),
                         context.pool.offset(context.dynamic_shared_bytes / byte_size(dtype))});
      context.dynamic_shared_bytes +=
          ir::round_up(context.schedule.inner.extent, ir::kMaxAlignment) * byte_size(dtype);
    }
  }

  void lower() {
    const int passes = context_.group.passes();
    for (int pass = 0; pass < passes; ++pass) {
      running_.emplace(context_, tiling_, values_, pass);
      if (context_.round != Context::Round::kSecond) {
        tiling_.for_each_vector(
            [&](absl::Span<const Vector> vectors) {
              visit(vectors, pass == 0, pass == passes - 1);
            },
            goes_backward(pass));
      }
      std::vector<Partial> partials = running_->partials();

      const auto finish = [&] {
        running_->provide_results(partials);
        if (pass < passes - 1) return;
        stores_.add_rows(tiling_);
        stores_.flush();
      };
      if (context_.schedule.splits > 1) {
        combiner_.across_blocks(partials, finish);
      } else {
        combiner_.across_threads(partials);
        finish();
      }
    }
  }

 private:
  // An input's row in shared memory. A thread reads back only what it wrote, so needs no barrier.
  struct Cache {
    NodeId input;
    Memory memory;
    Index start;
  };

  // Memory that was walked forward last, by the pass or the kernel before, ends in the L2 cache.
  // Starting there also leaves the beginning in it for whatever walks forward next.
  [[nodiscard]] bool goes_backward(int pass) const {
    return !context_.group.inputs.empty() &&
           (context_.schedule.splits > 1 || (pass % 2 == 1 && caches_.empty())) &&
           !running_->has_search();
  }

  // In the first pass, gives the writes that fill the cache. In later ones, reads from it.
  std::vector<Write> use_cache(const Cache& cache, absl::Span<const Vector> vectors,
                               bool is_first) {
    ir::IndexPool& pool = context_.pool;
    std::vector<Write> writes;
    for (const Vector& vector : vectors) {
      for (int lane = 0; vector.offset != ir::kNoIndex && lane < vector.length; ++lane) {
        const Site site = tiling_.site(tiling_.rows()[0], vector, lane);
        const Index slot = pool.add(pool.add(cache.start, vector.offset), pool.literal(lane));
        if (is_first) {
          writes.push_back({slot, kNoValue, values_.of(cache.input, site)});
        } else {
          values_.provide(cache.input, site,
                          context_.addressing.load(cache.memory, slot, kNoValue));
        }
      }
    }
    return writes;
  }

  void visit(absl::Span<const Vector> vectors, bool is_first_pass, bool is_last_pass) {
    std::vector<std::vector<Write>> cache_writes;
    cache_writes.reserve(caches_.size());
    for (const Cache& cache : caches_)
      cache_writes.push_back(use_cache(cache, vectors, is_first_pass));
    const std::vector<State> states = running_->accumulate(vectors);
    if (is_last_pass) stores_.add_points(tiling_.points(vectors));
    if (is_last_pass && columns_ != nullptr) columns_->add(tiling_, values_, vectors);

    for (size_t i = 0; i < caches_.size(); ++i)
      context_.addressing.store(caches_[i].memory, cache_writes[i]);
    running_->keep(states);
    stores_.flush();
  }

  Context& context_;
  ColumnSums* columns_;  // null if there are none
  Tiling tiling_;
  Values values_;
  Stores stores_;
  Combiner combiner_;
  std::vector<Cache> caches_;
  std::optional<RowReductions> running_;  // in the current pass
};

}  // namespace

void lower_reduction(Context& context) {
  Builder& b = context.b;
  const ir::Schedule& schedule = context.schedule;
  if (context.round == Context::Round::kSecond) {
    // Each block stands for the first of those that shared its rows.
    const Value first = b.scale(b.block(), b.size("blocks_of_row", DType::kI32, schedule.splits));
    return ReductionKernel(context, first, nullptr).lower();
  }
  if (!context.group.sums_columns()) return ReductionKernel(context, b.block(), nullptr).lower();
  ColumnSums columns(context);
  columns.clear();
  b.for_range(b.block(), b.size("row_tiles", DType::kI32, schedule.row_tiles()),
              b.size("blocks", DType::kI32, schedule.blocks()), [&](Value tile) {
                ReductionKernel(context, tile, &columns).lower();
                // The next row's partial results take the same places.
                if (schedule.inner.threads > context.warp_size) b.barrier();
              });
  columns.hand_in();
}

}  // namespace braze::codegen

// Chooses how a group's work is dealt to threads, from its shapes and strides and the target.
#pragma once

#include "ir/schedule.h"
#include "ir/target.h"

namespace braze::passes {

// One thread's code holds at most `unrolled_work`, or a single point.
ir::Schedule choose_schedule(const ir::Graph& graph, const ir::Group& group,
                             const ir::Target& target, int64_t unrolled_work);

// Whether a second pass along a row finds it in registers, or in a CPU's cache.
bool row_stays_close(const ir::Domain& domain, const ir::Target& target);

// Whether a scan is as fast when blocks take whole rows.
bool one_block_scans_a_row(const ir::Domain& domain, const ir::Target& target);
// Whether these members, among which is a scan, need that: a row that is split between blocks can
// carry only one scan, and nothing that has a value for each row.
bool scan_needs_whole_rows(const ir::Graph& graph, absl::Span<const ir::Member> members);

// Whether the device is well used with every row in one block, as several passes need.
bool one_block_takes_a_row(const ir::Domain& domain, const ir::Target& target);

// Whether a kernel that reduces along these rows gains by also summing its members' columns.
bool can_sum_columns(const ir::Graph& graph, const ir::Domain& domain,
                     absl::Span<const ir::Member> members, const ir::Target& target);

}  // namespace braze::passes

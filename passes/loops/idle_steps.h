// Testing a kWhile's condition costs a GPU as much as a short step. So such a body is masked: once
// the condition is false, a step leaves the state as it is. Several steps can then run for each
// test, and those after the last do no harm.
#pragma once

#include "ir/loop_plan.h"

namespace braze::passes {

// 1 if a step with this plan is long, or might fail or not end when it runs once too often.
int64_t steps_for_each_test(const ir::Plan& body);

// Each output becomes select(condition, output, state).
ir::Graph mask_body(const ir::Graph& body);

// Whether masking has added no launch and little traffic.
bool costs_no_more(const ir::Plan& masked, const ir::Plan& body);

}  // namespace braze::passes

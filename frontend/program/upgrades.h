// The steps from each older format of a saved graph to the next. They work on the text's syntax and
// spell out the names and shapes of their own versions, so changes to the IR do not reach them.
#pragma once

#include "absl/status/status.h"
#include "ir/text/syntax.h"

namespace braze::frontend {

// From `version` to the one after it. The nodes that replace a node keep its line of the text.
absl::Status upgrade(ir::GraphSyntax& syntax, int version);

}  // namespace braze::frontend

// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define BRAZE_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status braze_status = (expression); !braze_status.ok()) { \
      return braze_status;                                              \
    }                                                                   \
  } while (false)

#define BRAZE_JOIN_TOKENS(a, b) a##b
#define BRAZE_JOIN(a, b) BRAZE_JOIN_TOKENS(a, b)

// BRAZE_ASSIGN_OR_RETURN(Graph graph, parse(text));
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BRAZE_ASSIGN_OR_RETURN(target, expression)         \
  auto BRAZE_JOIN(braze_result_, __LINE__) = (expression); \
  if (!BRAZE_JOIN(braze_result_, __LINE__).ok()) {         \
    return BRAZE_JOIN(braze_result_, __LINE__).status();   \
  }                                                        \
  target = *std::move(BRAZE_JOIN(braze_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

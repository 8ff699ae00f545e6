// Composites: functions such as softmax, which are written with other operations but stay one node
// of the trace, a kCall, until the first pass inlines them.
//
//   Tensor softplus(Input x, double beta) {
//     const Call call("softplus", x.location());
//     const Tensor number = full({}, beta, x.tensor().dtype(), x.tensor().device());
//     return composite("softplus", {x.tensor(), number}, {}, [](const Tensors& in) {
//       return log1p(exp(in[0] * in[1])) / in[1];
//     });
//   }
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "braze/tensor.h"

namespace braze::frontend {

// `body` is traced on placeholders, and the recent tracings are remembered. So what it does may
// depend only on the name, the types of the arguments, the `settings` and the thread's options, and
// it draws no random numbers.
Tensor composite(std::string_view name, absl::Span<const Tensor> arguments,
                 absl::Span<const int64_t> settings,
                 absl::FunctionRef<Tensor(const Tensors&)> body);

}  // namespace braze::frontend

// The public derivatives: their checks, and the Jacobian as a vmap of either mode.
#include "braze/creation.h"
#include "braze/manipulation.h"
#include "braze/transforms.h"
#include "frontend/ops/products.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/operands.h"
#include "frontend/transforms/forward.h"
#include "frontend/transforms/reverse.h"
#include "frontend/transforms/wrappers.h"

namespace braze {

using namespace frontend;

namespace {

void check_differentiable(const Tensor& x, size_t number) {
  if (is_inexact(x.dtype())) return;
  fail("input ", number, " is ", describe(x),
       ", and only floats have derivatives; capture it instead, or convert it with astype");
}

Recording record_for_derivative(absl::FunctionRef<Tensors(const Tensors&)> f, const Tensors& x) {
  if (x.empty()) fail("needs at least one input");
  return record_function(f, x, TraceScope::Kind::kDerivative);
}

Recording record_users(const TensorFunction& f, const Tensors& x) {
  return record_for_derivative([&](const Tensors& given) { return call_user(f, given); }, x);
}

Tensors like_outputs(const Recording& f) { return zeros_like_nodes(f, f.graph.outputs); }

void check_float_result(const Tensor& y) {
  if (is_complex(y.dtype()))
    fail("the function gives ", describe(y), ", not real numbers; use vjp or jvp");
  if (!is_float(y.dtype()))
    fail("the function gives ", describe(y), ", and only floats have derivatives");
}

void check_seeds(const Tensors& seeds, const Tensors& likes, const char* seed, const char* like) {
  if (seeds.size() != likes.size())
    fail("needs a ", seed, " for each ", like, ", which is ", likes.size(), ", not ", seeds.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (is_null(seeds[i])) continue;
    check_same_device(likes[i], seeds[i]);
    if (seeds[i].dtype() == likes[i].dtype() && seeds[i].shape() == likes[i].shape()) continue;
    fail(seed, " ", i, " is ", describe(seeds[i]), ", but its ", like, " is ", describe(likes[i]));
  }
}

Derived with_zeros(Derived derived, const Tensors& likes) {
  for (size_t i = 0; i < likes.size(); ++i) {
    if (is_null(derived.derivatives[i])) derived.derivatives[i] = constant_like(0, likes[i]);
  }
  return derived;
}

Derived reverse_mode(const Recording& f, const Tensors& x, const Tensors& cotangents) {
  for (size_t i = 0; i < x.size(); ++i) check_differentiable(x[i], i);
  return with_zeros(pull_back(f, x, cotangents, Marks(x.size(), true)), x);
}

Derived forward_mode(const Recording& f, const Tensors& x, const Tensors& tangents) {
  for (size_t i = 0; i < x.size(); ++i) {
    if (!is_null(tangents[i])) check_differentiable(x[i], i);
  }
  return with_zeros(push_forward(f, x, tangents), like_outputs(f));
}

Derived gradient_of_first(const Recording& f, const Tensors& x) {
  const Tensor value = like_outputs(f)[0];
  if (value.size() != 1) {
    fail("the function gives ", describe(value),
         ", not one number; reduce it with sum or mean, or use vjp or jacobian");
  }
  check_float_result(value);
  Tensors seeds(f.graph.outputs.size());
  seeds[0] = constant_like(1, value);
  return reverse_mode(f, x, seeds);
}

struct Obstacles {
  bool to_reverse = false;  // a while_loop
  bool to_forward = false;  // a custom rule, which may not be linear
};

void find_obstacles(const ir::Graph& graph, Obstacles& found) {
  if (std::ranges::count(graph.nodes, ir::Op::kWhile, &ir::Node::op) > 0) found.to_reverse = true;
  for (const ir::FunctionHandle& function : graph.functions) {
    if (function->name.starts_with(kCustomVjpPrefix)) {
      found.to_forward = true;
    } else {
      find_obstacles(function->body, found);
    }
  }
}

// One pass for each element of the input or of the result, whichever has fewer.
Tensor jacobian_of(absl::FunctionRef<Tensor(const Tensor&)> function, const Tensor& x) {
  check_differentiable(x, 0);
  if (is_complex(x.dtype())) fail("needs a real input, not ", describe(x), "; use vjp or jvp");
  const Recording f =
      record_for_derivative([&](const Tensors& given) { return Tensors{function(given[0])}; }, {x});
  const Tensor y = like_outputs(f)[0];
  check_float_result(y);
  if (ir::has_effects(f.graph))
    fail(
        "the function has collectives, so all ranks would vary their inputs at once; use vjp or "
        "jvp");
  Obstacles obstacles;
  find_obstacles(f.graph, obstacles);
  const bool is_forward = obstacles.to_reverse || (!obstacles.to_forward && x.size() <= y.size());
  const auto derive = [&, site = Call::site()](const Tensors& seeds) {
    const ResumedCall call(site);
    return (is_forward ? forward_mode : reverse_mode)(f, {x}, seeds).derivatives;
  };
  const Tensor& seed = is_forward ? x : y;
  const Tensor basis = reshaped(eye(seed.size(), seed.dtype(), x.device()),
                                with_axes({seed.size()}, extents(seed.shape())));
  const Tensor rows = cast(vmap(derive, {basis})[0], x.dtype());
  return reshaped(is_forward ? moveaxis(rows, 0, -1) : rows,
                  with_axes(y.shape(), extents(x.shape())));
}

}  // namespace

Tensors grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& x, Location location) {
  const Call call("grad", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  return value_and_grad(f, x).derivatives;
}

Derived value_and_grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& x,
                       Location location) {
  const Call call("value_and_grad", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  const auto listed = [&](const Tensors& given) { return Tensors{call_user(f, given)}; };
  return gradient_of_first(record_for_derivative(listed, x), x);
}

Derived value_and_grad(const TensorFunction& f, const Tensors& x, Location location) {
  const Call call("value_and_grad", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  return gradient_of_first(record_users(f, x), x);
}

Derived vjp(const TensorFunction& f, const Tensors& x, const Tensors& cotangents,
            Location location) {
  const Call call("vjp", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  const Recording recording = record_users(f, x);
  check_seeds(cotangents, like_outputs(recording), "cotangent", "value");
  return reverse_mode(recording, x, cotangents);
}

Derived jvp(const TensorFunction& f, const Tensors& x, const Tensors& tangents, Location location) {
  const Call call("jvp", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  check_seeds(tangents, x, "tangent", "input");
  return forward_mode(record_users(f, x), x, tangents);
}

Tensor jacobian(const std::function<Tensor(const Tensor&)>& f, const Tensor& x, Location location) {
  const Call call("jacobian", location);
  return jacobian_of([&](const Tensor& given) { return call_user(f, given); }, x);
}

Tensor hessian(const std::function<Tensor(const Tensor&)>& f, const Tensor& x, Location location) {
  const Call call("hessian", location);
  return jacobian_of([&](const Tensor& given) { return jacobian(f, given); }, x);
}

}  // namespace braze

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "frontend/custom/custom.h"
#include "frontend/custom/narrow_floats.h"
#include "frontend/device/devices.h"
#include "frontend/trace/node.h"
#include "ir/custom.h"
#include "ir/opencl_source.h"
#include "support/intern.h"

namespace braze {

using namespace frontend;

struct CustomKernel::Contents {
  const char* name;  // which tensors refer to
  Definition definition;
};

namespace {

// The user's kernel becomes a device function that our own calls. So the compiler checks the
// number and the types of the arguments, converts the scalars, and deduces template arguments.
constexpr const char* kAsDeviceFunction =
    "#undef __global__\n#define __global__ __device__ __forceinline__\n"
    "#undef __launch_bounds__\n#define __launch_bounds__(...)\n";
constexpr const char* kEntry =
    "extern \"C\" __attribute__((global)) __attribute__((launch_bounds($0))) void $1($2) {\n"
    "  $3($4);\n}\n";

// As structures, so that arithmetic on their bits does not compile.
constexpr const char* kOpenClNarrowFloats =
    "typedef struct { ushort bits; } bfloat16_t;\n"
    "typedef struct { uchar bits; } float8_e4m3_t;\n"
    "typedef struct { uchar bits; } float8_e5m2_t;\n";

const auto& contents_of(const CustomKernel& kernel, Location location) {
  const auto& contents = Access::contents(kernel);
  if (contents == nullptr) {
    const Call call("CustomKernel", location);
    fail("the kernel is empty: it was default-constructed or moved from");
  }
  return *contents;
}

// One call, with its arguments checked.
class Application {
 public:
  Application(const CustomKernel::Definition& definition, const Tensors& inputs,
              const Scalars& scalars)
      : definition_(definition), inputs_(inputs), scalars_(scalars) {
    if (std::ssize(inputs) != definition.inputs || std::ssize(scalars) != definition.scalars) {
      fail("takes ", definition.inputs, " tensors and ", definition.scalars, " scalars, not ",
           inputs.size(), " and ", scalars.size());
    }
    for (const Tensor& input : inputs) check_same_device(inputs[0], input);
    const auto leader =
        std::ranges::find_if(inputs, [](const Tensor& x) { return is_float(x.dtype()); });
    dtype_ = (leader == inputs.end() ? inputs[0] : *leader).dtype();
    ask_for_launch();
  }

  [[nodiscard]] Device device() const { return inputs_[0].device(); }

  [[nodiscard]] Tensors through_equivalent() const {
    if (!definition_.equivalent) fail_without_equivalent(definition_.language, device());
    Tensors results = Call::outside([this] { return definition_.equivalent(inputs_, scalars_); });
    if (results.size() != launch_.outputs.size()) {
      fail("the equivalent gives ", results.size(), " tensors, not ", launch_.outputs.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [shape, dtype] = launch_.outputs[i];
      check_equivalent_result(results[i], *dtype, shape, device());
    }
    return results;
  }

  ir::SourceHandle compile(const ir::Target& target) {
    if (!target.instructions.f64) float_scalars_ = DType::f32;
    if (launch_.shared_bytes > target.shared_bytes_per_block) {
      fail("the launch has ", launch_.shared_bytes, " bytes of shared memory, and the limit is ",
           target.shared_bytes_per_block);
    }
    ir::SourceHandle whole = source();
    check_compiles(ir::Op::kCustomKernel, whole, target);
    return whole;
  }

  [[nodiscard]] ir::SourceHandle source() const {
    if (definition_.language == Language::opencl) return opencl_source();
    std::vector<std::string> parameters;
    std::vector<std::string> names;
    const auto add = [&](const std::string& type, const char* role) {
      names.push_back(absl::StrCat(role, "_", names.size() + 1));
      parameters.push_back(absl::StrCat(type, " ", names.back()));
    };
    for (const Tensor& x : inputs_) add(absl::StrCat("const ", type_name(x.dtype()), "*"), "input");
    for (const auto& output : launch_.outputs) {
      add(absl::StrCat(type_name(*output.dtype), "*"), "output");
    }
    for (const Scalar& value : launch_.scalars) add(type_name(dtype_of(value)), "scalar");
    return ir::make_source(
        definition_.name,
        absl::StrCat(std::string(has_narrow_floats() ? kNarrowFloatSource : ""), kAsDeviceFunction,
                     with_prelude(definition_.name, definition_.source, dtype_, Language::cuda),
                     absl::Substitute(kEntry, ir::product(sizes_.block), ir::kCustomEntry,
                                      absl::StrJoin(parameters, ", "), definition_.name,
                                      absl::StrJoin(names, ", "))));
  }

  [[nodiscard]] Tensors traced(ir::SourceHandle whole) const {
    std::vector<ir::Type> results;
    results.reserve(launch_.outputs.size());
    for (const auto& [shape, dtype] : launch_.outputs)
      results.push_back({to_ir(*dtype), dims(shape)});
    return record_results(ir::Op::kCustomKernel, std::move(results), device(), operands(),
                          sizes_.attributes(), {.source = std::move(whole)});
  }

 private:
  [[nodiscard]] DType dtype_of(const Scalar& value) const {
    return value.is_float() ? float_scalars_ : DType::i64;
  }
  [[nodiscard]] const char* type_name(DType dtype) const {
    return source_type(dtype, definition_.language);
  }

  // See print_opencl() for the parameters that the runtime passes.
  [[nodiscard]] ir::SourceHandle opencl_source() const {
    std::vector<std::string> parameters;
    std::vector<std::string> values;
    const auto add_buffer = [&](const char* qualifier, DType dtype) {
      const size_t number = values.size() + 1;
      parameters.push_back(absl::Substitute("__global $0$1* braze_buffer_$2, ulong braze_offset_$2",
                                            qualifier, type_name(dtype), number));
      values.push_back(absl::Substitute("braze_buffer_$0 + braze_offset_$0", number));
    };
    for (const Tensor& x : inputs_) add_buffer("const ", x.dtype());
    for (const auto& output : launch_.outputs) add_buffer("", *output.dtype);
    for (const Scalar& value : launch_.scalars) {
      values.push_back(absl::StrCat("braze_scalar_", values.size() + 1));
      parameters.push_back(absl::StrCat(type_name(dtype_of(value)), " ", values.back()));
    }
    if (launch_.shared_bytes > 0) {
      parameters.emplace_back("__local uint4* braze_local");
      values.emplace_back("(__local void*)braze_local");
    }
    const std::string entry =
        checked(ir::with_parameters(definition_.source, definition_.name, ir::kCustomEntry,
                                    absl::StrJoin(parameters, ", "), values));
    std::string text = with_prelude(definition_.name, entry, dtype_, Language::opencl);
    if (has_narrow_floats()) text.insert(ir::kOpenClMark.size(), kOpenClNarrowFloats);
    return ir::make_source(definition_.name, std::move(text));
  }

  // Other calls do not define those types, so their sources may use the names.
  [[nodiscard]] bool has_narrow_floats() const {
    const auto is_narrow = [](DType dtype) { return ir::is_narrow_float(to_ir(dtype)); };
    return std::ranges::any_of(inputs_, is_narrow, &Tensor::dtype) ||
           std::ranges::any_of(launch_.outputs,
                               [&](const auto& out) { return is_narrow(*out.dtype); });
  }

  void ask_for_launch() {
    try {
      launch_ = Call::outside([this] { return definition_.launch(inputs_, scalars_); });
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail(error.what());
    }
    launch_.scalars.insert(launch_.scalars.begin(), scalars_.begin(), scalars_.end());
    check_custom_count("outputs", std::ssize(launch_.outputs), 1);
    check_custom_count("scalars", std::ssize(launch_.scalars), 0);
    bool has_elements = false;
    for (auto& [shape, dtype] : launch_.outputs) {
      check_shape(shape);
      dtype = dtype.value_or(dtype_);
      check_dtype(*dtype);
      has_elements |= ir::product(extents(shape)) > 0;
    }
    const auto& [grid, block] = std::tie(launch_.grid, launch_.block);
    sizes_ = {.grid = {grid.x, grid.y, grid.z},
              .block = {block.x, block.y, block.z},
              .shared_bytes = launch_.shared_bytes,
              .zero_outputs = launch_.zero_outputs ? 1 : 0,
              .inputs = definition_.inputs};
    if (!has_elements) sizes_.grid = sizes_.block = {1, 1, 1};  // nothing is launched
    if (const char* limit = sizes_.broken_limit()) {
      fail("cannot launch [", absl::StrJoin(sizes_.grid, ","), "] blocks of [",
           absl::StrJoin(sizes_.block, ","), "] threads: ", limit);
    }
  }

  // An input is never 0-d, which would let it pass for a scalar, nor empty, which has no address.
  [[nodiscard]] Tensors operands() const {
    Tensors all;
    for (const Tensor& x : inputs_) {
      all.push_back(x.size() == 0 ? constant(0, x.dtype(), {1}, device())
                                  : reshaped(x, x.ndim() == 0 ? Shape{1} : x.shape()));
    }
    for (const Scalar& value : launch_.scalars) {
      const ir::Bits bits = value.is_float()
                                ? ir::from_double(value.as<double>(), to_ir(float_scalars_))
                                : value.as<ir::Bits>();
      all.push_back(scalar(bits, dtype_of(value), {}, device()));
    }
    return all;
  }

  const CustomKernel::Definition& definition_;
  const Tensors& inputs_;
  const Scalars& scalars_;
  DType dtype_;
  DType float_scalars_ = DType::f64;
  KernelLaunch launch_;  // with every scalar and every dtype
  ir::CustomLaunch sizes_;
};

}  // namespace

CustomKernel::CustomKernel(Definition definition, Location location) {
  const Call call("CustomKernel", location);
  check_identifier(definition.name);
  check_custom_source(definition.source);
  check_custom_count("inputs", definition.inputs, 1);
  check_custom_count("scalars", definition.scalars, 0);
  if (!definition.launch) fail(definition.name, " has no launch function");
  const char* name = support::intern(definition.name);
  contents_ = std::make_shared<const Contents>(Contents{name, std::move(definition)});
}

Tensors CustomKernel::operator()(const Tensors& inputs, const Scalars& scalars,
                                 Location location) const {
  const auto& [name, definition] = contents_of(*this, location);
  const Call call(name, location);
  Application application(definition, inputs, scalars);
  const ir::Target& target = open(application.device()).target();
  if (target.source_language != to_ir(definition.language)) return application.through_equivalent();
  return application.traced(application.compile(target));
}

void CustomKernel::check(const Tensors& inputs, const Scalars& scalars, std::string_view target,
                         Location location) const {
  const auto& [name, definition] = contents_of(*this, location);
  const Call call(name, location);
  Application(definition, inputs, scalars).compile(gpu_target_named(target, definition.language));
}

Tensors frontend::trace_as_cuda(const CustomKernel& kernel, const Tensors& inputs,
                                const Scalars& scalars) {
  const Application application(contents_of(kernel, {}).definition, inputs, scalars);
  return application.traced(application.source());
}

}  // namespace braze

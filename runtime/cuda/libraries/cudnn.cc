#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/cudnn_headers.h"

#ifdef BRAZE_WITH_CUDNN

#include "runtime/cuda/libraries/cudnn.h"

#include <array>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/cuda/libraries/support.h"
#include "runtime/cuda/toolkit.h"
#include "support/lru_cache.h"

namespace braze::runtime::cuda::cudnn {
namespace {

#define BRAZE_CUDNN_FUNCTIONS(X)   \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendExecute)           \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnCreate)                   \
  X(cudnnGetErrorString)           \
  X(cudnnGetLastErrorString)       \
  X(cudnnGetVersion)               \
  X(cudnnSetStream)

struct Functions {
  BRAZE_CUDNN_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

const std::optional<Functions>& load() {
  static const std::optional<Functions> kLoaded = [] {
    support::SharedLibrary library(absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
    Functions functions{};
    BRAZE_CUDNN_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    return library.status().ok() ? std::optional(functions) : std::nullopt;
  }();
  return kLoaded;
}

// The heuristic's best few. A later one serves if the first cannot be built.
constexpr int64_t kCandidates = 8;
constexpr int64_t kAlignment = 16;

absl::Status check(cudnnStatus_t status, const char* function, int subject = -1) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 512> detail{};
  load()->cudnnGetLastErrorString(detail.data(), detail.size());
  const bool exhausted = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return {exhausted ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(function, subject < 0 ? "" : absl::StrCat("(", subject, ")"),
                       " failed: ", load()->cudnnGetErrorString(status), " ", detail.data())};
}

// Makes one descriptor. Once `status` has failed, it does nothing more.
class Make {
 public:
  Make(cudnnBackendDescriptorType_t type, absl::Status& status) : type_(type), status_(status) {
    cudnnBackendDescriptor_t made = nullptr;
    if (status_.ok()) {
      status_ = check(load()->cudnnBackendCreateDescriptor(type, &made),
                      "cudnnBackendCreateDescriptor", type);
    }
    descriptor_.reset(made);
  }

  template <class T>
  Make& set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                const T& values) {
    if (status_.ok()) {
      status_ =
          check(load()->cudnnBackendSetAttribute(descriptor_.get(), name, type, std::ssize(values),
                                                 static_cast<const void*>(values.data())),
                "cudnnBackendSetAttribute", name);
    }
    return *this;
  }
  template <class T>
  Make& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set_all(name, type, std::array{value});
  }
  Make& link(cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other);
  }

  Descriptor unfinished() { return std::move(descriptor_); }
  Descriptor finish() {
    if (status_.ok()) {
      status_ =
          check(load()->cudnnBackendFinalize(descriptor_.get()), "cudnnBackendFinalize", type_);
    }
    return unfinished();
  }
  cudnnBackendDescriptor_t finish(std::vector<Descriptor>& owner) {
    return owner.emplace_back(finish()).get();
  }

 private:
  cudnnBackendDescriptorType_t type_;
  absl::Status& status_;
  Descriptor descriptor_;
};

// Writes at most `most` values, and gives the number that there are.
absl::StatusOr<int64_t> get(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t most, void* values) {
  int64_t count = 0;
  BRAZE_RETURN_IF_ERROR(
      check(load()->cudnnBackendGetAttribute(descriptor, name, type, most, &count, values),
            "cudnnBackendGetAttribute", name));
  return count;
}

absl::Status create_handle(cudnnHandle_t* handle) {
  return check(load()->cudnnCreate(handle), "cudnnCreate");
}

absl::StatusOr<cudnnHandle_t> running_handle(int gpu) {
  static auto* const kHandles = new PerGpu<cudnnHandle_t>;
  return kHandles->get(gpu, create_handle);
}

// The handle attributes are deprecated in favour of a description of the device, which only recent
// versions take.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr cudnnBackendAttributeName_t kGraphHandle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
constexpr cudnnBackendAttributeName_t kPlanHandle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

absl::StatusOr<std::string> plan_to_text(cudnnBackendDescriptor_t plan) {
  constexpr auto kName = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  BRAZE_ASSIGN_OR_RETURN(const int64_t size, get(plan, kName, CUDNN_TYPE_CHAR, 0, nullptr));
  std::string text(size, '\0');
  BRAZE_RETURN_IF_ERROR(get(plan, kName, CUDNN_TYPE_CHAR, size, text.data()).status());
  return text;
}

// Null if cuDNN refuses the text.
Descriptor plan_from_text(const std::string& text, cudnnHandle_t handle) {
  absl::Status status;
  Descriptor plan =
      Make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, status)
          .set_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, text)
          .set(kPlanHandle, CUDNN_TYPE_HANDLE, handle)
          .finish();
  return status.ok() ? std::move(plan) : nullptr;
}

}  // namespace

cudnnDataType_t type_of(ir::DType dtype) {
  if (dtype == ir::DType::kF32) return CUDNN_DATA_FLOAT;
  return dtype == ir::DType::kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

std::optional<int64_t> version() {
  if (!load()) return std::nullopt;
  return load()->cudnnGetVersion();
}

void Destroy::operator()(void* descriptor) const {
  load()->cudnnBackendDestroyDescriptor(static_cast<cudnnBackendDescriptor_t>(descriptor));
}

Tensor GraphBuilder::tensor(int64_t id, cudnnDataType_t type, const ir::Dims& shape,
                            const ir::Dims& strides, bool by_value) {
  absl::StrAppend(&recipe_, "tensor ", id, " ", type, " ", absl::StrJoin(shape, ","), " ",
                  absl::StrJoin(strides, ","), " ", by_value, "\n");
  return {.descriptor =
              Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR, status_)
                  .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
                  .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
                  .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
                  .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                  .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kAlignment)
                  .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstVirtualId)
                  .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value)
                  .finish(descriptors_),
          .id = id,
          .shape = shape};
}

Tensor GraphBuilder::stored(int64_t id, cudnnDataType_t type, const ir::Dims& shape,
                            const ir::Dims& strides) {
  return tensor(id, type, shape, strides, false);
}

Tensor GraphBuilder::host_float(int64_t id) {
  return tensor(id, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, true);
}

Tensor GraphBuilder::intermediate(cudnnDataType_t type, const ir::Dims& shape) {
  return intermediate(type, shape, ir::dense_strides(shape));
}

Tensor GraphBuilder::intermediate(cudnnDataType_t type, const ir::Dims& shape,
                                  const ir::Dims& strides) {
  return tensor(next_id_++, type, shape, strides, false);
}

void GraphBuilder::convolve(const Tensor& x, const Tensor& filters, const ir::Convolution& form,
                            const Tensor& result) {
  absl::StrAppend(&recipe_, "convolve ", x.id, " ", filters.id, " ", result.id, " ",
                  absl::StrJoin(form.attributes(), ","), "\n");
  // Transforms would spread a NaN beyond its windows, and have another error than a sum has.
  refused_ = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
              CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
              CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  cudnnBackendDescriptor_t settings =
      Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, status_)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{form.rank()})
          .set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, form.before)
          .set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, form.after)
          .set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, form.dilation)
          .set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, form.stride)
          .finish(descriptors_);
  operations_.push_back(
      Make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, status_)
          .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x.descriptor)
          .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filters.descriptor)
          .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result.descriptor)
          .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, settings)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .finish(descriptors_));
}

void GraphBuilder::matmul(const Tensor& a, const Tensor& b, const Tensor& result) {
  absl::StrAppend(&recipe_, "matmul ", a.id, " ", b.id, " ", result.id, "\n");
  cudnnBackendDescriptor_t settings =
      Make(CUDNN_BACKEND_MATMUL_DESCRIPTOR, status_)
          .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finish(descriptors_);
  operations_.push_back(Make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, status_)
                            .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
                            .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
                            .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
                            .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
                            .finish(descriptors_));
}

Tensor GraphBuilder::reduce_rows(cudnnReduceTensorOp_t op, const Tensor& x) {
  ir::Dims shape = x.shape;
  shape.back() = 1;
  Tensor result = intermediate(CUDNN_DATA_FLOAT, shape);
  absl::StrAppend(&recipe_, "reduce ", op, " ", x.id, "\n");
  cudnnBackendDescriptor_t settings =
      Make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR, status_)
          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, op)
          .finish(descriptors_);
  operations_.push_back(Make(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, status_)
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
                            .finish(descriptors_));
  return result;
}

void GraphBuilder::apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
                         const Tensor& result, cudnnDataType_t precision,
                         std::optional<int64_t> axis) {
  absl::StrAppend(&recipe_, "pointwise ", mode, " ", axis.value_or(-1), "\n");
  Make settings(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, status_);
  settings.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
  if (axis) settings.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, *axis);

  constexpr std::array kOperandNames = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                        CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                        CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Make operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, status_);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finish(descriptors_))
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor);
  for (size_t i = 0; i < operands.size(); ++i) {
    operation.link(kOperandNames.at(i), operands[i].descriptor);
    absl::StrAppend(&recipe_, "of ", operands[i].id, "\n");
  }
  operations_.push_back(operation.finish(descriptors_));
}

Tensor GraphBuilder::pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
                               cudnnDataType_t result_type) {
  Tensor result = intermediate(result_type, operands.front().shape);
  apply(mode, operands, result,
        result_type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
  return result;
}

Tensor GraphBuilder::positions(const Tensor& like, int64_t axis) {
  Tensor result = intermediate(CUDNN_DATA_INT32, like.shape);
  apply(CUDNN_POINTWISE_GEN_INDEX, {like}, result, CUDNN_DATA_FLOAT, axis);
  return result;
}

absl::StatusOr<ExecutionPlan> GraphBuilder::compile(int gpu, const ir::Target& target) && {
  BRAZE_RETURN_IF_ERROR(status_);
  // A handle serves one thread at a time. Compiling has its own, so that it delays no run.
  static auto* const kHandles = new PerGpu<cudnnHandle_t>;
  static auto* const kMutex = new std::mutex;
  const std::scoped_lock lock(*kMutex);
  BRAZE_ASSIGN_OR_RETURN(cudnnHandle_t handle, kHandles->get(gpu, create_handle));

  BRAZE_RETURN_IF_ERROR(running_handle(gpu).status());  // a failure is easier to recover from now

  const support::Digest key = support::Digest::of(
      absl::StrCat("cuDNN ", *version(), " ", target.name, " ", target.sm_count, "\n", recipe_));
  const std::optional<std::string> cached = DiskCache::of_process().read(key);
  if (Descriptor plan = cached ? plan_from_text(*cached, handle) : nullptr) {
    descriptors_.push_back(std::move(plan));
  } else {
    BRAZE_RETURN_IF_ERROR(build_plan(handle));
    const absl::StatusOr<std::string> text = plan_to_text(descriptors_.back().get());
    if (text.ok()) DiskCache::of_process().write(key, *text);
  }
  int64_t bytes = 0;
  BRAZE_RETURN_IF_ERROR(get(descriptors_.back().get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                            CUDNN_TYPE_INT64, 1, &bytes)
                            .status());
  return ExecutionPlan{.descriptors = std::move(descriptors_), .workspace_bytes = bytes};
}

bool GraphBuilder::is_allowed(cudnnBackendDescriptor_t configuration) const {
  if (refused_.empty()) return true;
  absl::Status status;
  const Descriptor owner = Make(CUDNN_BACKEND_ENGINE_DESCRIPTOR, status).unfinished();
  cudnnBackendDescriptor_t engine = static_cast<cudnnBackendDescriptor_t>(owner.get());
  status.Update(get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    static_cast<void*>(&engine))
                    .status());
  if (!status.ok()) return false;
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> all{};
  const absl::StatusOr<int64_t> count = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                            CUDNN_TYPE_NUMERICAL_NOTE, all.size(), all.data());
  if (!count.ok()) return false;
  const auto notes = absl::MakeConstSpan(all).subspan(0, *count);
  return std::ranges::find_first_of(notes, refused_) == notes.end();
}

absl::Status GraphBuilder::build_plan(cudnnHandle_t handle) {
  cudnnBackendDescriptor_t graph =
      Make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, status_)
          .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_)
          .set(kGraphHandle, CUDNN_TYPE_HANDLE, handle)
          .finish(descriptors_);
  cudnnBackendDescriptor_t heuristic =
      Make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, status_)
          .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
          .finish(descriptors_);
  std::array<cudnnBackendDescriptor_t, kCandidates> candidates{};
  for (cudnnBackendDescriptor_t& candidate : candidates) {
    candidate =
        descriptors_.emplace_back(Make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, status_).unfinished())
            .get();
  }
  BRAZE_RETURN_IF_ERROR(status_);
  BRAZE_ASSIGN_OR_RETURN(const int64_t count, get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, kCandidates,
                                                  static_cast<void*>(candidates.data())));

  absl::Status status = absl::NotFoundError("cuDNN has no engine for this graph");
  for (int64_t i = 0; i < std::min(count, kCandidates) && !status.ok(); ++i) {
    if (!is_allowed(candidates[i])) continue;
    status = absl::OkStatus();
    Make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, status)
        .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidates[i])
        .set(kPlanHandle, CUDNN_TYPE_HANDLE, handle)
        .finish(descriptors_);
  }
  return status;
}

absl::StatusOr<PlanHandle> find_plan(
    const ir::Graph& graph, const ir::Node& call, Device& device,
    absl::FunctionRef<void(GraphBuilder&)> build,
    const std::function<absl::Status(const ExecutionPlan&)>& try_out) {
  constexpr int64_t kCachedPlans = 256;
  static auto* const kMutex = new std::mutex;
  static auto* const kPlans = new support::LruCache<PlanHandle>(kCachedPlans);
  const int gpu = device.id().ordinal;
  std::string form = absl::StrCat(gpu, " ", std::string(ir::name(call.op)), " ",
                                  to_string(call.type), absl::StrJoin(ir::call_form(call), ","));
  // The form of an attention says how it views its operands.
  if (call.op == ir::Op::kConvolution) {
    for (const ir::NodeId operand : call.operands) form += to_string(graph[operand].type);
  }
  const support::Digest key = support::Digest::of(form);
  std::vector<PlanHandle> displaced;  // dropping one waits, so it follows the unlock
  const std::scoped_lock lock(*kMutex);
  if (const PlanHandle* known = kPlans->find(key)) return *known;
  GraphBuilder builder;
  build(builder);
  BRAZE_ASSIGN_OR_RETURN(ExecutionPlan made, std::move(builder).compile(gpu, device.target()));
  PlanHandle plan = share_while_queued(new ExecutionPlan(std::move(made)), device);
  if (try_out) BRAZE_RETURN_IF_ERROR(try_out(*plan));
  displaced = kPlans->put(key, plan, 1);
  return plan;
}

absl::Status execute(const ExecutionPlan& plan, absl::Span<void* const> addresses, void* workspace,
                     int gpu, void* stream) {
  BRAZE_ASSIGN_OR_RETURN(cudnnHandle_t handle, running_handle(gpu));
  absl::Status status =
      check(load()->cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "cudnnSetStream");
  absl::InlinedVector<int64_t, 8> ids(addresses.size());
  std::iota(ids.begin(), ids.end(), 1);
  const Descriptor arguments =
      Make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, status)
          .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
          .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
          .finish();
  BRAZE_RETURN_IF_ERROR(status);
  return check(load()->cudnnBackendExecute(handle, plan.descriptors.back().get(), arguments.get()),
               "cudnnBackendExecute");
}

}  // namespace braze::runtime::cuda::cudnn

#endif

namespace braze::runtime::cuda {

std::string_view cudnn_obstacle([[maybe_unused]] const ir::Target& target) {
#ifdef BRAZE_WITH_CUDNN
  // Earlier versions have known faults in attention, or take fewer shapes.
  constexpr int64_t kOldestVersion = 91002;
  const std::optional<int64_t> version = cudnn::version();
  if (!version) return "cuDNN 9 (libcudnn.so.9) cannot be loaded.";
  if (*version < kOldestVersion) return "cuDNN is older than 9.10.2.";
  // cuDNN opens NVRTC by name, and finds it outside the system's paths only if we have loaded it.
  if (!nvrtc_job("", target, {}).ok()) {
    return "cuDNN needs NVRTC, which cannot be loaded.";
  }
  return "";
#else
  return "Braze was built without cuDNN's headers.";
#endif
}

}  // namespace braze::runtime::cuda

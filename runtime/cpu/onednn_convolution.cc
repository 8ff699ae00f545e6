// Dense f32 convolutions through oneDNN 2, if its header was there for the build. Each task is some
// images, or a band of one image. The tasks depend on the shapes alone, and so do the results.
#include "runtime/cpu/onednn.h"

#if __has_include(<dnnl.h>)
#include <dnnl.h>
#endif

#if defined(DNNL_VERSION_MAJOR) && DNNL_VERSION_MAJOR == 2

#include <atomic>

#include "absl/strings/str_cat.h"
#include "ir/library/convolution.h"
#include "runtime/device/thread_pool.h"
#include "support/address_space.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

#define BRAZE_DNNL_FUNCTIONS(X)                 \
  X(dnnl_dilated_convolution_forward_desc_init) \
  X(dnnl_engine_create)                         \
  X(dnnl_memory_create)                         \
  X(dnnl_memory_desc_get_size)                  \
  X(dnnl_memory_desc_init_by_strides)           \
  X(dnnl_memory_desc_init_by_tag)               \
  X(dnnl_memory_destroy)                        \
  X(dnnl_primitive_attr_create)                 \
  X(dnnl_primitive_attr_set_scratchpad_mode)    \
  X(dnnl_primitive_create)                      \
  X(dnnl_primitive_desc_create)                 \
  X(dnnl_primitive_desc_destroy)                \
  X(dnnl_primitive_desc_query)                  \
  X(dnnl_primitive_desc_query_md)               \
  X(dnnl_primitive_destroy)                     \
  X(dnnl_primitive_execute)                     \
  X(dnnl_reorder_primitive_desc_create)         \
  X(dnnl_stream_create)                         \
  X(dnnl_stream_destroy)

struct Primitives {
  BRAZE_DNNL_FUNCTIONS(BRAZE_DECLARE_FUNCTION)
  WithoutOpenMp::Controls threads;
  dnnl_engine_t engine = nullptr;
  dnnl_primitive_attr_t options = nullptr;  // the caller brings the scratch memory
};

const Primitives* primitives() {
  const support::ForkGuard guard;
  static const std::optional<Primitives> kLoaded = []() -> std::optional<Primitives> {
    support::SharedLibrary library("libdnnl.so.2");
    Primitives functions{};
    BRAZE_DNNL_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    functions.threads = WithoutOpenMp::Controls(library);
    if (!library.status().ok() || !functions.threads.exist() ||
        functions.dnnl_engine_create(&functions.engine, dnnl_cpu, 0) != dnnl_success ||
        functions.dnnl_primitive_attr_create(&functions.options) != dnnl_success)
      return std::nullopt;
    functions.dnnl_primitive_attr_set_scratchpad_mode(functions.options, dnnl_scratchpad_mode_user);
    return functions;
  }();
  return kLoaded ? &*kLoaded : nullptr;
}

absl::Status check_dnnl(dnnl_status_t status, const char* function) {
  if (status == dnnl_success) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(function, " failed with status ", status));
}
#define BRAZE_DNNL(function, ...) \
  BRAZE_RETURN_IF_ERROR(check_dnnl(primitives()->function(__VA_ARGS__), #function))

template <class T>
using Owned = std::unique_ptr<T, dnnl_status_t (*)(T*)>;

// oneDNN names the channels second wherever they lie.
dnnl_memory_desc_t channels_last(ir::Dims shape) {
  ir::Dims strides = ir::dense_strides(shape);
  for (ir::Dims* axes : {&shape, &strides})
    std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  dnnl_memory_desc_t layout{};
  primitives()->dnnl_memory_desc_init_by_strides(&layout, static_cast<int>(shape.size()),
                                                 shape.data(), dnnl_f32, strides.data());
  return layout;
}

class Primitive {
 public:
  struct Argument {
    int role;
    dnnl_query_t layout;
    std::byte* address;
  };

  absl::Status create(dnnl_primitive_desc_t description) {
    description_.reset(description);
    dnnl_primitive_t made = nullptr;
    BRAZE_DNNL(dnnl_primitive_create, &made, description);
    primitive_.reset(made);
    return absl::OkStatus();
  }

  [[nodiscard]] const dnnl_memory_desc_t* layout(dnnl_query_t which) const {
    return primitives()->dnnl_primitive_desc_query_md(description_.get(), which, 0);
  }
  [[nodiscard]] size_t bytes(dnnl_query_t which) const {
    return primitives()->dnnl_memory_desc_get_size(layout(which));
  }

  [[nodiscard]] absl::Status run(absl::InlinedVector<Argument, 4> arguments) const {
    const size_t room = bytes(dnnl_query_scratchpad_md);  // it aligns what it takes from this
    const std::unique_ptr<void, void (*)(void*)> scratch(std::malloc(room + 1), std::free);
    if (scratch == nullptr) return support::no_room_to("convolve");
    arguments.push_back(
        {DNNL_ARG_SCRATCHPAD, dnnl_query_scratchpad_md, static_cast<std::byte*>(scratch.get())});
    absl::InlinedVector<Owned<dnnl_memory>, 4> memories;
    absl::InlinedVector<dnnl_exec_arg_t, 4> bound;
    for (const Argument& argument : arguments) {
      dnnl_memory_t memory = nullptr;
      BRAZE_DNNL(dnnl_memory_create, &memory, layout(argument.layout), primitives()->engine,
                 argument.address);
      memories.emplace_back(memory, primitives()->dnnl_memory_destroy);
      bound.push_back({argument.role, memory});
    }
    dnnl_stream_t stream = nullptr;
    BRAZE_DNNL(dnnl_stream_create, &stream, primitives()->engine, dnnl_stream_in_order);
    const Owned<dnnl_stream> owner(stream, primitives()->dnnl_stream_destroy);
    BRAZE_DNNL(dnnl_primitive_execute, primitive_.get(), stream, static_cast<int>(bound.size()),
               bound.data());
    return absl::OkStatus();
  }

 private:
  Owned<dnnl_primitive_desc> description_{nullptr, primitives()->dnnl_primitive_desc_destroy};
  Owned<dnnl_primitive> primitive_{nullptr, primitives()->dnnl_primitive_destroy};
};

class OneDnnConvolution : public LibraryCall {
 public:
  OneDnnConvolution(const ir::Graph& graph, ir::NodeId id)
      : id_(id),
        node_(graph[id]),
        form_(ir::Convolution::of(node_)),
        x_(graph[node_.operands[0]].type),
        filters_(graph[node_.operands[1]].type.shape) {}

  absl::Status prepare() {
    const support::ForkGuard guard;
    const WithoutOpenMp alone(primitives()->threads);
    const ir::Dims& shape = node_.type.shape;
    const int64_t places = node_.type.size() / shape.front() / shape.back();
    images_ = std::clamp<int64_t>(kTaskPlaces / places, 1, ir::ceil_div(shape.front(), kTasks));
    while (shape.front() % images_ != 0) --images_;
    const int64_t bands =
        std::clamp<int64_t>(places / kLeastBandPlaces, 1, ir::ceil_div(kTasks, shape.front()));
    const int64_t height = ir::ceil_div(shape[1], bands);
    const dnnl_memory_desc_t given = channels_last(filters_);
    dnnl_memory_desc_t packed{};
    BRAZE_DNNL(dnnl_memory_desc_init_by_tag, &packed, given.ndims, given.dims, dnnl_f32,
               dnnl_format_tag_any);
    for (int64_t first = 0; first < shape[1]; first += height) {
      BRAZE_RETURN_IF_ERROR(add_band(first, std::min(height, shape[1] - first), packed));
      packed = *bands_.front().primitive.layout(dnnl_query_weights_md);
    }
    dnnl_primitive_desc_t description = nullptr;
    BRAZE_DNNL(dnnl_reorder_primitive_desc_create, &description, &given, primitives()->engine,
               &packed, primitives()->engine, primitives()->options);
    return pack_.create(description);
  }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return static_cast<int64_t>(pack_.bytes(dnnl_query_dst_md));
  }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const support::ForkGuard guard;
    const WithoutOpenMp alone(primitives()->threads);
    BRAZE_RETURN_IF_ERROR(
        pack_.run({{DNNL_ARG_FROM, dnnl_query_src_md, frame.address(node_.operands[1])},
                   {DNNL_ARG_TO, dnnl_query_dst_md, frame.workspace}}));
    const int64_t batch = x_.shape.front();
    std::atomic<bool> has_failed = false;
    const auto run_tasks = [&](int64_t begin, int64_t end) {
      const WithoutOpenMp also_alone(primitives()->threads);
      for (int64_t task = begin; task < end; ++task) {
        const Band& band = bands_[task % bands_.size()];
        const int64_t image = task / std::ssize(bands_) * images_;
        const auto at = [&](ir::NodeId id, int64_t row) {
          const ir::Type& type = frame.plan.graph[id].type;
          return frame.address(id) +
                 (image * type.shape[1] + row) * (type.bytes() / batch / type.shape[1]);
        };
        const absl::Status status =
            band.primitive.run({{DNNL_ARG_SRC, dnnl_query_src_md, at(node_.operands[0], band.read)},
                                {DNNL_ARG_WEIGHTS, dnnl_query_weights_md, frame.workspace},
                                {DNNL_ARG_DST, dnnl_query_dst_md, at(id_, band.written)}});
        if (!status.ok()) has_failed = true;
      }
    };
    parallel_for(batch / images_ * std::ssize(bands_),
                 node_.type.size() / kLanes * (ir::product(filters_) / filters_.front()),
                 run_tasks);
    return has_failed ? support::no_room_to("convolve") : absl::OkStatus();
  }

 private:
  static constexpr int64_t kTasks = 16;
  static constexpr int64_t kLanes = 16;
  // Each task reads all the filters, which takes a few percent of its time with so many places.
  static constexpr int64_t kTaskPlaces = 1024;
  static constexpr int64_t kLeastBandPlaces = 96;

  struct Band {
    int64_t read;  // the first of its rows of x, and of the result
    int64_t written;
    Primitive primitive;
  };

  absl::Status add_band(int64_t first, int64_t rows, const dnnl_memory_desc_t& filters) {
    ir::Convolution form = form_;
    const int64_t start = first * form.stride[0] - form.before[0];
    const int64_t end = start + (rows - 1) * form.stride[0] + form.span(0, filters_);
    ir::Dims x = x_.shape;
    form.before[0] = std::max<int64_t>(-start, 0);
    form.after[0] = std::max<int64_t>(end - x[1], 0);
    // Whole images lie a whole image apart, though a stride may leave their last rows unread.
    if (images_ == 1) x[1] = end - start - form.before[0] - form.after[0];
    x[0] = images_;
    const dnnl_memory_desc_t source = channels_last(x);
    const dnnl_memory_desc_t result = channels_last(form.result_shape(x, filters_));
    for (int64_t& dilation : form.dilation) --dilation;  // it counts the gaps
    dnnl_convolution_desc_t operation{};
    BRAZE_DNNL(dnnl_dilated_convolution_forward_desc_init, &operation, dnnl_forward_inference,
               dnnl_convolution_direct, &source, &filters, nullptr, &result, form.stride.data(),
               form.dilation.data(), form.before.data(), form.after.data());
    dnnl_primitive_desc_t description = nullptr;
    BRAZE_DNNL(dnnl_primitive_desc_create, &description, &operation, primitives()->options,
               primitives()->engine, nullptr);
    bands_.push_back({.read = std::max<int64_t>(start, 0), .written = first});
    BRAZE_RETURN_IF_ERROR(bands_.back().primitive.create(description));
    const char* name = "";
    BRAZE_DNNL(dnnl_primitive_desc_query, description, dnnl_query_impl_info_str, 0,
               static_cast<void*>(&name));
    // That one is a hundred times slower than the others.
    return std::string_view(name).starts_with("ref")
               ? absl::UnimplementedError("oneDNN has only its reference kernel for a convolution")
               : absl::OkStatus();
  }

  ir::NodeId id_;
  const ir::Node& node_;
  ir::Convolution form_;
  ir::Type x_;
  ir::Dims filters_;
  int64_t images_ = 1;  // of a task
  std::vector<Band> bands_;
  Primitive pack_;
};

}  // namespace

bool has_onednn_convolutions() { return primitives() != nullptr; }

PreparedCall prepare_onednn_convolution(const ir::Plan& plan, const ir::Step& step) {
  auto call = std::make_unique<OneDnnConvolution>(plan.graph, step.nodes.front());
  BRAZE_RETURN_IF_ERROR(call->prepare());
  return call;
}

}  // namespace braze::runtime

#else

namespace braze::runtime {

bool has_onednn_convolutions() { return false; }

PreparedCall prepare_onednn_convolution(const ir::Plan& /*plan*/, const ir::Step& /*step*/) {
  return absl::UnavailableError("Braze was built without oneDNN 2's headers");
}

}  // namespace braze::runtime

#endif

#include "runtime/opencl/hardware.h"

#include <CL/cl_ext.h>

#include <array>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/opencl/toolkit.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

using Names = absl::flat_hash_set<std::string>;

absl::StatusOr<Names> disabled_features() {
  const char* setting = std::getenv("BRAZE_OPENCL_DISABLE");
  Names names =
      absl::StrSplit(absl::NullSafeStringView(setting), absl::ByAnyChar(", "), absl::SkipEmpty());
  for (const std::string& name : names) {
    if (name != "subgroups" && name != "f64" && name != "atomics64" && name != "clblast") {
      return absl::InvalidArgumentError(
          absl::StrCat("BRAZE_OPENCL_DISABLE has \"", name,
                       "\", but may list only subgroups, f64, atomics64 and clblast"));
    }
  }
  return names;
}

// A question that the device does not know gives zero, or nothing.
class Questions {
 public:
  explicit Questions(cl_device_id id)
      : id_(id), extensions_(absl::StrSplit(text(CL_DEVICE_EXTENSIONS), ' ')) {}

  template <class T>
  [[nodiscard]] T value(cl_device_info name) const {
    T result{};
    cl().clGetDeviceInfo(id_, name, sizeof(result), &result, nullptr);
    return result;
  }
  [[nodiscard]] std::string text(cl_device_info name) const {
    return text_of([&](size_t bytes, char* text, size_t* needed) {
      return cl().clGetDeviceInfo(id_, name, bytes, text, needed);
    });
  }
  [[nodiscard]] bool has(const char* extension) const { return extensions_.contains(extension); }
  [[nodiscard]] bool is_gpu() const {
    return (value<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
  }

  // A kernel is written for one width, so the device has to promise it.
  [[nodiscard]] codegen::Subgroups subgroups() const {
    using enum codegen::Subgroups::Spelling;
    constexpr cl_uint kShufflesWithMasks = 7;
    if (has("cl_nv_device_attribute_query") &&
        value<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) >= kShufflesWithMasks &&
        text(CL_DEVICE_VERSION).ends_with("CUDA"))
      return {kPtx, static_cast<int>(value<cl_uint>(CL_DEVICE_WARP_SIZE_NV))};
    // A CPU's compiler makes up its subgroups, and Intel's gives wrong sums with them.
    if (!is_gpu()) return {};
    if (!has("cl_khr_subgroup_shuffle") || text(CL_DEVICE_VERSION) < "OpenCL 2") return {};
    if (has("cl_intel_required_subgroup_size")) {
      const auto widths = value<std::array<size_t, 16>>(CL_DEVICE_SUB_GROUP_SIZES_INTEL);
      // The narrowest leaves each lane the most registers.
      for (const int width : {16, 32, 64}) {
        if (std::ranges::count(widths, width) > 0) return {kChosenWidth, width};
      }
    }
    const auto width = has("cl_amd_device_attribute_query") && cl().subgroup_info != nullptr
                           ? value<cl_uint>(CL_DEVICE_WAVEFRONT_WIDTH_AMD)
                           : 0;
    return {kStandard, width == 32 || width == 64 ? static_cast<int>(width) : 0};
  }

  [[nodiscard]] const char* lack(const ir::OpenClFigures& figures) const {
    if (text(CL_DEVICE_VERSION) < "OpenCL 1.2") return "OpenCL 1.2";
    if (value<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) == 0) return "a compiler";
    if (value<cl_bool>(CL_DEVICE_ENDIAN_LITTLE) == 0) return "little-endian memory";
    if (text(CL_DEVICE_PROFILE) != "FULL_PROFILE" && !has("cles_khr_int64"))
      return "64-bit integers";
    if (figures.max_group_size < ir::kLeastOpenClGroup) return "work-groups of 256";
    return figures.local_bytes < ir::kLeastOpenClLocalBytes ? "32 KiB of local memory" : nullptr;
  }

 private:
  cl_device_id id_;
  Names extensions_;
};

Hardware describe(cl_device_id id, int ordinal, const Names& disabled) {
  const Questions device(id);
  const auto bytes = [&](cl_device_info name) {
    return static_cast<int64_t>(device.value<cl_ulong>(name));
  };
  const auto floats = device.value<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG);
  const codegen::Subgroups subgroups =
      disabled.contains("subgroups") ? codegen::Subgroups{} : device.subgroups();
  const bool has_ptx = subgroups.spelling == codegen::Subgroups::Spelling::kPtx;
  Hardware found{
      .id = id,
      .model = device.text(CL_DEVICE_NAME),
      .version =
          absl::StrCat(device.text(CL_DEVICE_VERSION), ", driver ", device.text(CL_DRIVER_VERSION)),
      .figures = {.ordinal = ordinal,
                  .compute_units =
                      static_cast<int>(device.value<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)),
                  .max_group_size =
                      static_cast<int>(device.value<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE)),
                  .local_bytes = bytes(CL_DEVICE_LOCAL_MEM_SIZE),
                  .max_argument_bytes =
                      static_cast<int64_t>(device.value<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE)),
                  .max_buffer_bytes = bytes(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                  .subgroup_width = subgroups.width,
                  .votes = has_ptx,
                  .f64 = device.has("cl_khr_fp64") && !disabled.contains("f64"),
                  .wide_atomics =
                      device.has("cl_khr_int64_base_atomics") && !disabled.contains("atomics64")},
      .subgroups = subgroups,
      .memory_bytes = bytes(CL_DEVICE_GLOBAL_MEM_SIZE),
      .is_gpu = device.is_gpu(),
      .divides_exactly = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
      .keeps_subnormals = (floats & CL_FP_DENORM) != 0,
      .may_use_clblast = !disabled.contains("clblast"),
      .build_options = "-cl-std=CL"};
  found.build_options += subgroups.width == 0 || has_ptx ? "1.2"
                         : found.version < "OpenCL 3"    ? "2.0"
                                                         : "3.0";
  if (found.divides_exactly) found.build_options += " -cl-fp32-correctly-rounded-divide-sqrt";
  if (const char* lack = device.lack(found.figures)) {
    found.obstacle = absl::UnavailableError(absl::StrCat("opencl:", ordinal, " (", found.model,
                                                         ") lacks ", lack, ", which Braze needs"));
  }
  return found;
}

absl::StatusOr<std::vector<Hardware>> find_hardware() {
  BRAZE_ASSIGN_OR_RETURN(const Names disabled, disabled_features());
  std::array<cl_platform_id, kMaxDevices> platforms{};
  cl_uint count = 0;
  cl().clGetPlatformIDs(platforms.size(), platforms.data(), &count);
  std::vector<cl_device_id> ids;
  for (cl_platform_id platform : absl::MakeSpan(platforms).subspan(0, count)) {
    std::array<cl_device_id, kMaxDevices> own{};
    cl_uint found = 0;
    cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, own.size(), own.data(), &found);
    ids.insert(ids.end(), own.begin(), own.begin() + std::min<size_t>(found, own.size()));
  }
  if (ids.empty()) return absl::UnavailableError("no OpenCL driver has a device");
  std::ranges::stable_partition(ids, [](cl_device_id id) { return Questions(id).is_gpu(); });
  std::vector<Hardware> all;
  all.reserve(ids.size());
  for (cl_device_id id : ids) all.push_back(describe(id, static_cast<int>(all.size()), disabled));
  return all;
}

absl::StatusOr<const std::vector<Hardware>*> all_hardware() {
  BRAZE_RETURN_IF_ERROR(load());
  static const auto* const kAll = new absl::StatusOr<std::vector<Hardware>>(find_hardware());
  BRAZE_RETURN_IF_ERROR(kAll->status());
  return &**kAll;
}

}  // namespace

absl::StatusOr<int> count_devices() {
  BRAZE_ASSIGN_OR_RETURN(const std::vector<Hardware>* all, all_hardware());
  return static_cast<int>(all->size());
}

absl::StatusOr<const Hardware*> hardware(int ordinal) {
  BRAZE_ASSIGN_OR_RETURN(const std::vector<Hardware>* all, all_hardware());
  if (ordinal >= std::min<int64_t>(std::ssize(*all), kMaxDevices))
    return absl::UnavailableError(absl::StrCat("there is no opencl:", ordinal));
  BRAZE_RETURN_IF_ERROR((*all)[ordinal].obstacle);
  return &(*all)[ordinal];
}

absl::Status check_device(int ordinal) { return hardware(ordinal).status(); }

bool is_gpu(int ordinal) {
  const absl::StatusOr<const Hardware*> found = hardware(ordinal);
  return found.ok() && (*found)->is_gpu;
}

codegen::Subgroups subgroups_of(int ordinal) {
  const absl::StatusOr<const Hardware*> found = hardware(ordinal);
  return found.ok() ? (*found)->subgroups : codegen::Subgroups{};
}

absl::StatusOr<cl_context> context_of(int ordinal) {
  static constinit std::mutex mutex;
  static constinit std::array<cl_context, kMaxDevices> contexts{};
  BRAZE_ASSIGN_OR_RETURN(const Hardware* found, hardware(ordinal));
  const support::Lock lock(mutex);
  cl_int code = CL_SUCCESS;
  if (contexts[ordinal] == nullptr)
    contexts[ordinal] = cl().clCreateContext(nullptr, 1, &found->id, nullptr, nullptr, &code);
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateContext"));
  return contexts[ordinal];
}

}  // namespace braze::runtime::opencl

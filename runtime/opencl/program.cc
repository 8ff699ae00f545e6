#include "runtime/opencl/program.h"

#include <cstring>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/opencl/build_log.h"
#include "runtime/opencl/process_exit.h"
#include "runtime/opencl/toolkit.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

// PoCL keeps a build in a folder named after its source and options. Processes that share one, as
// ranks would, replace files that the other is packing into its binary.
std::string option_for_own_folder(const Hardware& device) {
  if (!absl::StrContains(device.version, "PoCL")) return "";
  return absl::StrCat(" -DBRAZE_BUILD=", std::random_device()());
}

absl::Status build(cl_program program, const Hardware& device, absl::string_view source = {}) {
  const support::ForkGuard guard;
  // Some drivers print warnings. A user's source makes errors of two, which -w would hide too.
  const std::string options = absl::StrCat(
      device.build_options, absl::StrContains(source, "#pragma clang diagnostic") ? "" : " -w",
      source.empty() ? "" : option_for_own_folder(device));
  const cl_int code =
      cl().clBuildProgram(program, 1, &device.id, options.c_str(), nullptr, nullptr);
  stop_builds_at_exit();
  if (code != CL_BUILD_PROGRAM_FAILURE) return check(code, "clBuildProgram");
  const std::string log = text_of([&](size_t bytes, char* text, size_t* needed) {
    return cl().clGetProgramBuildInfo(program, device.id, CL_PROGRAM_BUILD_LOG, bytes, text,
                                      needed);
  });
  return absl::InvalidArgumentError(absl::StrCat("opencl:", device.figures.ordinal,
                                                 " cannot compile the source:\n",
                                                 with_named_lines(log, source)));
}

absl::StatusOr<cl_context> context_to_build_in(int ordinal) {
  if (!may_build())
    return absl::UnavailableError("OpenCL builds no new kernels once the process is exiting");
  return context_of(ordinal);
}

absl::StatusOr<std::string> compile(const std::string& source, const Hardware& device) {
  BRAZE_ASSIGN_OR_RETURN(cl_context context, context_to_build_in(device.figures.ordinal));
  const char* text = source.c_str();
  cl_int code = CL_SUCCESS;
  const Owned<cl_program> program(
      cl().clCreateProgramWithSource(context, 1, &text, nullptr, &code));
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateProgramWithSource"));
  BRAZE_RETURN_IF_ERROR(build(program.get(), device, source));
  size_t bytes = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CL(clGetProgramInfo, program.get(), CL_PROGRAM_BINARY_SIZES,
                                 sizeof(bytes), &bytes, nullptr));
  std::string binary(bytes, '\0');
  char* data = binary.data();
  BRAZE_RETURN_IF_ERROR(BRAZE_CL(clGetProgramInfo, program.get(), CL_PROGRAM_BINARIES, sizeof(data),
                                 static_cast<void*>(&data), nullptr));
  return binary;
}

// Where a kernel cannot ask for its width, the compiler might choose another than the device's.
absl::Status check_width(cl_kernel kernel, size_t threads, const Hardware& device) {
  const codegen::Subgroups& wanted = device.subgroups;
  if (wanted.spelling != codegen::Subgroups::Spelling::kStandard || wanted.width == 0 ||
      threads < static_cast<size_t>(wanted.width))
    return absl::OkStatus();
  size_t width = 0;
  BRAZE_RETURN_IF_ERROR(
      check(cl().subgroup_info(kernel, device.id, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE,
                               sizeof(threads), &threads, sizeof(width), &width, nullptr),
            "clGetKernelSubGroupInfo"));
  if (std::cmp_equal(width, wanted.width)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("opencl:", device.figures.ordinal, " gives a kernel subgroups of ", width,
                   " and not of ", wanted.width, "; set BRAZE_OPENCL_DISABLE=subgroups"));
}

absl::Status set_buffer(cl_kernel kernel, cl_uint parameter, cl_mem buffer) {
  return BRAZE_CL(clSetKernelArg, kernel, parameter, sizeof(cl_mem),
                  static_cast<const void*>(&buffer));
}

}  // namespace

absl::StatusOr<CompileJob> build_job(std::string source, int ordinal) {
  BRAZE_ASSIGN_OR_RETURN(const Hardware* device, hardware(ordinal));
  const support::Digest key = support::Digest::of(absl::StrCat(
      device->model, "\n", device->version, "\n", device->build_options, "\n", source));
  return CompileJob{.key = key, .compile = [source = std::move(source), device] {
                      return compile(source, *device);
                    }};
}

absl::StatusOr<KernelHandle> Program::load(const ir::Kernel& kernel, const std::string& binary,
                                           int ordinal) {
  BRAZE_ASSIGN_OR_RETURN(const Hardware* device, hardware(ordinal));
  BRAZE_ASSIGN_OR_RETURN(cl_context context, context_to_build_in(ordinal));
  auto made = std::make_shared<Program>();
  const size_t bytes = binary.size();
  const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
  cl_int code = CL_SUCCESS;
  made->program_.reset(
      cl().clCreateProgramWithBinary(context, 1, &device->id, &bytes, &data, nullptr, &code));
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateProgramWithBinary"));
  BRAZE_RETURN_IF_ERROR(build(made->program_.get(), *device));
  made->kernel_.reset(
      cl().clCreateKernel(made->program_.get(), codegen::opencl_entry_name(kernel).c_str(), &code));
  if (code == CL_INVALID_KERNEL_NAME && kernel.is_source()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the function ", kernel.sources[0]->name, " is not marked __kernel"));
  }
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateKernel"));
  if (!kernel.is_source())
    BRAZE_RETURN_IF_ERROR(check_width(made->kernel_.get(), kernel.threads, *device));
  made->list_words(kernel);
  cl_uint parameters = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CL(clGetKernelInfo, made->kernel_.get(), CL_KERNEL_NUM_ARGS,
                                 sizeof(parameters), &parameters, nullptr));
  made->has_local_memory_ = parameters > made->parameters_;
  return made;
}

void Program::list_words(const ir::Kernel& kernel) {
  batch_ = kernel.batch;
  slots_ = codegen::buffer_slots(kernel);
  parameters_ = batch_ > 0 ? 1 : 0;
  for (int i = 0; i < std::ssize(kernel.arguments); ++i) {
    const ir::Argument& argument = kernel.arguments[i];
    const bool is_address = argument.kind != ir::Argument::Kind::kScalar;
    const Word word{is_address, ir::byte_size(argument.dtype), parameters_};
    if (batch_ > 0 && i < kernel.part_arguments()) {
      part_words_.push_back(word);
      parameters_ += is_address ? slots_ : 0;
    } else {
      words_.push_back(word);
      parameters_ += is_address ? 2 : 1;
    }
  }
}

absl::Status Program::set(const Word& word, uint64_t value, const BufferTable& buffers) const {
  if (!word.is_address)
    return BRAZE_CL(clSetKernelArg, kernel_.get(), word.parameter, word.bytes, &value);
  const BufferPlace place = buffers.find(value);
  const cl_ulong offset = place.offset / word.bytes;
  BRAZE_RETURN_IF_ERROR(set_buffer(kernel_.get(), word.parameter, place.buffer));
  return BRAZE_CL(clSetKernelArg, kernel_.get(), word.parameter + 1, sizeof(offset), &offset);
}

absl::Status Program::set_changed(absl::Span<const uint64_t> words,
                                  const BufferTable& buffers) const {
  const bool is_known = !bound_.empty() && removals_ == buffers.removals();
  for (size_t i = 0; i < words_.size(); ++i) {
    if (is_known && bound_[i] == words[i]) continue;
    if (const absl::Status status = set(words_[i], words[i], buffers); !status.ok()) {
      bound_.clear();
      return status;
    }
  }
  bound_.assign(words.begin(), words.end());
  removals_ = buffers.removals();
  return absl::OkStatus();
}

absl::StatusOr<int> Program::set_parts(const Launch& launch, absl::Span<const uint64_t> words,
                                       int first, const BufferTable& buffers) const {
  const size_t count = part_words_.size();
  const size_t header = launch.header_words;
  std::vector<uint64_t> batch(words.begin(), words.end() - std::ssize(words_));
  std::vector<cl_mem> slots(count * slots_);
  std::vector<int> taken(count);
  int end = first;
  // A slot that the last part has taken in vain does no harm.
  const auto add_part = [&] {
    for (size_t i = 0; i < count; ++i) {
      if (!part_words_[i].is_address) continue;
      uint64_t& word = batch[header + end * count + i];
      const BufferPlace place = buffers.find(word);
      cl_mem* const own = &slots[i * slots_];
      const int64_t slot = std::find(own, own + taken[i], place.buffer) - own;
      if (slot == slots_) return false;
      if (slot == taken[i]) own[taken[i]++] = place.buffer;
      word = place.offset / part_words_[i].bytes | static_cast<uint64_t>(slot)
                                                       << codegen::kSlotShift;
    }
    return true;
  };
  while (end + 1 < std::ssize(launch.part_starts) && add_part()) ++end;

  // The bisection finds the last part that starts at or before a block.
  std::vector<int32_t> starts(batch_, Launch::kMaxBlocks);
  for (int part = 0; part < end; ++part) {
    starts[part] = static_cast<int32_t>(
        std::max<int64_t>(launch.part_starts[part] - launch.part_starts[first], 0));
  }
  std::memcpy(batch.data(), starts.data(), header * sizeof(uint64_t));
  BRAZE_RETURN_IF_ERROR(
      BRAZE_CL(clSetKernelArg, kernel_.get(), 0, batch.size() * sizeof(uint64_t), batch.data()));
  for (size_t i = 0; i < count; ++i) {
    for (int slot = 0; part_words_[i].is_address && slot < slots_; ++slot) {
      BRAZE_RETURN_IF_ERROR(
          set_buffer(kernel_.get(), part_words_[i].parameter + slot, slots[i * slots_ + slot]));
    }
  }
  return end;
}

absl::Status Program::launch(const Launch& launch, absl::Span<const uint64_t> words,
                             const BufferTable& buffers, Enqueue enqueue) const {
  BRAZE_RETURN_IF_ERROR(set_changed(words.last(words_.size()), buffers));
  if (has_local_memory_) {
    BRAZE_RETURN_IF_ERROR(BRAZE_CL(clSetKernelArg, kernel_.get(), parameters_,
                                   std::max<size_t>(launch.dynamic_shared_bytes, 1), nullptr));
  }
  if (batch_ == 0) return enqueue(kernel_.get(), launch.grid[0]);
  for (int first = 0; first + 1 < std::ssize(launch.part_starts);) {
    BRAZE_ASSIGN_OR_RETURN(const int end, set_parts(launch, words, first, buffers));
    const int64_t blocks = launch.part_starts[end] - launch.part_starts[first];
    if (blocks > 0) BRAZE_RETURN_IF_ERROR(enqueue(kernel_.get(), blocks));
    first = end;
  }
  return absl::OkStatus();
}

}  // namespace braze::runtime::opencl

#include "runtime/opencl/program.h"

#include "absl/strings/str_cat.h"
#include "runtime/opencl/toolkit.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

absl::Status build(cl_program program, const Hardware& device) {
  const support::ForkGuard guard;
  const cl_int code =
      cl().clBuildProgram(program, 1, &device.id, device.build_options.c_str(), nullptr, nullptr);
  if (code != CL_BUILD_PROGRAM_FAILURE) return check(code, "clBuildProgram");
  const std::string log = text_of([&](size_t bytes, char* text, size_t* needed) {
    return cl().clGetProgramBuildInfo(program, device.id, CL_PROGRAM_BUILD_LOG, bytes, text,
                                      needed);
  });
  return absl::InvalidArgumentError(
      absl::StrCat("opencl:", device.figures.ordinal, " cannot compile the source:\n", log));
}

absl::StatusOr<std::string> compile(const std::string& source, const Hardware& device) {
  BRAZE_ASSIGN_OR_RETURN(cl_context context, context_of(device.figures.ordinal));
  const char* text = source.c_str();
  cl_int code = CL_SUCCESS;
  const Owned<cl_program> program(
      cl().clCreateProgramWithSource(context, 1, &text, nullptr, &code));
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateProgramWithSource"));
  BRAZE_RETURN_IF_ERROR(build(program.get(), device));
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
  cl().subgroup_info(kernel, device.id, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof(threads),
                     &threads, sizeof(width), &width, nullptr);
  if (std::cmp_equal(width, wanted.width)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("opencl:", device.figures.ordinal, " gives a kernel subgroups of ", width,
                   " and not of ", wanted.width, "; set BRAZE_OPENCL_DISABLE=subgroups"));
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
  BRAZE_ASSIGN_OR_RETURN(cl_context context, context_of(ordinal));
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
  const auto add = [this](Word::Kind kind, int bytes) {
    words_.push_back({kind, bytes, parameters_});
    parameters_ += kind == Word::Kind::kScalar ? 1 : 2;
  };
  const auto add_arguments = [&](absl::Span<const ir::Argument> arguments) {
    for (const ir::Argument& argument : arguments) {
      add(argument.kind == ir::Argument::Kind::kScalar ? Word::Kind::kScalar : Word::Kind::kAddress,
          ir::byte_size(argument.dtype));
    }
  };
  const auto arguments = absl::MakeConstSpan(kernel.arguments);
  for (int part = 0; part < kernel.batch; part += 2) add(Word::Kind::kTwoStarts, sizeof(cl_int));
  for (int part = 0; part < std::max(kernel.batch, 1); ++part)
    add_arguments(arguments.first(kernel.part_arguments()));
  add_arguments(arguments.last(kernel.common_arguments));
}

absl::Status Program::set(const Word& word, uint64_t value, const BufferTable& buffers) const {
  const auto set_one = [&](cl_uint ahead, size_t bytes, const void* from) {
    return BRAZE_CL(clSetKernelArg, kernel_.get(), word.parameter + ahead, bytes, from);
  };
  if (word.kind == Word::Kind::kAddress) {
    const BufferPlace place = buffers.find(value);
    const cl_ulong offset = place.offset / word.bytes;
    BRAZE_RETURN_IF_ERROR(set_one(0, sizeof(cl_mem), static_cast<const void*>(&place.buffer)));
    return set_one(1, sizeof(offset), &offset);
  }
  BRAZE_RETURN_IF_ERROR(set_one(0, word.bytes, &value));
  value >>= 32;
  return word.kind == Word::Kind::kScalar ? absl::OkStatus() : set_one(1, word.bytes, &value);
}

absl::StatusOr<cl_kernel> Program::bind(const Launch& launch, absl::Span<const uint64_t> words,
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
  if (has_local_memory_) {
    BRAZE_RETURN_IF_ERROR(BRAZE_CL(clSetKernelArg, kernel_.get(), parameters_,
                                   std::max<size_t>(launch.dynamic_shared_bytes, 1), nullptr));
  }
  return kernel_.get();
}

}  // namespace braze::runtime::opencl

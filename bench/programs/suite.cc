#include "bench/programs/programs.h"

namespace braze::bench {
namespace {

void add_forms(const WholeProgram& program, std::vector<Workload>& workloads) {
  const auto add = [&](Form form, const char* suffix, const Compute& compute) {
    Workload& workload = workloads.emplace_back(program.plain);
    workload.name += suffix;
    workload.form = form;
    workload.compute = compute;
  };
  add(Form::plain, "/plain", program.plain.compute);
  if (program.has_compiled_form) add(Form::compiled, "/compiled", program.plain.compute);
  if (program.explicit_form) add(Form::explicit_control, "/explicit", program.explicit_form);
}

}  // namespace

std::vector<Workload> science_workloads(Size size, Device device) {
  const std::vector<WholeProgram> programs = {
      jacobi_1d_program(size),
      cg_program(size),
      vadv_program(size),
      selective_scan_program(size),
      mc_asian_program(size, device),
      hdiff_program(size),
      blur_sobel_program(size),
      mandelbrot1_program(size, device),
      grad_clip_program(size),
      arc_distance_program(size),
      compute_program(size),
      llama_decode_program(size),
      llama_decode_b32_program(size),
      llama_prefill_program(size),
      moe_program(size),
      int4_gemv_program(size),
      int8_m8_program(size),
      attn_window_program(size),
      atax_program(size),
      gesummv_program(size),
      fft_filter_program(size),
      spmv_program(size),
      azimint_hist_program(size),
      quantile_program(size),
      trisolv_program(size),
      lstsq_program(size),
      conv3x3_program(size),
      conv2d_bias_program(size),
      resnet50_program(size),
  };
  std::vector<Workload> workloads = time_stepping_workloads(size);
  for (const WholeProgram& program : programs) add_forms(program, workloads);
  return workloads;
}

}  // namespace braze::bench

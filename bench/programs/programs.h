// Whole programs, written as a user would write them, with no thought for what Braze does well.
//
// To add one, write a function that returns its WholeProgram, declare it here, list it in suite.cc,
// and give its twin a line in bench/peers/science_codes.py.
#pragma once

#include "bench/workload.h"

namespace braze::bench {

struct WholeProgram {
  Workload plain;
  // Not if it reads a value, or if it has no input and so would be computed while it is traced.
  bool has_compiled_form = true;
  Compute explicit_form;  // with braze/control.h, where that is natural
};

WholeProgram jacobi_1d_program(Size size);
WholeProgram cg_program(Size size);
WholeProgram vadv_program(Size size);
WholeProgram hdiff_program(Size size);
WholeProgram selective_scan_program(Size size);
WholeProgram grad_clip_program(Size size);
WholeProgram mc_asian_program(Size size, Device device);
WholeProgram blur_sobel_program(Size size);
WholeProgram mandelbrot1_program(Size size, Device device);
WholeProgram arc_distance_program(Size size);
WholeProgram compute_program(Size size);

WholeProgram llama_decode_program(Size size);
WholeProgram llama_decode_b32_program(Size size);
WholeProgram llama_prefill_program(Size size);
WholeProgram moe_program(Size size);
WholeProgram int4_gemv_program(Size size);
WholeProgram int8_m8_program(Size size);
WholeProgram attn_window_program(Size size);
WholeProgram atax_program(Size size);
WholeProgram gesummv_program(Size size);

WholeProgram fft_filter_program(Size size);
WholeProgram spmv_program(Size size);
WholeProgram azimint_hist_program(Size size);
WholeProgram quantile_program(Size size);
WholeProgram trisolv_program(Size size);
WholeProgram lstsq_program(Size size);
WholeProgram conv3x3_program(Size size);
WholeProgram conv2d_bias_program(Size size);
WholeProgram resnet50_program(Size size);

}  // namespace braze::bench

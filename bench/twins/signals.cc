// Programs of radar, communications, audio, seismics and computer vision.
#include <bit>
#include <cstdint>
#include <numbers>
#include <vector>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Compresses radar pulses, forms a range-Doppler map, and ranks its cells by cell-averaging CFAR.
TwinnedProgram range_doppler_cfar(Size size, Generator& random) {
  const int64_t channels = pick(size, 12, 2, 2);
  const int64_t pulses = pick(size, 256, 64, 12);
  const int64_t samples = pick(size, 5003, 2003, 101);
  const int64_t taps = pick(size, 301, 301, 13);
  const Tensor phase = square(linspace(-1, 1, taps)) * (0.6 * static_cast<double>(taps));
  const auto detect = [=](const NamedTensors& in) {
    const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(samples)));
    const Tensor echoes = fft::fft(complex(in.at("echo_i"), in.at("echo_q")), length);
    const Tensor filter = conj(fft::fft(complex(in.at("chirp_i"), in.at("chirp_q")), length));
    const Tensor ranges = fft::ifft(echoes * filter)[{ellipsis, slice(none, samples - taps + 1)}];
    const Tensor doppler = fft::fft(ranges * in.at("taper"), {}, 1);
    const Tensor power = fft::fftshift(sum(square(abs(doppler)), 0), 0);
    const Tensor padded = pad(power, {{4, 4}, {10, 10}}, PadMode::wrap);
    const Tensor outer_cells = sum(sliding_window(padded, {9, 21}, {0, 1}), {2, 3});
    const Tensor inner = padded[{slice(3, -3), slice(8, -8)}];
    const Tensor guard_cells = sum(sliding_window(inner, {3, 5}, {0, 1}), {2, 3});
    const Tensor ratio = power * (9 * 21 - 3 * 5) / (outer_cells - guard_cells);
    return Tensors{ratio, topk(reshape(ratio, {-1}), 100).values};
  };
  return by_name({{"echo_i", random.normal({channels, pulses, samples})},
                  {"echo_q", random.normal({channels, pulses, samples})},
                  {"chirp_i", cos(phase)},
                  {"chirp_q", sin(phase)},
                  {"taper", reshape(square(sin(linspace(0, std::numbers::pi, pulses))), {-1, 1})}},
                 detect);
}

// Decodes frames of the rate-1/2, 64-state convolutional code from soft bits, by Viterbi's method.
TwinnedProgram viterbi_decode(Size size, Generator& random) {
  const int64_t frames = pick(size, 4099, 83, 5);
  const int64_t steps = pick(size, 510, 510, 30);
  std::vector<int32_t> table;  // the two symbols that each value of the 7-bit register sends
  for (const unsigned polynomial : {0155U, 0117U}) {
    for (unsigned bits = 0; bits < 128; ++bits) {
      table.push_back(1 - (2 * (std::popcount(bits & polynomial) % 2)));
    }
  }
  const Tensor symbols = asarray(table, {2, 128});
  const Tensor message = pad(random.integers(0, 2, {frames, steps - 6}), {{0, 0}, {6, 6}});
  const Tensor registers = sum(sliding_window(message, {7}, 1) << (6 - arange(7)), 2);
  const Tensor received =
      32 * take(symbols.T(), registers) + 24 * random.normal({frames, steps, 2});
  const auto decode = [=](const NamedTensors& in) {
    const Tensor& sent = in.at("symbols");
    const auto select = [&](const Tensors& state, const Tensors& soft) {
      const Tensor paths = repeat(state[0], 2, 1) + soft[0][{slice(), slice(0, 1)}] * sent[0] +
                           soft[0][{slice(), slice(1, 2)}] * sent[1];
      const Tensor low = paths[{slice(), slice(none, 64)}];
      const Tensor high = paths[{slice(), slice(64, none)}];
      return Scanned{.state = {maximum(low, high)}, .outputs = {high > low}};
    };
    const auto trace_back = [](const Tensors& state, const Tensors& choices) {
      const Tensor is_high = take_along_axis(choices[0], state[0], 1);
      return Scanned{.state = {(state[0] >> 1) + 32 * is_high.astype(DType::i64)},
                     .outputs = {(state[0][{slice(), 0}] & 1).astype(DType::u8)}};
    };
    Tensor start = full({frames, 64}, -1'000'000, DType::i32);
    start.set({slice(), 0}, 0);
    const Scanned forward = scan(select, {start}, {moveaxis(in.at("soft"), 1, 0)});
    const Scanned backward =
        scan(trace_back, {zeros({frames, 1}, DType::i64)}, forward.outputs, 0, Direction::backward);
    return Tensors{backward.outputs[0].T(), forward.state[0][{slice(), 0}]};
  };
  return by_name(
      {{"soft", round(clip(received, -127, 127)).astype(DType::i32)}, {"symbols", symbols}},
      decode);
}

// Removes late reverberation from an array's spectrograms, by weighted prediction error (WPE).
TwinnedProgram wpe_dereverberation(Size size, Generator& random) {
  constexpr int64_t taps = 10;
  constexpr int64_t delay = 3;
  const int64_t bins = pick(size, 513, 11, 3);
  const int64_t microphones = pick(size, 8, 8, 3);
  const int64_t frames = pick(size, 997, 997, 211);
  const Tensor loudness = exp(0.5 * random.normal({frames + 4}));
  const auto reverberant = [&] {
    const Tensor dry = loudness * random.normal({bins, microphones, frames + 4});
    return dry[{ellipsis, slice(4, none)}] + 0.5 * dry[{ellipsis, slice(none, -4)}];
  };
  const auto dereverberate = [=](const NamedTensors& in) {
    const Tensor heard = complex(in.at("real"), in.at("imaginary"));
    const Tensor padded = pad(heard, {{0, 0}, {0, 0}, {taps + delay - 1, 0}});
    const Tensor windows = sliding_window(padded, {frames}, 2)[{slice(), slice(), slice(0, taps)}];
    const Tensor past = reshape(windows, {bins, microphones * taps, frames});
    Tensor clean = heard;
    for (int pass = 0; pass < 3; ++pass) {
      const Tensor weighted = past / maximum(mean(square(abs(clean)), 1, keepdims), 1e-2);
      const Tensor filters =
          linalg::solve(matmul(weighted, conj(past).T()), matmul(weighted, conj(heard).T()));
      clean = heard - matmul(conj(filters).T(), past);
    }
    return Tensors{real(clean), imag(clean)};
  };
  return by_name({{"real", reverberant()}, {"imaginary", reverberant()}}, dereverberate);
}

// Scans seismic midpoint gathers over stacking velocities: moveout, stretch mute, then semblance.
TwinnedProgram velocity_semblance(Size size, Generator& random) {
  const int64_t midpoints = pick(size, 24, 3, 2);
  const int64_t traces = pick(size, 60, 60, 7);
  const int64_t samples = pick(size, 1501, 1501, 301);
  const int64_t velocities = pick(size, 101, 17, 5);
  const Tensor noise = random.normal({midpoints, traces, samples + 4});
  const auto analyse = [=](const NamedTensors& in) {
    // Times are in samples of 4 ms.
    const Tensor vertical = arange(samples, DType::f32);
    const Tensor lag = outer(250 / in.at("velocities"), in.at("offsets"))[{ellipsis, newaxis}];
    const Tensor time = minimum(sqrt(square(vertical) + square(lag)), samples);
    const Tensor mute = clip((1.5 * vertical / time - 1) * 10, 0, 1);
    const Tensor before = floor(time).astype(DType::i64);
    const Tensor fraction = time - floor(time);
    const Tensor trace = reshape(arange(traces), {-1, 1});
    const Tensor data = pad(in.at("gathers"), {{0, 0}, {0, 0}, {0, 2}});
    const Tensor flat = data[{slice(), trace, before}] * (mute * (1 - fraction)) +
                        data[{slice(), trace, before + 1}] * (mute * fraction);
    const auto gate = [](const Tensor& x) {
      return sum(sliding_window(pad(x, {{0, 0}, {0, 0}, {5, 5}}), {11}, 2), 3);
    };
    const Tensor coherent = gate(square(sum(flat, 2)));
    const Tensor total = gate(sum(square(flat), 2) * sum(mute, 1));
    return Tensors{coherent / (total + 1)};
  };
  return by_name({{"gathers", sum(sliding_window(noise, {5}, 2), 3)},
                  {"offsets", linspace(100, 3050, traces)},
                  {"velocities", linspace(1450, 4500, velocities)}},
                 analyse);
}

// Samples [batch, channels, height, width] bilinearly where the flow points, within the border.
Tensor warp(const Tensor& images, const Tensor& flow) {
  const int64_t height = images.shape()[2];
  const int64_t width = images.shape()[3];
  const Tensor rows = reshape(arange(height, DType::f32), {-1, 1});
  const Tensor x = clip(arange(width, DType::f32) + flow[{slice(), slice(0, 1)}], 0, width - 1);
  const Tensor y = clip(rows + flow[{slice(), slice(1, 2)}], 0, height - 1);
  const Tensor left = minimum(x.astype(DType::i32), width - 2);
  const Tensor top = minimum(y.astype(DType::i32), height - 2);
  const Tensor across = x - left.astype(DType::f32);
  const Tensor down = y - top.astype(DType::f32);
  const auto along = [&](const Tensor& row) {
    return gather(images, {none, none, row, left}) * (1 - across) +
           gather(images, {none, none, row, left + 1}) * across;
  };
  return along(top) * (1 - down) + along(top + 1) * down;
}

// Gives the self-supervised loss of an optical flow (warp, SSIM, smoothness), and its gradient.
TwinnedProgram optical_flow_loss(Size size, Generator& random) {
  const int64_t batch = pick(size, 8, 1, 2);
  const int64_t height = pick(size, 375, 121, 13);
  const int64_t width = pick(size, 1242, 621, 19);
  const auto picture = [&] {
    return nn::avg_pool(random.uniform({batch, 3, height + 2, width + 2}), {3}, {.stride = {1}});
  };
  // No sample lands on a pixel's edge, where the gradient jumps.
  const Tensor drift =
      floor(6 * sin(linspace(0, 9, width) + reshape(linspace(0, 4, height), {-1, 1})));
  const Tensor guess = drift + 0.05 + 0.9 * random.uniform({batch, 2, height, width});
  const auto differentiate = [](const NamedTensors& in) {
    const Tensor& first = in.at("first");
    const auto local = [](const Tensor& x) { return nn::avg_pool(x, {3}, {.stride = {1}}); };
    const auto robust = [](const Tensor& x) { return sqrt(square(x) + 1e-3); };
    const auto loss = [&](const Tensors& unknowns) {
      const Tensor& flow = unknowns[0];
      const Tensor warped = warp(in.at("second"), flow);
      const Tensor a = local(first);
      const Tensor b = local(warped);
      const Tensor variances = local(square(first) + square(warped)) - square(a) - square(b);
      const Tensor covariance = local(first * warped) - a * b;
      const Tensor ssim = (2 * a * b + 1e-4) * (2 * covariance + 9e-4) /
                          ((square(a) + square(b) + 1e-4) * (variances + 9e-4));
      Tensor total = 0.425 * mean(1 - ssim) + 0.15 * mean(robust(warped - first));
      for (const int axis : {2, 3}) {
        const Tensor edges = exp(-10 * mean(abs(diff(first, axis)), 1, keepdims));
        total += 0.1 * mean(edges * robust(diff(flow, axis)));
      }
      return total;
    };
    const auto [values, gradients] = value_and_grad(loss, {in.at("flow")});
    return Tensors{values[0], gradients[0]};
  };
  return by_name({{"first", picture()}, {"second", picture()}, {"flow", guess}}, differentiate);
}

}  // namespace

TwinnedPrograms signals_programs() {
  return {{"range_doppler_cfar", range_doppler_cfar},
          {"viterbi_decode", viterbi_decode},
          {"wpe_dereverberation", wpe_dereverberation},
          {"velocity_semblance", velocity_semblance},
          {"optical_flow_loss", optical_flow_loss}};
}

}  // namespace braze::bench

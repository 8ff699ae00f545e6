// Programs of image and signal processing.
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"

namespace braze::bench {
namespace {

using std::numbers::pi;

Tensor float_range(int64_t count) { return arange(count).astype(DType::f32); }

Tensor mix(const Tensor& from, const Tensor& to, const Tensor& share) {
  return from + share * (to - from);
}

// Smooth shading with sharp edges, from 0.1 to 0.9.
Tensor test_scene(int64_t height, int64_t width) {
  const Tensor y = expand_dims(float_range(height), 1);
  const Tensor x = float_range(width);
  return 0.5 + 0.25 * sin(x / 97) * cos(y / 61) + 0.15 * sign(sin(x / 13 + y / 29));
}

// Reconstructs a CT slice from parallel projections, by filtered back-projection.
TwinnedProgram ct_reconstruction(Size size, Generator& random) {
  const int64_t views = pick(size, 361, 61, 7);
  const int64_t side = pick(size, 509, 173, 13);
  const int64_t detectors = pick(size, 727, 251, 23);  // more than the slice's diagonal
  const double middle = static_cast<double>(detectors - 1) / 2;
  const Tensor angles = float_range(views) * (pi / static_cast<double>(views));
  const Tensor discs = random.uniform({3, 12, 1, 1});
  const Tensor centres = 0.4 * discs[0] * cos(expand_dims(angles, 1) - 2 * pi * discs[1]);
  const Tensor offsets = float_range(detectors) / middle - 1 - centres;
  const Tensor chords = 2 * sqrt(maximum(square(0.1 + 0.2 * discs[2]) - square(offsets), 0));
  const Tensor sinogram = sum(chords, 0) + 0.01 * random.normal({views, detectors});
  const Tensor pixels = float_range(side) - static_cast<double>(side - 1) / 2;
  return by_name({{"sinogram", sinogram}, {"angles", angles}, {"pixels", pixels}},
                 [=](const NamedTensors& in) {
                   constexpr int64_t kPadded = 2048;
                   const Tensor frequency = fft::rfftfreq(kPadded);
                   const Tensor ramp = frequency * cos(pi * frequency);
                   const Tensor spectrum = fft::rfft(in.at("sinogram"), kPadded) * ramp;
                   const Tensor filtered = fft::irfft(spectrum)[{slice(), slice(none, detectors)}];
                   const Tensor angle = reshape(in.at("angles"), {views, 1, 1});
                   const Tensor& x = in.at("pixels");
                   const Tensor position = x * cos(angle) + expand_dims(x, 1) * sin(angle) + middle;
                   const Tensor left = floor(position).astype(DType::i32);
                   const Tensor view = reshape(arange(views), {views, 1, 1});
                   const Tensor rays = mix(filtered[{view, left}], filtered[{view, left + 1}],
                                           position - floor(position));
                   return Tensors{pi * mean(rays, 0)};
                 });
}

// The two tiles whose centres surround each pixel of an axis, and the share of the second.
struct Neighbours {
  Tensor first, second, share;
};

Neighbours neighbouring_tiles(int64_t pixels, int64_t tiles) {
  const double scale = static_cast<double>(tiles) / static_cast<double>(pixels);
  const Tensor position = clip((float_range(pixels) + 0.5) * scale - 0.5, 0, tiles - 1);
  const Tensor first = floor(position).astype(DType::i32);
  return {
      .first = first, .second = minimum(first + 1, tiles - 1), .share = position - floor(position)};
}

// Despeckles 8-bit frames by a 3x3 median, then equalises their contrast tile by tile (CLAHE).
TwinnedProgram median_clahe(Size size, Generator& random) {
  constexpr int64_t kTiles = 8;
  constexpr int64_t kLevels = 256;
  const int64_t frames = pick(size, 5, 2, 2);
  const int64_t height = pick(size, 1080, 264, 40);
  const int64_t width = pick(size, 1920, 392, 56);
  const Tensor noisy = test_scene(height, width) + 0.05 * random.normal({frames, height, width});
  const Tensor video = clip(255 * noisy, 0, 255).astype(DType::u8);
  return by_name({{"video", video}}, [=](const NamedTensors& in) {
    const Tensor padded = pad(in.at("video"), {{0, 0}, {1, 1}, {1, 1}}, PadMode::edge);
    const Tensor level = median(sliding_window(padded, {3, 3}, {1, 2}), {3, 4}).astype(DType::i32);
    const Tensor frame = reshape(arange(frames), {frames, 1, 1});
    const Tensor row = expand_dims(floor_divide(arange(height), height / kTiles), 1);
    const Tensor column = floor_divide(arange(width), width / kTiles);
    const Tensor counts = scatter_add(zeros({frames, kTiles, kTiles, kLevels}, DType::f32),
                                      {frame, row, column, level}, 1);
    const int64_t area = (height / kTiles) * (width / kTiles);
    const Tensor clipped = minimum(counts / area, 3.0 / kLevels);
    const Tensor excess = 1 - sum(clipped, -1, keepdims);
    const Tensor tables = 255 * cumulative_sum(clipped + excess / kLevels, -1);
    const Neighbours y = neighbouring_tiles(height, kTiles);
    const Neighbours x = neighbouring_tiles(width, kTiles);
    const auto along_row = [&](const Tensor& tiles) {
      const Tensor tile_row = expand_dims(tiles, 1);
      return mix(tables[{frame, tile_row, x.first, level}],
                 tables[{frame, tile_row, x.second, level}], x.share);
    };
    return Tensors{mix(along_row(y.first), along_row(y.second), expand_dims(y.share, 1))};
  });
}

// Denoises a picture by non-local means, with 5x5 patches and an 11x11 search window.
TwinnedProgram non_local_means(Size size, Generator& random) {
  constexpr int64_t kPatch = 5;
  constexpr int64_t kSearch = 11;
  constexpr double kNoise = 0.08;
  const int64_t height = pick(size, 1021, 149, 13);
  const int64_t width = pick(size, 1531, 211, 17);
  const Tensor noisy = test_scene(height, width) + kNoise * random.normal({height, width});
  return by_name({{"image", noisy}}, [=](const NamedTensors& in) {
    constexpr int64_t kRim = kPatch / 2;
    constexpr int64_t kReach = kSearch / 2;
    const Tensor& image = in.at("image");
    const Tensor centre = pad(image, {{kRim, kRim}}, PadMode::reflect);
    const Tensor padded = pad(image, {{kRim + kReach, kRim + kReach}}, PadMode::reflect);
    const auto add_offset = [&](const Tensor& i, const Tensors& sums) {
      const Tensor rows = dynamic_slice(padded, floor_divide(i, kSearch), height + 2 * kRim, 0);
      const Tensor shifted = dynamic_slice(rows, i % kSearch, width + 2 * kRim, 1);
      const Tensor patches = sliding_window(square(shifted - centre), {kPatch, kPatch}, {0, 1});
      const Tensor distance = mean(patches, {2, 3}) / (kNoise * kNoise);
      const Tensor weight = exp(-maximum(distance - 2, 0));
      const Tensor value = shifted[{slice(kRim, -kRim), slice(kRim, -kRim)}];
      return Tensors{sums[0] + weight * value, sums[1] + weight};
    };
    const Tensors sums =
        fori_loop(0, kSearch * kSearch, add_offset, {zeros_like(image), zeros_like(image)});
    return Tensors{sums[0] / sums[1]};
  });
}

// Triangles that are evenly spaced in mels up to 8 kHz, as [bins, bands].
Tensor mel_filters(int64_t bins, int64_t bands) {
  const Tensor mels = 1127 * log1p(linspace(0, 8000, bins) / 700);
  const Tensor position = expand_dims(mels / max(mels) * (bands + 1), 1);
  return maximum(1 - abs(position - float_range(bands) - 1), 0);
}

// Computes normalised MFCCs of speech at 16 kHz, and their slopes in time.
TwinnedProgram mfcc_features(Size size, Generator& random) {
  constexpr int64_t kFrame = 400;
  constexpr int64_t kHop = 160;
  constexpr int64_t kBands = 40;
  constexpr int64_t kCepstra = 13;
  const int64_t clips = pick(size, 251, 5, 2);
  const int64_t samples = pick(size, 160'003, 160'003, 3001);
  const Tensor time = float_range(samples);
  const Tensor voice = sin(time * (0.05 + random.uniform({clips, 1}))) * square(sin(time / 900));
  const Tensor bands = expand_dims(float_range(kBands) + 0.5, 1);
  return by_name(
      {{"audio", 0.3 * voice + 0.05 * random.normal({clips, samples})},
       {"window", square(sin(float_range(kFrame) * (pi / kFrame)))},
       {"filters", mel_filters(kFrame / 2 + 1, kBands)},
       {"cosines", cos(bands * float_range(kCepstra) * (pi / kBands))}},
      [=](const NamedTensors& in) {
        const Tensor& audio = in.at("audio");
        const Tensor emphasised =
            audio[{slice(), slice(1, none)}] - 0.97 * audio[{slice(), slice(none, -1)}];
        const Tensor frames = sliding_window(emphasised, {kFrame}, {1}, {kHop});
        const Tensor power = square(abs(fft::rfft(frames * in.at("window"))));
        const Tensor decibels = 10 * log10(maximum(matmul(power, in.at("filters")), 1e-10));
        const Tensor floored = maximum(decibels, max(decibels, {1, 2}, keepdims) - 80);
        const Tensor cepstra = matmul(floored, in.at("cosines"));
        const Tensor normal = (cepstra - mean(cepstra, 1, keepdims)) / stddev(cepstra, 1, keepdims);
        const Tensor padded = pad(normal, {{0, 0}, {2, 2}, {0, 0}}, PadMode::edge);
        const Tensor near = padded[{slice(), slice(3, -1)}] - padded[{slice(), slice(1, -3)}];
        const Tensor far = padded[{slice(), slice(4, none)}] - padded[{slice(), slice(none, -4)}];
        return Tensors{concat({normal, (near + 2 * far) / 10}, -1)};
      });
}

// Cancels the line echo of many calls by normalised LMS filters, which adapt at each sample.
TwinnedProgram echo_canceller(Size size, Generator& random) {
  constexpr int64_t kTaps = 128;
  constexpr int64_t kSamples = 800;
  const int64_t calls = pick(size, 4099, 83, 3);
  const Tensor far = random.normal({calls, kSamples + kTaps - 1});
  const Tensor path = 0.1 * random.normal({calls, 1, kTaps}) * exp(float_range(kTaps) / 20 - 6);
  const Tensor echo = sum(sliding_window(far, {kTaps}, {1}) * path, -1);
  return by_name(
      {{"far", far},
       {"microphone", echo + 0.01 * random.normal({calls, kSamples})},
       {"weights", 0.01 * random.normal({calls, kTaps})}},
      [=](const NamedTensors& in) {
        const auto adapt = [](const Tensors& state, const Tensors& now) {
          const Tensor& recent = now[0];
          const Tensor error = now[1] - vecdot(state[0], recent);
          const Tensor gain = 0.5 * error / (vecdot(recent, recent) + 1e-3);
          return Scanned{.state = {state[0] + expand_dims(gain, 1) * recent}, .outputs = {error}};
        };
        const Tensor history = sliding_window(in.at("far"), {kTaps}, {1});
        const Scanned run = scan(adapt, {in.at("weights")}, {history, in.at("microphone")}, 1);
        return Tensors{run.outputs[0], run.state[0]};
      });
}

}  // namespace

TwinnedPrograms imaging_programs() {
  return {{"ct_reconstruction", ct_reconstruction},
          {"median_clahe", median_clahe},
          {"non_local_means", non_local_means},
          {"mfcc_features", mfcc_features},
          {"echo_canceller", echo_canceller}};
}

}  // namespace braze::bench

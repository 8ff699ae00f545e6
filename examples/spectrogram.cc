// Draws the spectrogram of a sound: time runs to the right, and frequency upwards.
//
//   spectrogram_example speech.wav speech.png
//   spectrogram_example                          checks itself on a chirp and a tone
#include <stb_image.h>
#include <stb_image_write.h>

#include <cmath>
#include <complex>
#include <memory>
#include <numbers>
#include <sndfile.hh>

#include "braze/fft.h"
#include "example.h"
#include "temporary_folder.h"

using namespace braze;

namespace {

constexpr const char* kUsage = R"(usage: spectrogram_example SOUND.wav PICTURE.png

Draws a column for each 256 samples, from 0 Hz at the bottom to half the sample rate at the top.
White is the loudest level, and black is 80 dB below it. With no arguments, the program checks
itself.
)";

constexpr int64_t kFrame = 1024;  // samples in each transform
constexpr int64_t kHop = 256;     // from one frame to the next
constexpr int64_t kBins = kFrame / 2 + 1;
constexpr double kDecibels = 80;  // from black to white
constexpr double kTurn = 2 * std::numbers::pi;

// The mean of the channels.
Tensor read_sound(const std::string& file) {
  SndfileHandle sound(file);
  if (sound.error() != 0) throw std::runtime_error("cannot read " + file + ": " + sound.strError());
  if (sound.frames() < kFrame) {
    throw std::invalid_argument(file + " has fewer than " + std::to_string(kFrame) + " samples");
  }
  std::vector<float> samples(sound.frames() * sound.channels());
  if (sound.readf(samples.data(), sound.frames()) != sound.frames()) {
    throw std::runtime_error(file + " is cut short");
  }
  return mean(asarray(samples, {sound.frames(), sound.channels()}), 1);
}

// [frames, kBins], scaled so that a sine at a bin's frequency gives its amplitude.
Tensor spectrogram(const Tensor& samples) {
  const Tensor hann = 0.5 - 0.5 * cos(arange(kFrame, DType::f32) * (kTurn / kFrame));
  const Tensor frames = sliding_window(samples, {kFrame}, 0, {kHop});
  return abs(fft::rfft(frames * hann)) * (4.0 / kFrame);
}

// u8[kBins, frames]
Tensor picture_of(const Tensor& amplitudes) {
  // The floor makes silence black, where it would divide 0 by 0.
  const Tensor decibels = 20 * log10(amplitudes / maximum(max(amplitudes), 1e-30));
  const Tensor brightness = clip(1 + decibels / kDecibels, 0, 1);
  return flip(round(255 * brightness).astype(DType::u8).T(), 0);
}

void write_picture(const std::string& file, const Tensor& picture) {
  const std::vector<uint8_t> pixels = picture.to_vector<uint8_t>();
  const Shape& shape = picture.shape();
  if (stbi_write_png(file.c_str(), shape[1], shape[0], 1, pixels.data(), 0) == 0) {
    throw std::runtime_error("cannot write " + file);
  }
}

// Returns the amplitudes that it drew.
Tensor draw(const std::string& sound_file, const std::string& picture_file) {
  Tensor amplitudes = spectrogram(read_sound(sound_file)).eval();
  write_picture(picture_file, picture_of(amplitudes));
  std::cout << picture_file << ": " << amplitudes.shape()[0] << " frames of " << kBins
            << " frequencies\n";
  return amplitudes;
}

// The self-check's sound. Its left channel rises from kFirstBin by one bin in each hop, and its
// right channel is a louder tone above that.
constexpr int64_t kFrames = 200;
constexpr int64_t kSamples = kFrame + (kFrames - 1) * kHop;
constexpr int64_t kFirstBin = 40;
constexpr int64_t kToneBin = 400;

double chirp(double sample) {
  const double time = sample - kFrame / 2.0;  // from the middle of the first frame
  return 0.25 * std::sin(kTurn * (kFirstBin + time / (2 * kHop)) * time / kFrame);
}
double tone(double sample) { return 0.75 * std::sin(kTurn * kToneBin * sample / kFrame); }

void write_test_sound(const std::string& file) {
  std::vector<double> samples;
  for (int64_t i = 0; i < kSamples; ++i) samples.insert(samples.end(), {chirp(i), tone(i)});
  SndfileHandle sound(file, SFM_WRITE, SF_FORMAT_WAV | SF_FORMAT_PCM_24, 2, 16000);
  example::require(sound.writef(samples.data(), kSamples) == kSamples, file + " was written");
}

// The definition of one element, as a float64 loop.
double plain_amplitude(int64_t frame, int64_t bin) {
  std::complex<double> sum;
  for (int64_t i = 0; i < kFrame; ++i) {
    const double sample = (chirp(frame * kHop + i) + tone(frame * kHop + i)) / 2;
    const double hann = std::pow(std::sin(std::numbers::pi * i / kFrame), 2);
    sum += sample * hann * std::polar(1.0, -kTurn * bin * i / kFrame);
  }
  return std::abs(sum) * 4 / kFrame;
}

void check_chirp_and_tone() {
  const example::TemporaryFolder folder;
  const std::string sound_file = folder.path() / "sound.wav";
  const std::string picture_file = folder.path() / "picture.png";
  write_test_sound(sound_file);
  const Tensor amplitudes = draw(sound_file, picture_file);

  const Tensor peaks = argmax(amplitudes[{slice(), slice(none, kToneBin - 2)}], 1);
  example::require(all(peaks == kFirstBin + arange(kFrames)).item<bool>(),
                   "the chirp's peak rises by one bin in each frame");
  example::require(all(argmax(amplitudes, 1) == kToneBin).item<bool>(),
                   "the tone is the highest peak of each frame");

  int columns = 0;
  int rows = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load(picture_file.c_str(), &columns, &rows, nullptr, 1), stbi_image_free);
  example::require(pixels && columns == kFrames && rows == kBins,
                   "the picture has a column for each frame and a row for each bin");

  const std::vector<double> values = amplitudes.to_vector<double>();
  const double loudest = plain_amplitude(0, kToneBin);
  for (const int64_t frame : {int64_t{0}, kFrames / 3, kFrames - 1}) {
    for (int64_t bin = 0; bin < kBins; ++bin) {
      const std::string place =
          " of frame " + std::to_string(frame) + ", bin " + std::to_string(bin);
      const double expected = plain_amplitude(frame, bin);
      example::require(std::abs(values[frame * kBins + bin] - expected) < 1e-6,
                       "the plain loop gives the amplitude" + place);
      const double grey = 255 * std::max(1 + 20 * std::log10(expected / loudest) / kDecibels, 0.0);
      example::require(std::abs(pixels.get()[(kBins - 1 - bin) * kFrames + frame] - grey) < 1,
                       "the picture shows the level" + place);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.empty()) {
    check_chirp_and_tone();
  } else if (std::ranges::count(words, "--help") > 0) {
    std::cout << kUsage;
  } else if (words.size() == 2) {
    draw(words[0], words[1]);
  } else {
    throw std::invalid_argument("give SOUND.wav PICTURE.png; see --help");
  }
} catch (const std::exception& error) {
  std::cerr << "spectrogram: " << error.what() << "\n";
  return 1;
}

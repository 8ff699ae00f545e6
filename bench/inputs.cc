#include "bench/inputs.h"

#include <bit>
#include <cmath>

namespace braze::bench {
namespace {

// The top 24 bits of a word make an exact f32 in [0, 1).
constexpr uint32_t kDroppedBits = 8;
constexpr float kFractionScale = 0x1p-24F;

// One text for uint32_t and for u32 tensors. The constants are those of MurmurHash3's finaliser.
template <class Word>
Word mix(Word bits) {
  bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16U);
}

uint32_t seed_of(size_t ordinal) { return scramble(static_cast<uint32_t>(ordinal) + 1); }

float round_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000);
}

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

int64_t byte_count(const Shape& shape, DType dtype) {
  return element_count(shape) *
         (isdtype(dtype, "integral") ? iinfo(dtype).bits : finfo(dtype).bits) / 8;
}

uint32_t scramble(uint32_t bits) { return mix(bits); }
Tensor scramble(const Tensor& bits) { return mix(bits); }

HostInput::HostInput(const InputSpec& spec, size_t ordinal)
    : dtype_(spec.dtype), low_(spec.low), width_(spec.high - spec.low), seed_(seed_of(ordinal)) {}

double HostInput::operator[](int64_t position) const {
  const uint32_t bits = mix(static_cast<uint32_t>(position) + seed_);
  const float value = static_cast<float>(bits >> kDroppedBits) * kFractionScale * width_ + low_;
  if (dtype_ == DType::bf16) return round_to_bf16(value);
  return dtype_ == DType::f32 || dtype_ == DType::f64 ? value : std::trunc(value);
}

std::vector<double> HostInput::first(int64_t count) const {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = (*this)[i];
  return values;
}

HostInputs host_inputs(const std::vector<InputSpec>& specs) {
  HostInputs inputs;
  for (const InputSpec& spec : specs) inputs.emplace_back(spec, inputs.size());
  return inputs;
}

Tensors device_inputs(const std::vector<InputSpec>& specs, Device device) {
  Tensors inputs;
  for (const InputSpec& spec : specs) {
    const Tensor positions = arange(element_count(spec.shape), DType::u32, device);
    const Tensor bits = mix(positions + seed_of(inputs.size()));
    const Tensor fraction = (bits >> kDroppedBits).astype(DType::f32) * kFractionScale;
    const Tensor values = fraction * (spec.high - spec.low) + spec.low;
    inputs.push_back(reshape(values.astype(spec.dtype), spec.shape).eval());
  }
  return inputs;
}

}  // namespace braze::bench

#include "braze/random.h"

#include <atomic>
#include <cmath>
#include <numbers>

#include "braze/elementwise.h"
#include "braze/operators.h"
#include "frontend/trace/operands.h"
#include "frontend/trace/trace_scope.h"

namespace braze {

using namespace frontend;

// Each draw is one Philox stream, so draws never overlap, whatever their sizes.
struct Generator::State {
  explicit State(uint64_t key) : seed(key) {}

  // `count` tensors of this shape, which hold each element's consecutive u32 words.
  Tensors draw(int count, const Shape& shape, Device device);

  const uint64_t seed;
  const StreamCounter counter = std::make_shared<std::atomic<uint64_t>>(0);
};

Tensors Generator::State::draw(int count, const Shape& shape, Device device) {
  check_shape(shape);
  const Shape all = count == 1 ? shape : Shape{ir::product(extents(shape)), count};
  check_shape(all);
  // The seed comes first, so that a call on an absent device takes no stream.
  const Tensor key = scalar(seed, DType::u64, {}, device);
  const Tensor stream = take_streams(counter, 1, device);
  const Tensor bits = trace(ir::Op::kRandomBits, DType::u32, all, {key, stream});
  if (count == 1) return {bits};
  Tensors words;
  for (int i = 0; i < count; ++i) words.push_back(reshaped(bits[{slice(), i}], shape));
  return words;
}

namespace {

constexpr int kWordBits = 32;

template <class State>
State& usable(const std::shared_ptr<State>& state) {
  if (state == nullptr) fail("the generator was moved from");
  return *state;
}

void check_float(DType dtype) {
  if (!is_float(dtype)) fail("needs a float dtype, not ", describe(dtype));
}

Tensor joined_words(const Tensor& low, const Tensor& high) {
  const Tensor wide = cast(high, DType::u64);
  return wide << constant_like(kWordBits, wide) | low;
}

// Random bits in the mantissa of 1 give [1, 2), with no conversion from an integer. Only as many
// are used as `dtype` can hold, so that nothing rounds up to 1.
Tensor unit_interval(const Tensor& bits, DType dtype) {
  const DType wide = dtype == DType::f64 ? DType::f64 : DType::f32;
  const int kept = ir::info(to_ir(dtype)).fraction_bits;
  const ir::Bits mantissa = ((ir::Bits{1} << kept) - 1)
                            << (ir::info(to_ir(wide)).fraction_bits - kept);
  const Tensor one = bits_like(ir::from_double(1, to_ir(wide)), bits);
  const Tensor shifted = bitcast((bits & bits_like(mantissa, bits)) | one, wide);
  return cast(shifted - constant_like(1, shifted), dtype);
}

// The Box-Muller transform. The radius takes every bit of its word, which decides the tails.
Tensor gaussian(const Tensor& radius_bits, const Tensor& angle_bits, DType dtype) {
  const Tensor whole = cast(radius_bits, dtype);
  const double unit = std::ldexp(1.0, -8 * ir::byte_size(to_ir(dtype)));
  const Tensor above_zero = (whole + constant_like(0.5, whole)) * constant_like(unit, whole);
  const Tensor angle =
      unit_interval(angle_bits, dtype) * constant_like(2 * std::numbers::pi, whole);
  return sqrt(constant_like(-2, whole) * log(above_zero)) * cos(angle);
}

// floor(fraction * range), where the words are the fraction's digits from the lowest up.
Tensor scaled_fraction(const Tensors& words, uint64_t range) {
  Tensor whole = constant(0, DType::u64, words[0].shape(), words[0].device());
  const Tensor word_bits = constant_like(kWordBits, whole);
  const Tensor word_mask = constant_like(UINT32_MAX, whole);
  for (const Tensor& word : words) {
    const Tensor digit = cast(word, DType::u64);
    if (range <= UINT32_MAX) {
      whole = (digit * range + whole) >> word_bits;
    } else {
      const Tensor carry = (digit * (range & UINT32_MAX) + (whole & word_mask)) >> word_bits;
      whole = digit * (range >> kWordBits) + (whole >> word_bits) + carry;
    }
  }
  return whole;
}

}  // namespace

Generator::Generator(uint64_t seed) : state_(std::make_shared<State>(seed)) {}

Tensor Generator::uniform(const Shape& shape, DType dtype, Device device, Location location) {
  const Call call("uniform", location);
  check_float(dtype);
  const bool wide = dtype == DType::f64;
  const Tensors words = usable(state_).draw(wide ? 2 : 1, shape, device);
  return unit_interval(wide ? joined_words(words[0], words[1]) : words[0], dtype);
}

Tensor Generator::normal(const Shape& shape, DType dtype, Device device, Location location) {
  const Call call("normal", location);
  check_float(dtype);
  const bool wide = dtype == DType::f64;
  const Tensors words = usable(state_).draw(wide ? 4 : 2, shape, device);
  if (!wide) return cast(gaussian(words[0], words[1], DType::f32), dtype);
  return gaussian(joined_words(words[0], words[1]), joined_words(words[2], words[3]), dtype);
}

Tensor Generator::integers(int64_t low, int64_t high, const Shape& shape, DType dtype,
                           Device device, Location location) {
  const Call call("integers", location);
  if (is_float(dtype)) fail("needs an integer dtype, not ", describe(dtype));
  if (low >= high) fail("the range from ", low, " up to ", high, " is empty");
  if (dtype == DType::boolean && (low < 0 || high > 2)) {
    fail("the range from ", low, " up to ", high, " does not fit in bool");
  }
  scalar_bits(low, dtype);
  scalar_bits(high - 1, dtype);
  // The fraction has at least 32 bits more than the range, which bounds the bias by 2^-32.
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const Tensors words = usable(state_).draw(range <= UINT32_MAX ? 2 : 4, shape, device);
  return cast(scaled_fraction(words, range) + static_cast<uint64_t>(low), dtype);
}

}  // namespace braze

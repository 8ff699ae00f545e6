#include "frontend/custom/narrow_floats.h"

namespace braze::frontend {

// The 8-bit conversions are those of codegen/lower/float8.cc.
constinit const std::string_view kNarrowFloatSource = R"(namespace braze_narrow {
struct F16 {
  using Bits = unsigned short;
  static __device__ float widen(Bits bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static __device__ Bits narrow(float x) {
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
};
struct BF16 {
  using Bits = unsigned short;
  static __device__ float widen(Bits bits) { return __uint_as_float(unsigned(bits) << 16); }
  static __device__ Bits narrow(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};
template <int kFraction, unsigned kBias, unsigned kHighest>
struct F8 {
  using Bits = unsigned char;
  static __device__ float widen(Bits bits) {
    if (kFraction == 2) return F16::widen(bits << 8);
    const unsigned fields = (bits & 0x80) << 8 | (bits & 0x7f) << 7;
    return F16::widen(fields | ((fields + 0x80) & 0x4000)) * 256;
  }
  static __device__ Bits narrow(float x) {
    constexpr int kDropped = 23 - kFraction;
    constexpr unsigned kLeastNormal = (128 - kBias) << 23;
    constexpr unsigned kAnchor = kLeastNormal + (kDropped << 23);
    const unsigned size = __float_as_uint(x) & 0x7fffffff;
    const unsigned subnormal =
        __float_as_uint(__uint_as_float(size) + __uint_as_float(kAnchor)) - kAnchor;
    const unsigned raised =
        size - ((127 - kBias) << 23) + (1u << (kDropped - 1)) - 1 + (size >> kDropped & 1);
    const unsigned number = size < kLeastNormal ? subnormal : min(raised >> kDropped, kHighest);
    return (x != x ? 0x7f : number) | (__float_as_uint(x) >> 24 & 0x80);
  }
};
// Rounds to odd, so that the rounding that follows is the only one that counts.
inline __device__ float to_odd(double x) {
  const float truncated = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
}
template <class Format>
struct Float {
  typename Format::Bits bits;
  Float() = default;
  __device__ Float(float x) : bits(Format::narrow(x)) {}
  template <class Number, class = decltype(double(Number()))>
  __device__ Float(Number x) : Float(to_odd(double(x))) {}
  __device__ operator float() const { return Format::widen(bits); }
  __device__ Float& operator+=(float x) { return *this = float(*this) + x; }
  __device__ Float& operator-=(float x) { return *this = float(*this) - x; }
  __device__ Float& operator*=(float x) { return *this = float(*this) * x; }
  __device__ Float& operator/=(float x) { return *this = float(*this) / x; }
};
}  // namespace braze_narrow
using float16_t = braze_narrow::Float<braze_narrow::F16>;
using bfloat16_t = braze_narrow::Float<braze_narrow::BF16>;
using float8_e4m3_t = braze_narrow::Float<braze_narrow::F8<3, 7, 0x7e>>;
using float8_e5m2_t = braze_narrow::Float<braze_narrow::F8<2, 15, 0x7c>>;
)";

}  // namespace braze::frontend

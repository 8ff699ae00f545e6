#include "ir/fourier.h"

#include "absl/strings/str_cat.h"
#include "ir/attributes.h"
#include "ir/library/attributes.h"
#include "support/status.h"

namespace braze::ir {

absl::Status verify_fft(const Graph& graph, const Node& node) {
  const Dims& attributes = node.attributes;
  BRAZE_RETURN_IF_ERROR(require(attributes.size() == 2 && axis_of(node) >= 0 &&
                                    axis_of(node) < node.type.rank() && attributes[1] >= 0 &&
                                    attributes[1] <= static_cast<int64_t>(FftKind::kToReals),
                                "the axis or the kind is out of range"));
  const FftKind kind = fft_kind(node);
  const Type& operand = graph[node.operands[0]].type;
  Type signal = kind == FftKind::kToReals ? node.type : operand;
  const Type& spectrum = kind == FftKind::kToReals ? operand : node.type;
  const bool is_real = kind == FftKind::kOfReals || kind == FftKind::kToReals;
  BRAZE_RETURN_IF_ERROR(require(signal.rank() == spectrum.rank() && signal.size() > 0 &&
                                    (is_real ? is_wide_float : is_complex)(signal.dtype),
                                "the signal is empty, or has the wrong rank or dtype"));
  signal.dtype = complex_type(signal.dtype);
  if (is_real) signal.shape[axis_of(node)] = signal.shape[axis_of(node)] / 2 + 1;
  return require(signal == spectrum, "the spectrum has the wrong type");
}

std::string describe_fft(const Graph& graph, const Node& node) {
  const FftKind kind = fft_kind(node);
  const Type& signal = kind == FftKind::kToReals ? node.type : graph[node.operands[0]].type;
  return absl::StrCat(kind == FftKind::kForward || kind == FftKind::kOfReals ? "" : "inverse, ",
                      "length ", signal.shape[axis_of(node)]);
}

absl::Status verify_fft_call(const Graph& graph, const Node& node) {
  const Type& signal = graph[node.operands[0]].type;
  const bool is_real = node.attributes == Dims{static_cast<int64_t>(FftKind::kOfReals)};
  BRAZE_RETURN_IF_ERROR(
      require(is_real || node.attributes == Dims{static_cast<int64_t>(FftKind::kForward)},
              "only forward transforms are calls"));
  BRAZE_RETURN_IF_ERROR(
      require((is_real ? signal.rank() == 2 : signal.rank() == 3 && signal.shape.back() == 2) &&
                  signal.size() > 0,
              "the signal is empty, or has the wrong shape"));
  const int64_t n = signal.shape[1];
  return require(node.type == Type{signal.dtype, {signal.shape[0], is_real ? n / 2 + 1 : n, 2}},
                 "the spectrum has the wrong type");
}

std::string describe_fft_call(const Graph& graph, const Node& node) {
  return absl::StrCat(fft_kind(node) == FftKind::kOfReals ? "real, " : "", "length ",
                      graph[node.operands[0]].type.shape[1]);
}

bool is_smooth(int64_t length) {
  for (int64_t factor = 2; factor <= kLargestRadix && length > 1; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

}  // namespace braze::ir

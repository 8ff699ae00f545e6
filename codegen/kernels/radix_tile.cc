#include "codegen/kernels/radix_tile.h"

namespace braze::codegen {

RadixTile::RadixTile(KernelWriter& w, const ir::SortProblem& problem, int64_t threads,
                     int64_t items, bool has_votes)
    : SortKeys(w, problem),
      w_(w),
      warps_(threads / kSortWarp),
      has_votes_(has_votes),
      lane_((w.thread() & (kSortWarp - 1)).named("lane")),
      warp_((w.thread() / kSortWarp).named("warp")),
      first_place_((warp_ * (kSortWarp * items) + lane_).named("first_place")) {}

Expr RadixTile::digit_of(Expr carried, Expr shift) const {
  const Expr key = problem_.gives_positions ? carried : key_of(carried);
  return (key >> shift.as(key_type_)).as(DType::kU32) & (kDigits - 1);
}

Expr RadixTile::sum_before(Expr value) const {
  Expr sum = value;
  for (int step = 1; step < kSortWarp; step *= 2) {
    const Expr lower = sum.exchange(Code::kShuffleUp, step);
    sum = (lane_ >= step).select(sum + lower, sum);
  }
  if (warps_ == 1) return sum - value;
  const Array warp_sums = w_.shared("warp_sums", value.dtype(), warps_);
  warp_sums.store(warp_, sum, lane_ == kSortWarp - 1);
  w_.barrier();
  for (int64_t other = 0; other < warps_ - 1; ++other) {
    sum = sum + (warp_ > other).select(warp_sums.load(warp_.like(other)), sum.like(0));
  }
  return sum - value;
}

Expr RadixTile::peers_of(Expr digit, const std::optional<Array>& digits) const {
  if (!digits) {
    Expr peers = digit.exchange(Code::kMatchBit, 0);
    for (int bit = 1; bit < kDigitBits; ++bit) peers = peers & digit.exchange(Code::kMatchBit, bit);
    return peers;
  }
  constexpr int64_t kAtOnce = 4;
  digits->store(w_.thread(), digit);
  w_.warp_barrier();
  const Variable peers = w_.variable(digit.like(0));
  w_.for_range(lane_.like(0), lane_.like(kSortWarp), kAtOnce, [&](Expr first) {
    Expr found = digit.like(0);
    for (int64_t i = 0; i < kAtOnce; ++i)
      found = found | (digits->load(warp_ * kSortWarp + first + i) == digit).as(DType::kU32) << i;
    peers.set(peers.get() | found << first.as(DType::kU32));
  });
  return peers.get();
}

RadixTile::Ranking RadixTile::rank(const Exprs& keys, Expr count, Expr shift) const {
  // First, each warp counts its elements of each digit.
  const Array starts = w_.shared("starts", DType::kU32, warps_ * kDigits);
  const Expr own = (warp_ * kDigits).named("own_counts");
  const Expr zero = w_.integer(DType::kU32, 0);
  for (int64_t digit = 0; digit < kDigits; digit += kSortWarp)
    starts.store(own + lane_ + digit, zero);
  w_.warp_barrier();

  const Expr lane = lane_.as(DType::kU32);
  const Expr lanes_below = ((zero.like(1) << lane) - 1).named("lanes_below");
  std::optional<Array> digits;
  if (!has_votes_) digits = w_.shared("digits", DType::kU32, warps_ * kSortWarp);
  Exprs packed;  // an item's digit, under the number of such elements before it in the warp
  for (int64_t item = 0; item < std::ssize(keys); ++item) {
    const Expr digit = (place_of(item) < count)
                           .select(digit_of(keys[item], shift), zero.like(kDigits - 1))
                           .named("digit");
    const Expr peers = peers_of(digit, digits);
    const Expr counter = own + digit.as(DType::kI32);
    const Expr before =
        starts.load(counter) + (peers.named("peers") & lanes_below).apply(Code::kPopCount);
    w_.warp_barrier();
    starts.store(counter, before + 1, peers >> lane == 1);  // by the last of the peers
    w_.warp_barrier();
    packed.push_back(before * kDigits + digit);
  }
  w_.barrier();

  // The counts then become starts: digit by digit, and within a digit warp by warp.
  const int64_t own_digits = kDigits / (warps_ * kSortWarp);
  const auto entry = [&](int64_t i) {
    return w_.thread() * own_digits + (i % warps_ * kDigits + i / warps_);
  };
  Exprs counts;
  for (int64_t i = 0; i < own_digits * warps_; ++i) counts.push_back(starts.load(entry(i)));
  Expr total = counts[0];
  for (size_t i = 1; i < counts.size(); ++i) total = total + counts[i];
  Expr start = sum_before(total);
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    starts.store(entry(i), start);
    start = start + counts[i];
  }
  w_.barrier();

  Ranking ranking{.starts = starts};
  for (const Expr& both : packed) {
    const Expr first = starts.load(own + (both & (kDigits - 1)).as(DType::kI32));
    ranking.places.push_back((first + (both >> kDigitBits)).as(DType::kI32).named("place"));
  }
  return ranking;
}

}  // namespace braze::codegen

#include "runtime/sources/sort_sources.h"

#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace braze::runtime {
namespace {

// The keys are those of ir/library/sorting.h.
constexpr const char* kKeys = R"cuda(
constexpr int kDigits = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kTile = kThreads * kItems;
constexpr unsigned kAllLanes = 0xffffffff;

__device__ __forceinline__ Key key_of(Key bits, Key flip) {
  if (kInfinity == 0) return bits ^ kSign ^ flip;
  const Key magnitude = bits & Key(~kSign);
  const Key key = bits == magnitude ? Key(kSign + magnitude) : Key(kSign - magnitude);
  return (magnitude > kInfinity ? Key(~Key(0)) : key) ^ flip;
}

// What travels is the element's own bits, or only its key if no element is wanted.
__device__ __forceinline__ Key carried(Key bits, Key flip) {
  return kGivesPositions ? key_of(bits, flip) : bits;
}

__device__ __forceinline__ unsigned digit_of(Key carried, Key flip, int shift) {
  return unsigned((kGivesPositions ? carried : key_of(carried, flip)) >> shift) & 0xff;
}

// A warp holds consecutive elements of the tile, 32 in each of its threads' items.
__device__ __forceinline__ int place_of(int item) {
  return threadIdx.x / 32 * (32 * kItems) + item * 32 + threadIdx.x % 32;
}
)cuda";

constexpr const char* kRanking = R"cuda(
// The sum of `value` over the threads before this one. Every thread calls it, and a barrier lies
// between two calls with the same `warp_sums`.
template <class T>
__device__ __forceinline__ T sum_before(T value, T* warp_sums) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  T sum = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const T lower = __shfl_up_sync(kAllLanes, sum, step);
    if (lane >= step) sum += lower;
  }
  if (lane == 31) warp_sums[warp] = sum;
  __syncthreads();
#pragma unroll
  for (int other = 0; other < kWarps - 1; ++other) {
    if (other < warp) sum += warp_sums[other];
  }
  return sum - value;
}

// The lanes whose digit is this one's. Eight votes take less time than __match_any_sync.
__device__ __forceinline__ unsigned lanes_with(unsigned digit) {
  unsigned lanes = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    // The lanes that agree on this bit. Written in C++, it takes twice the instructions.
    unsigned agreeing;
    asm volatile(
        "{ .reg .pred is_set;"
        "  and.b32 %0, %1, %2;"
        "  setp.ne.u32 is_set, %0, 0;"
        "  vote.sync.ballot.b32 %0, is_set, 0xffffffff;"
        "  @!is_set not.b32 %0, %0; }"
        : "=r"(agreeing)
        : "r"(digit), "r"(1u << bit));
    lanes &= agreeing;
  }
  return lanes;
}

struct Ranking {
  unsigned starts[kWarps][kDigits];  // of each warp's elements with each digit, in the ordered tile
  unsigned warp_sums[kWarps];
};

// Each item's place once the tile is in the stable order of its digits. Places from `count` on hold
// no element, and stay last. A barrier lies between the last call's return and this one.
__device__ __forceinline__ void rank(const Key (&keys)[kItems], int count, Key flip, int shift,
                                     Ranking& ranking, unsigned (&ranks)[kItems]) {
  const int lane = threadIdx.x % 32;
  unsigned* const own = ranking.starts[threadIdx.x / 32];
#pragma unroll
  for (int digit = 0; digit < kDigits; digit += 32) own[digit + lane] = 0;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const unsigned digit = place_of(i) < count ? digit_of(keys[i], flip, shift) : kDigits - 1;
    const unsigned peers = lanes_with(digit);
    const unsigned before = own[digit] + __popc(peers & ((1u << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) own[digit] = before + 1;
    __syncwarp();
    ranks[i] = before * kDigits + digit;
  }
  __syncthreads();

  constexpr int kOwnDigits = kDigits / kThreads;
  unsigned counts[kOwnDigits * kWarps];
  unsigned total = 0;
#pragma unroll
  for (int i = 0; i < kOwnDigits * kWarps; ++i) {
    counts[i] = ranking.starts[i % kWarps][threadIdx.x * kOwnDigits + i / kWarps];
    total += counts[i];
  }
  unsigned start = sum_before(total, ranking.warp_sums);
#pragma unroll
  for (int i = 0; i < kOwnDigits * kWarps; ++i) {
    ranking.starts[i % kWarps][threadIdx.x * kOwnDigits + i / kWarps] = start;
    start += counts[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) ranks[i] = own[ranks[i] % kDigits] + ranks[i] / kDigits;
}
)cuda";

// A thread for each element, which counts those of its row that go before it.
constexpr const char* kRankShortRows = R"cuda(
(const Key* __restrict__ input, void* __restrict__ result, long long size, int length, Key flip) {
  __shared__ Key keys[kThreads];
  const int thread = threadIdx.x;
  const int per_block = kThreads / length * length;
  const long long own = (long long)blockIdx.x * per_block + thread;
  const bool is_element = thread < per_block && own < size;
  const Key bits = is_element ? input[own] : Key(0);
  const Key key = key_of(bits, flip);
  keys[thread] = key;
  __syncthreads();
  if (!is_element) return;
  const int position = thread % length;
  const Key* const row = keys + (thread - position);
  int place = 0;
#pragma unroll 8
  for (int i = 0; i < length; ++i) place += (row[i] < key) | ((row[i] == key) & (i < position));
  if (kGivesPositions) {
    ((long long*)result)[own - position + place] = position;
  } else {
    ((Key*)result)[own - position + place] = bits;
  }
}
)cuda";

// A block for each row, which stays in registers and shared memory through every pass.
constexpr const char* kSortRows = R"cuda(
(const Key* __restrict__ input, void* __restrict__ result, int length, Key flip) {
  __shared__ Ranking ranking;
  __shared__ Key moved[kTile];
  // They take their turn in the keys' memory if both would not fit.
  constexpr bool kTakesTurns = sizeof(Key) == 8;
  __shared__ unsigned short apart[kGivesPositions && !kTakesTurns ? kTile : 1];
  unsigned short* const moved_positions = kTakesTurns ? (unsigned short*)moved : apart;
  const long long row = (long long)blockIdx.x * length;
  Key keys[kItems];
  unsigned short positions[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    keys[i] = carried(place_of(i) < length ? input[row + place_of(i)] : Key(0), flip);
    positions[i] = place_of(i);
  }
#pragma unroll 1
  for (int shift = 0; shift < 8 * int(sizeof(Key)); shift += 8) {
    unsigned ranks[kItems];
    rank(keys, length, flip, shift, ranking, ranks);
#pragma unroll
    for (int i = 0; i < kItems; ++i) moved[ranks[i]] = keys[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = moved[place_of(i)];
    if (!kGivesPositions) continue;
    if (kTakesTurns) __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) moved_positions[ranks[i]] = positions[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) positions[i] = moved_positions[place_of(i)];
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (place_of(i) >= length) continue;
    if (kGivesPositions) {
      ((long long*)result)[row + place_of(i)] = positions[i];
    } else {
      ((Key*)result)[row + place_of(i)] = keys[i];
    }
  }
}
)cuda";

// A block for each tile of each row, and a thread for each digit.
constexpr const char* kTiles = R"cuda(
struct Tile {
  long long row;    // its number
  long long start;  // in the row
  int count;
  Key keys[kItems];

  __device__ __forceinline__ Tile(const Key* from, long long length, unsigned tiles, Key flip,
                                  int shift) {
    row = blockIdx.x / tiles;
    start = (long long)(blockIdx.x % tiles) * kTile;
    count = length - start < kTile ? int(length - start) : kTile;
    from += row * length + start;
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = place_of(i) < count ? from[place_of(i)] : Key(0);
    if (shift > 0) return;
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = carried(keys[i], flip);
  }
};
)cuda";

constexpr const char* kCountDigits = R"cuda(
(const Key* __restrict__ from, Position* __restrict__ counts, long long length, unsigned tiles,
 Key flip, int shift) {
  __shared__ unsigned found[kDigits];
  const Tile tile(from, length, tiles, flip, shift);
  found[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (place_of(i) < tile.count) atomicAdd(&found[digit_of(tile.keys[i], flip, shift)], 1u);
  }
  __syncthreads();
  counts[(long long)blockIdx.x * kDigits + threadIdx.x] = found[threadIdx.x];
}
)cuda";

// Replaces each count by the sum of those of the row's earlier tiles. A row has `shares` blocks,
// which divide its digits among them; each digit has `shares` threads, which divide its tiles.
constexpr const char* kSumCounts = R"cuda(
(Position* __restrict__ counts, Position* __restrict__ totals, unsigned tiles, unsigned shares) {
  __shared__ Position sums[kThreads];
  const unsigned digits = kDigits / shares;
  const long long row = blockIdx.x / shares;
  const unsigned digit = blockIdx.x % shares * digits + threadIdx.x % digits;
  const unsigned share = threadIdx.x / digits;
  const long long per_share = (tiles + shares - 1) / shares;
  const long long begin = share * per_share;
  const long long end = begin + per_share < tiles ? begin + per_share : tiles;
  Position* const column = counts + row * tiles * kDigits + digit;
  Position sum = 0;
#pragma unroll 16
  for (long long tile = begin; tile < end; ++tile) sum += column[tile * kDigits];
  sums[threadIdx.x] = sum;
  __syncthreads();
  Position before = 0;
  for (unsigned other = 0; other < share; ++other) {
    before += sums[other * digits + threadIdx.x % digits];
  }
  if (share == shares - 1) totals[row * kDigits + digit] = before + sum;
  // Loading in batches keeps many loads in flight.
  constexpr int kBatch = 16;
  for (long long first = begin; first < end; first += kBatch) {
    Position batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = first + i < end ? column[(first + i) * kDigits] : 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < end) column[(first + i) * kDigits] = before;
      before += batch[i];
    }
  }
}
)cuda";

// The tile is put in order in shared memory first, so that each digit's elements leave together.
constexpr const char* kMoveByDigit = R"cuda(
(const Key* __restrict__ from, Key* __restrict__ to, const Position* __restrict__ from_positions,
 void* __restrict__ to_positions, const Position* __restrict__ counts,
 const Position* __restrict__ totals, long long length, unsigned tiles, Key flip, int shift) {
  __shared__ Ranking ranking;
  __shared__ Position warp_sums[kWarps];
  __shared__ Position moves[kDigits];  // from a place in the ordered tile to one in the row
  __shared__ Key moved[kTile];
  __shared__ Position moved_positions[kGivesPositions ? kTile : 1];
  const Tile tile(from, length, tiles, flip, shift);
  const long long row = tile.row * length;
  const Position earlier = counts[(long long)blockIdx.x * kDigits + threadIdx.x];
  const Position digit_start = sum_before(totals[tile.row * kDigits + threadIdx.x], warp_sums);
  unsigned ranks[kItems];
  rank(tile.keys, tile.count, flip, shift, ranking, ranks);
  moves[threadIdx.x] = digit_start + earlier - ranking.starts[0][threadIdx.x];
#pragma unroll
  for (int i = 0; i < kItems; ++i) moved[ranks[i]] = tile.keys[i];
  if (kGivesPositions) {
    Position positions[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const long long own = tile.start + place_of(i);
      positions[i] = shift > 0 && place_of(i) < tile.count ? from_positions[row + own] : own;
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) moved_positions[ranks[i]] = positions[i];
  }
  __syncthreads();
  const bool is_last = shift == 8 * int(sizeof(Key)) - 8;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int place = i * kThreads + threadIdx.x;
    if (place >= tile.count) continue;
    const Key key = moved[place];
    const long long destination = row + Position(moves[digit_of(key, flip, shift)] + place);
    if (!kGivesPositions) {
      to[destination] = key;
    } else if (is_last) {
      ((long long*)to_positions)[destination] = moved_positions[place];
    } else {
      to[destination] = key;
      ((Position*)to_positions)[destination] = moved_positions[place];
    }
  }
}
)cuda";

struct Text {
  const char* entry;
  std::array<const char*, 3> needs;
  const char* definition;
  // Of 256 threads, for kSort and for kArgSort: the most that spill next to no registers.
  std::array<int, 2> blocks_per_processor;
};
constexpr auto kTexts = std::to_array<Text>({
    {"rank_short_rows", {kKeys, "", ""}, kRankShortRows, {4, 4}},
    {"sort_rows", {kKeys, kRanking, ""}, kSortRows, {3, 2}},
    {"count_digits", {kKeys, kTiles, ""}, kCountDigits, {4, 4}},
    {"sum_counts", {kKeys, "", ""}, kSumCounts, {2, 2}},
    {"move_by_digit", {kKeys, kRanking, kTiles}, kMoveByDigit, {3, 3}},
});

const char* unsigned_type(int bytes) {
  constexpr std::array kTypes = {"unsigned char", "unsigned short", "unsigned",
                                 "unsigned long long"};
  return kTypes[std::countr_zero(static_cast<unsigned>(bytes))];
}

}  // namespace

std::string sort_entry(SortKernel kernel) { return kTexts[static_cast<size_t>(kernel)].entry; }

std::string sort_source(SortKernel kernel, const ir::SortProblem& problem, const SortTile& tile) {
  const Text& text = kTexts[static_cast<size_t>(kernel)];
  const std::string settings = absl::Substitute(
      "using Key = $0;\nusing Position = $1;\n"
      "constexpr Key kSign = 0x$2;\nconstexpr Key kInfinity = 0x$3;\n"
      "constexpr bool kGivesPositions = $4;\n"
      "constexpr int kThreads = $5;\nconstexpr int kItems = $6;\n",
      unsigned_type(problem.key_bytes), unsigned_type(tile.position_bytes), absl::Hex(problem.sign),
      absl::Hex(problem.infinity), problem.gives_positions, tile.threads, tile.items);
  return absl::StrCat(
      settings, text.needs[0], text.needs[1], text.needs[2],
      "\nextern \"C\" __global__ void __launch_bounds__(kThreads, ",
      text.blocks_per_processor[problem.gives_positions] * kSortDigits / tile.threads, ") ",
      text.entry, text.definition);
}

}  // namespace braze::runtime

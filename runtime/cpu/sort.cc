// A radix sort, least significant byte first. Threads share the rows, or the pieces of a long row.

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>
#include <utility>

#include "absl/container/fixed_array.h"
#include "ir/library/sorting.h"
#include "runtime/calls/workspace.h"
#include "runtime/cpu/calls.h"
#include "runtime/device/thread_pool.h"

namespace braze::runtime {
namespace {

constexpr int kDigits = 256;
// Up to this length, comparing every pair costs less than clearing and summing the counts.
constexpr int64_t kLongestRanked = 160;
// A piece is long enough to pay for a task, and its counts are small beside it.
constexpr int64_t kPieceLength = int64_t{1} << 17;
constexpr int64_t kCostPerKeyByte = 12;

using Counts = std::array<int64_t, kDigits>;

template <class Key>
struct Order {
  explicit Order(const ir::SortProblem& problem)
      : sign(problem.sign), infinity(problem.infinity), flip(problem.flip) {}

  [[nodiscard]] Key key(Key bits) const {
    if (infinity == 0) return bits ^ sign ^ flip;
    const Key magnitude = bits & ~sign;
    const Key negative = -static_cast<Key>(bits != magnitude);
    const Key not_a_number = -static_cast<Key>(magnitude > infinity);
    return ((sign + ((magnitude ^ negative) - negative)) | not_a_number) ^ flip;
  }
  [[nodiscard]] int digit(Key bits, int place) const { return key(bits) >> (8 * place) & 0xff; }

  Key sign;
  Key infinity;
  Key flip;
};

// A row's elements and, for kArgSort, where each came from.
template <class Key>
struct Row {
  Key* elements;
  int64_t* positions;
};

// An element's place is the number of smaller keys, and of equal ones before it. Nothing branches
// on a key, and the inner loop takes whole vectors.
template <class Key>
void sort_by_rank(Order<Key> order, int64_t length, Row<Key> row) {
  // x86-64 compares only signed vectors.
  using Signed = std::conditional_t<sizeof(Key) <= 4, int32_t, int64_t>;
  constexpr Key kOffset = sizeof(Key) < 4 ? 0 : Key{1} << (8 * sizeof(Key) - 1);
  constexpr int kAtOnce = 8;
  std::array<Signed, kLongestRanked> keys;
  std::array<Key, kLongestRanked> elements;
  std::array<uint8_t, kLongestRanked> equal;
  std::fill_n(keys.begin() + (length - 1) / kAtOnce * kAtOnce, kAtOnce, 0);
  for (int i = 0; i < length; ++i) {
    elements[i] = row.elements[i];
    keys[i] = static_cast<Signed>(static_cast<Key>(order.key(elements[i]) ^ kOffset));
    equal[i] = 0;
  }
  for (int first = 0; first < length; first += kAtOnce) {
    std::array<int32_t, kAtOnce> smaller{};
    for (int other = 0; other < length; ++other) {
      for (int i = 0; i < kAtOnce; ++i) smaller[i] += keys[other] < keys[first + i] ? 1 : 0;
    }
    for (int i = first; i < std::min<int64_t>(first + kAtOnce, length); ++i) {
      const int64_t rank = smaller[i - first];
      const int64_t place = rank + equal[rank]++;
      row.elements[place] = elements[i];
      if (row.positions != nullptr) row.positions[place] = i;
    }
  }
}

// Orders the row by one digit, from `from` into `to`. Does nothing, and gives false, if all the
// elements have the same digit.
template <class Key>
bool radix_pass(Order<Key> order, int64_t length, int place, absl::Span<Counts> pieces,
                Row<Key> from, Row<Key> to) {
  const auto for_each_piece = [&](auto body) {
    if (pieces.size() == 1) return body(pieces[0], 0, length);
    parallel_for(std::ssize(pieces), length * kCostPerKeyByte, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        body(pieces[i], i * kPieceLength, std::min(length, (i + 1) * kPieceLength));
      }
    });
  };
  for_each_piece([=](Counts& result, int64_t begin, int64_t end) {
    Counts counts{};
    for (int64_t i = begin; i < end; ++i) ++counts[order.digit(from.elements[i], place)];
    result = counts;
  });
  int64_t placed = 0;
  for (int digit = 0; digit < kDigits; ++digit) {
    const int64_t start = placed;
    for (Counts& counts : pieces) placed += std::exchange(counts[digit], placed);
    if (placed - start == length) return false;
  }
  for_each_piece([=](Counts next, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Key element = from.elements[i];
      const int64_t destination = next[order.digit(element, place)]++;
      to.elements[destination] = element;
      if (from.positions != nullptr) to.positions[destination] = from.positions[i];
    }
  });
  return true;
}

template <class Key>
void radix_sort(Order<Key> order, int64_t length, absl::Span<Counts> pieces, Row<Key> row,
                Row<Key> spare) {
  if (row.positions != nullptr) std::iota(row.positions, row.positions + length, int64_t{0});
  Row<Key> current = row;
  for (int place = 0; place < static_cast<int>(sizeof(Key)); ++place) {
    if (radix_pass(order, length, place, pieces, current, spare)) std::swap(current, spare);
  }
  if (current.elements == row.elements) return;
  if (row.positions == nullptr) {
    std::copy_n(current.elements, length, row.elements);
  } else {
    std::copy_n(current.positions, length, row.positions);
  }
}

template <class Key>
class CpuSort final : public LibraryCall {
 public:
  CpuSort(ir::NodeId id, const ir::SortProblem& problem)
      : id_(id),
        problem_(problem),
        spare_elements_(layout_.reserve<Key>(problem.size())),
        elements_(layout_.reserve<Key>(problem.gives_positions ? problem.size() : 0)),
        spare_positions_(layout_.reserve<int64_t>(problem.gives_positions ? problem.size() : 0)) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return layout_.bytes(); }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const auto sort = [&](int64_t first, int64_t last) { sort_rows(frame, first, last); };
    if (problem_.length > kPieceLength) {
      sort(0, problem_.rows);
    } else {
      parallel_for(problem_.rows, problem_.size() * problem_.key_bytes * kCostPerKeyByte, sort);
    }
    return absl::OkStatus();
  }

 private:
  // The rows take turns in the workspace of the first, which stays in the cache.
  void sort_rows(const CallFrame& frame, int64_t first, int64_t last) const {
    const int64_t length = problem_.length;
    const auto* input =
        reinterpret_cast<const Key*>(frame.address(frame.plan.graph[id_].operands[0]));
    const Order<Key> order(problem_);
    // A row of several pieces is on the caller's thread, which may allocate.
    absl::FixedArray<Counts, 1> pieces(ir::ceil_div(length, kPieceLength));
    Row<Key> row{};
    Row<Key> spare{WorkspaceLayout::at<Key>(frame, spare_elements_) + first * length};
    if (problem_.gives_positions) {
      row.elements = WorkspaceLayout::at<Key>(frame, elements_) + first * length;
      spare.positions = WorkspaceLayout::at<int64_t>(frame, spare_positions_) + first * length;
    }
    for (int64_t start = first * length; start < last * length; start += length) {
      if (problem_.gives_positions) {
        row.positions = reinterpret_cast<int64_t*>(frame.address(id_)) + start;
      } else {
        row.elements = reinterpret_cast<Key*>(frame.address(id_)) + start;
      }
      std::copy_n(input + start, length, row.elements);
      if (length <= kLongestRanked) {
        sort_by_rank(order, length, row);
      } else {
        radix_sort(order, length, absl::MakeSpan(pieces), row, spare);
      }
    }
  }

  ir::NodeId id_;
  ir::SortProblem problem_;
  WorkspaceLayout layout_;
  int64_t spare_elements_;
  int64_t elements_;
  int64_t spare_positions_;
};

}  // namespace

PreparedCall prepare_cpu_sort(const ir::Plan& plan, const ir::Step& step) {
  const ir::NodeId id = step.nodes.front();
  const ir::SortProblem problem(plan.graph, plan.graph[id]);
  switch (problem.key_bytes) {
    case 1:
      return std::make_unique<CpuSort<uint8_t>>(id, problem);
    case 2:
      return std::make_unique<CpuSort<uint16_t>>(id, problem);
    case 4:
      return std::make_unique<CpuSort<uint32_t>>(id, problem);
    case 8:
      return std::make_unique<CpuSort<uint64_t>>(id, problem);
    default:
      support::unreachable();
  }
}

}  // namespace braze::runtime

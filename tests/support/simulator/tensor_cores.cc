#include "tests/support/simulator/tensor_cores.h"

#include <algorithm>
#include <numeric>

#include "ir/matrix.h"
#include "tests/support/simulator/arithmetic.h"

namespace braze::test {
namespace {

constexpr int kWarpgroupThreads = ir::kWarpgroupWarps * kGpuWarpSize;

float element_of(ir::Bits word, int which, ir::DType type) {
  const int bits = 8 * ir::byte_size(type);
  return static_cast<float>(ir::to_double(word >> bits * which & ((1 << bits) - 1), type));
}

}  // namespace

void TensorCores::write(const Copy& copy, ir::Bits noise) {
  shared_.check({copy.thread, copy.chunk * ir::kChunkBytes, ir::kChunkBytes});
  for (int i = 0; i < 4; ++i)
    shared_.write({copy.thread, copy.chunk * ir::kChunkBytes + 4 * i, 4}, copy.words[i] | noise,
                  clock_);
}

// Until it is awaited, the chunk holds NaNs.
void TensorCores::start_copy(int thread, int64_t chunk, const std::array<ir::Bits, 4>& words) {
  write(copies_.back().emplace_back(Copy{thread, chunk, words}), UINT32_MAX);
}

void TensorCores::load_matrices(ir::Value value) {
  const ir::Instruction& load = kernel_.body[value];
  const ir::Bits* chunks = registers_(load.operands[0]);
  for (int thread = 0; thread < kernel_.threads; ++thread) {
    const int lane = thread % kGpuWarpSize;
    for (int matrix = 0; matrix < 4; ++matrix) {
      ir::Bits pair = 0;
      for (const int which : {0, 1}) {
        int row = lane / ir::kQuadLanes;
        int column = lane % ir::kQuadLanes * 2 + which;
        if (load.immediate != 0) std::swap(row, column);
        const auto chunk = static_cast<int32_t>(chunks[thread - lane + 8 * matrix + row]);
        const Touch touch{thread, int64_t{chunk} * ir::kChunkBytes + 2 * column, 2};
        shared_.check(touch);
        pair |= shared_.read(touch, clock_) << 16 * which;
      }
      registers_(value)[matrix * kernel_.threads + thread] = pair;
    }
  }
}

// Of the warp that starts at thread `first`: `a` from four pairs, or `b` from two.
TensorCores::Matrix TensorCores::from_registers(absl::Span<const ir::Value> pairs, int first,
                                                ir::DType type) {
  const size_t down = pairs.size() / 2;
  const int per_word = 2 * ir::per_half(type);
  Matrix matrix(8 * down);
  for (size_t i = 0; i < pairs.size(); ++i) {
    const ir::Bits* values = registers_(pairs[i]) + first;
    for (int lane = 0; lane < kGpuWarpSize; ++lane) {
      for (int which = 0; which < per_word; ++which) {
        matrix[i % down * 8 + lane / ir::kQuadLanes]
              [(i / down * ir::kQuadLanes + lane % ir::kQuadLanes) * per_word + which] =
                  element_of(values[lane], which, type);
      }
    }
  }
  return matrix;
}

TensorCores::Matrix TensorCores::from_tile(ir::Value chunk, int first, int rows, bool is_transposed,
                                           int panel_chunks, ir::DType type) {
  const ir::Bits* starts = registers_(chunk) + first;
  if (std::count(starts, starts + kWarpgroupThreads, starts[0]) != kWarpgroupThreads)
    throw ThreadFault{first, "the threads of a warpgroup name different tiles"};
  const int64_t start = static_cast<int32_t>(starts[0]);
  if (start % (8 * ir::kPanelChunks) >= (is_transposed ? 1 : ir::kPanelChunks - 1))
    throw ThreadFault{first, "the tile does not start on a multiple of eight rows"};
  Matrix matrix(rows);
  const int per_half = ir::per_half(type);
  const auto read_chunk = [&](int64_t plain, auto element) {
    const int64_t moved = plain ^ (plain / ir::kPanelChunks % 8);
    for (int part = 0; part < 2; ++part) {
      const Touch& touch =
          products_.back().reads.emplace_back(Touch{first, moved * ir::kChunkBytes + 8 * part, 8});
      shared_.check(touch);
      const ir::Bits bits = shared_.read_anything(touch, clock_);
      for (int i = 0; i < 4 * per_half; ++i)
        element(4 * per_half * part + i) = element_of(bits, i, type);
    }
  };
  for (int row = 0; row < rows; row += is_transposed ? 8 : 1) {
    for (int depth = 0; depth < ir::kStepDepth; depth += is_transposed ? 1 : 8) {
      if (is_transposed) {
        read_chunk(start + row / ir::kPanelHalves * panel_chunks + depth * ir::kPanelChunks +
                       row % ir::kPanelHalves / 8,
                   [&](int i) -> float& { return matrix[row + i][depth]; });
      } else {
        read_chunk(start + row * ir::kPanelChunks + depth / 8,
                   [&](int i) -> float& { return matrix[row][depth * per_half + i]; });
      }
    }
  }
  return matrix;
}

void TensorCores::add_product(absl::Span<const Row> a, const Matrix& b, ir::DType type,
                              absl::Span<const ir::Value> sums, int first, bool overwrites) {
  for (size_t i = 0; i < sums.size(); ++i) {
    ir::Bits* values = registers_(sums[i]) + first;
    for (int lane = 0; lane < kGpuWarpSize; ++lane) {
      const auto& row = a[i / 2 % 2 * 8 + lane / ir::kQuadLanes];
      const auto& column = b[i / 4 * 8 + lane % ir::kQuadLanes * 2 + i % 2];
      const auto old = static_cast<uint32_t>(overwrites ? 0 : values[lane]);
      double sum = 0;
      for (int k = 0; k < ir::kStepDepth * ir::per_half(type); ++k)
        sum += double{row[k]} * column[k];
      values[lane] =
          ir::is_float(type)
              ? std::bit_cast<uint32_t>(static_cast<float>(sum + std::bit_cast<float>(old)))
              : old + static_cast<int32_t>(sum);
    }
  }
}

void TensorCores::multiply_async(const ir::Instruction& product, int threads) {
  const auto form = ir::AsyncProduct::of(product.immediate);
  const auto operands = absl::MakeConstSpan(product.operands);
  const auto sums = operands.last(form.sums());
  const auto a = operands.subspan(1, operands.size() - 1 - sums.size());
  if (threads % kWarpgroupThreads != 0) throw ThreadFault{0, "a warpgroup is not whole"};
  for (int first = 0; first < threads; first += kWarpgroupThreads) {
    const Matrix b = from_tile(operands[0], first, form.columns, form.b_is_transposed,
                               form.b_panel_chunks, form.operands);
    Matrix rows;
    if (a.size() == 1)
      rows = from_tile(a[0], first, ir::kWarpgroupWarps * ir::kWarpRows, form.a_is_transposed, 0,
                       form.operands);
    for (int warp = 0; warp < ir::kWarpgroupWarps; ++warp) {
      const int lane = first + warp * kGpuWarpSize;
      if (a.size() > 1) rows = from_registers(a, lane, form.operands);
      add_product(absl::MakeConstSpan(rows).subspan(a.size() > 1 ? 0 : warp * ir::kWarpRows), b,
                  form.operands, sums, lane, form.overwrites);
    }
  }
  products_.back().sums.insert(products_.back().sums.end(), sums.begin(), sums.end());
}

void TensorCores::run(ir::Value value, int threads) {
  const ir::Instruction& instruction = kernel_.body[value];
  const auto operands = absl::MakeConstSpan(instruction.operands);
  const int64_t kept = instruction.immediate + 1;
  switch (instruction.code) {
    case ir::Code::kLoadMatrices:
      return load_matrices(value);
    case ir::Code::kMultiply:
      for (int first = 0; first < threads; first += kGpuWarpSize) {
        const auto type = static_cast<ir::DType>(instruction.immediate);
        add_product(from_registers(operands.first(4), first, type),
                    from_registers(operands.subspan(4, 2), first, type), type, operands.last(4),
                    first, false);
      }
      return;
    case ir::Code::kMultiplyAsync:
      return multiply_async(instruction, threads);
    case ir::Code::kCommitCopies:
      copies_.emplace_back();
      return;
    case ir::Code::kCommitProducts:
      products_.emplace_back();
      return;
    case ir::Code::kAwaitCopies:
      for (; std::ssize(copies_) > kept; copies_.pop_front()) {
        for (const Copy& copy : copies_.front()) write(copy, 0);
      }
      return;
    case ir::Code::kAwaitProducts:
      for (; std::ssize(products_) > kept; products_.pop_front()) {
        for (const Touch& touch : products_.front().reads) shared_.read_anything(touch, clock_);
      }
      return;
    default:
      return;  // a fence
  }
}

void TensorCores::check_is_awaited(ir::Value variable) const {
  for (const Products& batch : products_) {
    if (std::ranges::count(batch.sums, variable) > 0)
      throw ThreadFault{0, "the sum of a product is used before it is awaited"};
  }
}

void TensorCores::end_block() {
  if (!std::ranges::all_of(copies_, [](const auto& batch) { return batch.empty(); }) ||
      !std::ranges::all_of(products_, [](const Products& batch) { return batch.sums.empty(); })) {
    throw ThreadFault{0, "the block ends while a copy or a product is under way"};
  }
}

}  // namespace braze::test

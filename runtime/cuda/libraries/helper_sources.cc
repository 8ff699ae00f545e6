#include "runtime/cuda/libraries/helper_sources.h"

#include "absl/strings/str_cat.h"

namespace braze::runtime::cuda {
namespace {

constexpr const char* kBatch = R"cuda(
struct Matrices { i64 a, b, addend, result; };
struct Level { i64 count, a, b, addend, result; };
struct Batch { Matrices first[CAPACITY]; Level levels[LEVELS]; };

__device__ Matrices locate(const Batch& batch, i64 index) {
  Matrices step = {0, 0, 0, 0};
  for (int i = LEVELS - 1; i >= 0; --i) {
    const Level& level = batch.levels[i];
    if (level.count == 1) continue;
    const i64 position = index % level.count;
    index /= level.count;
    step.a += position * level.a;
    step.b += position * level.b;
    step.addend += position * level.addend;
    step.result += position * level.result;
  }
  const Matrices& first = batch.first[index];
  return {first.a + step.a, first.b + step.b, first.addend + step.addend,
          first.result + step.result};
}
)cuda";

constexpr const char* kListMatrices = R"cuda(
// Writes four arrays of addresses, `pitch` entries apart.
extern "C" __global__ void list_matrices(const __grid_constant__ Batch batch, i64 count, i64* table,
                                         i64 pitch) {
  const i64 index = thread_index();
  if (index >= count) return;
  const Matrices matrices = locate(batch, index);
  table[index] = matrices.a;
  table[index + pitch] = matrices.b;
  table[index + 2 * pitch] = matrices.addend;
  table[index + 3 * pitch] = matrices.result;
}
)cuda";

constexpr const char* kSmallProducts = R"cuda(
struct Shape { i64 m, n, k, a_transposed, a_leading, b_transposed, b_leading, addend_leading; };

// One column of padding keeps the transposed writes in different banks.
typedef real Tile[TILE][TILE + 1];

__device__ void load_tile(Tile& tile, const real* matrix, bool transposed, i64 leading,
                          int first_row, int first_column, int rows, int columns) {
#pragma unroll
  for (int pass = 0; pass < TILE * TILE / 256; ++pass) {
    const int along = threadIdx.x % TILE;
    const int across = threadIdx.x / TILE + pass * (256 / TILE);
    const int r = transposed ? along : across;
    const int c = transposed ? across : along;
    const int row = first_row + r;
    const int column = first_column + c;
    const i64 offset = transposed ? column * leading + row : row * leading + column;
    tile[r][c] = row < rows && column < columns ? matrix[offset] : 0;
  }
}

// A block computes one tile of one result, and a thread two rows by two columns of it.
extern "C" __global__ void __launch_bounds__(256) small_products(
    const __grid_constant__ Batch batch, Shape shape, double alpha, double beta) {
  __shared__ Tile a, b;
  const int m = shape.m, n = shape.n, k = shape.k;
  const int tiles_across = (n + TILE - 1) / TILE;
  const int tiles = tiles_across * ((m + TILE - 1) / TILE);
  const Matrices matrices = locate(batch, blockIdx.x / tiles);
  const int first_row = blockIdx.x % tiles / tiles_across * TILE;
  const int first_column = blockIdx.x % tiles % tiles_across * TILE;
  const int half = TILE / 2;
  const int r = threadIdx.x / half, c = threadIdx.x % half;

  real sums[2][2] = {};
  for (int first = 0; first < k; first += TILE) {
    load_tile(a, (const real*)matrices.a, shape.a_transposed, shape.a_leading, first_row, first, m,
              k);
    load_tile(b, (const real*)matrices.b, shape.b_transposed, shape.b_leading, first, first_column,
              k, n);
    __syncthreads();
#pragma unroll
    for (int inner = 0; inner < TILE; ++inner) {
      for (int i = 0; i < 2; ++i) {
        for (int j = 0; j < 2; ++j) {
          sums[i][j] = fma(a[r + i * half][inner], b[inner][c + j * half], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }

  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 2; ++j) {
      const i64 row = first_row + r + i * half, column = first_column + c + j * half;
      if (row >= m || column >= n) continue;
      real value = (real)alpha * sums[i][j];
      if (beta != 0) {
        value += (real)beta * ((const real*)matrices.addend)[row * shape.addend_leading + column];
      }
      ((real*)matrices.result)[row * n + column] = value;
    }
  }
}
)cuda";

constexpr const char* kListStrided = R"cuda(
extern "C" __global__ void list_strided(i64 count, real* first, i64 stride, real** table) {
  const i64 index = thread_index();
  if (index < count) table[index] = first + index * stride;
}
)cuda";

constexpr const char* kRaiseFault = R"cuda(
extern "C" __global__ void raise_fault(i64 count, const int* infos, int* fault) {
  const i64 index = thread_index();
  if (index < count && infos[index] != 0) *fault = 1;
}
)cuda";

constexpr const char* kDeterminants = R"cuda(
extern "C" __global__ void determinants(i64 count, i64 n, const real* factors, const int* pivots,
                                        const int* infos, real* results) {
  const i64 index = thread_index();
  if (index >= count) return;
  // The exponent is kept apart, so that a partial product cannot overflow.
  double fraction = 1;
  int exponent = 0;
  for (i64 i = 0; i < n; ++i) {
    const double pivot = factors[(index * n + i) * n + i];
    int shift;
    fraction = frexp(fraction * (pivots[index * n + i] == i + 1 ? pivot : -pivot), &shift);
    exponent += shift;
  }
  // After a zero pivot, the rest of the factors may be anything.
  results[index] = infos[index] != 0 ? 0 : ldexp(fraction, exponent);
}
)cuda";

constexpr const char* kFormQ = R"cuda(
// A thread makes one of the k columns of one Q, by reflecting a column of the identity.
extern "C" __global__ void form_q(i64 count, int m, int n, int k, const real* factors,
                                  const real* taus, real* qs) {
  const i64 index = thread_index();
  if (index >= count) return;
  const i64 matrix = index / k;
  const int column = index % k;
  real* q = qs + index * m;
  for (int row = 0; row < m; ++row) q[row] = row == column;
  for (int i = column; i >= 0; --i) {
    // The reflector is 1 at row i, and lies below the diagonal from there on.
    const real* reflector = factors + (matrix * n + i) * m;
    real step = q[i];
    for (int row = i + 1; row < m; ++row) step += reflector[row] * q[row];
    step *= taus[matrix * k + i];
    q[i] -= step;
    for (int row = i + 1; row < m; ++row) q[row] -= step * reflector[row];
  }
}
)cuda";

constexpr const char* kPackSvd = R"cuda(
// Keeps the first n columns of each square U, and transposes each V. A thread takes one element.
extern "C" __global__ void pack_svd(i64 count, int m, int n, const real* full_u, const real* v,
                                    real* u, real* vt) {
  const i64 index = thread_index();
  if (index >= count) return;
  const i64 matrix = index / (m * n);
  const int at = index % (m * n);
  u[index] = full_u[matrix * m * m + at];
  if (at < n * n) vt[matrix * n * n + at] = v[matrix * n * n + at % n * n + at / n];
}
)cuda";

constexpr const char* kPreamble = R"cuda(
typedef long long i64;
__device__ i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
)cuda";

template <class... Parts>
HelperSource helper(const char* entry, const Parts&... parts) {
  return {.entry = entry, .text = absl::StrCat(kPreamble, parts...)};
}

const char* real_type(ir::DType dtype) {
  return dtype == ir::DType::kF64 ? "typedef double real;\n" : "typedef float real;\n";
}

std::string batch_type(int64_t capacity, int64_t levels) {
  return absl::StrCat("constexpr int CAPACITY = ", capacity, ", LEVELS = ", levels, ";\n", kBatch);
}

}  // namespace

HelperSource list_matrices_source(int64_t capacity, int64_t levels) {
  return helper("list_matrices", batch_type(capacity, levels), kListMatrices);
}

HelperSource small_products_source(int64_t capacity, int64_t levels, ir::DType dtype) {
  return helper("small_products", real_type(dtype), batch_type(capacity, levels),
                "constexpr int TILE = ", kSmallProductTile, ";\n", kSmallProducts);
}

HelperSource list_strided_source(ir::DType dtype) {
  return helper("list_strided", real_type(dtype), kListStrided);
}

HelperSource raise_fault_source() { return helper("raise_fault", kRaiseFault); }

HelperSource determinants_source(ir::DType dtype) {
  return helper("determinants", real_type(dtype), kDeterminants);
}

HelperSource form_q_source(ir::DType dtype) { return helper("form_q", real_type(dtype), kFormQ); }

HelperSource pack_svd_source(ir::DType dtype) {
  return helper("pack_svd", real_type(dtype), kPackSvd);
}

}  // namespace braze::runtime::cuda

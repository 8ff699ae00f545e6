// Products of products that never leave the device, and a custom kernel, in f32 and in f64.
#include "example.h"

namespace {

using namespace braze;
using namespace example;

// Multiplies the elements of two tensors in order, whatever their shapes.
CustomKernel multiply_in_order() {
  return CustomKernel({
      .name = "multiply_in_order",
      .source = R"(
        __global__ void multiply_in_order(const T* a, const T* b, T* product, int64_t count) {
          const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
          if (i < count) product[i] = a[i] * b[i];
        })",
      .inputs = 2,
      .launch = [](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
        const int64_t count = in[0].size();
        if (in[1].size() != count) throw Error("the tensors differ in size");
        return {
            .outputs = {{{count}}}, .grid = (count + 255) / 256, .block = 256, .scalars = {count}};
      },
      .equivalent = [](const Tensors& in, const Scalars& /*scalars*/) -> Tensors {
        return {reshape(in[0], {-1}) * reshape(in[1], {-1})};
      },
  });
}

void show(const std::string& name, const Tensor& x, const std::vector<double>& expected) {
  std::cout << name << " =\n" << x << "\n";
  require_values(x, expected, name);
}

void chained_products(const Options& options) {
  const Device device = options.device;
  const CustomKernel multiply = multiply_in_order();
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor a = asarray({1, 2, 3, 4, 5, 6}, {2, 3}, device).astype(dtype);
    const Tensor b = asarray({2, 1, 2, 3, 2, 1}, {3, 2}, device).astype(dtype);
    const Tensor ab = matmul(a, b);
    show("AB", ab, {12, 10, 30, 25});
    show("ABA", matmul(ab, a), {52, 74, 96, 130, 185, 240});
    show("BAB", matmul(b, ab), {54, 45, 114, 95, 54, 45});
    show("A times B, in order", multiply({a, b})[0], {2, 2, 6, 12, 10, 6});

    const int64_t n = options.size(1000, 100);
    Tensor x;
    Tensor product;
    const double set_up = milliseconds(device, [&] {
      x = ones({n, n}, dtype, device).eval();
      matmul(x, x).eval();  // the first call of a size makes its plan
    });
    const double computing = milliseconds(device, [&] { product = matmul(x, x).eval(); });
    require(all(product == n).item<bool>(), "each element of a product of ones is its side");
    std::cout << "A product of ones, " << dtype << product.shape() << "\n";
    report("set-up", set_up, "ms");
    report("computing", computing, "ms");
  }
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, chained_products); }

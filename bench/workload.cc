#include "bench/workload.h"

namespace braze::bench {

std::vector<Workload> workloads(Size size, Device device) {
  std::vector<Workload> all = elementwise_workloads(size);
  for (const auto& group : {reduction_workloads(size, device), product_workloads(size)}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace braze::bench

#include "runtime/sources/hand_launch.h"

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/device/gpu.h"
#include "support/status.h"

namespace braze::runtime {

HandCall custom_kernel_call(const ir::Graph& graph, ir::NodeId id) {
  using enum HandLaunch::Argument::Kind;
  const ir::Node& node = graph[id];
  const ir::CustomLaunch custom = *ir::CustomLaunch::of(node);
  HandLaunch launch{.source = ir::custom_source(custom.source).text,
                    .entry = ir::kCustomEntry,
                    .grid = custom.grid,
                    .block = custom.block,
                    .shared_bytes = custom.shared_bytes};
  const auto operands = absl::MakeConstSpan(node.operands);
  for (const ir::NodeId input : operands.first(custom.inputs)) {
    launch.arguments.push_back({kNode, 0, input});
  }
  for (const int64_t offset : custom.output_offsets)
    launch.arguments.push_back({kNode, offset, id});
  for (const ir::NodeId scalar : operands.subspan(custom.inputs)) {
    launch.arguments.push_back({kScalar, graph[scalar].attributes[0]});
  }
  return {.launches = {std::move(launch)}, .zero_result = custom.zero_outputs != 0};
}

absl::Status precompile(const std::string& source, const std::string& entry,
                        const ir::Target& target) {
  BRAZE_ASSIGN_OR_RETURN(const CompileJob job, cuda_entry_job(source, entry, target));
  if (DiskCache::of_process().read(job.key)) return absl::OkStatus();
  BRAZE_ASSIGN_OR_RETURN(const std::string binary, job.compile());
  DiskCache::of_process().write(job.key, binary);
  return absl::OkStatus();
}

absl::Status precompile_custom(ir::Op op, int64_t source, const ir::Target& target) {
  static constinit std::mutex mutex;
  static auto* const compiled = new absl::flat_hash_set<std::pair<int64_t, int>>;
  const std::pair key(source, target.compute_capability);
  if (const std::lock_guard lock(mutex); compiled->contains(key)) return absl::OkStatus();
  BRAZE_RETURN_IF_ERROR(precompile(op == ir::Op::kCustom ? ir::custom_declaration(source, "custom")
                                                         : ir::custom_source(source).text,
                                   ir::kCustomEntry, target));
  const std::lock_guard lock(mutex);
  compiled->insert(key);
  return absl::OkStatus();
}

}  // namespace braze::runtime

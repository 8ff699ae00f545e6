// `braze bench`: chooses the workloads and the device, and prints the results as they come.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <system_error>

#include "absl/flags/flag.h"
#include "absl/strings/str_format.h"
#include "bench/isolation.h"
#include "bench/report.h"
#include "tools/commands/command.h"
#include "tools/commands/device_probe.h"

ABSL_FLAG(std::string, device, "",
          "cpu, cuda[:N] or opencl[:N] (default: the first GPU, else the CPU)");
ABSL_FLAG(std::string, size, "", "full, small or tiny (default: full on a GPU, small on the CPU)");
ABSL_FLAG(std::string, json, "", "also write the results to this file");
ABSL_FLAG(std::string, arrays, "",
          "also write each workload's inputs and outputs to NAME.npz here");
ABSL_FLAG(bool, list, false, "name the workloads and their inputs, and run nothing");
ABSL_FLAG(bool, quick, false, "use shorter batches, and skip the first-call and unfused times");
ABSL_FLAG(bool, sweep, false, "run softmax, sum and matmul over many sizes instead");
ABSL_FLAG(bool, precision, false, "run one f32 product at each precision instead");
ABSL_FLAG(bool, science, false, "run whole programs instead, each in all of its forms");
ABSL_FLAG(bool, planning, false, "time the planning of large graphs instead");
ABSL_FLAG(bool, cached, false,
          "time how soon each workload is ready from a warm disk cache instead");
ABSL_FLAG(unsigned, timeout, 600,
          "with several workloads or --cached, give each this many seconds; 0 is no limit");

namespace braze::tools {
namespace {

using bench::Measurement;
using bench::Size;
using bench::Workload;

constexpr std::string_view kBenchUsage = R"(Usage: braze bench [FLAG...] [WORKLOAD...]

Runs the named workloads, or all of them. Each result is checked against a float64 reference and
then timed. The exit status is 1 if any workload fails.

Examples:
  braze bench
  braze bench --device cpu --json results.json softmax layer_norm
  braze bench --sweep sum/bf16/columns
  braze bench --science cg vadv/compiled
)";

Size parse_size(const std::string& name, Device device) {
  if (name.empty()) return device == Device::cpu() ? Size::small : Size::full;
  if (name == "full") return Size::full;
  if (name == "small") return Size::small;
  if (name == "tiny") return Size::tiny;
  throw std::invalid_argument("--size is full, small or tiny, not '" + name + "'");
}

std::vector<Workload> chosen_suite(Size size, Device device) {
  if (absl::GetFlag(FLAGS_sweep)) return bench::sweep_workloads(size);
  if (absl::GetFlag(FLAGS_precision)) return bench::precision_workloads(size);
  if (absl::GetFlag(FLAGS_science)) return bench::science_workloads(size, device);
  return bench::workloads(size, device);
}

// "sum/f32" names every workload that starts with "sum/f32/".
std::vector<Workload> choose(const std::vector<std::string>& names, Size size, Device device) {
  std::vector<Workload> all = chosen_suite(size, device);
  if (names.empty()) {
    // --cached times `compile`, so a program's plain form would only repeat its compiled one.
    if (absl::GetFlag(FLAGS_cached)) {
      std::erase_if(all, [](const Workload& each) { return each.name.ends_with("/plain"); });
    }
    return all;
  }
  std::vector<Workload> chosen;
  for (const std::string& name : names) {
    const size_t before = chosen.size();
    std::ranges::copy_if(all, std::back_inserter(chosen), [&](const Workload& workload) {
      return (workload.name + "/").starts_with(name + "/");
    });
    if (chosen.size() == before) {
      throw std::invalid_argument("there is no workload '" + name + "'; --list names them");
    }
  }
  return chosen;
}

void save(const bench::Results& results) {
  const std::string path = absl::GetFlag(FLAGS_json);
  if (!path.empty() && !(std::ofstream(path) << bench::to_json(results) << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

void run_planning(bench::Results& results, Size size, Device device) {
  std::cout << bench::planning_header();
  const int64_t fewer = bench::pick(size, 10000, 10000, 20);
  for (const bench::PlanningGraph& graph : bench::planning_graphs()) {
    for (const int64_t operations : {fewer, 10 * fewer}) {
      results.planning.push_back(bench::time_planning(graph, operations, device));
      std::cout << bench::planning_line(results.planning.back()) << std::flush;
      save(results);
    }
  }
}

// Makes this process and its children start with nothing compiled.
class EmptyKernelCache {
 public:
  EmptyKernelCache() {
    if (mkdtemp(folder_.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + folder_);
    }
    setenv("BRAZE_CACHE_DIR", folder_.c_str(), 1);
    // The driver keeps the kernels that cuDNN compiles.
    setenv("CUDA_CACHE_PATH", (folder_ + "/driver").c_str(), 1);
  }
  EmptyKernelCache(const EmptyKernelCache&) = delete;
  EmptyKernelCache& operator=(const EmptyKernelCache&) = delete;
  ~EmptyKernelCache() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "braze-bench-XXXXXX";
};

void run_cached(bench::Results& results, const std::vector<Workload>& workloads, Device device) {
  const EmptyKernelCache cache;
  std::cout << absl::StreamFormat("%s (%s), after another process has filled the disk cache\n\n",
                                  results.device, results.hardware)
            << bench::readiness_header();
  for (const Workload& workload : workloads) {
    std::cout << bench::line_start(workload, results.rows.size(), workloads.size()) << std::flush;
    const auto in_new_process = [&] {
      return bench::measure_alone(absl::GetFlag(FLAGS_timeout),
                                  [&] { return bench::measure_readiness(workload, device); });
    };
    const Measurement filling = in_new_process();
    results.rows.push_back({workload, filling.failure.empty() ? in_new_process() : filling});
    std::cout << bench::readiness_line_end(results.rows.back().measurement);
    save(results);
  }
}

void run_workloads(bench::Results& results, std::vector<Workload> workloads, Device device) {
  const bool quick = absl::GetFlag(FLAGS_quick);
  bench::Method method{.device = device,
                       .time_only = quick || absl::GetFlag(FLAGS_sweep),
                       .whole_programs = absl::GetFlag(FLAGS_science),
                       .arrays_folder = absl::GetFlag(FLAGS_arrays)};
  if (quick) method.batch_seconds /= 4;
  results.batch_seconds = method.batch_seconds;

  std::cout << absl::StreamFormat(
                   "%s (%s) copies %.1f GB/s, and launches an empty kernel in %.1f us\n\n",
                   results.device, results.hardware, results.copy_bytes_per_second / 1e9,
                   results.launch_seconds * 1e6)
            << bench::table_header();
  const auto announce = [&](size_t i) {
    if (i < workloads.size()) std::cout << bench::line_start(workloads[i], i, workloads.size());
    std::cout << std::flush;
  };
  const auto report = [&](size_t /*in_its_form*/, const Measurement& measurement) {
    results.rows.push_back({workloads[results.rows.size()], measurement});
    std::cout << bench::line_end(results.rows.back(), results.copy_bytes_per_second);
    announce(results.rows.size());
    save(results);
  };

  // The forms of a program share kernels, so each form has a process and a cache of its own.
  std::ranges::stable_sort(workloads, {}, &Workload::form);
  announce(0);
  while (results.rows.size() < workloads.size()) {
    const size_t first = results.rows.size();
    const size_t count = std::ranges::count(workloads, workloads[first].form, &Workload::form);
    std::optional<EmptyKernelCache> cache;
    if (!method.time_only) cache.emplace();
    const auto measure = [&](size_t i) { return bench::measure(workloads[first + i], method); };
    // A single workload stays in this process, where a debugger or a profiler finds it.
    if (workloads.size() == 1) return report(0, measure(0));
    bench::measure_isolated(count, absl::GetFlag(FLAGS_timeout), measure, report);
  }
}

int bench_main(const std::vector<std::string>& names) {
  const bool planning = absl::GetFlag(FLAGS_planning);
  if (planning + absl::GetFlag(FLAGS_sweep) + absl::GetFlag(FLAGS_precision) +
          absl::GetFlag(FLAGS_science) >
      1) {
    throw std::invalid_argument("give only one of --sweep, --precision, --science and --planning");
  }
  if (planning && (!names.empty() || absl::GetFlag(FLAGS_list))) {
    throw std::invalid_argument("--planning has no workloads to name or to list");
  }
  const bool cached = absl::GetFlag(FLAGS_cached);
  if (cached && (planning || absl::GetFlag(FLAGS_quick) || !absl::GetFlag(FLAGS_arrays).empty())) {
    throw std::invalid_argument("--cached does not go with --planning, --quick or --arrays");
  }
  if (const std::string name = absl::GetFlag(FLAGS_device); !name.empty()) {
    setenv("BRAZE_DEVICE", name.c_str(), 1);
  }
  const Measurement copy = probe_device([planning](Device device) -> int64_t {
    if (planning || absl::GetFlag(FLAGS_list)) return 0;
    return bench::pick(parse_size(absl::GetFlag(FLAGS_size), device), 1 << 30, 1 << 26, 1 << 16);
  });
  const Device device = copy.device;
  const Size size = parse_size(absl::GetFlag(FLAGS_size), device);
  const std::vector<Workload> workloads = choose(names, size, device);
  bench::Results results{.device = absl::StrFormat("%s", absl::FormatStreamed(device)),
                         .hardware = copy.hardware};
  results.launch_seconds = copy.launch_seconds;
  if (copy.seconds) results.copy_bytes_per_second = static_cast<double>(copy.bytes) / *copy.seconds;
  save(results);

  if (planning) {
    run_planning(results, size, device);
  } else if (absl::GetFlag(FLAGS_list)) {
    for (const Workload& workload : workloads) {
      std::cout << absl::StreamFormat("%-28s %s\n", workload.name, describe_inputs(workload));
      results.rows.push_back({workload});
    }
    save(results);
  } else if (cached) {
    run_cached(results, workloads, device);
  } else {
    run_workloads(results, workloads, device);
  }
  const auto failed = [](const bench::Row& row) { return !row.measurement.failure.empty(); };
  if (const int64_t failures = std::ranges::count_if(results.rows, failed); failures != 0) {
    throw std::runtime_error(
        absl::StrFormat("%d of %d workloads failed", failures, workloads.size()));
  }
  return 0;
}

}  // namespace

Command bench_command() {
  return {.name = "bench",
          .summary = "check and time the fused-kernel workloads",
          .usage = kBenchUsage,
          .flags = {"device", "size", "json", "arrays", "list", "quick", "sweep", "precision",
                    "science", "planning", "cached", "timeout"},
          .run = &bench_main};
}

}  // namespace braze::tools

#include "bench/report.h"

#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"

namespace braze::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kNameColumns[] = "%7s %-28s";
constexpr char kColumns[] = " %10s %8s %8s %14s %8s %8s %8s %9s %10s %8s\n";
constexpr char kReadinessColumns[] = " %10s %13s %9s\n";
constexpr char kPlanningColumns[] = "%-10s %10s %9s %9s %13s %8s\n";

std::string fixed(double value, int decimals) { return absl::StrFormat("%.*f", decimals, value); }

std::string microseconds(std::optional<double> seconds) {
  return seconds ? fixed(*seconds * 1e6, 1) : "-";
}

std::string failed(const Measurement& measured) {
  return absl::StrCat(" FAILED: ", measured.failure, "\n");
}

// `amount` for each second of the row's time.
double rate(int64_t amount, const Row& row) {
  return static_cast<double>(amount) / *row.measurement.seconds;
}

Json to_json(const InputSpec& input) {
  return {{"shape", std::vector<int64_t>(input.shape.begin(), input.shape.end())},
          {"dtype", absl::StrFormat("%s", absl::FormatStreamed(input.dtype))},
          {"low", input.low},
          {"high", input.high}};
}

Json to_json(const Row& row, double copy_bytes_per_second) {
  const Measurement& measured = row.measurement;
  Json json = {{"name", row.workload.name}};
  if (!measured.failure.empty()) json["failure"] = measured.failure;
  if (measured.seconds) {
    json["microseconds"] = *measured.seconds * 1e6;
    json["gigabytes_per_second"] = rate(measured.bytes, row) / 1e9;
    json["share_of_copy_rate"] = rate(measured.bytes, row) / copy_bytes_per_second;
    if (row.workload.flops != 0) json["teraflops"] = rate(row.workload.flops, row) / 1e12;
    json["launches"] = measured.launches;
    json["peak_bytes"] = measured.peak_bytes;
    json["error"] = measured.error;
    if (measured.traced_seconds) json["traced_microseconds"] = *measured.traced_seconds * 1e6;
    if (measured.replayed_seconds) json["replayed_microseconds"] = *measured.replayed_seconds * 1e6;
    if (measured.first_call_seconds) json["first_call_ms"] = *measured.first_call_seconds * 1e3;
    if (measured.unfused_seconds) json["unfused_microseconds"] = *measured.unfused_seconds * 1e6;
    for (const Checksum& checksum : measured.checksums) {
      json["checksums"].push_back({{"signed_sum", checksum.signed_sum}, {"norm", checksum.norm}});
    }
  }
  if (measured.ready_seconds) {
    json["ready_ms"] = *measured.ready_seconds * 1e3;
    json["kernels_read"] = measured.kernels_read;
    json["kernels_compiled"] = measured.kernels_compiled;
  }
  json["tolerance"] = row.workload.tolerance;
  json["arguments"] = row.workload.arguments;
  json["inputs"] = Json::array();
  for (const InputSpec& input : row.workload.inputs) json["inputs"].push_back(to_json(input));
  return json;
}

}  // namespace

std::string table_header() {
  return absl::StrFormat(kNameColumns, "", "workload") +
         absl::StrFormat(kColumns, "time, us", "traced", "replayed", "rate", "of copy", "launches",
                         "peak, MB", "first, ms", "vs unfused", "error");
}

std::string line_start(const Workload& workload, size_t index, size_t count) {
  return absl::StrFormat(kNameColumns, absl::StrCat(index + 1, "/", count), workload.name);
}

std::string line_end(const Row& row, double copy_bytes_per_second) {
  const Measurement& measured = row.measurement;
  if (!measured.seconds) return failed(measured);
  const bool arithmetic = row.workload.flops != 0;
  std::string line = absl::StrFormat(
      kColumns, microseconds(measured.seconds), microseconds(measured.traced_seconds),
      microseconds(measured.replayed_seconds),
      arithmetic ? absl::StrFormat("%.3g TFLOP/s", rate(row.workload.flops, row) / 1e12)
                 : fixed(rate(measured.bytes, row) / 1e9, 1) + " GB/s",
      arithmetic ? "-" : fixed(100 * rate(measured.bytes, row) / copy_bytes_per_second, 0) + "%",
      absl::StrCat(measured.launches), fixed(static_cast<double>(measured.peak_bytes) / 1e6, 1),
      measured.first_call_seconds ? fixed(*measured.first_call_seconds * 1e3, 0) : "-",
      measured.unfused_seconds ? fixed(*measured.unfused_seconds / *measured.seconds, 1) + "x"
                               : "-",
      absl::StrFormat("%.1e", measured.error));
  return measured.failure.empty() ? line
                                  : absl::StrCat(line, "FAILED unfused: ", measured.failure, "\n");
}

std::string readiness_header() {
  return absl::StrFormat(kNameColumns, "", "workload") +
         absl::StrFormat(kReadinessColumns, "ready, ms", "kernels read", "compiled");
}

std::string readiness_line_end(const Measurement& measured) {
  if (!measured.ready_seconds) return failed(measured);
  return absl::StrFormat(kReadinessColumns, fixed(*measured.ready_seconds * 1e3, 2),
                         absl::StrCat(measured.kernels_read),
                         absl::StrCat(measured.kernels_compiled));
}

std::string planning_header() {
  return absl::StrFormat(kPlanningColumns, "graph", "operations", "trace, ms", "plan, ms",
                         "us/operation", "kernels");
}

std::string planning_line(const PlanningTime& time) {
  return absl::StrFormat(kPlanningColumns, time.name, absl::StrCat(time.operations),
                         fixed(time.trace_seconds * 1e3, 1), fixed(time.plan_seconds * 1e3, 1),
                         fixed(time.plan_seconds * 1e6 / static_cast<double>(time.operations), 1),
                         absl::StrCat(time.kernels));
}

std::string to_json(const Results& results) {
  Json json = {{"device", results.device},
               {"hardware", results.hardware},
               {"copy_gigabytes_per_second", results.copy_bytes_per_second / 1e9},
               {"launch_microseconds", results.launch_seconds * 1e6},
               {"batch_seconds", results.batch_seconds},
               {"workloads", Json::array()}};
  for (const Row& row : results.rows) {
    json["workloads"].push_back(to_json(row, results.copy_bytes_per_second));
  }
  for (const PlanningTime& time : results.planning) {
    json["planning"].push_back({{"name", time.name},
                                {"operations", time.operations},
                                {"trace_ms", time.trace_seconds * 1e3},
                                {"plan_ms", time.plan_seconds * 1e3},
                                {"kernels", time.kernels}});
  }
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string describe_inputs(const Workload& workload) {
  constexpr size_t kMaxListed = 5;
  if (workload.inputs.empty()) return "no inputs";
  if (workload.inputs.size() > kMaxListed) return absl::StrCat(workload.inputs.size(), " tensors");
  std::ostringstream text;
  for (const InputSpec& input : workload.inputs) text << " " << input.dtype << input.shape;
  return text.str().substr(1);
}

}  // namespace braze::bench

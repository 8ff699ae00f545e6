// A profile's steps, grouped and printed.
#include <algorithm>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "braze/profile.h"
#include "frontend/trace/call.h"
#include "ir/source_lines.h"
#include "support/readable.h"
#include "support/utf8.h"

namespace braze {
namespace {

double total_seconds(const ProfiledStep& step) {
  return step.seconds * static_cast<double>(step.calls);
}

double ratio_or_zero(double part, double whole) { return whole > 0 ? part / whole : 0; }

// Each step counts for every label that `labels_of` gives it.
template <class Labels>
std::vector<ProfiledGroup> grouped(const std::vector<ProfiledStep>& steps, Labels labels_of) {
  std::vector<ProfiledGroup> groups;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const ProfiledStep& step : steps) {
    for (const std::string& label : labels_of(step)) {
      const auto [entry, is_new] = positions.try_emplace(label, groups.size());
      if (is_new) groups.push_back({.label = label});
      ProfiledGroup& group = groups[entry->second];
      group.calls += step.calls;
      group.seconds += total_seconds(step);
      group.bytes += step.bytes * step.calls;
    }
  }
  return groups;
}

std::set<std::string> enclosing_names(const ProfiledStep& step) {
  if (step.scopes.empty()) return {""};
  std::set<std::string> names;
  for (const std::string& scope : step.scopes) {
    for (size_t end = 0; end != std::string::npos;) {
      end = scope.find('/', end + 1);
      names.insert(scope.substr(0, end));
    }
  }
  return names;
}

// The rounds of a loop are different steps of a plan, or of several. A row of them has their mean
// time, and their scopes only if they agree.
std::vector<ProfiledStep> without_repeats(const std::vector<ProfiledStep>& steps) {
  std::vector<ProfiledStep> rows;
  absl::flat_hash_map<std::tuple<std::string, std::string, std::string, int64_t>, size_t> positions;
  for (const ProfiledStep& step : steps) {
    const auto [entry, is_new] = positions.try_emplace(
        std::tuple(frontend::describe(step.device), step.name, step.lines, step.bytes),
        rows.size());
    if (is_new) {
      rows.push_back(step);
      continue;
    }
    ProfiledStep& row = rows[entry->second];
    const double seconds = total_seconds(row) + total_seconds(step);
    row.calls += step.calls;
    row.seconds = seconds / static_cast<double>(row.calls);
    row.share_of_copy_rate = step.share_of_copy_rate * ratio_or_zero(step.seconds, row.seconds);
    if (row.scopes != step.scopes) row.scopes.clear();
  }
  return rows;
}

std::string step_table(const std::vector<ProfiledStep>& rows, double total) {
  int width = 4;
  for (const ProfiledStep& step : rows) width = std::max(width, static_cast<int>(step.name.size()));
  std::string text =
      absl::StrFormat("%-*s  %6s  %9s  %7s  %10s  %8s  %9s  %s\n", width, "step", "calls", "time",
                      "of all", "moved", "GB/s", "of a copy", "source");
  for (const ProfiledStep& step : rows) {
    const std::vector<std::string_view> scopes(step.scopes.begin(), step.scopes.end());
    absl::StrAppendFormat(&text, "%-*s  %6d  %9s  %6.1f%%  %10s  %8.1f  %8.0f%%  %s\n", width,
                          step.name, step.calls, support::readable_seconds(step.seconds),
                          100 * ratio_or_zero(total_seconds(step), total),
                          support::readable_bytes(step.bytes),
                          ratio_or_zero(static_cast<double>(step.bytes) / 1e9, step.seconds),
                          100 * step.share_of_copy_rate, ir::in_scopes(step.lines, scopes));
  }
  return text;
}

std::string group_table(const char* title, const std::vector<ProfiledGroup>& groups, double total) {
  std::string text = absl::StrFormat("\n%6s  %10s  %7s  %11s  %s\n", "calls", "total time",
                                     "of all", "total moved", title);
  for (const ProfiledGroup& group : groups) {
    absl::StrAppendFormat(&text, "%6d  %10s  %6.1f%%  %11s  %s\n", group.calls,
                          support::readable_seconds(group.seconds),
                          100 * ratio_or_zero(group.seconds, total),
                          support::readable_bytes(group.bytes),
                          group.label.empty() ? "(none)" : support::printable(group.label));
  }
  return text;
}

}  // namespace

std::vector<ProfiledGroup> Profile::by_line() const {
  return grouped(steps_, [](const ProfiledStep& step) { return std::vector{step.lines}; });
}

std::vector<ProfiledGroup> Profile::by_name() const { return grouped(steps_, enclosing_names); }

std::string Profile::text() const {
  if (steps_.empty()) return "No step ran. Only what is evaluated within the profile is timed.\n";
  double total = 0;
  for (const ProfiledStep& step : steps_) total += total_seconds(step);
  const std::vector<ProfiledStep> rows = without_repeats(steps_);
  std::string text = absl::StrCat(step_table(rows, total),
                                  "All calls together: ", support::readable_seconds(total), "\n");
  if (const std::vector<ProfiledGroup> lines = by_line(); lines.size() < rows.size())
    text += group_table("source", lines, total);
  if (const std::vector<ProfiledGroup> names = by_name();
      names.size() > 1 || !names[0].label.empty())
    text += group_table("name", names, total);
  return text;
}

}  // namespace braze

// The benchmark's results, as a table and as JSON.
#pragma once

#include <string>
#include <vector>

#include "bench/measure.h"
#include "bench/planning.h"
#include "bench/workload.h"

namespace braze::bench {

struct Row {
  Workload workload;
  Measurement measurement;
};

struct Results {
  std::string device;                // "cuda:0"
  std::string hardware;              // "NVIDIA H100 80GB HBM3"
  double copy_bytes_per_second = 0;  // read plus written
  double launch_seconds = 0;         // of a kernel that does nothing
  double batch_seconds = 0;
  std::vector<Row> rows;
  std::vector<PlanningTime> planning;
};

// A line of the table starts when its workload does, and ends with the figures.
std::string table_header();
std::string line_start(const Workload& workload, size_t index, size_t count);
std::string line_end(const Row& row, double copy_bytes_per_second);

std::string readiness_header();
std::string readiness_line_end(const Measurement& measured);

std::string planning_header();
std::string planning_line(const PlanningTime& time);

std::string to_json(const Results& results);

// "f32[8192,8192] f32[8192]", or a count if there are many.
std::string describe_inputs(const Workload& workload);

}  // namespace braze::bench

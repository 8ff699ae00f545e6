// Checks a workload, then times it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/checksum.h"
#include "bench/workload.h"

namespace braze::bench {

struct Method {
  Device device;
  double batch_seconds = 0.02;  // long enough that the wait at its end is lost in it
  bool time_only = false;  // no first-call time, which needs an empty kernel cache; nothing unfused
  bool whole_programs = false;  // only the workload's own form, and with checksums for the peers
  std::string arrays_folder;    // if not empty, gets NAME.npz with the inputs and the outputs
};

struct Figures {
  std::optional<double> seconds;  // one of the next two; absent if the workload threw or was wrong
  std::optional<double> traced_seconds;    // with the expression traced afresh in each call
  std::optional<double> replayed_seconds;  // as a Program
  std::optional<double> first_call_seconds;
  std::optional<double> unfused_seconds;
  std::optional<double> ready_seconds;  // see measure_readiness()
  int64_t kernels_compiled = 0;         // while it got ready
  int64_t kernels_read = 0;             // from the disk cache, in that time
  double error = 0;                     // see check()
  int64_t bytes = 0;          // the fewest that must move: the inputs once, and the outputs once
  int64_t launches = 0;       // kernels and library calls
  int64_t peak_bytes = 0;     // the outputs and temporaries, but not the inputs
  double launch_seconds = 0;  // set by the measurement of the copy rate
  Device device = Device::cpu();  // set by the measurement of the copy rate
};

struct Measurement : Figures {
  std::string hardware;             // set by the measurement of the copy rate
  std::string failure;              // empty if all went well
  std::vector<Checksum> checksums;  // of a whole program's outputs
};

// What `fill` had measured when it returned or threw.
Measurement catching(const std::function<void(Measurement&)>& fill);

Measurement measure(const Workload& workload, const Method& method);

// The time to trace and plan the workload and to load its kernels, after an unrelated warm-up.
// Running it is not counted, and then its result is checked.
Measurement measure_readiness(const Workload& workload, Device device);

// The median of five batches of back-to-back calls, each synchronised at both ends.
double seconds_per_call(const std::function<void()>& call, const Method& method);

double seconds_taken(const std::function<void()>& work);

}  // namespace braze::bench

#include "bench/isolation.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>
#include <system_error>
#include <type_traits>

#include "absl/strings/str_cat.h"

namespace braze::bench {
namespace {

static_assert(std::is_trivially_copyable_v<Figures>);

void send(const Measurement& measurement, FILE* pipe) {
  std::fwrite(static_cast<const Figures*>(&measurement), sizeof(Figures), 1, pipe);
  for (const std::string* text : {&measurement.hardware, &measurement.failure}) {
    std::fwrite(text->c_str(), 1, std::strlen(text->c_str()) + 1, pipe);
  }
  for (const Checksum& checksum : measurement.checksums) {
    std::fputc(1, pipe);
    std::fwrite(&checksum, sizeof(Checksum), 1, pipe);
  }
  std::fputc(0, pipe);
  std::fflush(pipe);
}

std::optional<Measurement> receive(FILE* pipe) {
  Measurement measurement;
  if (std::fread(static_cast<Figures*>(&measurement), sizeof(Figures), 1, pipe) != 1) return {};
  for (std::string* text : {&measurement.hardware, &measurement.failure}) {
    for (int c = std::fgetc(pipe); c > 0; c = std::fgetc(pipe)) *text += static_cast<char>(c);
  }
  while (std::fgetc(pipe) == 1) {
    if (std::fread(&measurement.checksums.emplace_back(), sizeof(Checksum), 1, pipe) != 1)
      return {};
  }
  return measurement;
}

std::string cause_of_death(int status, unsigned timeout_seconds) {
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return absl::StrCat("not done after ", timeout_seconds, " s");
  return absl::StrCat("crashed: ", strsignal(WTERMSIG(status)));
}

}  // namespace

void measure_isolated(size_t count, unsigned timeout_seconds,
                      const std::function<Measurement(size_t)>& measure,
                      const std::function<void(size_t, const Measurement&)>& report) {
  for (size_t next = 0; next < count;) {
    int ends[2];
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) throw std::system_error(errno, std::generic_category(), "starting a process");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      FILE* const output = fdopen(ends[1], "w");
      for (bool healthy = true; healthy && next < count; ++next) {
        alarm(timeout_seconds);
        const Measurement measurement = measure(next);
        send(measurement, output);
        healthy = measurement.failure.empty();
      }
      _exit(0);
    }

    close(ends[1]);
    FILE* const input = fdopen(ends[0], "r");
    bool healthy = true;
    while (const std::optional<Measurement> measurement = receive(input)) {
      healthy = measurement->failure.empty();
      report(next++, *measurement);
    }
    std::fclose(input);
    int status = 0;
    waitpid(child, &status, 0);
    if (healthy && next < count) {
      Measurement lost;
      lost.failure = cause_of_death(status, timeout_seconds);
      report(next++, lost);
    }
  }
}

Measurement measure_alone(unsigned timeout_seconds, const std::function<Measurement()>& measure) {
  Measurement result;
  measure_isolated(
      1, timeout_seconds, [&](size_t) { return measure(); },
      [&](size_t, const Measurement& measurement) { result = measurement; });
  return result;
}

}  // namespace braze::bench

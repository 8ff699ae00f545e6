#include "support/own_threads.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace braze::support {
namespace {

constexpr const char* kOwnName = "braze-worker";

}  // namespace

StartingOwnThreads::StartingOwnThreads() {
  prctl(PR_GET_NAME, name_.data());
  prctl(PR_SET_NAME, kOwnName);
}

StartingOwnThreads::~StartingOwnThreads() { prctl(PR_SET_NAME, name_.data()); }

bool is_only_application_thread() {
  const std::string own = std::to_string(gettid());
  std::error_code error;
  std::filesystem::directory_iterator task("/proc/self/task", error);
  for (; !error && task != std::filesystem::directory_iterator(); task.increment(error)) {
    std::string name;
    std::getline(std::ifstream(task->path() / "comm"), name);
    const bool is_drivers = name == "cuda-EvtHandlr" || name.starts_with("cuda0");
    if (task->path().filename() != own && name != kOwnName && !is_drivers) return false;
  }
  return !error;
}

}  // namespace braze::support

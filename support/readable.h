// Numbers as reports, logs and profiles write them.
#pragma once

#include <cstdint>
#include <string>

namespace braze::support {

std::string counted(int64_t count, const char* one, const char* many);  // "1 kernel"
std::string readable_bytes(int64_t bytes);                              // "64.0 MiB"
std::string readable_seconds(double seconds);                           // "41.5 us"

}  // namespace braze::support

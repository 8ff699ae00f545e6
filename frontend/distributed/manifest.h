// checkpoint.json, which says what a checkpoint's files hold:
//
//   {"format": "braze.checkpoint", "version": 1, "generation": 7, "ranks": 2,
//    "tensors": {"step": null, "w": {"axis": 0, "lengths": [3, 2]}}}
//
// All of it throws at the current call.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ir/library/collective.h"

namespace braze::frontend {

struct Manifest {
  static constexpr const char* kFileName = "checkpoint.json";

  int64_t generation = 0;
  int ranks = 0;
  std::map<std::string, ir::Division> tensors;  // the first rank has those that are not divided

  [[nodiscard]] std::string text() const;
  static Manifest parse(const std::string& text, const std::filesystem::path& file);
  static std::string read(const std::filesystem::path& file);
};

}  // namespace braze::frontend

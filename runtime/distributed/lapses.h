// Calls that were to issue collectives, and have failed on this rank without the others knowing.
// A rank that goes on after one is a collective ahead, so each job compares the ranks' counts.
#pragma once

#include <cstdint>
#include <string>

namespace braze::runtime {

struct Lapses {
  int64_t count = 0;
  std::string last;  // "with_halo at model.cc:41"
};

Lapses own_lapses();
void note_lapse(std::string call);
void note_shared_failure();  // which every rank of a group has seen
int64_t failures_noted();    // of both kinds

}  // namespace braze::runtime

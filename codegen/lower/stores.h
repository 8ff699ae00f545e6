// Writes a kernel's results. All values are computed before the first is written, because an
// output may share its buffer with an input.
#pragma once

#include <vector>

#include "codegen/lower/bins.h"
#include "codegen/lower/tiling.h"
#include "codegen/lower/values.h"
#include "ir/accesses.h"

namespace braze::codegen {

class Stores {
 public:
  // With `bins`, a scatter adds to those.
  Stores(Context& context, Values& values, Bins* bins = nullptr);

  // Computes the stored members that have an element for each point, or for each row.
  void add_points(const Points& points);
  void add_rows(Tiling& tiling);
  void add_row(const Site& site, Value valid, bool per_column);
  // Writes what was added, and raises faults.
  void flush();

 private:
  void combine(const Memory& memory, Op op, std::vector<Write> writes);
  void add(size_t member, const Site& site, Value valid);
  Write scattered(const ir::Member& member, const Site& site, Value valid);

  Context& context_;
  Values& values_;
  Bins* bins_;
  std::vector<std::vector<Write>> writes_;  // by member
};

}  // namespace braze::codegen

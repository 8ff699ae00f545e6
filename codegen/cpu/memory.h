// The half of the CPU emitter that holds the lanes' values, and moves them to and from memory.
#pragma once

#include <utility>
#include <vector>

#include "codegen/cpu/bundles.h"
#include "codegen/cpu/emitter.h"
#include "codegen/cpu/lanes.h"
#include "codegen/llvm/emitter.h"

namespace braze::codegen {

class CpuMemory : protected Emitter {
 protected:
  CpuMemory(const ir::Kernel& source, CpuLevel cpu_level, llvm::Module& destination)
      : Emitter(source, destination),
        level(cpu_level),
        lanes(analyse_lanes(source)),
        likely_runs_(find_likely_runs(source, lanes)),
        bundles_(find_bundles(source, lanes)),
        store_bundles_(find_store_bundles(source, lanes)),
        values_(source.body.size()) {}

  void load_arguments(llvm::Value* words);
  llvm::Type* vector_of(llvm::Type* element);
  llvm::Value* splat(llvm::Value* scalar);
  llvm::Value* first_lane(ir::Value value);
  llvm::Value* vector(ir::Value value);
  void store(ir::Value id);
  llvm::Value* atomics(const ir::Instruction& access);
  void define(ir::Value value, llvm::Value* result);
  void define_load(ir::Value value);

  const CpuLevel level;
  const std::vector<Lanes> lanes;
  std::vector<llvm::Value*> arguments;

 private:
  // A value with a known stride has both forms, and whichever is not used is removed later.
  struct Forms {
    llvm::Value* first_lane = nullptr;
    llvm::Value* vector = nullptr;
  };
  enum class Pattern : uint8_t { kUniform, kForward, kBackward, kScattered };

  llvm::Value* mask_of(const ir::Instruction& access);
  static bool varies(llvm::Value* mask);
  llvm::Value* mask_bits(llvm::Value* mask);
  llvm::Type* spare_type();
  llvm::Value* spare();
  llvm::Value* zeros();
  llvm::Value* divert(const ir::Instruction& access, llvm::Value* address, llvm::Value* mask);
  llvm::Value* address(const ir::Instruction& access, llvm::Value* index, int64_t offset = 0);
  [[nodiscard]] Pattern pattern(const ir::Instruction& access) const;
  llvm::Value* run_address(const ir::Instruction& access);
  llvm::Value* reorder(const ir::Instruction& access, llvm::Value* value);
  void by_fullness(llvm::Value* mask, llvm::function_ref<void()> full,
                   llvm::function_ref<void()> partial);
  void copy_lanes(llvm::Value* to, llvm::Value* from, llvm::Value* mask, ir::DType dtype);
  [[nodiscard]] bool has_masked_moves(ir::DType dtype) const;
  static llvm::Align alignment(const ir::Instruction& access);
  llvm::Value* load_masked(const ir::Instruction& access, llvm::Type* type, llvm::Value* mask);
  llvm::Value* load_run(const ir::Instruction& access, llvm::Value* mask);
  void store_run(const ir::Instruction& access, llvm::Value* value, llvm::Value* mask);
  llvm::Value* any(llvm::Value* mask);
  llvm::Value* load_uniform(const ir::Instruction& access, llvm::Value* mask);
  void store_uniform(const ir::Instruction& access, llvm::Value* mask);
  std::pair<llvm::Value*, llvm::Value*> scattered_addresses_and_mask(const ir::Instruction& access,
                                                                     llvm::Value* mask);
  llvm::Value* distance_ahead(llvm::Value* indices);
  void prefetch(llvm::Value* at);
  llvm::Value* gather(const ir::Instruction& access, llvm::Value* mask);
  llvm::Value* load_likely_run(const ir::Instruction& access, llvm::Value* mask);
  llvm::Value* load(const ir::Instruction& access);
  llvm::Value* update_in_turn(const ir::Instruction& access);
  void load_bundle(const Bundle& bundle);
  llvm::Value* mask_of_pairs(const ir::Instruction& access, bool with_second);
  llvm::Value* load_of_pairs(const ir::Instruction& access);
  void store_bundle(const Bundle& bundle);

  std::vector<bool> likely_runs_;
  absl::flat_hash_map<ir::Value, Bundle> bundles_;
  absl::flat_hash_map<ir::Value, Bundle> store_bundles_;
  ir::Value last_stored_ = ir::kNoValue;
  std::vector<Forms> values_;
  std::vector<llvm::Value*> shared_arrays_;
  llvm::Value* spare_ = nullptr;
  llvm::Value* zeros_ = nullptr;
};

}  // namespace braze::codegen

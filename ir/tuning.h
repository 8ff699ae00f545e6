// The numbers behind fusion, routing and the choice of schedules. None of them affects what is
// legal. Each architecture in ir/target.cc names its Tuning; the defaults were measured on an H100.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace braze::ir {

// Compile time and registers grow with all of these.
struct KernelLimits {
  int64_t work = 2048;
  int accesses = 128;
  int members = 48;
  bool allows_copies = true;  // that take memory only so that a kernel reads them more quickly
};

// Materialising a value against recomputing it. Costs are in instructions for one element.
struct FusionTuning {
  // An H100 issues about ten instructions in the time it moves a byte.
  double byte_cost = 10;
  // What the whole device could have computed during one more launch.
  double launch_cost = 6e7;
  // This much hides behind the memory traffic of any kernel.
  double free_cost = 4;
  // The most code that is worth writing a second time to save a store.
  double max_duplicated_cost = 256;
  // A value that is this many times larger than what it is made from is better not stored...
  double expansion = 4;
  // ...unless it would be computed more often than this.
  double max_expanded_repeats = 8;
  // Reductions up to this length can be unrolled inside another kernel...
  int64_t max_inline_reduction = 32;
  // ...and are, inside another reduction, if that computes each at most this often.
  double max_reduction_repeats = 2;
  // There, those of all pairs may be this long. A point still fits a thread's registers.
  int64_t max_inline_distance = 64;
  // A window is reduced along one axis at a time if that saves each place this many terms.
  int64_t least_separated_terms = 11;
  // Loading and adding one of a window's taps, which comes from the cache.
  double tap_cost = 7;
  // From this many on, a second pass through memory costs less than the taps that it saves.
  int64_t least_split_taps = 25;
  // Each level of an index costs a division or a load.
  int max_index_depth = 6;
  // An element is computed again for each combination of pads and updates through which it is read.
  size_t max_masks = 8;
  // Below this size an update is a selection inside another kernel, since a launch costs more...
  int64_t small_tensor = 1 << 16;
  // ...but each selection in a chain is paid by every element.
  int max_selected_updates = 8;
  size_t max_update_reads = 4;
  int max_selected_pieces = 8;

  // A CPU copies a small transposed operand that it would otherwise gather this often.
  double many_gathers = 1024;
  KernelLimits limits;
  // Horizontally fused launches keep their temporaries alive together.
  int64_t max_merged_temporary_bytes = int64_t{256} << 20;
  [[nodiscard]] bool is_large_temporary(int64_t bytes) const {
    return bytes > max_merged_temporary_bytes / 4;
  }
  // Reading this much again from memory takes about as long as a launch.
  int64_t max_waiting_bytes = int64_t{16} << 20;
  // A block finds its part by bisection, and the parameters travel with every launch.
  int max_batch = 128;
  // A plan may take this much more than twice what its operations would take one by one.
  int64_t memory_allowance = int64_t{32} << 20;
  // A larger value of which only a small part is read is not computed whole, and is worth a guard
  // that saves computing it twice.
  int64_t large_value = int64_t{4} << 20;
};

// Chains of stencils. Costs are in instructions, as for fusion.
struct StencilTuning {
  // ---- What counts as a chain ----
  // A slice that leaves out more than this of an axis is a window, not a shift.
  int64_t max_halo = 64;
  // A longer roll is more likely to vary from run to run than to be part of a stencil.
  int64_t max_roll = 4;
  // A smaller tensor gains too little from a kernel that is compiled for its offsets.
  int64_t least_size = 1 << 12;
  // Two reads of a value that is no stencil itself are cheap anyway, and may be a lag that varies.
  int least_taps = 3;

  // ---- Recomputing a value for each neighbour ----
  // A load of what a neighbouring thread has just brought into the L1 cache.
  double cached_load_cost = 2;
  // About this share of a point's neighbours is not already computed for the rest of its patch.
  double unshared_neighbours = 0.5;
  // The code for one point makes at most this many reads through a value that is recomputed.
  double max_reads = 64;

  // ---- Patches ----
  // Finding a patch and testing whether it is in the interior.
  double patch_cost = 20;
  // An access to global memory computes a 64-bit address, where one to shared memory has a
  // constant.
  double global_access_cost = 3;
  // An element at a border tests each of its reads, which makes it this many times dearer.
  double border_cost = 2;
  // Larger patches would gain a few percent, and take longer to compile.
  double max_patch_cost = 640;
  int max_patch_rows = 12;
  // A patch loads at most this many 32-bit words, which fits the registers of a thread when an SM
  // holds this many blocks.
  int64_t max_patch_words = 64;
  int blocks_per_sm = 3;

  // ---- Tiles ----
  // A tile's rows are at least a cache line long. A CPU's prefetcher needs far longer ones.
  int64_t least_row_bytes = 128;
  // Without stages a long row takes no shared memory, so a CPU's can be a page.
  int64_t least_unstaged_row_bytes = 128;
  // Shorter rows of a stage are not padded to whole vectors, which would add too much to them.
  int64_t least_padded_row = 16;
  // The halo of a tile this large is already small, and larger ones would balance worse.
  int64_t max_tile = 1 << 12;
  // So a tile doubles only if that saves this share of the cost.
  double least_gain = 0.02;
  // Several blocks then fit an SM, and load while others wait at a barrier.
  int64_t max_shared_bytes = 46 << 10;
  // With fewer blocks than this for each SM, the device is partly idle.
  int least_blocks_per_sm = 2;
  // Neighbouring tiles each fetch their common halo from the L2 cache.
  double cached_byte_cost = 3;
  // This share of the shorter of a kernel's arithmetic and its memory traffic is not hidden.
  double exposed_share = 0.25;
  // Each stage adds to the code, and saves less than the one before.
  size_t max_stages = 4;
};

// Which matrix products go to a library.
struct ProductTuning {
  // With so few filters, storing a convolution's windows takes longer than multiplying them.
  int64_t most_direct_filters = 16;
  // Up to this many multiplications, a library's smallest tile is mostly padding.
  int64_t small_product = int64_t{16} * 16 * 16;
  // So it is if two of the three sizes are at most this.
  int64_t narrow_side = 16;
  int64_t deep_narrow_side = 24;  // for both sides of a deep product
  // With a right operand up to this depth and size, and so many rows, memory is the limit.
  int64_t most_small_depth = 48;
  int64_t largest_small_operand = 2560;
  int64_t least_streamed_rows = 8192;
  // With an inner size up to this, writing the result costs more than computing it.
  int64_t thin_inner_size = 4;
  // With sides this long, and this many multiplications for each SM, the copies that align the rows
  // of a half product cost less than they gain.
  int64_t least_padded_side = 64;
  double least_padded_work = 0x1p21;
  // With fewer multiplications, a CPU converts bf16 for its BLAS sooner than it loads another
  // library.
  int64_t least_bf16_library_product = 1 << 20;
  // From this many alike products on, one call for all and one kernel after it beat a call for
  // each.
  int least_crowd = 4;
  // A product with more multiplications than this fills a GPU alone, and sharing a call would only
  // keep more results in memory at once.
  int64_t largest_batched_product = int64_t{512} * 512 * 512;
  // Up to this many multiplications in a step, and this side, launches take longer than arithmetic.
  // A generated kernel takes one, where a library first needs another to list the addresses.
  int64_t largest_small_step = int64_t{1} << 26;
  int64_t largest_small_side = 128;
  // A strided call with this many multiplications outlasts its launch, and has more kernels to
  // choose from than one on arrays of addresses.
  double long_call = 0x1p32;
  // A product fills a device if each SM has this many results, and all have this many
  // multiplications.
  int64_t large_results_per_sm = 4096;
  double large_product = 0x1p27;
  // A library gives each tile of a batch's results to one block, however deep the product. So the
  // depth is split until each SM has this many tiles of this side, in parts at least this deep.
  int64_t split_tiles_per_sm = 8;
  int64_t split_tile_side = 64;
  int64_t least_split_depth = 512;
  // A library pads each matrix of a batch to about this side. Copying an operand into one large
  // matrix instead takes as long as multiplying it with this many columns.
  int64_t batch_tile_side = 128;
  int64_t columns_per_copy = 128;
  int64_t least_batch_side = 32;
};

// Generated kernels for tensor cores.
// Of work on a product that goes chunk by chunk.
struct ChunkTuning {
  // The product is this large, and so many times as wide as its left operand.
  int64_t least_bytes = int64_t{256} << 20;
  int64_t least_growth = 8;
  int64_t chunk_bytes = int64_t{512} << 20;
  // With fewer rows, reading the weights and their gradient for each chunk would show.
  int64_t least_rows = 1024;
  int64_t most_chunks = 64;
  // A sum that is too large to keep in f32 is rounded once for each chunk.
  int64_t most_half_terms = 4;
};

struct MatrixTuning {
  // Up to this depth, an epilogue that loads a whole tensor takes longer than the product. Tiles
  // are then narrow, so that several blocks share an SM.
  int64_t shallow_depth = 512;
  int shallow_columns = 128;
  int shallow_blocks_per_sm = 2;
  int narrow_columns = 128;
  // ---- Products ----
  // With fewer multiplications than this, a reduction is as quick, and fuses with more.
  int64_t least_product = 1 << 14;
  int64_t least_depth = 32;
  // With stored weights, a shorter depth leaves a block too little to read.
  int64_t least_stored_depth = 256;
  // Positions along an axis are 32 bits wide, with room for the last tile.
  int64_t largest_extent = 1 << 30;
  // A block takes this many tokens. Two passes over one matrix of weights still beat storing it.
  int block_tokens = 64;
  int64_t max_streamed_tokens = 128;
  // With more tokens, a library streams stored weights as quickly, and reads the tokens less often.
  int64_t max_tokens_for_stored_weights = 16;
  // Loads of 16 bytes that a lane has under way.
  int lane_loads = 8;
  // Warps in a block with one step of tokens, and in an SM. Their sums fill this much shared
  // memory.
  int streaming_warps = 16;
  int64_t max_plane_bytes = 80 << 10;
  // With this many tiles for each SM, smaller blocks overlap each other's starts and ends.
  int64_t many_tiles_per_sm = 3;
  int warps_with_many_tiles = 4;
  // The sums that a lane's registers hold.
  int lane_sums = 128;
  // A block reads at least this much, or merging its sums with another's would take longer.
  int64_t least_split_bytes = 64 << 10;
  // Each block reduces this many rows of tokens for itself, as a norm does, up to this length.
  int64_t max_prologue_rows = 8;
  int64_t max_prologue_length = 8192;
  // Stored weights leave a kernel waiting for memory, which hides all but this share of the
  // arithmetic on its tokens.
  double exposed_token_work = 0.1;
  int tile_rows = 128;
  int max_stages = 4;
  // Row tiles that share their columns in the L2 cache.
  int64_t neighbouring_tiles = 8;

  // ---- Pipelines of tiles, and their choice over a library. Times are in nanoseconds. ----
  // With more tokens, a pipeline beats streaming stored weights.
  int64_t max_tokens_beside_pipeline = 8;
  // With fewer, integers are summed as quickly without tensor cores.
  int64_t least_integer_tokens = 4;
  int max_pipeline_stages = 10;
  // A smaller stage takes twice the depth, so that its barriers cost less.
  int64_t least_stage_bytes = 20 << 10;
  // The registers of the warps that multiply, copy and finish, where a block has five warpgroups.
  std::array<int, 3> role_registers = {160, 32, 64};
  // What one SM does in a nanosecond, under the power limit: multiplications of halves, bytes from
  // the L2 cache, and instructions in the warps of an epilogue. Then the bytes from memory, for
  // all.
  double multiplication_rate = 2650;
  double fill_rate = 70;
  double epilogue_rate = 80;
  double memory_rate = 2900;
  double launch_time = 2000;
  double short_ring_loss = 0.04;
  // Of an element of the result, in instructions.
  double store_cost = 4;
  // A library takes this much longer than those rates allow, and a smaller gain over it is not
  // worth compiling for.
  double library_loss = 0.08;
  double least_gain = 0.03;

  // ---- Attention ----
  int64_t largest_head = 256;
  // With less shared memory for a block, the widest heads take half as many rows.
  int64_t roomy_shared_bytes = 160 << 10;
  // A block lists the tiles of keys that it visits in shared memory.
  int64_t max_key_tiles = 8192;
  // With no more scores than this, or in a row, finding the hidden tiles costs more than it saves.
  int64_t max_untabled_scores = 1 << 24;
  int64_t max_untabled_keys = 512;
  // Up to this cost, computing a bias for each score beats loading it.
  double max_bias_cost = 32;
  // The keys and values of the batches that run together stay in the L2 cache.
  int64_t cached_key_bytes = 16 << 20;
  // Decoding splits the keys until each SM has this many blocks.
  int64_t decoding_blocks_per_sm = 3;
  int64_t max_key_splits = 64;
  // What a thread of a product of scores needs besides its sums and scores, and what all share.
  int64_t spare_score_registers = 32;
  int64_t registers_per_sm = 64 << 10;
  // A CPU's tile has this many elements of queries, and up to this many keys.
  int64_t lane_query_elements = 4096;
  int64_t lane_keys = 32;
  // From this many queries and keys on, cuDNN's kernel is worth its compile time.
  int64_t least_library_length = 1024;
  // With wide heads and more keys than this, it also repays the passes that keep hidden keys out.
  int64_t max_guarded_keys = 4096;
};

// What the schedules of every target share.
struct ScheduleTuning {
  // Of a register tile: the columns and the rows of a thread or a vector, and the terms of a step.
  int tile_columns = 16;
  int tile_rows = 4;
  int lane_tile_rows = 8;
  int tile_terms = 4;
  int64_t least_tiled_terms = 16;
  // How much work one thread's unrolled code may hold.
  int64_t max_unrolled_work = 2560;
  // Axes up to this long, such as x, y and z, are unrolled in one thread.
  int64_t short_axis = 4;
  // One thread takes a row up to this long, since a shuffle would cost more than it saves.
  int64_t short_row = 8;
  // An access that is this many times smaller than the largest is served by the caches.
  double light_access = 8;
  // How far apart neighbours are taken to lie if their indices come from the data.
  int64_t irregular_stride_bytes = 128;
  // Up to this much work, a point needs so few registers that a cap on them spills none.
  int64_t light_work = 24;
  // A column up to this long stays in registers, or in the cache, between passes.
  int64_t max_register_column = 1024;
};

// How a schedule is written out as kernel IR.
struct LoweringTuning {
  // Above this much work for a point, masks cost less than a second copy of the loop takes to
  // compile.
  int64_t max_peeled_work = 96;
  // Past this, a reduction's states pass through the same shared arrays in turns, at the cost of a
  // barrier.
  int64_t max_combining_bytes = 16 << 10;
  // The last block of a split reduction has this many loads under way in each thread, from this
  // many splits.
  int loads_at_once = 48;
  int max_splits_at_once = 8;
};

// Schedules for Execution::kSimt.
struct SimtTuning {
  // A scatter whose result fits is combined in shared memory, by blocks of so many threads...
  int bin_threads = 512;
  int bin_blocks_per_sm = 3;
  // ...each of which takes this many updates for each bin that it clears and adds to the result.
  int64_t least_updates_per_bin = 4;
  // Updates of a result up to this size mostly wait for each other in global memory.
  int64_t contended_bytes = 32 << 10;

  int block_threads = 256;
  // With this many bytes requested by each thread, the memory system stays busy.
  int bytes_in_flight = 64;
  // This many threads with a wide access each cover one cache line, and so are coalesced.
  int line_threads = 8;
  // Accesses of fewer elements than this are narrow, and need more threads to fill the memory.
  int wide_vector = 4;

  // ---- Elementwise ----
  // A thread of a flat kernel repeats its loads at most this often, or twice that if it has no
  // vectors. More would only make small tensors wait for a few busy blocks.
  int flat_repeats = 2;
  // Shorter axes than this are gathered or unrolled, since a transposed tile would be mostly
  // padding.
  int min_tiled_extent = 16;
  // A thread transposes a square of this side in its registers.
  int square_side = 4;
  // What the tiles of transposed values may take of shared memory, before their padding.
  int64_t transposed_bytes = 24 << 10;
  // A thread's tile of a stencil. Rows reuse each other's neighbours in the L1 cache.
  int stencil_rows = 2;
  int stencil_columns = 4;
  // Shorter rows would leave much of a stencil's last block idle.
  int64_t min_stencil_row = 1024;
  // A light stencil waits for its loads, so its registers are capped to keep this many threads.
  int stencil_threads_per_sm = 1536;

  // ---- Rows ----
  // A row's ragged ends take a thread each, which pays only on rows at least this long.
  int64_t min_ragged_row = 256;
  // Elements of a row that a thread holds between passes without costing occupancy.
  int row_items = 16;
  // A larger block's registers allow no second one, which would load while the first computes...
  int max_register_row_threads = 512;
  // ...and more blocks than this for each SM would spill registers.
  int register_row_blocks = 3;
  // Rows up to this length keep the passes they were written with. Longer ones gain from fewer.
  int64_t max_plain_row = 1 << 14;
  // Longer rows fit in no SM's shared memory, so a block gains nothing by keeping one.
  int64_t max_resident_row = 1 << 17;
  // With this many blocks for each SM, long rows fill the device without being split.
  int64_t unsplit_blocks_per_sm = 8;
  // A thread takes several rows only if the rows would still fill the device this many times.
  int64_t waves_for_several_rows = 4;
  // A whole block takes a row once each of its threads would load this many vectors.
  int64_t block_row_vectors = 16;
  // A loop's step holds at most this many loads, which keeps it quick to compile.
  int max_loop_repeats = 8;
  // The driver keeps this much shared memory for each block, and a kernel's own arrays need a
  // little.
  int64_t reserved_shared_bytes = 2048;
  // A kernel of rows also sums columns if each SM has this many rows, so that the blocks' partial
  // sums are few beside them, and this many elements, so that reading them again costs more than a
  // launch.
  int64_t least_summed_rows_per_sm = 16;
  int64_t least_summed_elements_per_sm = 1 << 16;

  // ---- All pairs, where arithmetic is the limit ----
  // Rows that share each load of an operand that does not depend on the row.
  int reused_rows = 2;
  // Registers for the coordinates of those rows' points.
  double point_words = 96;
  // Fewer rows than this for each SM leave nothing to share a load with.
  int64_t min_pair_rows_per_sm = 16;
  // Small blocks spread few rows over all the SMs.
  int pair_block_threads = 128;
  // If a thread for each row fills less than one part in this many of the device, a warp takes a
  // row. Below half of that again, blocks split the rows too.
  int64_t pair_underfill = 4;

  // ---- Columns ----
  // Elements of a column that a thread holds between passes.
  int column_items = 32;
  // A kernel with more work for each element than this gains little from twice the loads in a step,
  // and its loop would be slow to compile. Nor do columns shorter than the second figure.
  int64_t light_column_work = 10;
  int64_t long_column = 64;
  // The most columns for a thread whose loads are narrow. One more than a wide access has lets a
  // block cover a width just above a power of two.
  int narrow_columns = 5;

  // ---- Rows and columns that blocks share ----
  // Threads for each SM. Every block ends by merging its threads' results, so those that load are
  // as few as keep the memory busy. Arithmetic wants many.
  int split_column_threads = 512;
  int split_row_threads = 1024;
  int split_narrow_column_threads = 2048;
  int split_arithmetic_threads = 4096;
  // One block sums this many elements in the time that a second would take to join it.
  int64_t min_split_row = 4096;
  // A block takes at least this many steps down its columns, to outweigh its merge.
  int64_t min_split_column_steps = 4;

  // ---- Scans ----
  // Elements that a thread scans at once, in all of a kernel's scans. More of them hide the wait
  // for earlier tiles.
  int scan_items = 32;
  // Each repeat costs a round of shuffles, so a warp or a block takes at most this many.
  int max_scan_repeats = 16;
  // With this many columns for each SM, one thread for each column keeps the memory busy.
  int least_scan_columns = 32;
  // With this many, small blocks that scan each row in one step would start too slowly.
  int64_t many_scan_rows = 2048;
  // With this many rows for each SM, one warp for each row keeps the memory busy.
  int64_t scan_warps_per_sm = 16;
  // With this many rows for each SM, a thread takes a row that it computes rather than loads, and
  // so needs no shuffles.
  int64_t computed_scan_rows = 512;
  // Resident threads of a scan with decoupled look-back. Scattered accesses need more registers.
  int split_scan_threads = 1024;
  int split_column_scan_threads = 512;
  // Of a scan in two passes. Each block of the second adds up the totals of those before it.
  int64_t two_pass_blocks_per_sm = 16;
  int64_t column_scan_blocks_per_sm = 4;
  // While this many accesses cover all the columns, each block takes one of them for many rows.
  int64_t most_column_vectors = 4;

  // ---- Sorts ----
  // Up to this length for each byte of a key, merging costs less than the radix passes do.
  int64_t merged_length_per_byte = 128;
  // A thread merges at most this many keys at a time, and its block has at least so many threads.
  int64_t merge_items = 17;
  int64_t merge_threads = 128;
  // This many keys and their ranks fit a thread's registers.
  int64_t sort_items = 16;
  // What the tile of a radix pass may take of a block's static shared memory.
  int64_t sort_tile_bytes = 36 << 10;
  // Threads share the sum of a digit's counts, with this many tiles each. With this many shares, a
  // block still reads 16 adjacent bytes.
  int64_t sort_tiles_per_share = 16;
  int64_t most_sort_shares = 64;
};

// Reductions of pairs, of which a GPU thread keeps a tile in its registers.
struct PairTuning {
  int tile_side = 8;
  int tile_words = 64;  // of its results
  int block_threads = 128;
  int64_t threads_per_sm = 512;
  // A thread that shares its results with others first adds at least this many terms.
  int64_t least_terms = 16;
  // Up to this many terms, storing the results takes longer than computing them. With
  // many rows it is half as many.
  int64_t few_terms = 16;
  // If one side is no longer than this, the other side's operand streams from memory.
  int64_t streamed_side = 16;
};

// Schedules for Execution::kVectorLanes.
struct LaneTuning {
  // Elements in one block: enough to hide the call, few enough to balance the cores.
  int64_t chunk = 1 << 15;
  // The last block to finish joins the partial results of all.
  int64_t max_splits = 1024;
  // With this many blocks for each core, rows need not be split.
  int64_t blocks_per_core = 4;
  // A scan needs this many blocks to gain from threads, as rows or as stretches of one.
  int64_t least_scan_splits = 8;
  // Past this much work the processor cannot overlap a loop's steps, so each step takes two
  // vectors.
  int64_t long_chain = 96;
  // Independent sums, to cover the latency of an addition.
  int repeats = 4;
  // A row takes several vectors at a time only if it has this many such steps.
  int64_t least_steps = 4;
  // Up to this many vectors, merging a row's lanes costs more than giving each lane a row.
  int64_t short_pair_row_vectors = 16;
  // The cycles of gathering a vector of 32-bit elements, and of moving on to the next row.
  double gather_cycles = 40;
  double row_cycles = 6;
  // A walk down columns takes up to this many vectors, and lanes take at least this many columns.
  int column_vectors = 8;
  int64_t least_lane_columns = 5;
  // The cycles of a locked update, and of a plain one of a lane or of a whole vector.
  double locked_update_cycles = 80;
  double plain_update_cycles = 3;
  // A plan serves any number of cores. Locks that would pay on 32 are ten times too slow on two.
  double scatter_cores = 8;
  // Cores that update fewer bytes than this mostly wait for each other's cache lines.
  int64_t least_shared_scatter_bytes = 1 << 18;
};

// Kernels that run many steps of a loop. Work is in instructions for one thread and one step.
struct LoopTuning {
  // As for any kernel, compile time and registers grow with it.
  int64_t max_work = 2048;
  // With less than a warp of rows, longer steps take more time than their launches would.
  int64_t max_serial_work = 768;
  // Registers for a thread's share of the state, and of what a step writes.
  int64_t max_state_words = 96;
  // A longer product gains more from a library than from staying in the loop's kernel.
  int64_t max_product_depth = 64;
  // Above this, copying a branch's results costs more than skipping its kernels.
  int64_t max_branch_bytes = 1 << 20;
  int block_threads = 128;
  // With fewer rows, other warps cannot hide a load's latency, so a thread loads far ahead.
  int64_t few_rows_per_sm = 512;
  int64_t bytes_in_flight = 64;
  int64_t max_unrolled_steps = 8;
  // Four f32 fill a wide access, and four words a block of random bits.
  int vector_width = 4;
  // A plan serves any count, so the CPU shares out the rows as if there were this many at least.
  int64_t assumed_steps = 64;

  // Steps that are closer in memory than a cache line are staged through shared memory in runs of
  // one, while that leaves room for several blocks on an SM.
  int staged_run_bytes = 128;
  // Further apart than this, lanes that share a row load whole sectors, and need no staging.
  int64_t short_step_bytes = 16;
  int64_t max_staged_bytes = 32 << 10;

  // The cost model of time tiles.
  double launch_seconds = 1.5e-6;
  double bytes_per_second_per_sm = 2e10;
  // A step that moves less than this stays in the cache, and is this many times faster.
  int64_t cached_bytes = 32 << 20;
  double cache_gain = 2;
  double instructions_per_second_per_sm = 2e11;
  double tile_step_seconds = 8e-8;  // the latency of a step's loads and two barriers
  // It leaves out enough that tiles have to promise this fraction of the time.
  double least_tile_gain = 0.6;
  int max_tile_rank = 3;
  int max_tile_points = 8;
  int64_t max_tile_steps = 1024;
  int64_t max_tile_bytes = 24 << 10;  // the padding may double it
  int64_t max_tile_work = 1 << 17;    // of a block, whose threads share the SM's registers

  // The cost model of block rows. A load takes the time of several instructions, and a thread waits
  // some cycles for each. A phase waits for its loads, and then at a barrier.
  double row_load_work = 4;
  double serial_instruction_seconds = 1.5e-9;
  double row_phase_seconds = 2e-7;
  int64_t least_stage_work = 8;
  int most_row_stages = 48;
  int most_row_threads = 512;
  int64_t most_block_rows = 1 << 20;

  // Filling or copying less than this costs about as much as the launches that would avoid it.
  int64_t least_narrowed_bytes = 4 << 20;

  // Testing a kWhile's condition takes a GPU about 4 microseconds, so short steps share a test. At
  // most this much time then goes to steps after the last.
  double seconds_between_tests = 8e-5;
  int64_t max_steps_between_tests = 8;
  // Shorter plain loops gain nothing from being rolled.
  int least_rolled_steps = 8;
  int least_rolled_operations = 192;
};

// Fourier transforms. Bytes are those of the complex elements.
// What a convolution needs to go to a library.
struct ConvolutionTuning {
  // Multiplications for each SM. With fewer, a generated kernel is as quick, and fuses more...
  double least_work = 0x1p25;
  // ...but in TF32 there is none, and the windows would be stored.
  double least_tf32_work = 0x1p22;
  // Fewer channels leave cuDNN's tiles partly empty.
  int64_t least_inputs = 32;
  int64_t least_outputs = 32;
  // With fewer, putting the filters in the library's order takes as long as using them.
  int64_t least_places = 192;
};

struct FourierTuning {
  int largest_radix = 16;  // unless it is a prime. A thread holds that many elements.
  int largest_f64_radix = 16;
  // A block takes as many rows as fill this, which lets several share an SM.
  int64_t block_bytes = 16 << 10;
  // A transform across rows has this much of each line of memory, and more if the block stays
  // small.
  int least_line_bytes = 32;
  int line_bytes = 128;
  int64_t across_block_bytes = 64 << 10;
  int most_threads = 512;
  // A long transform is split if its rows are too few to fill a GPU's SMs, or a CPU's lanes.
  int64_t least_split_length = 16384;
  int64_t longest = 1 << 14;
  // A first pass loads for itself if neighbouring threads then read so many neighbours.
  int least_direct_run = 8;
  int most_direct_cost = 100;  // of members that a last pass computes, for each of its results
  double max_repeats = 2.5;    // of the work between two transforms, if that lets them fuse
  // A table of twiddle factors up to this size stays in the first cache, so reading it is free.
  int64_t largest_table_bytes = 4096;
  // cuFFT does this many f32 pairs in one pass, which is more than a block holds.
  int64_t longest_library_pass = 1 << 15;
};

// Solvers that are generated.
struct SolverTuning {
  // Beyond these, a library's blocked algorithms are quicker.
  int64_t largest_order = 128;
  int64_t largest_eigh_order = 16;
  int64_t sides_at_once = 16;
  int block_threads = 128;
  int64_t block_bytes = 46 << 10;
  // So many threads fill an SM, and each then has this much of its shared memory.
  int64_t threads_per_sm = 1024;
  int64_t thread_bytes = 192;
};

// Sums of segments.
struct SegmentTuning {
  int terms_at_once = 4;            // that a thread loads before it waits
  int64_t terms_for_each_lane = 8;  // of a segment of the mean length
  // Up to this mean length, each segment has one thread. A warp then computes the terms of its
  // segments together, in tiles that have so many for each thread.
  int64_t longest_lone_mean = 32;
  int shared_terms = 8;
  // With up to so much work, their loads fit in the registers of so many blocks.
  int light_blocks_per_sm = 2;
  int64_t light_work = 192;
  // Neighbouring rows tend to gather the same elements, which a large block finds in its cache.
  int block_threads = 512;
  int64_t rows_per_block = 64;  // on a CPU, of those that are too short for its lanes
  // Most pieces have nothing to sum, so they get few threads.
  int turns_per_piece = 16;
  // A segment is long if each of its lanes would have more terms than this. Its pieces are then
  // summed apart, and those sums form segments in their turn.
  int64_t terms_per_lane = 64;
  // Pieces are longer if each SM still has this many, since each takes a search for its segment.
  int64_t pieces_per_sm = 400;
  int64_t least_piece = 64;
  int64_t largest_piece = 512;
  int64_t longest_own_head = 128;  // the terms before a long segment's first piece, for one thread
  int64_t most_unsplit_terms = 1024;  // in all
};

struct Tuning {
  FusionTuning fusion;
  StencilTuning stencils;
  ProductTuning products;
  MatrixTuning matrices;
  ChunkTuning chunks;
  ScheduleTuning schedule;
  LoweringTuning lowering;
  SimtTuning simt;
  PairTuning pairs;
  LaneTuning lanes;
  LoopTuning loops;
  ConvolutionTuning convolutions;
  FourierTuning fourier;
  SolverTuning solvers;
  SegmentTuning segments;
};

inline constexpr Tuning kHopperTuning = {};
// For blocks of at most 256 threads, and 32 KiB of shared memory.
inline constexpr Tuning kSmallBlockTuning = {
    .stencils = {.max_shared_bytes = 28 << 10},
    .lowering = {.max_combining_bytes = 8 << 10},
    .simt = {.bin_threads = 256,
             .max_register_row_threads = 256,
             .sort_items = 8,
             .sort_tile_bytes = 16 << 10},
    .loops = {.max_staged_bytes = 24 << 10, .max_tile_bytes = 14 << 10},
    .fourier = {.across_block_bytes = 16 << 10, .most_threads = 256},
    .segments = {.block_threads = 256}};
// A core moves more bytes for each instruction, and a launch is only a call. Its tiles lie on the
// stack, and have the L2 cache to themselves.
inline constexpr Tuning kX86Tuning = {
    .fusion = {.byte_cost = 6, .launch_cost = 5e4},
    .stencils = {.global_access_cost = 1,
                 .max_patch_cost = 320,
                 .max_patch_words = 32,
                 .least_row_bytes = 512,
                 .least_unstaged_row_bytes = 4096,
                 .max_tile = 1 << 14,
                 .max_shared_bytes = 62 << 10,
                 .least_blocks_per_sm = 1,
                 .cached_byte_cost = 2},
    .loops = {.launch_seconds = 5e-7,
              .bytes_per_second_per_sm = 1e10,
              .cached_bytes = 2 << 20,
              .cache_gain = 4,
              .instructions_per_second_per_sm = 4e10,
              .tile_step_seconds = 1e-8,
              .least_tile_gain = 0.8,
              .max_tile_steps = 64,
              .max_tile_bytes = 62 << 10,
              .max_steps_between_tests = 1},
    .convolutions = {.least_work = 0x1p20, .least_inputs = 3, .least_outputs = 17},
    .fourier = {.largest_radix = 8, .largest_f64_radix = 8, .least_split_length = 256},
    .solvers = {.largest_order = 16, .largest_eigh_order = 8, .block_bytes = 62 << 10},
    .segments = {.terms_at_once = 1,
                 .terms_per_lane = 1024,
                 .least_piece = 512,
                 .most_unsplit_terms = 1 << 16}};

}  // namespace braze::ir

// The library steps of a GPU. Each library is loaded by the first step that needs it.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/calls/library_call.h"

namespace braze::runtime::cuda {

using PreparedCall = absl::StatusOr<std::unique_ptr<LibraryCall>>;

PreparedCall prepare_gemm(const ir::Plan& plan, const ir::Step& step, int gpu);
PreparedCall prepare_attention(const ir::Plan& plan, const ir::Step& step, int gpu);
PreparedCall prepare_solver(const ir::Plan& plan, const ir::Step& step, int gpu);
PreparedCall prepare_hand_call(const ir::Plan& plan, const ir::Step& step, int gpu);

// For ir::Target::attention_obstacle.
std::string_view attention_obstacle();

}  // namespace braze::runtime::cuda

// A program that the first release saved. Every later one must open it, so it never changes.
#pragma once

#include <cstddef>
#include <span>

namespace braze::test {

std::span<const std::byte> version_1_file();

}  // namespace braze::test

#include "tests/programs/version_1.h"

// The file is part of the binary, which also runs away from the sources.
asm(".pushsection .rodata\n"
    "version_1_begin: .incbin \"tests/programs/version_1.braze\"\n"
    "version_1_end:\n"
    ".popsection\n");
extern "C" const std::byte version_1_begin;
extern "C" const std::byte version_1_end;

std::span<const std::byte> braze::test::version_1_file() {
  return {&version_1_begin, &version_1_end};
}

// The small kernels that a GPU's runtime launches itself. Each but the last two takes a count
// and then the arguments listed here, and has a thread for each of that count.
#pragma once

#include "ir/kernel.h"

namespace braze::codegen {

inline constexpr int kHelperThreads = 256;

// (first address, stride in bytes, table): the address of each matrix of a batch.
ir::Kernel list_strided_kernel();
// (infos, fault flag): raises the flag if any of LAPACK's statuses is not 0.
ir::Kernel raise_fault_kernel();
// (n, matrices, fault flag): raises the flag at a zero. A thread for each element of each diagonal.
ir::Kernel check_diagonals_kernel(ir::DType dtype);
// (n, LU factors, pivots, infos, results): a thread for each matrix.
ir::Kernel determinants_kernel(ir::DType real);
// (m, n, k, QR factors, taus, qs): a thread for each of the k columns of each Q.
ir::Kernel form_q_kernel(ir::DType real);
// (m, n, square us, vs, us, vts): keeps the first n columns of each U, and transposes each V. A
// thread for each element of the us that it writes.
ir::Kernel pack_svd_kernel(ir::DType real);

// (from, to, tag): each byte goes into the low bits of a copy of the 32-bit tag.
ir::Kernel copy_bytes_kernel();

// A part for each flag, with (its flag) and the common (stand-ins): if the stand-in of the part's
// number is raised, raises the flag and clears the stand-in.
ir::Kernel relay_faults_kernel();
// (steps, a buffer that is not touched, false): keeps one thread busy for about 25 cycles a step.
ir::Kernel delay_kernel();

}  // namespace braze::codegen

//===- OpenMP.h - The default pool of threads -------------------*- C++ -*-===//

#ifndef LOWP_LIB_RUNTIME_OPENMP_H
#define LOWP_LIB_RUNTIME_OPENMP_H

#include "lowp/Runtime/Runtime.h"

namespace lowp::runtime {

LowpParallelFor runInOpenMP;

/// Why that can use only the calling thread, or "".
const char *whyOneThread();

} // namespace lowp::runtime

#endif // LOWP_LIB_RUNTIME_OPENMP_H

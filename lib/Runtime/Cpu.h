//===- Cpu.h - This processor as a device -----------------------*- C++ -*-===//

#ifndef LOWP_LIB_RUNTIME_CPU_H
#define LOWP_LIB_RUNTIME_CPU_H

#include "Module.h"

namespace lowp::runtime {

/// Has the functions for contexts, memory and streams, and none for modules.
Driver makeCpuDriver();

/// For a module or a device that is a CPU's: fails unless they suit each other.
LowpStatus loadOnCpu(LowpModule &module);

/// Runs all blocks of the kernel with this index.
LowpStatus launchOnCpu(const LowpModule &module, int64_t kernel, int64_t blocks,
                       const int64_t *arguments);

} // namespace lowp::runtime

#endif // LOWP_LIB_RUNTIME_CPU_H

//===- CpuSchedule.h - How a matmul is cut up on a CPU ----------*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_IR_CPUSCHEDULE_H
#define LOWP_DIALECT_PLAN_IR_CPUSCHEDULE_H

#include "lowp/Dialect/Plan/IR/Schedule.h"

namespace lowp::plan {

/// The instruction that multiplies. See `CpuInstructions`.
enum class CpuDot : uint8_t { Floats, BytePairs, Bytes, Halves };

/// The fastest one that is exact for these operands.
CpuDot chooseCpuDot(MatmulOp op, const CpuInfo &cpu);

/// That of the op's schedule, if it has one for a CPU.
std::optional<CpuDot> getCpuDot(MatmulOp op);

/// Writes the op's schedule, or completes the one that it has.
mlir::LogicalResult scheduleForCpu(MatmulOp op, const CpuInfo &cpu);

/// All that could take the place of the default, the most like it first.
llvm::SmallVector<ScheduleAttr> listCpuRivals(MatmulOp op, ScheduleAttr chosen);

} // namespace lowp::plan

#endif // LOWP_DIALECT_PLAN_IR_CPUSCHEDULE_H

//===- Activations.h - x as a CPU's matmul reads it -------------*- C++ -*-===//
//
// Every column of the result reads all of x, so a kernel of its own first
// brings x to the form that the instruction takes, in the order of the tiles'
// rows:
//
//     values:   [batch][k / 128][row][128]
//     numbers:  [batch][k / period][row]
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_ACTIVATIONS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_ACTIVATIONS_H

#include "../Groups.h"
#include "Panels.h"
#include "lowp/Dialect/Plan/IR/CpuSchedule.h"

namespace lowp::matmul {

/// A kernel may read this many rows past the last, and ignore their sums.
constexpr int64_t kSpareRows = 16;

class Activations {
public:
  /// Launches that kernel. `groups` may be null, and `rows` is the result's M.
  Activations(plan::MatmulOp op, FunctionLowering &lowering,
              const Buffers &parts, const Panels &weights, const Groups *groups,
              Expr rows);

  /// A plane of values, or with `isPerGroup` of f32 numbers.
  struct Plane {
    explicit operator bool() const { return static_cast<bool>(pointer); }
    int64_t rowBytes() const { return isPerGroup ? 4 : kCpuStep * bytes; }

    Expr pointer;
    int64_t bytes = 4;
    bool isPerGroup = false;
  };

  /// Inside a kernel: the address of an element, or of its group's number.
  Expr locate(const Plane &plane, Expr batch, Expr row, Expr k) const;

  Operand codes;
  /// So many neighbours along k share the numbers of both operands.
  int64_t period;

  /// Bytes, bf16, or as f32 the codes less their zero point. Beside 4-bit
  /// weights, each eight bytes have their even ones first, and each eight bf16
  /// are pairs that are 4 apart.
  Plane values;
  /// What is left to multiply the sums by, if x has scales.
  Plane scales;
  /// Of bytes, their sum. Of bf16, 1 if any is so small that the instruction
  /// might take a product of it for 0.
  Plane summaries;

private:
  void convertStep(Expr batch, Expr source, Expr row, Expr first) const;
  void store(const Plane &plane, Expr given, Expr batch, Expr row,
             Expr first) const;
  void storeValues(Expr given, Expr batch, Expr row, Expr first) const;
  void storeBytes(Expr given, Expr batch, Expr row, Expr first) const;

  Builder &b;
  Buffers parts;
  QTensorType type;
  bool meetsNibbles;
  /// Both i64.
  Expr rows, steps;
};

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_ACTIVATIONS_H

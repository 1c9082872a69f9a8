//===- Equation.h - Einsum equations ----------------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_EQUATION_H
#define LOWP_DIALECT_LOWP_IR_EQUATION_H

#include "mlir/IR/Diagnostics.h"
#include "mlir/Support/LLVM.h"

#include <string>

namespace lowp {

/// An einsum equation fitted to its operands: one label for every axis.
///
/// A label is a character. The axes that `...` stands for get the digits, so
/// "...mk,nk" on shapes 2x3x5x8 and 7x8 has the operand labels "01mk" and "nk",
/// the output "01mn" and the contracted labels "k".
class Equation {
public:
  static constexpr size_t kMaxLength = 256;
  static constexpr size_t kMaxOperands = 8;

  using Shape = llvm::ArrayRef<int64_t>;
  using ErrorEmitter = llvm::function_ref<mlir::InFlightDiagnostic()>;

  /// Checks constraints C1 to C4 of `lowp.einsum`. Sizes may be dynamic.
  static mlir::FailureOr<Equation> parse(llvm::StringRef text,
                                         llvm::ArrayRef<Shape> shapes,
                                         ErrorEmitter emitError);

  unsigned getNumOperands() const { return operands.size(); }
  llvm::StringRef getOperandLabels(unsigned operand) const {
    return operands[operand];
  }
  llvm::StringRef getOutputLabels() const { return output; }
  /// The labels that are summed, in order of first occurrence.
  llvm::StringRef getContractedLabels() const { return contracted; }

  /// The label's size after broadcasting; dynamic if no operand fixes it.
  int64_t getSize(char label) const { return sizes[labels.find(label)]; }
  llvm::SmallVector<int64_t> getOutputShape() const;

  /// Whether this axis has static size 1 while its label may be of another.
  bool isBroadcast(unsigned operand, unsigned axis) const {
    return shapes[operand][axis] == 1 && getSize(operands[operand][axis]) != 1;
  }

  /// Returns the equation with the sizes that the operands have at run time, or
  /// fails if they disagree. Only axes that were statically 1 broadcast.
  mlir::FailureOr<Equation> bind(llvm::ArrayRef<Shape> actualShapes,
                                 ErrorEmitter emitError) const;

  /// Names a label in a diagnostic: "label 'k'" or "axis 0 of '...'".
  static std::string describe(char label);

private:
  Equation() = default;
  mlir::LogicalResult inferSizes(llvm::ArrayRef<Shape> actualShapes,
                                 ErrorEmitter emitError);

  llvm::SmallVector<std::string, 2> operands;
  /// As given to `parse`, which decides what broadcasts.
  llvm::SmallVector<llvm::SmallVector<int64_t, 4>, 2> shapes;
  std::string output;
  std::string contracted;
  /// Every label once, and its size at the same position.
  std::string labels;
  llvm::SmallVector<int64_t> sizes;
};

} // namespace lowp

#endif // LOWP_DIALECT_LOWP_IR_EQUATION_H

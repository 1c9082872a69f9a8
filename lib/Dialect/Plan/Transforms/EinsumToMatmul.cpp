//===- EinsumToMatmul.cpp - Gives each einsum axis a role in a matmul -----===//

#include "lowp/Dialect/Plan/IR/PlanDialect.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace lowp::plan {
#define GEN_PASS_DEF_EINSUMTOMATMULPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

/// Reports a valid einsum that has no GPU kernel.
static LogicalResult refuseEinsum(EinsumOp op, const Twine &cause,
                                  const Twine &remedy) {
  InFlightDiagnostic error = emitError(op.getLoc())
                             << "einsum \"" << op.getEquation()
                             << "\" cannot be compiled for a GPU: " << cause;
  error.attachNote() << remedy << ", or run it with --target ref";
  return error;
}

static std::string printed(Type type) {
  return llvm::formatv("{0}", type).str();
}

static LogicalResult checkEinsumTypes(EinsumOp op) {
  OperandRange inputs = op.getInputs();
  if (inputs.size() != 2)
    return refuseEinsum(op,
                        "it has " + Twine(inputs.size()) +
                            (inputs.size() == 1 ? " operand" : " operands") +
                            ", and a kernel takes 2",
                        "write it with einsums of two operands");
  auto quantized =
      llvm::count_if(inputs.getTypes(), llvm::IsaPred<QTensorType>);
  if (quantized == 2)
    return refuseEinsum(op, "both operands are quantized",
                        "dequantize the activations to f16 or bf16 first");
  Type lhs = getElementTypeOrSelf(inputs[0]);
  Type rhs = getElementTypeOrSelf(inputs[1]);
  if (quantized == 0 && lhs != rhs)
    return refuseEinsum(
        op, "its plain operands are " + printed(lhs) + " and " + printed(rhs),
        "give them one type, or assemble integer weights into a qtensor");
  Type result = getElementTypeOrSelf(op.getType());
  if (!isScaleType(result))
    return refuseEinsum(
        op, "its result is " + printed(result) + ", and a kernel sums in f32",
        "make the result f16, bf16 or f32");
  return success();
}

static LogicalResult checkEinsumLabels(EinsumOp op, const Equation &equation) {
  StringRef summed = equation.getContractedLabels();
  for (unsigned operand : {0, 1}) {
    StringRef labels = equation.getOperandLabels(operand);
    for (auto [axis, label] : llvm::enumerate(labels)) {
      std::string name = Equation::describe(label);
      if (labels.count(label) > 1)
        return refuseEinsum(
            op, name + " takes a diagonal of operand " + Twine(operand),
            "pass the diagonal itself");
      if (summed.contains(label) && equation.isBroadcast(operand, axis))
        return refuseEinsum(
            op,
            name + " is summed but broadcasts from size 1 in operand " +
                Twine(operand),
            "give that axis the other operand's size");
      if (summed.contains(label) &&
          !equation.getOperandLabels(1 - operand).contains(label))
        return refuseEinsum(
            op, name + " is summed but is only in operand " + Twine(operand),
            "keep it in the output");
    }
  }
  if (summed.size() != 1)
    return refuseEinsum(op,
                        "it sums over " + Twine(summed.size()) +
                            " axes, and a kernel over 1",
                        summed.empty() ? "add a summed axis of size 1"
                                       : "merge the summed axes into one");
  return success();
}

/// Of two operands, the one with the higher score becomes `w`.
static int weightScore(Value operand) {
  return isa<QTensorType>(operand.getType()) ? 2 : isWeightArgument(operand);
}

static SmallVector<int64_t> axesOf(StringRef role, StringRef labels) {
  return llvm::map_to_vector(role, [&](char label) {
    return static_cast<int64_t>(labels.find(label));
  });
}

static LogicalResult rewriteAsMatmul(EinsumOp op) {
  Equation equation = op.getParsedEquation();
  if (failed(checkEinsumTypes(op)) || failed(checkEinsumLabels(op, equation)))
    return failure();

  OperandRange inputs = op.getInputs();
  unsigned wIndex = weightScore(inputs[0]) > weightScore(inputs[1]) ? 0 : 1;
  StringRef x = equation.getOperandLabels(1 - wIndex);
  StringRef w = equation.getOperandLabels(wIndex);
  StringRef out = equation.getOutputLabels();
  StringRef k = equation.getContractedLabels();
  // Each role follows the order of the operand that a kernel streams for it.
  // A label that broadcasts is the other operand's alone, and leaves an axis of
  // size 1 in this one.
  auto broadcasts = [&](unsigned operand) {
    std::string found;
    for (auto [axis, label] :
         llvm::enumerate(equation.getOperandLabels(operand)))
      if (equation.isBroadcast(operand, axis))
        found.push_back(label);
    return found;
  };
  std::string xUnits = broadcasts(1 - wIndex), wUnits = broadcasts(wIndex);
  auto inX = [&](char label) {
    return x.contains(label) && !llvm::is_contained(xUnits, label);
  };
  auto inW = [&](char label) {
    return w.contains(label) && !llvm::is_contained(wUnits, label);
  };
  std::string batch, m, n;
  for (char label : x)
    if (inX(label) && out.contains(label))
      (inW(label) ? batch : m).push_back(label);
  for (char label : w)
    if (!inX(label))
      n.push_back(label);

  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto matmul = MatmulOp::create(
      b, op.getType(), inputs[1 - wIndex], inputs[wIndex], ValueRange(),
      axesOf(batch, x), axesOf(xUnits + m, x), axesOf(k, x), axesOf(batch, w),
      axesOf(wUnits + n, w), axesOf(k, w), axesOf(batch, out), axesOf(m, out),
      axesOf(n, out), b.getArrayAttr({}));
  if (Attribute schedule = op->getAttr(kScheduleAttrName))
    matmul->setAttr(kScheduleAttrName, schedule);

  Block *body =
      b.createBlock(&matmul.getEpilogue(), {}, b.getF32Type(), op.getLoc());
  Value sum = body->getArgument(0);
  if (Type element = getElementTypeOrSelf(op.getType()); !element.isF32())
    sum = arith::TruncFOp::create(b, element, sum);
  YieldOp::create(b, sum);
  op.replaceAllUsesWith(matmul.getResult());
  op.erase();
  return success();
}

namespace {
struct EinsumToMatmul : plan::impl::EinsumToMatmulPassBase<EinsumToMatmul> {
  void runOnOperation() override {
    getOperation().walk([&](EinsumOp op) {
      if (failed(rewriteAsMatmul(op)))
        signalPassFailure();
    });
  }
};
} // namespace

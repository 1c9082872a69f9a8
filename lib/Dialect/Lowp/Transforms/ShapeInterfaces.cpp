//===- ShapeInterfaces.cpp - The sizes of results, from the operands' -----===//

#include "lowp/Dialect/Lowp/Transforms/Interfaces.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace lowp;

OpFoldResult lowp::buildSize(OpBuilder &builder, Location loc, Value value,
                             int64_t axis) {
  int64_t size = getTensorShape(value.getType())[axis];
  if (ShapedType::isStatic(size))
    return builder.getIndexAttr(size);
  return isa<QTensorType>(value.getType())
             ? builder.createOrFold<DimOp>(loc, value, axis)
             : builder.createOrFold<tensor::DimOp>(loc, value, axis);
}

/// The size of the first axis with this label. A size of 1 may broadcast, so it
/// counts last.
static OpFoldResult findLabelSize(ImplicitLocOpBuilder &b,
                                  ArrayRef<LabelledValue> operands,
                                  char label) {
  for (const LabelledValue &operand : operands)
    for (auto [axis, size] :
         llvm::enumerate(getTensorShape(operand.value.getType())))
      if (operand.labels[axis] == label && size != 1)
        return buildSize(b, b.getLoc(), operand.value,
                         static_cast<int64_t>(axis));
  return b.getIndexAttr(1);
}

/// Each gives the size of one axis of one result.
static OpFoldResult findSize(ImplicitLocOpBuilder &b, EinsumOp op, unsigned,
                             int64_t axis) {
  Equation equation = op.getParsedEquation();
  SmallVector<LabelledValue> operands;
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    operands.push_back({"", input, equation.getOperandLabels(index).str()});
  return findLabelSize(b, operands, equation.getOutputLabels()[axis]);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, AttentionOp op,
                             unsigned result, int64_t axis) {
  SmallVector<LabelledValue> terms = op.getTerms();
  return findLabelSize(b, ArrayRef(terms).take_front(3),
                       terms[op->getNumOperands() + result].labels[axis]);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, GroupedEinsumOp op,
                             unsigned, int64_t axis) {
  if (axis + 1 == op.getType().getRank())
    return buildSize(b, b.getLoc(), op.getW(), 3 - op.getWKAxis());
  return buildSize(b, b.getLoc(), op.getIds() ? op.getIds() : op.getX(), axis);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, MoeOp op, unsigned,
                             int64_t axis) {
  return buildSize(b, b.getLoc(), axis == 0 ? op.getX() : op.getDown(), axis);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, DequantizeOp op, unsigned,
                             int64_t axis) {
  return buildSize(b, b.getLoc(), op.getInput(), axis);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, UpdateScaleOp op,
                             unsigned result, int64_t axis) {
  return buildSize(b, b.getLoc(), result == 0 ? op.getHistory() : op.getAmax(),
                   axis);
}

static OpFoldResult findSize(ImplicitLocOpBuilder &b, DisassembleOp op,
                             unsigned result, int64_t axis) {
  QTensorType type = op.getInput().getType();
  PartRole role = type.getParts()[result].role;
  if (role == PartRole::Global)
    axis = type.getGlobalAxes()[axis];
  Value size = getValueOrCreateConstantIndexOp(
      b, b.getLoc(), buildSize(b, b.getLoc(), op.getInput(), axis));
  return b.createOrFold<arith::CeilDivUIOp>(
      size, arith::ConstantIndexOp::create(b, getPartBlock(type, role)[axis]));
}

namespace {
template <typename Op>
struct Reifiable
    : ReifyRankedShapedTypeOpInterface::ExternalModel<Reifiable<Op>, Op> {
  LogicalResult reifyResultShapes(Operation *op, OpBuilder &builder,
                                  ReifiedRankedShapedTypeDims &shapes) const {
    ImplicitLocOpBuilder b(op->getLoc(), builder);
    for (auto [result, type] : llvm::enumerate(op->getResultTypes())) {
      SmallVector<OpFoldResult> &shape = shapes.emplace_back();
      // The interface wants a value wherever the type is dynamic.
      for (int64_t size : getTensorShape(type))
        shape.push_back(
            ShapedType::isStatic(size)
                ? OpFoldResult(b.getIndexAttr(size))
                : getValueOrCreateConstantIndexOp(
                      b, b.getLoc(),
                      findSize(b, cast<Op>(op), result, std::ssize(shape))));
    }
    return success();
  }
};
} // namespace

template <typename... Ops>
static void attachReifiable(MLIRContext *context, LowpDialect *) {
  (Ops::template attachInterface<Reifiable<Ops>>(*context), ...);
}

void lowp::registerShapeInterfaces(DialectRegistry &registry) {
  registry.addExtension(
      attachReifiable<AttentionOp, DequantizeOp, DisassembleOp, EinsumOp,
                      GroupedEinsumOp, MoeOp, UpdateScaleOp>);
}

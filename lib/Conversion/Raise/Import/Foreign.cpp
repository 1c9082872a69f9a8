//===- Foreign.cpp - The fused ops that front ends have -------------------===//

#include "../Steps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::raising {

/// A type whose blocks run along the last axis, or null after a diagnostic.
static QTensorType getBlockScaledType(Builder &b, Type codes, Type scales,
                                      int64_t size) {
  auto tensor = dyn_cast<RankedTensorType>(codes);
  if (!tensor || tensor.getRank() == 0 || !isa<RankedTensorType>(scales)) {
    b.emitError("block-scaled codes and their scales must be ranked tensors");
    return {};
  }
  SmallVector<int64_t> block(tensor.getRank() - 1, 1);
  block.push_back(size);
  return QTensorType::getChecked(
      [&] { return b.emitError("these codes and scales are no qtensor: "); },
      b.getContext(), tensor.getShape(), tensor.getElementType(),
      ArrayRef(block), getElementTypeOrSelf(scales), Type(), Type(), Type(),
      ArrayRef<int64_t>());
}

static Value assembleBlockScaled(Builder &b, Value codes, Value scales,
                                 int64_t size) {
  QTensorType type =
      getBlockScaledType(b, codes.getType(), scales.getType(), size);
  if (!type)
    return {};
  Type expected = type.getPartTypes()[1];
  if (tensor::CastOp::areCastCompatible(scales.getType(), expected))
    return buildAssemble(b, type, {codes, scales});
  b.emitError("the scales of ") << codes.getType() << " in blocks of " << size
                                << " must be a " << expected;
  return {};
}

/// `parts` are the codes and the scales of x, and then those of w.
static LogicalResult importScaledDot(Builder &b, Operation *op,
                                     std::array<Value, 4> parts, int64_t size) {
  Value x = assembleBlockScaled(b, parts[0], parts[1], size);
  Value w = x ? assembleBlockScaled(b, parts[2], parts[3], size) : Value();
  if (!w)
    return failure();
  StringRef equation =
      getTensorShape(x.getType()).size() == 2 ? "mk,nk->mn" : "bmk,bnk->bmn";
  Value product = EinsumOp::create(b, op->getResult(0).getType(), equation,
                                   ValueRange({x, w}));
  op->getResult(0).replaceAllUsesWith(product);
  return success(succeeded(verify(product.getDefiningOp())));
}

static LogicalResult importJaxDot(Builder &b, Operation *op) {
  auto innermost = [&](unsigned index) {
    auto type = dyn_cast<RankedTensorType>(op->getOperand(index).getType());
    return type && type.getRank() > 0 ? type.getShape().back() : 0;
  };
  if (op->getNumOperands() != 4 || op->getNumResults() != 1 ||
      innermost(0) < 1 || innermost(2) < 1 || innermost(0) % innermost(2) != 0)
    return b.emitError("block_scaled_dot needs two tensors of codes and then "
                       "their two of scales, with static sizes along the sum");
  return importScaledDot(b, op,
                         {op->getOperand(0), op->getOperand(2),
                          op->getOperand(1), op->getOperand(3)},
                         innermost(0) / innermost(2));
}

static LogicalResult importCastTo(Builder &b, tosa::CastToBlockScaledOp op) {
  QTensorType type = getBlockScaledType(
      b, op.getOutputData().getType(), op.getOutputScale().getType(),
      tosa::BlockSizeAttr::getBlockSizeValue(op.getBlockSize()));
  if (!type || !isa<RankedTensorType>(op.getInputData().getType()))
    return type ? b.emitError("the input must be a ranked tensor") : failure();
  Value qtensor = QuantizeOp::create(
      b, type.withShape(getTensorShape(op.getInputData().getType())),
      op.getInputData(), Value(), Value(), Value(),
      b.getAttr<RuleAttr>(Rule::Floor));
  for (auto [old, part] : llvm::zip_equal(
           op->getResults(), DisassembleOp::create(b, qtensor).getParts()))
    replaceValue(b, old, part);
  return success();
}

static LogicalResult importCastFrom(Builder &b,
                                    tosa::CastFromBlockScaledOp op) {
  Value qtensor = assembleBlockScaled(
      b, op.getInputData(), op.getInputScale(),
      tosa::BlockSizeAttr::getBlockSizeValue(op.getBlockSize()));
  if (!qtensor)
    return failure();
  auto type = RankedTensorType::get(getTensorShape(qtensor.getType()),
                                    getElementTypeOrSelf(op.getType()));
  replaceValue(b, op, DequantizeOp::create(b, type, qtensor));
  return success();
}

/// PyTorch's softmax along the last axis, in which a row of hidden keys is 0.
static Value buildSafeSoftmax(Builder &b, Value logits) {
  Type f32 = b.getF32Type();
  auto spread = [&](Value all, Value rows, Combine body) {
    AffineMap map = b.getMultiDimIdentityMap(3);
    Value empty = buildEmptyLike(b, all, f32);
    return tabulate(b, empty, {all, rows}, {map, map.dropResult(2)}, body);
  };
  Value peak = buildRowMaxima(b, logits);
  Value powers = spread(logits, peak, [](Builder &inner, ValueRange x) {
    return math::ExpOp::create(inner, arith::SubFOp::create(inner, x[0], x[1]));
  });
  Value total = reduceRows(b, powers, b.getF32FloatAttr(0),
                           [](Builder &inner, ValueRange x) {
                             return arith::AddFOp::create(inner, x[0], x[1]);
                           });
  Value weights = spread(powers, total, [](Builder &inner, ValueRange x) {
    return arith::DivFOp::create(inner, x[0], x[1]);
  });
  Value isEmpty = reduceRows(
      b, logits, b.getBoolAttr(true), [&](Builder &inner, ValueRange x) {
        return arith::MinUIOp::create(
            inner,
            arith::CmpFOp::create(inner, arith::CmpFPredicate::OEQ, x[0],
                                  buildNumber(inner, f32, kMinusInfinity)),
            x[1]);
      });
  return spread(weights, isEmpty, [&](Builder &inner, ValueRange x) {
    return arith::SelectOp::create(inner, x[1], buildNumber(inner, f32, 0),
                                   x[0]);
  });
}

/// It is spelled out, so that one matcher finds its heads, masks and codes.
static LogicalResult importAttention(Builder &b, Operation *op) {
  auto isBatch = [](Type type) {
    return isa<RankedTensorType>(type) && cast<ShapedType>(type).getRank() == 3;
  };
  ValueRange inputs = op->getOperands();
  if (inputs.size() < 4 || inputs.size() > 5 || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), isBatch) ||
      !isBatch(op->getResult(0).getType()) ||
      !llvm::all_of(
          ValueRange({inputs[0], inputs[1], inputs[2], op->getResult(0)}),
          [](Value value) {
            return isScaleType(getElementTypeOrSelf(value));
          }) ||
      getTensorShape(inputs[0].getType())[2] < 1)
    return b.emitError("'tm_tensor.attention' needs Q, K, V and any mask of "
                       "rank 3, in f16, bf16 or f32, with a static head size");
  Type f32 = b.getF32Type();
  ArrayRef<int64_t> q = getTensorShape(inputs[0].getType()),
                    k = getTensorShape(inputs[1].getType());
  auto type = RankedTensorType::get({q[0], q[1], k[1]}, f32);
  Value logits =
      EinsumOp::create(b, type, "bsd,bnd->bsn", inputs.take_front(2));
  SmallVector<Value> terms = {logits};
  if (inputs.size() == 5)
    terms.push_back(inputs[3]);
  if (failed(verify(logits.getDefiningOp())))
    return failure();
  if (failed(verifyCompatibleShape(terms.back().getType(), type)) ||
      !(isa<FloatType>(getElementTypeOrSelf(terms.back())) ||
        getElementTypeOrSelf(terms.back()).isInteger(1)))
    return b.emitError("the mask of 'tm_tensor.attention' needs a boolean or a "
                       "float for each logit");
  logits =
      mapElements(b, terms, f32, [&](Builder &inner, ValueRange x) -> Value {
        Value logit = arith::MulFOp::create(
            inner, x[0],
            buildNumber(inner, f32, 1 / std::sqrt(static_cast<double>(q[2]))));
        if (x.size() == 1)
          return logit;
        if (x[1].getType().isInteger())
          return arith::SelectOp::create(
              inner, x[1], logit, buildNumber(inner, f32, kMinusInfinity));
        return arith::AddFOp::create(inner, logit,
                                     convertFloat(inner, x[1], f32));
      });
  Value output =
      EinsumOp::create(b, op->getResult(0).getType(), "bsn,bne->bse",
                       ValueRange({buildSafeSoftmax(b, logits), inputs[2]}));
  op->getResult(0).replaceAllUsesWith(output);
  return verify(output.getDefiningOp());
}

/// Nothing for an op that is none of these.
static std::optional<LogicalResult> importOp(Operation *op) {
  constexpr StringLiteral kJaxDot = "__op$block_scaled_dot";
  Builder b(op->getLoc(), op);
  StringRef name = op->getName().getStringRef();
  if (name == "tm_tensor.attention")
    return importAttention(b, op);
  if (auto target = op->getAttrOfType<StringAttr>("call_target_name");
      name == "stablehlo.custom_call" && target && target == kJaxDot)
    return importJaxDot(b, op);
  return TypeSwitch<Operation *, std::optional<LogicalResult>>(op)
      .Case([&](func::CallOp call) {
        return call.getCallee().starts_with(kJaxDot)
                   ? std::optional(importJaxDot(b, op))
                   : std::nullopt;
      })
      .Case([&](tosa::MatmulTBlockScaledOp dot) {
        return importScaledDot(
            b, op,
            {dot.getAData(), dot.getAScale(), dot.getBData(), dot.getBScale()},
            tosa::BlockSizeAttr::getBlockSizeValue(dot.getBlockSize()));
      })
      .Case(
          [&](tosa::CastToBlockScaledOp cast) { return importCastTo(b, cast); })
      .Case([&](tosa::CastFromBlockScaledOp cast) {
        return importCastFrom(b, cast);
      })
      .Default(std::nullopt);
}

LogicalResult importForeignOps(ModuleOp module) {
  for (Operation *op : collect<Operation *>(module))
    if (std::optional<LogicalResult> imported = importOp(op)) {
      if (failed(*imported))
        return failure();
      op->erase();
    }
  return success();
}

} // namespace lowp::raising

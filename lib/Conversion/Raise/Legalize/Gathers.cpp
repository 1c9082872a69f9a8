//===- Gathers.cpp - Ops that place elements, as gathers ------------------===//

#include "../Steps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::raising {

/// A kernel picks each element of a `tensor.from_elements` with one select.
static constexpr size_t kMaxListedElements = 256;

using ElementAt = function_ref<Value(Builder &, ArrayRef<Value>)>;

static void replaceByGather(Builder &b, Operation *op, ElementAt elementAt) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  FailureOr<Value> like =
      tensor::getOrCreateDestination(b, b.getLoc(), op->getResult(0));
  if (failed(like))
    return;
  Value empty = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), *like), type.getElementType());
  replaceValue(b, op->getResult(0),
               tabulate(b, empty, {}, {}, [&](Builder &inner, ValueRange) {
                 return elementAt(inner, loopIndices(inner, type.getRank()));
               }));
}

static Value compareIndices(Builder &b, arith::CmpIPredicate predicate,
                            Value lhs, Value rhs) {
  return arith::CmpIOp::create(b, predicate, lhs, rhs);
}

namespace {
/// Where the elements of `source` lie in a larger tensor.
struct Window {
  Value source;
  SmallVector<OpFoldResult> offsets, sizes, steps;
  llvm::SmallBitVector dropped;

  /// The element at `indices` of the larger tensor, which is `outside` around
  /// it.
  Value read(Builder &b, ArrayRef<Value> indices, Value outside) const {
    using enum arith::CmpIPredicate;
    if (llvm::is_contained(getTensorShape(source.getType()), 0))
      return outside;
    auto valueOf = [&](OpFoldResult number) {
      return getValueOrCreateConstantIndexOp(b, b.getLoc(), number);
    };
    Value zero = valueOf(b.getIndexAttr(0));
    Value inside = arith::ConstantOp::create(b, b.getBoolAttr(true));
    SmallVector<Value> at;
    for (auto [axis, index] : llvm::enumerate(indices)) {
      Value step = valueOf(steps[axis]);
      Value distance =
          b.createOrFold<arith::SubIOp>(index, valueOf(offsets[axis]));
      Value own = b.createOrFold<arith::DivSIOp>(distance, step);
      Value fits = compareIndices(b, ult, own, valueOf(sizes[axis]));
      if (!isOneInteger(steps[axis]))
        fits = arith::AndIOp::create(
            b, fits,
            compareIndices(b, eq, arith::MulIOp::create(b, own, step),
                           distance));
      inside = b.createOrFold<arith::AndIOp>(fits, inside);
      if (!dropped[axis])
        at.push_back(arith::SelectOp::create(b, fits, own, zero));
    }
    return arith::SelectOp::create(
        b, inside, tensor::ExtractOp::create(b, source, at), outside);
  }
};
} // namespace

static Value isBelow(Builder &b, Value lhs, Value rhs) {
  return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, lhs, rhs);
}

static void buildAssertion(Builder &b, Value condition, StringRef message) {
  if (!matchPattern(condition, m_One()))
    cf::AssertOp::create(b, condition, message);
}

/// The window of an insertion lies in its destination, and is its source's
/// size.
static Value isValidInsertion(Builder &b, tensor::InsertSliceOp op) {
  auto valueOf = [&](OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), number);
  };
  auto equals = [&](Value lhs, Value rhs) {
    return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, rhs);
  };
  Value zero = valueOf(b.getIndexAttr(0)), one = valueOf(b.getIndexAttr(1));
  Value isValid = buildNumber(b, b.getI1Type(), 1);
  auto add = [&](Value condition) {
    isValid = b.createOrFold<arith::AndIOp>(condition, isValid);
  };
  int64_t sourceAxis = 0;
  for (auto [axis, offset, size, step] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
    Value room = b.createOrFold<tensor::DimOp>(op.getDest(), axis),
          count = valueOf(size);
    Value last = b.createOrFold<arith::AddIOp>(
        valueOf(offset),
        b.createOrFold<arith::MulIOp>(b.createOrFold<arith::SubIOp>(count, one),
                                      valueOf(step)));
    add(b.createOrFold<arith::OrIOp>(
        equals(count, zero),
        b.createOrFold<arith::AndIOp>(isBelow(b, valueOf(offset), room),
                                      isBelow(b, last, room))));
    add(isBelow(b, zero, valueOf(step)));
    if (!op.getDroppedDims()[axis])
      add(equals(count,
                 b.createOrFold<tensor::DimOp>(op.getSource(), sourceAxis++)));
  }
  return isValid;
}

/// Whether a scalar is computed from a tensor's element.
static bool readsElement(Value scalar) {
  SetVector<Value> values;
  values.insert(scalar);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (isa_and_present<tensor::ExtractOp>(op))
      return true;
    if (op && op->hasTrait<OpTrait::Elementwise>())
      values.insert_range(op->getOperands());
  }
  return false;
}

static bool hasOnlyPureOps(Region &region) {
  return llvm::all_of(region.getOps(),
                      [](Operation &op) { return isMemoryEffectFree(&op); });
}

/// What the region of a `tensor.pad` or a `tensor.generate` yields.
static Value evaluateRegion(Builder &b, Region &region,
                            ArrayRef<Value> indices) {
  IRMapping copies;
  copies.map(region.getArguments(), indices);
  return copySlice(
      b, region.front().back().getOperand(0), copies,
      [&](Operation *op) { return op->getParentRegion() == &region; });
}

static Value gatherElement(Builder &b, tensor::GatherOp op,
                           ArrayRef<Value> indices) {
  ArrayRef<int64_t> picked = op.getGatherDims();
  int64_t rank = op.getSourceType().getRank();
  SmallVector<Value> entry(
      indices.take_front(op.getIndicesType().getRank() - 1)),
      at;
  indices = indices.drop_front(entry.size());
  bool keepsAxes = std::ssize(indices) == rank;
  entry.emplace_back();
  for (int64_t axis : llvm::seq(rank)) {
    const int64_t *found = llvm::find(picked, axis);
    at.push_back(found == picked.end() || keepsAxes ? indices.consume_front()
                                                    : Value());
    if (found == picked.end())
      continue;
    entry.back() = arith::ConstantIndexOp::create(b, found - picked.begin());
    at.back() = getValueOrCreateCastToIndexLike(
        b, b.getLoc(), b.getIndexType(),
        tensor::ExtractOp::create(b, op.getIndices(), entry));
  }
  return tensor::ExtractOp::create(b, op.getSource(), at);
}

static Value pickListed(Builder &b, tensor::FromElementsOp op,
                        ArrayRef<Value> indices) {
  Value position = arith::ConstantIndexOp::create(b, 0), element;
  for (auto [index, size] : llvm::zip_equal(indices, op.getType().getShape()))
    position = b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::MulIOp>(position,
                                      arith::ConstantIndexOp::create(b, size)),
        index);
  for (auto [number, listed] : llvm::enumerate(op.getElements())) {
    Value isHere = compareIndices(
        b, arith::CmpIPredicate::eq, position,
        arith::ConstantIndexOp::create(b, static_cast<int64_t>(number)));
    element =
        element ? arith::SelectOp::create(b, isHere, listed, element) : listed;
  }
  return element;
}

static void expandInsertion(Builder &b, tensor::InsertSliceOp op) {
  constexpr StringLiteral kMessage =
      "a tensor.insert_slice reaches outside its destination, has a stride "
      "of 0, or differs in size from its source";
  Value isValid = isValidInsertion(b, op);
  bool checksOnDevice = readsElement(isValid);
  if (!checksOnDevice)
    buildAssertion(b, isValid, kMessage);
  Window window{op.getSource(), op.getMixedOffsets(), op.getMixedSizes(),
                op.getMixedStrides(), op.getDroppedDims()};
  Type element = op.getType().getElementType();
  // What is undefined may as well be 0, and must not be read.
  bool isUndefined = op.getDest().getDefiningOp<tensor::EmptyOp>() &&
                     element.isIntOrIndexOrFloat();
  replaceByGather(b, op, [&](Builder &inner, ArrayRef<Value> at) {
    if (checksOnDevice)
      buildAssertion(inner, isValid, kMessage);
    return window.read(
        inner, at,
        isUndefined ? buildNumber(inner, element, 0)
                    : tensor::ExtractOp::create(inner, op.getDest(), at));
  });
}

void expandPlacement(Operation *op) {
  if (isa<tensor::PadOp, tensor::GenerateOp>(op) &&
      !hasOnlyPureOps(op->getRegion(0)))
    return;
  Builder b(op->getLoc(), op);
  auto replace = [&](ElementAt elementAt) {
    replaceByGather(b, op, elementAt);
  };
  auto ones = [&](size_t rank) {
    return SmallVector<OpFoldResult>(rank, b.getIndexAttr(1));
  };
  TypeSwitch<Operation *>(op)
      .Case([&](tensor::InsertSliceOp insert) { expandInsertion(b, insert); })
      .Case([&](tensor::PadOp pad) {
        size_t rank = pad.getType().getRank();
        Window window{pad.getSource(), pad.getMixedLowPad(),
                      tensor::getMixedSizes(b, b.getLoc(), pad.getSource()),
                      ones(rank), llvm::SmallBitVector(rank)};
        replace([&](Builder &inner, ArrayRef<Value> at) {
          return window.read(inner, at,
                             evaluateRegion(inner, pad.getRegion(), at));
        });
      })
      .Case([&](tensor::GenerateOp generate) {
        replace([&](Builder &inner, ArrayRef<Value> at) {
          return evaluateRegion(inner, generate.getBody(), at);
        });
      })
      .Case([&](tensor::GatherOp gather) {
        if (gather.getType().hasStaticShape())
          replace([&](Builder &inner, ArrayRef<Value> at) {
            return gatherElement(inner, gather, at);
          });
      })
      .Case([&](tensor::FromElementsOp list) {
        if (!list.getElements().empty() &&
            list.getElements().size() <= kMaxListedElements)
          replace([&](Builder &inner, ArrayRef<Value> at) {
            return pickListed(inner, list, at);
          });
      });
}

//===----------------------------------------------------------------------===//
// Scalars that only the device has
//===----------------------------------------------------------------------===//

static void gatherSlice(tensor::ExtractSliceOp op) {
  Builder b(op.getLoc(), op);
  replaceByGather(b, op, [&](Builder &inner, ArrayRef<Value> indices) -> Value {
    auto valueOf = [&](OpFoldResult number) {
      return getValueOrCreateConstantIndexOp(inner, inner.getLoc(), number);
    };
    SmallVector<Value> at;
    for (auto [axis, offset, step] :
         llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
      at.push_back(valueOf(offset));
      if (!op.getDroppedDims()[axis])
        at.back() = inner.createOrFold<arith::AddIOp>(
            inner.createOrFold<arith::MulIOp>(indices.consume_front(),
                                              valueOf(step)),
            at.back());
    }
    return tensor::ExtractOp::create(inner, op.getSource(), at);
  });
}

void sinkDeviceScalars(func::FuncOp function) {
  DenseSet<Operation *> onDevice;
  auto isOnDevice = [&](Value value) {
    return onDevice.contains(value.getDefiningOp());
  };
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    bool readsOne = llvm::any_of(op.getOperands(), isOnDevice);
    if (isa<tensor::ExtractOp>(op) ||
        (readsOne && op.hasTrait<OpTrait::Elementwise>() &&
         llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>)))
      onDevice.insert(&op);
    Builder b(op.getLoc(), &op);
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
        slice && readsOne && llvm::none_of(slice.getSizes(), isOnDevice))
      gatherSlice(slice);
    if (auto splat = dyn_cast<tensor::SplatOp>(op);
        splat && isOnDevice(splat.getInput()))
      replaceByGather(b, splat, [&](Builder &, ArrayRef<Value>) {
        return splat.getInput();
      });
  }
  if (onDevice.empty())
    return;
  for (linalg::LinalgOp op :
       llvm::to_vector(function.getOps<linalg::LinalgOp>())) {
    if (llvm::any_of(op->getOperands(), isOnDevice)) {
      IRRewriter rewriter(op);
      if (auto generic = linalg::generalizeNamedOp(rewriter, op);
          succeeded(generic))
        op = *generic;
    }
    auto b = Builder::atBlockBegin(op.getLoc(), op.getBlock());
    IRMapping copies;
    auto sink = [&](Value value) {
      return copySlice(b, value, copies, [&](Operation *from) {
        return onDevice.contains(from);
      });
    };
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    for (Value value : llvm::make_filter_range(captured, isOnDevice))
      replaceAllUsesInRegionWith(value, sink(value), op->getRegion(0));
    for (OpOperand *input : op.getDpsInputOperands())
      if (isOnDevice(input->get())) {
        op.getMatchingBlockArgument(input).replaceAllUsesWith(
            sink(input->get()));
        Builder outside(op.getLoc(), op);
        input->set(buildNumber(outside, input->get().getType(), 0));
      }
  }
}

//===----------------------------------------------------------------------===//
// Inputs under other maps
//===----------------------------------------------------------------------===//

static bool dividesByPositives(AffineMap map) {
  bool isValid = true;
  for (AffineExpr result : map.getResults())
    result.walk([&](AffineExpr expr) {
      auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
      if (!binary || expr.getKind() == AffineExprKind::Add ||
          expr.getKind() == AffineExprKind::Mul)
        return;
      auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
      isValid &= divisor && divisor.getValue() > 0;
    });
  return isValid;
}

/// Checks the first and the last element that `op` reads of `input`, as
/// linalg's verifier does for static sizes.
static void requireEndsInside(Builder &b, linalg::LinalgOp op,
                              OpOperand &input) {
  Value zero = arith::ConstantIndexOp::create(b, 0),
        one = arith::ConstantIndexOp::create(b, 1);
  Value isEmpty = buildNumber(b, b.getI1Type(), 0),
        isInside = buildNumber(b, b.getI1Type(), 1);
  SmallVector<Value> firsts(op.getNumLoops(), zero), lasts;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value operand;
    unsigned axis = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, operand, axis)))
      return;
    Value size = b.createOrFold<tensor::DimOp>(operand, axis);
    isEmpty = b.createOrFold<arith::OrIOp>(isBelow(b, size, one), isEmpty);
    lasts.push_back(b.createOrFold<arith::SubIOp>(size, one));
  }
  for (auto [axis, expr] :
       llvm::enumerate(op.getMatchingIndexingMap(&input).getResults()))
    for (ArrayRef<Value> corner :
         {ArrayRef<Value>(firsts), ArrayRef<Value>(lasts)})
      isInside = b.createOrFold<arith::AndIOp>(
          isBelow(b, expandAffine(b, expr, corner, {}),
                  b.createOrFold<tensor::DimOp>(input.get(), axis)),
          isInside);
  buildAssertion(b, b.createOrFold<arith::OrIOp>(isInside, isEmpty),
                 "an input of a linalg op is too small for its indexing map");
}

void gatherOddlyMappedInputs(linalg::LinalgOp op) {
  auto isPlain = [](AffineMap map) {
    return llvm::all_of(map.getResults(), [](AffineExpr expr) {
      return isa<AffineDimExpr>(expr) || expr == 0;
    });
  };
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  SmallVector<AffineMap> plain = llvm::filter_to_vector(maps, isPlain);
  if (plain.size() == maps.size() || !op.hasPureTensorSemantics() ||
      !llvm::all_of(maps, dividesByPositives) ||
      !llvm::all_of(ArrayRef(maps).take_back(op.getNumDpsInits()), isPlain) ||
      !inversePermutation(concatAffineMaps(plain, op.getContext())))
    return;
  Builder b(op.getLoc(), op);
  SmallVector<Value> inputs;
  for (OpOperand *input : op.getDpsInputOperands())
    if (isPlain(op.getMatchingIndexingMap(input)))
      inputs.push_back(input->get());
    else if (op.hasDynamicShape())
      requireEndsInside(b, op, *input);
  auto body = [&](OpBuilder &builder, Location loc, ValueRange elements) {
    Builder inner(loc, builder);
    SmallVector<Value> loops = loopIndices(inner, op.getNumLoops());
    IRMapping copies;
    size_t next = 0;
    for (OpOperand &operand : op->getOpOperands()) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      Value element =
          isPlain(map)
              ? elements[next++]
              : tensor::ExtractOp::create(
                    inner, operand.get(),
                    llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
                      return expandAffine(inner, expr, loops, {});
                    }));
      copies.map(op.getMatchingBlockArgument(&operand), element);
    }
    for (Operation &old : *op.getBlock())
      inner.clone(old, copies);
  };
  op->replaceAllUsesWith(linalg::GenericOp::create(
      b, op->getResultTypes(), inputs, ValueRange(op.getDpsInits()), plain,
      op.getIteratorTypesArray(), body));
  // An assertion in it would keep it alive.
  if (!isMemoryEffectFree(op))
    op->erase();
}

} // namespace lowp::raising

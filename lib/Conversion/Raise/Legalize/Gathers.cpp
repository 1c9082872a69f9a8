//===- Gathers.cpp - Ops that place elements, as gathers ------------------===//

#include "Legalize.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::raising {

/// A kernel picks each element of a `tensor.from_elements` with one select.
static constexpr size_t kMaxListedElements = 256;

void replaceByGather(Builder &b, Operation *op, ElementAt elementAt) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  FailureOr<Value> like =
      tensor::getOrCreateDestination(b, b.getLoc(), op->getResult(0));
  if (failed(like))
    return;
  Value empty = buildEmptyLike(b, *like, type.getElementType());
  replaceValue(b, op->getResult(0),
               tabulate(b, empty, {}, {}, [&](Builder &inner, ValueRange) {
                 return elementAt(inner, loopIndices(inner, type.getRank()));
               }));
}

Value asIndex(Builder &b, OpFoldResult number) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), number);
}

Value isBelow(Builder &b, Value lhs, Value rhs) {
  return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, lhs, rhs);
}

void buildAssertion(Builder &b, Value condition, StringRef message) {
  if (!matchPattern(condition, m_One()))
    cf::AssertOp::create(b, condition, message);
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
    Value zero = asIndex(b, b.getIndexAttr(0));
    Value inside = arith::ConstantOp::create(b, b.getBoolAttr(true));
    SmallVector<Value> at;
    for (auto [axis, index] : llvm::enumerate(indices)) {
      Value step = asIndex(b, steps[axis]);
      Value distance =
          b.createOrFold<arith::SubIOp>(index, asIndex(b, offsets[axis]));
      Value own = b.createOrFold<arith::DivSIOp>(distance, step);
      Value fits = compareIndices(b, ult, own, asIndex(b, sizes[axis]));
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

/// The window of an insertion lies in its destination, and is its source's
/// size.
static Value isValidInsertion(Builder &b, tensor::InsertSliceOp op) {
  auto equals = [&](Value lhs, Value rhs) {
    return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, rhs);
  };
  Value zero = asIndex(b, b.getIndexAttr(0)),
        one = asIndex(b, b.getIndexAttr(1));
  Value isValid = buildNumber(b, b.getI1Type(), 1);
  auto add = [&](Value condition) {
    isValid = b.createOrFold<arith::AndIOp>(condition, isValid);
  };
  int64_t sourceAxis = 0;
  for (auto [axis, offset, size, step] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
    Value room = b.createOrFold<tensor::DimOp>(op.getDest(), axis),
          count = asIndex(b, size);
    Value last = b.createOrFold<arith::AddIOp>(
        asIndex(b, offset),
        b.createOrFold<arith::MulIOp>(b.createOrFold<arith::SubIOp>(count, one),
                                      asIndex(b, step)));
    add(b.createOrFold<arith::OrIOp>(
        equals(count, zero),
        b.createOrFold<arith::AndIOp>(isBelow(b, asIndex(b, offset), room),
                                      isBelow(b, last, room))));
    add(isBelow(b, zero, asIndex(b, step)));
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

} // namespace lowp::raising

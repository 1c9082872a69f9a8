//===- Sizes.cpp - What is known of a function's dynamic sizes ------------===//

#include "Sizes.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace lowp::raising {

SmallVector<int64_t> staticSizes(ArrayRef<Polynomial> shape) {
  return llvm::map_to_vector(shape, std::mem_fn(&Polynomial::staticSize));
}

bool isSizeType(Type type) { return type.isIndex() || type.isInteger(64); }

Sizes::Sizes(func::FuncOp function) {
  for (Operation &op : function.getOps())
    learn(&op);
}

void Sizes::learn(Operation *op) {
  for (Value result : op->getResults())
    if (isa<RankedTensorType, QTensorType>(result.getType()))
      shapeOf(result);
    else if (isSizeType(result.getType()))
      of(result);
  auto assertion = dyn_cast<cf::AssertOp>(op);
  if (!assertion || !op->getParentRegion()->hasOneBlock())
    return;
  if (auto test = assertion.getArg().getDefiningOp<arith::CmpIOp>();
      test && test.getPredicate() == arith::CmpIPredicate::eq &&
      isSizeType(test.getLhs().getType()))
    assumeZero(of(test.getLhs()) - of(test.getRhs()));
}

/// Only the sizes of arguments can be read wherever another one is.
void Sizes::assumeZero(const Polynomial &difference) {
  for (const auto &[product, coefficient] : difference.terms())
    for (unsigned symbol : product)
      if (auto [value, axis] = symbols[symbol];
          axis == kScalar || !isa<BlockArgument>(value))
        return;
  for (const auto &[product, coefficient] : llvm::reverse(difference.terms())) {
    if (product.size() != 1 || (coefficient != 1 && coefficient != -1))
      continue;
    unsigned symbol = product.front();
    Polynomial other = Polynomial::ofSymbol(symbol) - difference * coefficient;
    if (isNonNegative(other) && llvm::none_of(other.terms(), [&](auto &term) {
          return llvm::is_contained(term.first, symbol);
        })) {
      equals[symbol] = other;
      return;
    }
  }
}

Polynomial Sizes::substitute(const Polynomial &number) const {
  if (equals.empty())
    return number;
  Polynomial sum;
  for (const auto &[product, coefficient] : number.terms()) {
    Polynomial term = coefficient;
    for (unsigned symbol : product)
      term = term * (equals.contains(symbol) ? substitute(equals.at(symbol))
                                             : Polynomial::ofSymbol(symbol));
    sum = sum + term;
  }
  return sum;
}

Polynomial Sizes::lookUp(Source source) {
  if (auto found = known.find(source); found != known.end())
    return substitute(found->second);
  std::optional<Polynomial> derived;
  if (auto result = dyn_cast<OpResult>(source.first))
    derived = source.second == kScalar ? deriveNumber(result.getOwner())
                                       : deriveSize(result, source.second);
  if (!derived || !(derived->isSmall() || derived->constant())) {
    derived = Polynomial::ofSymbol(symbols.size());
    symbols.push_back(source);
  }
  return known[source] = *derived;
}

Polynomial Sizes::of(OpFoldResult number) {
  if (std::optional<int64_t> constant = getConstantIntValue(number))
    return *constant;
  return lookUp({cast<Value>(number), kScalar});
}

Polynomial Sizes::of(Value tensor, int64_t axis) {
  int64_t size = getTensorShape(tensor.getType())[axis];
  return ShapedType::isStatic(size) ? size : lookUp({tensor, axis});
}

Shape Sizes::shapeOf(Value tensor) {
  Shape shape;
  for (int64_t axis : llvm::seq(std::ssize(getTensorShape(tensor.getType()))))
    shape.push_back(of(tensor, axis));
  return shape;
}

bool Sizes::isOpaque(Value number) {
  Polynomial own = of(number);
  return llvm::any_of(own.terms(), [&](auto &term) {
    return term.first.size() == 1 &&
           symbols[term.first.front()] == Source(number, kScalar);
  });
}

bool Sizes::isOfSizes(const Polynomial &number) const {
  return number.isSmall() && llvm::all_of(number.terms(), [&](auto &term) {
           return llvm::none_of(term.first, [&](unsigned symbol) {
             return symbols[symbol].second == kScalar;
           });
         });
}

bool Sizes::isNonNegative(const Polynomial &number) const {
  return llvm::all_of(number.terms(), [&](auto &term) {
    return term.second > 0 && llvm::none_of(term.first, [&](unsigned symbol) {
             return symbols[symbol].second == kScalar;
           });
  });
}

std::optional<bool> Sizes::decide(Value condition) {
  if (std::optional<int64_t> constant = getConstantIntValue(condition))
    return *constant != 0;
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || !isSizeType(test.getLhs().getType()))
    return std::nullopt;
  Polynomial lhs = of(test.getLhs()), rhs = of(test.getRhs());
  if (lhs != rhs && !(isOfSizes(lhs) && isOfSizes(rhs)))
    return std::nullopt;
  auto isLess = [&](const Polynomial &a, const Polynomial &b) {
    return isNonNegative(b - a - 1) ? std::optional(true)
           : isNonNegative(a - b)   ? std::optional(false)
                                    : std::nullopt;
  };
  using enum arith::CmpIPredicate;
  switch (arith::CmpIPredicate predicate = test.getPredicate()) {
  case slt:
    return isLess(lhs, rhs);
  case sle:
    return isLess(lhs, rhs + 1);
  case sgt:
    return isLess(rhs, lhs);
  case sge:
    return isLess(rhs, lhs + 1);
  case eq:
  case ne:
    if (lhs == rhs || isLess(lhs, rhs) == true || isLess(rhs, lhs) == true)
      return (lhs == rhs) == (predicate == eq);
    return std::nullopt;
  default:
    return std::nullopt;
  }
}

std::optional<Polynomial> Sizes::deriveNumber(Operation *op) {
  using Result = std::optional<Polynomial>;
  if (op->getNumResults() != 1 || !isSizeType(op->getResult(0).getType()))
    return std::nullopt;
  auto operand = [&](unsigned index) { return of(op->getOperand(index)); };
  auto areSizes = [&] {
    return isOfSizes(operand(0)) && isOfSizes(operand(1));
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](tensor::DimOp dim) -> Result {
        auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
        int64_t axis = dim.getConstantIndex().value_or(-1);
        if (!type || axis < 0 || axis >= type.getRank())
          return std::nullopt;
        return of(dim.getSource(), axis);
      })
      .Case([&](DimOp dim) {
        return of(dim.getInput(), static_cast<int64_t>(dim.getAxis()));
      })
      .Case([&](arith::IndexCastOp cast) {
        return isSizeType(cast.getIn().getType()) ? operand(0) : Result();
      })
      .Case([&](arith::ExtUIOp cast) -> Result {
        if (cast.getIn().getType().isInteger(1))
          if (std::optional<bool> bit = decide(cast.getIn()))
            return Polynomial(*bit ? 1 : 0);
        return std::nullopt;
      })
      .Case([&](arith::AddIOp) { return operand(0) + operand(1); })
      .Case([&](arith::SubIOp) { return operand(0) - operand(1); })
      .Case([&](arith::MulIOp) { return operand(0) * operand(1); })
      .Case<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>([&](auto) {
        return areSizes() ? operand(0).divide(operand(1)) : Result();
      })
      .Case([&](arith::DivUIOp) {
        return areSizes() && isNonNegative(operand(0)) &&
                       isNonNegative(operand(1))
                   ? operand(0).divide(operand(1))
                   : Result();
      })
      .Case<arith::MinSIOp, arith::MaxSIOp>([&](auto) -> Result {
        for (unsigned larger : {0, 1})
          if (areSizes() &&
              isNonNegative(operand(larger) - operand(1 - larger)))
            return operand(isa<arith::MaxSIOp>(op) ? larger : 1 - larger);
        return std::nullopt;
      })
      .Case([&](arith::SelectOp select) -> Result {
        if (std::optional<bool> holds = decide(select.getCondition()))
          return operand(*holds ? 1 : 2);
        return operand(1) == operand(2) ? operand(1) : Result();
      })
      .Default(std::nullopt);
}

std::optional<Polynomial> Sizes::deriveSize(OpResult tensor, int64_t axis) {
  using Result = std::optional<Polynomial>;
  Operation *op = tensor.getOwner();
  auto sameAs = [&](Value other) {
    return isa<RankedTensorType, QTensorType>(other.getType()) ? of(other, axis)
                                                               : Result();
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](tensor::EmptyOp empty) {
        return of(empty.getMixedSizes()[axis]);
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        return of(expand.getMixedOutputShape()[axis]);
      })
      .Case([&](tensor::CollapseShapeOp collapse) {
        Polynomial product = 1;
        SmallVector<ReassociationIndices, 4> groups =
            collapse.getReassociationIndices();
        for (int64_t from : groups[axis])
          product = product * of(collapse.getSrc(), from);
        return product;
      })
      .Case([&](tensor::ReshapeOp reshape) -> Result {
        auto list = reshape.getShape().getDefiningOp<tensor::FromElementsOp>();
        return list ? of(list.getElements()[axis]) : Result();
      })
      .Case([&](tensor::ConcatOp concat) {
        if (!std::cmp_equal(axis, concat.getDim()))
          return of(concat.getInputs().front(), axis);
        Polynomial sum;
        for (Value input : concat.getInputs())
          sum = sum + of(input, axis);
        return sum;
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        SmallVector<OpFoldResult> kept;
        for (auto [from, size] : llvm::enumerate(slice.getMixedSizes()))
          if (!slice.getDroppedDims()[from])
            kept.push_back(size);
        return of(kept[axis]);
      })
      .Case([&](EinsumOp einsum) -> Result {
        Equation equation = einsum.getParsedEquation();
        for (auto [index, input] : llvm::enumerate(einsum.getInputs())) {
          size_t at = equation.getOperandLabels(index).find(
              equation.getOutputLabels()[axis]);
          if (at != StringRef::npos && !equation.isBroadcast(index, at))
            return of(input, static_cast<int64_t>(at));
        }
        return std::nullopt;
      })
      .Case([&](AttentionOp attention) {
        bool isLast = axis + 1 == attention.getOutput().getType().getRank();
        return tensor != attention.getOutput()
                   ? Result()
                   : sameAs(isLast ? attention.getV() : attention.getQ());
      })
      .Case<tensor::CastOp, tensor::BitcastOp, AssembleOp, QuantizeOp,
            DequantizeOp>([&](auto) { return sameAs(op->getOperand(0)); })
      .Case([&](DisassembleOp parts) {
        return tensor.getResultNumber() == 0 ? sameAs(parts.getInput())
                                             : Result();
      })
      .Case([&](DestinationStyleOpInterface styled) {
        return sameAs(styled.getTiedOpOperand(tensor)->get());
      })
      .Default([&](Operation *) {
        return OpTrait::hasElementwiseMappableTraits(op) &&
                       isa<TensorType>(op->getOperand(0).getType())
                   ? sameAs(op->getOperand(0))
                   : Result();
      });
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

OpFoldResult Sizes::build(Builder &b, const Polynomial &number) {
  if (std::optional<int64_t> constant = number.constant())
    return b.getIndexAttr(*constant);
  auto read = [&](Source source) -> Value {
    auto [value, axis] = source;
    if (axis == kScalar)
      return getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getIndexType(),
                                             value);
    if (isa<QTensorType>(value.getType()))
      return DimOp::create(b, value, axis);
    return tensor::DimOp::create(b, value, axis);
  };
  Value sum;
  for (const auto &[product, coefficient] : number.terms()) {
    Value term;
    if (coefficient != 1 || product.empty())
      term = arith::ConstantIndexOp::create(b, coefficient);
    for (unsigned symbol : product) {
      Value factor = read(symbols[symbol]);
      term = term ? arith::MulIOp::create(b, factor, term) : factor;
    }
    sum = sum ? arith::AddIOp::create(b, term, sum) : term;
  }
  return sum;
}

Value Sizes::buildValue(Builder &b, const Polynomial &number) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), build(b, number));
}

Value Sizes::buildEmpty(Builder &b, ArrayRef<Polynomial> shape, Type element) {
  SmallVector<Value> dynamic;
  for (const Polynomial &size : shape)
    if (ShapedType::isDynamic(size.staticSize()))
      dynamic.push_back(buildValue(b, size));
  return tensor::EmptyOp::create(b, staticSizes(shape), element, dynamic);
}

Value castTo(Builder &b, Value tensor, Type type) {
  return tensor.getType() == type ? tensor
                                  : tensor::CastOp::create(b, type, tensor);
}

/// The most groups of neighbouring axes that have the same products in both.
static std::array<SmallVector<ReassociationIndices>, 2>
groupAxes(ArrayRef<Polynomial> from, ArrayRef<Polynomial> to) {
  std::array<SmallVector<ReassociationIndices>, 2> groups;
  if (from.empty() || to.empty())
    return groups;
  auto productOf = [](ArrayRef<Polynomial> sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), Polynomial(1),
                           std::multiplies());
  };
  int64_t first = 0, firstOfTo = 0;
  auto close = [&](int64_t end, int64_t endOfTo) {
    llvm::append_range(groups[0].emplace_back(),
                       llvm::seq(std::exchange(first, end), end));
    llvm::append_range(groups[1].emplace_back(),
                       llvm::seq(std::exchange(firstOfTo, endOfTo), endOfTo));
  };
  if (productOf(from) != 0)
    for (int64_t end = 1; end < std::ssize(from); ++end)
      for (int64_t other = firstOfTo + 1; other < std::ssize(to); ++other)
        if (productOf(from.take_front(end)) ==
            productOf(to.take_front(other))) {
          close(end, other);
          break;
        }
  close(std::ssize(from), std::ssize(to));
  return groups;
}

Value Sizes::buildReshape(Builder &b, Value tensor, ArrayRef<Polynomial> from,
                          ArrayRef<Polynomial> to) {
  Type element = getElementTypeOrSelf(tensor);
  auto type = RankedTensorType::get(staticSizes(to), element);
  tensor = castTo(b, tensor, RankedTensorType::get(staticSizes(from), element));
  auto [joined, split] = groupAxes(from, to);
  if (joined.size() < from.size())
    tensor = tensor::CollapseShapeOp::create(b, tensor, joined);
  if (split.size() == to.size())
    return castTo(b, tensor, type);
  tensor = castTo(b, tensor,
                  tensor::CollapseShapeOp::inferCollapsedType(type, split));
  return tensor::ExpandShapeOp::create(
      b, type, tensor, split,
      llvm::map_to_vector(
          to, [&](const Polynomial &size) { return build(b, size); }));
}

} // namespace lowp::raising

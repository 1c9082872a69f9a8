//===- Emit.cpp - From the expression of an element to a tensor -----------===//

#include "Elements.h"
#include "Generics.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

namespace {
class Emitter {
public:
  Emitter(Space &space, Builder &b, ArrayRef<Digits> index)
      : space(space), b(b), index(index) {}

  Value emit(ArrayRef<Node *> nodes, Type element, Combine combine) {
    SmallVector<Node *> roots =
        llvm::map_to_vector(nodes, [&](Node *node) { return visit(node); });
    findLoops();
    if (!llvm::all_of(loops,
                      [&](auto &loop) { return space.canStandAlone(loop); }))
      return {};
    Shape shape = space.shapeOf(index);
    if (!combine && roots[0]->isLoad() &&
        space.flatten(roots[0]->index) == space.flatten(index))
      return space.sizes.buildReshape(b, roots[0]->value,
                                      space.shapeOf(roots[0]->index), shape);

    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    for (Node *load : loads) {
      if (space.flatten(load->index) == space.flatten(index)) {
        inputs.push_back(space.sizes.buildReshape(
            b, load->value, space.shapeOf(load->index), space.shapeOf(loops)));
        maps.push_back(b.getMultiDimIdentityMap(loops.size()));
        continue;
      }
      // Axes of size 1 stay, so that most tensors need no reshape.
      Index axes;
      SmallVector<AffineExpr> exprs;
      for (const Digits &axis : load->index) {
        for (unsigned loop : loopsOf(axis)) {
          axes.push_back(loops[loop]);
          exprs.push_back(b.getAffineDimExpr(loop));
        }
        if (axis.empty()) {
          axes.emplace_back();
          exprs.push_back(b.getAffineConstantExpr(0));
        }
      }
      // But a copy is a view only under a map without constants.
      if (!combine && roots[0]->isLoad()) {
        llvm::erase(axes, Digits());
        llvm::erase(exprs, b.getAffineConstantExpr(0));
      }
      inputs.push_back(space.sizes.buildReshape(
          b, load->value, space.shapeOf(load->index), space.shapeOf(axes)));
      maps.push_back(AffineMap::get(loops.size(), 0, exprs, b.getContext()));
    }
    Value empty = space.sizes.buildEmpty(b, space.shapeOf(loops),
                                         combine ? element : roots[0]->type);
    Value result = tabulate(
        b, empty, inputs, maps, [&](Builder &inner, ValueRange elements) {
          for (auto [load, value] : llvm::zip_equal(loads, elements))
            values[load] = value;
          auto computed = llvm::map_to_vector(
              roots, [&](Node *root) { return compute(inner, root); });
          return combine ? combine(inner, computed) : computed.front();
        });
    return space.sizes.buildReshape(b, result, space.shapeOf(loops), shape);
  }

private:
  /// Opens a load only if it has a digit that the result lacks.
  Node *visit(Node *node) {
    if (Node *seen = resolved.lookup(node))
      return seen;
    Node *inner = space.peel(node);
    if (inner->isLoad() &&
        !space.containsAll(space.flatten(index), space.flatten(inner->index)))
      inner = space.open(inner);
    if (inner->isLoad())
      loads.insert(inner);
    lists.append(inner->index);
    for (Node *operand : inner->operands)
      visit(operand);
    return resolved[node] = inner;
  }

  /// A loop is a run of digits that each axis has whole or not at all.
  void findLoops() {
    for (Digits &list : lists)
      list = space.split(list);
    auto areInseparable = [&](Digit upper, Digit lower) {
      return llvm::all_of(lists, [&](const Digits &list) {
        const Digit *first = llvm::find(list, upper),
                    *second = llvm::find(list, lower);
        return first == list.end()
                   ? second == list.end()
                   : second != list.end() && second == first + 1;
      });
    };
    for (const Digits &axis : index) {
      loops.emplace_back();
      for (Digit digit : space.split(axis)) {
        if (!loops.back().empty() &&
            !areInseparable(loops.back().back(), digit))
          loops.emplace_back();
        loops.back().push_back(digit);
      }
    }
  }

  SmallVector<unsigned> loopsOf(const Digits &axis) const {
    SmallVector<unsigned> found;
    for (Digit digit : space.split(axis))
      for (auto [number, loop] : llvm::enumerate(loops))
        if (!loop.empty() && loop.front() == digit)
          found.push_back(number);
    return found;
  }

  Value computePosition(Builder &inner, const Digits &digits) {
    Value position;
    for (unsigned loop : loopsOf(digits)) {
      Value own = linalg::IndexOp::create(inner, loop);
      if (position)
        own = arith::AddIOp::create(
            inner,
            arith::MulIOp::create(
                inner, position,
                space.sizes.buildValue(b, space.sizeOf(loops[loop]))),
            own);
      position = own;
    }
    return position ? position : arith::ConstantIndexOp::create(inner, 0);
  }

  Value compute(Builder &inner, Node *node) {
    if (Value done = values.lookup(node))
      return done;
    Value value = node->value;
    if (node->kind == Node::Kind::Constant) {
      value = arith::ConstantOp::create(inner, node->constant);
    } else if (node->kind == Node::Kind::Position) {
      value = computePosition(inner, node->index.front());
    } else if (node->kind == Node::Kind::Apply) {
      SmallVector<Value> operands;
      if (isa<tensor::ExtractOp>(node->op))
        operands.push_back(node->op->getOperand(0));
      for (Node *operand : node->operands)
        operands.push_back(compute(inner, resolved.at(operand)));
      Operation *copy = inner.clone(*node->op);
      copy->setOperands(operands);
      value = copy->getResult(0);
      value.setType(node->type);
    }
    return values[node] = value;
  }

  Space &space;
  Builder &b;
  ArrayRef<Digits> index;
  DenseMap<Node *, Node *> resolved;
  SetVector<Node *> loads;
  /// The axes of all loads and positions.
  Index lists;
  Index loops;
  DenseMap<Node *, Value> values;
};
} // namespace

Value Space::emit(Builder &b, ArrayRef<Node *> nodes, ArrayRef<Digits> index,
                  Type element, Combine combine) {
  return Emitter(*this, b, index).emit(nodes, element, combine);
}

} // namespace lowp::raising

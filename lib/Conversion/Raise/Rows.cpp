//===- Rows.cpp - An einsum gives its rows in the shape that they end in --===//
//
// Front ends flatten the rows of x for a matmul, or add an axis, and undo that
// after it. Such a reshape would keep later ops out of the einsum's kernel, and
// cost a copy if it is returned.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

/// The most elementwise ops that a reshape passes.
static constexpr int kMaxHoistedOps = 8;

/// The one block size of all the rows of x, which must be 1 or `*`.
static std::optional<int64_t> findRowBlock(Value x) {
  auto type = dyn_cast<QTensorType>(x.getType());
  if (!type)
    return 1;
  if (!x.getDefiningOp<AssembleOp>() || !type.getGlobalAxes().empty())
    return std::nullopt;
  for (int64_t size : {int64_t{1}, QTensorType::kWholeAxis})
    if (llvm::all_of(llvm::seq(type.getRank() - 1), [&](int64_t axis) {
          return type.getDimSize(axis) == 1 || type.getBlock()[axis] == size;
        }))
      return size;
  return std::nullopt;
}

/// Whether it is "...k,kn->...n" or "...k,nk->...n", with any labels.
static bool multipliesRows(EinsumOp op) {
  if (op.getInputs().size() != 2)
    return false;
  Equation equation = op.getParsedEquation();
  StringRef x = equation.getOperandLabels(0), w = equation.getOperandLabels(1),
            y = equation.getOutputLabels();
  return w.size() == 2 && !x.empty() && x.size() == y.size() &&
         x.drop_back() == y.drop_back() &&
         equation.getContractedLabels() == x.take_back() &&
         w.contains(x.back()) && w.contains(y.back()) &&
         findRowBlock(op.getInputs().front());
}

/// Whether `value` is such an einsum's, after any elementwise ops that could
/// fuse.
static bool leadsToRows(Value value, int steps = kMaxHoistedOps) {
  if (!value.hasOneUse())
    return false;
  if (auto einsum = value.getDefiningOp<EinsumOp>())
    return multipliesRows(einsum);
  auto op = value.getDefiningOp<linalg::GenericOp>();
  return op && steps > 0 && op.getNumResults() == 1 &&
         op.getIndexingMapsArray().back().isIdentity() &&
         !op.getBody()->without_terminator().empty() &&
         llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *input) {
           return op.getMatchingIndexingMap(input).isIdentity() &&
                  leadsToRows(input->get(), steps - 1);
         });
}

static Value reshapeRows(Builder &b, Sizes &sizes, Value tensor,
                         ArrayRef<Polynomial> rows) {
  Shape from = sizes.shapeOf(tensor), to(rows);
  to.push_back(from.back());
  return sizes.buildReshape(b, tensor, from, to);
}

static Value reshapeOperand(Builder &b, Sizes &sizes, Value x,
                            ArrayRef<Polynomial> rows) {
  auto assemble = x.getDefiningOp<AssembleOp>();
  if (!assemble)
    return reshapeRows(b, sizes, x, rows);
  QTensorType type = assemble.getType();
  SmallVector<int64_t> block(rows.size(), findRowBlock(x).value_or(1));
  block.push_back(type.getBlock().back());
  SmallVector<Value> parts = assemble.getParts();
  for (auto [part, value] : llvm::zip_equal(type.getParts(), parts))
    if (part.role != PartRole::Global)
      value = reshapeRows(b, sizes, value,
                          block.front() == 1 || part.role == PartRole::Codes
                              ? Shape(rows)
                              : Shape(rows.size(), 1));
  type = QTensorType::get(
      b.getContext(), getTensorShape(parts.front().getType()),
      type.getCodeType(), block, type.getScaleType(), type.getZeroType(),
      type.getOffsetType(), type.getGlobalType(), {});
  return buildAssemble(b, type, parts);
}

static Value buildWithRows(Builder &b, Sizes &sizes, EinsumOp op,
                           ArrayRef<Polynomial> shape) {
  Equation equation = op.getParsedEquation();
  std::string rows = StringRef("abcdefg").take_front(shape.size() - 1).str();
  bool endsInSum = equation.getOperandLabels(1).back() ==
                   equation.getContractedLabels().front();
  Value x = reshapeOperand(b, sizes, op.getInputs().front(), shape.drop_back());
  auto reshaped = cast<EinsumOp>(b.clone(*op));
  reshaped.setEquation(rows + (endsInSum ? "k,nk->" : "k,kn->") + rows + "n");
  reshaped->setOperand(0, x);
  reshaped.getResult().setType(op.getType().clone(staticSizes(shape)));
  return reshaped;
}

bool hoistRowReshapes(func::FuncOp function) {
  Sizes sizes(function);
  bool hasMoved = false;
  for (Operation *op : collect<Operation *>(function)) {
    if (!isReshapeOrCast(op) || isa<tensor::CastOp>(op) ||
        !leadsToRows(op->getOperand(0)))
      continue;
    Value source = op->getOperand(0), result = op->getResult(0), moved;
    Shape shape = sizes.shapeOf(result);
    if (shape.size() < 2 || std::ssize(shape) > kMaxRank ||
        shape.back() != sizes.shapeOf(source).back())
      continue;
    Builder b(source.getLoc(), op);
    Space space(sizes);
    Index axes = space.addAxes(result);
    if (auto einsum = source.getDefiningOp<EinsumOp>())
      moved = buildWithRows(b, sizes, einsum, shape);
    else if (Node *element = space.open(space.load(result, axes));
             !element->isLoad())
      moved = space.emit(b, element, axes);
    // An op whose loops had to be finer ends in a reshape again.
    if (!moved || isReshapeOrCast(moved.getDefiningOp()))
      continue;
    replaceValue(b, result, moved);
    hasMoved = true;
  }
  return hasMoved;
}

} // namespace lowp::raising

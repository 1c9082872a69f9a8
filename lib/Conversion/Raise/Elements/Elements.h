//===- Elements.h - One element of a tensor, as an expression ---*- C++ -*-===//
//
// Front ends spread one formula over many ops, with reshapes, transposes and
// broadcasts in between. A `Space` looks through all of those, so that a
// matcher sees only the arithmetic.
//
// An index is a list of digits in a mixed radix, and a reshape splits digits or
// regroups them. Take a 64x128 weight whose rows were scaled in groups of 32.
// It starts as `w[n][k]`. The reshape from 64x4x32 splits `k` into `g` and `e`,
// and the element turns out to be `codes[n][g e] * scale[n][g]`. The scale
// lacks `e`, so its block is 32.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ELEMENTS_ELEMENTS_H
#define LOWP_LIB_CONVERSION_RAISE_ELEMENTS_ELEMENTS_H

#include "Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <deque>
#include <limits>

namespace lowp::raising {

inline constexpr double kMinusInfinity =
    -std::numeric_limits<double>::infinity();

using Digit = unsigned;
/// An index along one axis, most significant first. An axis of size 1 has none.
using Digits = llvm::SmallVector<Digit, 2>;
using Index = llvm::SmallVector<Digits, 4>;

struct Node {
  enum class Kind : uint8_t {
    /// The element of the tensor `value` at `index`.
    Load,
    /// The scalar form of `op`, on `operands`. A `tensor.extract` has only its
    /// indices there.
    Apply,
    /// The number that the only axis of `index` spells.
    Position,
    Constant,
    /// The scalar `value`, which is the same for all elements.
    Scalar
  };

  template <typename... Ops>
  bool applies() const {
    return kind == Kind::Apply && llvm::isa<Ops...>(op);
  }
  bool isLoad() const { return kind == Kind::Load; }
  /// The op that gives the tensor of a load, if it is an `Op`.
  template <typename Op>
  Op loadsFrom() const {
    return isLoad() ? value.getDefiningOp<Op>() : Op();
  }

  Kind kind;
  mlir::Type type;
  mlir::Value value;
  Index index;
  mlir::Operation *op = nullptr;
  llvm::SmallVector<Node *, 3> operands;
  mlir::TypedAttr constant;

  /// What `Space` has found so far: the node one op further back, and the
  /// digits that matter.
  std::optional<Node *> behind;
  std::optional<Digits> dependence;
};

/// A body that yields `combiner` of its accumulator and `term`.
struct Accumulation {
  mlir::Operation *combiner;
  mlir::Value term;
};
/// Nothing if the first accumulator of `op` has any other use.
std::optional<Accumulation> readAccumulation(mlir::linalg::LinalgOp op);

/// A reduction's result is `combiner` over `init` and every `term`.
struct Reduced {
  mlir::Operation *combiner;
  Node *init, *term;
};

using Combine = llvm::function_ref<mlir::Value(Builder &, mlir::ValueRange)>;

class Space {
public:
  explicit Space(Sizes &sizes) : sizes(sizes) {}

  // Digits (Digits.cpp). A digit that has been split stands for its halves.

  Digits addAxis(const Polynomial &size);
  Index addAxes(mlir::Value tensor);
  /// The digits as they are split by now.
  Digits split(llvm::ArrayRef<Digit> digits) const;
  Digits flatten(llvm::ArrayRef<Digits> index) const;
  bool containsAll(llvm::ArrayRef<Digit> all, llvm::ArrayRef<Digit> some) const;
  bool containsAny(llvm::ArrayRef<Digit> all, llvm::ArrayRef<Digit> some) const;
  Polynomial sizeOf(llvm::ArrayRef<Digit> digits) const;
  Shape shapeOf(llvm::ArrayRef<Digits> axes) const;
  /// The quotient and the remainder of an index by `low`. With `high`, the size
  /// of the quotient, `low` need not divide the axis.
  std::optional<std::array<Digits, 2>>
  divide(llvm::ArrayRef<Digit> digits, const Polynomial &low,
         const std::optional<Polynomial> &high = std::nullopt);
  /// The same index in axes of these sizes.
  std::optional<Index> unflatten(Digits digits,
                                 llvm::ArrayRef<Polynomial> shape);
  /// Whether these neighbours can be an axis, which half of a ragged one
  /// cannot.
  bool canStandAlone(llvm::ArrayRef<Digit> digits) const;

  // Nodes (Elements.cpp).

  Node *load(mlir::Value tensor, Index index);
  /// Goes back through ops that only move elements.
  Node *peel(Node *node);
  /// The same, and then into the arithmetic of an elementwise op.
  Node *open(Node *node);
  /// The node that `node` extends exactly, or else `peel(node)`.
  Node *unwiden(Node *node);
  /// The value of a constant, or of casts of one.
  std::optional<double> numberOf(Node *node);
  /// The digits on which `node` may depend.
  Digits dependenceOf(Node *node);
  /// Whether `a` depends on more digits than `b`.
  bool variesMore(Node *a, Node *b);
  /// The digits of the largest tensor behind `node`, in the order of its axes.
  Digits findStoredOrder(Node *node);
  bool areSame(Node *a, Node *b);
  /// Opens a load of a reduction whose loops are as long as `over`.
  std::optional<Reduced> openReduction(Node *node, llvm::ArrayRef<Digit> over);

  // Tensors (Emit.cpp).

  /// The tensor with the axes `index` whose element is `combine` of `nodes`, or
  /// else the only node. `index` has all digits on which they depend. It is
  /// null if that would split a ragged axis.
  mlir::Value emit(Builder &b, llvm::ArrayRef<Node *> nodes,
                   llvm::ArrayRef<Digits> index, mlir::Type element = {},
                   Combine combine = nullptr);

  Sizes &sizes;

private:
  struct DigitInfo {
    Polynomial size;
    std::optional<std::array<Digit, 2>> halves;
    std::optional<Digit> parent;
    /// Whether its halves reach past its end.
    bool isRagged = false;
  };
  /// Puts each digit in the place of both its halves.
  Digits rejoin(llvm::ArrayRef<Digit> digits) const;

  Node *add(Node node) { return &nodes.emplace_back(std::move(node)); }
  Node *scalar(mlir::Value value);
  /// Null if the load cannot be followed.
  Node *step(Node *load);
  Node *stepBack(mlir::OpResult tensor, const Index &index);
  Node *instantiate(mlir::linalg::LinalgOp op, const Index &loops,
                    mlir::Value wanted);
  std::optional<Digits> evaluate(mlir::AffineExpr expr, const Index &loops,
                                 const Polynomial &size);
  Node *dividePosition(mlir::Operation *op, llvm::ArrayRef<Node *> operands);
  Digits findDependence(Node *node, int &budget);

  std::vector<DigitInfo> infos;
  std::deque<Node> nodes;
};

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ELEMENTS_ELEMENTS_H

//===- Diagnostics.cpp - What the user is told ----------------------------===//

#include "Diagnostics.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

LogicalResult refuse(Location loc, const Twine &cause, const Twine &remedy) {
  InFlightDiagnostic error = emitError(loc)
                             << "cannot compile to a kernel: " << cause;
  error.attachNote() << remedy << ", or run it with --target ref";
  return error;
}

void require(Expr condition, const Twine &message, ArrayRef<Expr> values) {
  if (condition.constant() == 1)
    return;
  SmallVector<Value> slots;
  for (Expr value : values)
    slots.push_back(value.i64());
  tile::Builder &b = condition.getBuilder();
  host::RequireOp::create(b, Value(condition), b.getStringAttr(message), slots);
}

Expr requireEqual(Expr lhs, Expr rhs, const Twine &message) {
  require(equal(lhs, rhs), message, {lhs, rhs});
  return rhs.constant() ? rhs : lhs;
}

void noteSlowPath(tile::Builder &b, const Twine &message,
                  ArrayRef<Expr> values) {
  host::NoteOp::create(b, message.str(), llvm::to_vector_of<Value>(values));
}

} // namespace lowp

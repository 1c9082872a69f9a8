//===- Core.cpp - Scratch, and loops over chunks --------------------------===//

#include "Core.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace lowp::tile {

Coord shapeOf(Value tile) {
  auto shared = dyn_cast<SharedType>(tile.getType());
  return Coord(shared ? shared.getShape()
                      : cast<TensorType>(tile.getType()).getShape());
}

//===----------------------------------------------------------------------===//
// Scratch
//===----------------------------------------------------------------------===//

Expr Core::reserve(int64_t bytes) {
  constexpr int64_t kLine = 64;
  return b.advance(
      scratch, b.i64(std::exchange(used, used + llvm::alignTo(bytes, kLine))));
}

TileBuffer Core::allocate(Type element, ArrayRef<int64_t> shape) {
  TileBuffer buffer{{}, element, Coord(computeStrides(shape))};
  for (auto [stride, size] : llvm::zip_equal(buffer.strides, shape))
    stride = size == 1 ? 0 : stride;
  buffer.pointer =
      reserve(llvm::product_of(shape) * elementBits(buffer.storedType()) / 8);
  return buffer;
}

void Core::copy(Value tile, ArrayRef<int64_t> shape, const TileBuffer &target) {
  forEachChunk(
      shape, lanesFrom(shape, shape.size() - 1, width()),
      [&](const Chunk &chunk) { target.write(chunk, evaluate(tile, chunk)); });
}

TileBuffer Core::inMemory(Value tile) {
  if (buffers.contains(tile))
    return buffers.at(tile);
  Coord shape = varyingShape(tile);
  TileBuffer buffer = allocate(getElementTypeOrSelf(tile), shape);
  copy(tile, shape, buffer);
  return buffer;
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

void Core::inScope(function_ref<void()> body) {
  llvm::SaveAndRestore outerValues(values);
  llvm::SaveAndRestore outerSlopes(slopes);
  body();
}

Exprs Core::loop(Expr count, ArrayRef<Expr> initial,
                 function_ref<Exprs(Expr, Exprs)> body) {
  auto scoped = [&](Expr index, Exprs carried) {
    inScope([&] { carried = body(index, carried); });
    return carried;
  };
  return count.constant() == 1 ? scoped(b.i32(0), Exprs(initial))
                               : b.loop(b.i32(0), count, initial, scoped);
}

void Core::when(Expr condition, function_ref<void()> then,
                function_ref<void()> otherwise) {
  // Arithmetic on elements that do not exist may have given poison.
  if (!condition.constant())
    condition = b(LLVM::FreezeOp::create(b, Value(condition)));
  b.when(
      condition, [&] { inScope(then); },
      [&] {
        if (otherwise)
          inScope(otherwise);
      });
}

void Core::forEachChunk(const Chunk &first, ArrayRef<Digit> digits,
                        function_ref<void(const Chunk &)> body) {
  // A long last digit gets a loop of its own, so that the others' arithmetic is
  // hoisted.
  constexpr int64_t kLongDigit = 4;
  bool isNested = digits.size() > 1 && digits.back().count >= kLongDigit;
  ArrayRef<Digit> outer = digits.drop_back(isNested ? 1 : 0);
  loop(b.i32(countOf(outer)), {}, [&](Expr index, const Exprs &) {
    Chunk chunk = advanced(first, outer, index);
    if (isNested)
      forEachChunk(chunk, digits.back(), body);
    else
      body(chunk);
    return Exprs();
  });
}

void Core::forEachChunk(ArrayRef<int64_t> shape, const Bases &lanes,
                        function_ref<void(const Chunk &)> body) {
  forEachChunk(Chunk::first(b, shape.size(), lanes), digitsOf(shape, lanes),
               body);
}

} // namespace lowp::tile

//===- Align.cpp - Copies the operands that a kernel cannot read ----------===//

#include "Operand.h"

#include "../Common/Diagnostics.h"
#include "../Common/Floats.h"
#include "../Weights/Derived.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"

using namespace mlir;

namespace lowp::matmul {

/// Whether each outer axis continues the spacing of the innermost one.
static Expr isEvenlySpaced(const Buffer &buffer, ArrayRef<int64_t> axes) {
  Builder &b = buffer.pointer.getBuilder();
  Expr even = b.i1(true);
  for (size_t i = 1; i < axes.size(); ++i) {
    Expr expected =
        spacingAlong(buffer, axes) * Axes(b, buffer, axes.drop_front(i)).total;
    even = even & (equal(buffer.sizes[axes[i - 1]], 1) |
                   equal(buffer.strides[axes[i - 1]], expected));
  }
  return even;
}

/// Whether `stride` is 1 if the caller's buffers are row-major.
static bool isUsuallyUnit(Expr stride) {
  Operation *source = Value(stride).getDefiningOp();
  return stride.constant() == 1 ||
         (isa_and_nonnull<host::ArgumentOp, host::ResultOp>(source) &&
          source->getResults().back() == Value(stride));
}

int64_t Operand::vector() const {
  constexpr int64_t kSpreadLine = 128;
  return spreadBits
             ? kSpreadLine
             : tile::kMaxVectorBits / (widensSixBits() ? 8 : buffer.bits);
}

void Operand::prepareFor(Reading reading) {
  spreadBits = reading.spreads && buffer.bits < 8 ? buffer.bits : 0;
}

bool Operand::hasUsuallyUnitRows() const {
  return !rows.axes.empty() && isUsuallyUnit(buffer.strides[rows.axes.back()]);
}

bool Operand::isUsuallyTransposed() const {
  return buffer.bits != 6 && hasUsuallyUnitRows() &&
         rows.total.constant().value_or(0) %
                 (tile::kMaxVectorBits / buffer.bits) ==
             0;
}

/// Whether 16-byte copies can read the operand as it lies.
Expr Operand::isAligned(bool byBoxes) const {
  constexpr int64_t kMaxMappedBits = int64_t{8} << 40;
  Expr multiples = along().total, empty = equal(along().total, 0);
  Expr inReach = b.i1(true);
  for (int64_t axis :
       llvm::concat<const int64_t>(batches.axes, across().axes)) {
    multiples = multiples |
                select(buffer.sizes[axis] > 1, buffer.strides[axis], b.i64(0));
    empty = empty | equal(buffer.sizes[axis], 0);
    if (byBoxes)
      inReach =
          inReach & ((buffer.sizes[axis] <= 1) |
                     ((buffer.strides[axis] > 0) &
                      (buffer.strides[axis] < kMaxMappedBits / buffer.bits)));
  }
  Expr address = b(host::AddressOp::create(b, buffer.pointer));
  return empty | (inReach & equal(spacingAlong(buffer, along().axes), 1) &
                  equal(multiples % vector(), 0) &
                  equal(address % (spreadBits ? 32 : 16), 0) &
                  isEvenlySpaced(buffer, rows.axes) &
                  isEvenlySpaced(buffer, columns.axes));
}

Expr Operand::fitsMap() const { return isAligned(/*byBoxes=*/true); }

/// In the copy, the innermost axis of a line stands for all of them, and is
/// padded with zeros to whole vectors.
Buffer Operand::layOutCopy(Reading reading,
                           function_ref<Expr(Expr)> allocate) const {
  Buffer copy = buffer;
  if (widensSixBits()) {
    copy.element =
        reading.widensFp6 ? Type(b.getType<Float8E4M3FNType>()) : b.getI8Type();
    copy.bits = 8;
  }
  int64_t inner = along().axes.back();
  for (int64_t axis : along().axes)
    copy.sizes[axis] = b.i64(1);
  copy.sizes[inner] = ceilDiv(along().total, vector()) * vector();
  Expr elements = b.i64(1);
  for (const Axes *axes : {&along(), &across(), &batches})
    for (int64_t axis : llvm::reverse(axes->axes)) {
      copy.strides[axis] = elements;
      elements = elements * copy.sizes[axis];
    }
  copy.pointer = allocate(elements * copy.bits / 8);
  return copy;
}

void Operand::fillCopy(const Buffer &copy, const std::string &name) const {
  int64_t inner = along().axes.back();
  auto compute = [&](Coords coords, Expr mask) {
    Exprs source(coords);
    along().delinearize(coords[inner], source);
    Expr codes =
        loadElements(b, buffer, source, mask & (coords[inner] < along().total));
    return isa<FloatType>(copy.element)
               ? convertValues(codes, buffer.element, copy.element)
               : codes;
  };
  if (!transposed && buffer.bits != 6 && hasUsuallyUnitRows())
    return fillAcrossRows(copy, name, compute);
  emitMap(b, name, copy, compute);
}

/// Lanes follow the source's rows, so loads coalesce. Each thread takes enough
/// along k to store whole sectors.
void Operand::fillAcrossRows(const Buffer &copy, const std::string &name,
                             function_ref<Expr(Coords, Expr)> compute) const {
  constexpr int64_t kWarps = 4, kRun = 32, kDepth = kWarps * kRun;
  Layout layout{tile::basesAlong(2, 1, 1, kRun),
                tile::basesAlong(2, 0, 1, tile::kWarpSize),
                tile::basesAlong(2, 1, kRun, kDepth),
                {1, 1}};
  int64_t inner = columns.axes.back();
  Expr down = ceilDiv(rows.total, tile::kWarpSize), deep = ceilDiv(k(), kDepth);
  b.launch(name, kWarps, batches.total * down * deep, [&] {
    Expr perColumn = max(down, 1).i32(), perBatch = max(deep, 1).i32();
    Expr rest = b.blockId() / perColumn;
    Expr row = b.blockId() % perColumn * tile::kWarpSize + b.iota(layout, 0);
    Exprs coords = coordsOf(rest / perBatch, row, Expr());
    coords[inner] = rest % perBatch * kDepth + b.iota(layout, 1);
    Expr mask =
        (row < rows.total.i32()) & (coords[inner] < copy.sizes[inner].i32());
    b.store(compute(coords, mask), copy.pointer, offsetOf(b, copy, coords),
            mask, tile::kMaxVectorBits / copy.bits);
  });
}

/// A copy reads the operand once, whereas a general kernel would be slow at
/// every step of every tile, and would double the time to compile.
void Operand::align(FunctionLowering &lowering, StringRef what,
                    Reading reading) {
  prepareFor(reading);
  auto copyLines = [&] {
    Buffer copy = layOutCopy(reading, [&](Expr bytes) {
      return b(host::WorkspaceOp::create(b, Value(bytes)));
    });
    fillCopy(copy, lowering.kernelName(("align_" + what).str()));
    return copy;
  };
  if (widensSixBits()) {
    buffer = copyLines();
    spacing = spacingAlong(buffer, across().axes);
    return;
  }
  transposed = reading.transposes && isUsuallyTransposed();
  auto describe = [&](const Buffer &described) {
    Exprs values = described.strides;
    values.append({described.pointer, spacingAlong(described, across().axes)});
    return values;
  };
  auto copy = [&] {
    StringRef length = transposed ? "the number of rows" : reading.length;
    noteSlowPath(b,
                 "the " + reading.op + " first copies its " + what +
                     ", which costs a launch; it reads them in place if " +
                     length + " ({0}) is a multiple of " + Twine(vector()) +
                     " and is their contiguous axis, and " +
                     (transposed ? "columns" : "rows") +
                     " are evenly spaced and aligned to " +
                     (spreadBits ? "32" : "16") + " bytes",
                 along().total);
    return describe(copyLines());
  };
  Exprs chosen = b.choose(
      isAligned(reading.byBoxes), [&] { return describe(buffer); }, copy);
  spacing = chosen.pop_back_val();
  buffer.pointer = chosen.pop_back_val();
  buffer.strides = chosen;
}

void Operand::alignOnce(FunctionLowering &lowering, Value value, StringRef what,
                        Reading reading) {
  prepareFor(reading);
  bool isRagged = widensSixBits() || k().constant().value_or(0) % vector() != 0;
  if (!(plan::isWeightArgument(value) || plan::isDerivedWeight(value)) ||
      !(isRagged || hasUsuallyUnitRows()))
    return align(lowering, what, reading);
  std::string tag;
  llvm::raw_string_ostream(tag)
      << describeWeight(value, batches.axes, rows.axes, columns.axes)
      << ", as rows v1" << (spreadBits ? " of whole 128s" : "");
  auto claim = [&](Operand operand) {
    operand.prepareFor(reading);
    return operand.layOutCopy(reading, [&](Expr bytes) {
      return operand.b(host::PreparedOp::create(operand.b, Value(bytes), tag));
    });
  };
  Operand given(lowering.prepare(), lowering.prepareBuffers(value).front(),
                batches.axes, rows.axes, columns.axes);
  given.prepareFor(reading);
  given.fillCopy(claim(given), lowering.kernelName("pack"));
  claim({lowering.unprepare(), lowering.unprepareBuffers(value).front(),
         batches.axes, rows.axes, columns.axes});
  buffer = claim(*this);
  spacing = spacingAlong(buffer, rows.axes);
}

std::string describeWeight(Value weight, ArrayRef<int64_t> batch,
                           ArrayRef<int64_t> n, ArrayRef<int64_t> k) {

  auto list = [&](ArrayRef<int64_t> axes) {
    return DenseI64ArrayAttr::get(weight.getContext(), axes);
  };
  std::string text;
  llvm::raw_string_ostream(text)
      << lowp::describeWeight(weight) << ", batch " << list(batch) << ", n "
      << list(n) << ", k " << list(k);
  return text;
}

void Operand::alignEitherWay(FunctionLowering &lowering, StringRef what,
                             function_ref<void()> use) {
  auto asUsual = [&] {
    align(lowering, what, Reading());
    use();
  };
  if (!isUsuallyTransposed() || buffer.strides[rows.axes.back()].constant() ||
      k().constant().value_or(0) % (tile::kMaxVectorBits / buffer.bits) != 0)
    return asUsual();
  Buffer given = buffer;
  b.when(~isAligned(/*byBoxes=*/false), asUsual, [&] {
    buffer = given;
    transposed = false;
    spacing = spacingAlong(buffer, rows.axes);
    use();
  });
}

} // namespace lowp::matmul

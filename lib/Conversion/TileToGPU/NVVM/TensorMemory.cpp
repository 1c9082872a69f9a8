//===- TensorMemory.cpp - The instructions of tcgen05 ---------------------===//
//
// A barrier orders these only with a fence on each side of it. So each op that
// follows a wait begins with one, and each that a signal follows ends with one.
//
//===----------------------------------------------------------------------===//

#include "../Thread.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace lowp::tile {

/// An address has its row above its column.
static constexpr int64_t kRowShift = 16;

/// What a descriptor has that one of wgmma lacks.
static constexpr uint64_t kDescriptorVersion = uint64_t{1} << 46;

static constexpr StringLiteral kAfterWait =
    "tcgen05.fence::after_thread_sync;\n\t";
static constexpr StringLiteral kBeforeSignal =
    "tcgen05.fence::before_thread_sync;";

void lower(Thread &thread, ReserveColumnsOp op) {
  Builder &b = thread.b;
  Expr scratch = thread.addressIn(op.getScratch(), b.i32(0));
  b.when(equal(thread.warp, 0), [&] {
    thread.perform(
        "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], " +
            Twine(op.getCount()) + ";",
        "r", Value(scratch));
    thread.perform(
        "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
  });
  thread.perform(kBeforeSignal);
  thread.isa->barrier();
  thread.perform(kAfterWait);
  op.replaceAllUsesWith(Value(thread.isa->uniform(
      thread.load(thread.sharedPointer({scratch}), kWordBits)[0])));
  // Some of these warps will join no other barrier before the word is reused.
  thread.isa->barrier();
}

void lower(Thread &thread, FreeColumnsOp op) {
  thread.isa->barrier();
  thread.b.when(equal(thread.warp, 0), [&] {
    thread.perform(kAfterWait +
                       "tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, " +
                       Twine(op.getCount()) + ";",
                   "r", op.getPlace());
  });
}

void lower(Thread &thread, ElectOp op) {
  Builder &b = thread.b;
  op.replaceAllUsesWith(
      NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()).getResult());
}

//===----------------------------------------------------------------------===//
// Between registers and tensor memory
//===----------------------------------------------------------------------===//

namespace {
/// One load or store: 16 rows, by some repeats of its shape.
struct Transfer {
  int64_t offset, repeats;
  /// What thread 0 has at the start of each word.
  SmallVector<Coord> words;
};
} // namespace

/// A shape gives a thread `run` neighbouring words in each of two rows.
static SmallVector<Transfer> listTransfers(Value tile, int64_t run) {
  constexpr int64_t kMostWords = 64, kShapeRows = 16;
  const Layout &layout = layoutOf(tile);
  int64_t perWord = kWordBits / elementBits(tile.getType());
  int64_t columns = layout.shape()[2] / perWord, step = 4 * run;
  SmallVector<Transfer> transfers;
  for (int64_t row = 0; row < layout.shape()[1]; row += kShapeRows) {
    if (!layout.registerOf({0, row, 0}))
      continue;
    for (int64_t column = 0; column < columns;) {
      auto repeats = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
          std::min((columns - column) / step, kMostWords / 2 / run)));
      Transfer &transfer = transfers.emplace_back(
          Transfer{(row % kTensorRows << kRowShift) +
                       row / kTensorRows * columns + column,
                   repeats,
                   {}});
      for (int64_t repeat = 0; repeat < repeats; ++repeat, column += step)
        for (int64_t i = 0; i < 2 * run; ++i)
          transfer.words.push_back(
              {0, row + i / run * 8, (column + i % run) * perWord});
    }
  }
  return transfers;
}

/// Of the rows that the thread's warp reaches.
static Expr placeOfWarp(Thread &thread, Value place, const Layout &layout) {
  Expr row = xorOfBits(
      thread.warp, llvm::map_to_vector(layout.warps, [](const Coord &basis) {
        return basis[1];
      }));
  return thread.b(place) + (row << kRowShift);
}

static std::string listOperands(size_t first, size_t count) {
  SmallVector<std::string> names;
  for (size_t index = first; index < first + count; ++index)
    names.push_back("$" + std::to_string(index));
  return "{" + llvm::join(names, ", ") + "}";
}

void lower(Thread &thread, ReadSumsOp op) {
  const Layout &layout = layoutOf(op.getResult());
  size_t count = layout.numRegisters();
  Expr place = placeOfWarp(thread, op.getPlace(), layout);
  std::string text = kAfterWait.str();
  SmallVector<std::string> constraints(count, "=r");
  SmallVector<Value> places;
  SmallVector<Coord> coords;
  for (const Transfer &transfer : listTransfers(op.getResult(), /*run=*/2)) {
    text += llvm::formatv(
        "tcgen05.ld.sync.aligned.16x256b.x{0}.b32 {1}, [${2}];\n\t",
        transfer.repeats, listOperands(coords.size(), transfer.words.size()),
        count + places.size());
    constraints.emplace_back("r");
    places.push_back(place + transfer.offset);
    coords.append(transfer.words);
  }
  Elements result(count);
  for (auto [coord, word] : llvm::zip_equal(
           coords, thread.assembly(text + "tcgen05.wait::ld.sync.aligned;\n\t" +
                                       kBeforeSignal,
                                   llvm::join(constraints, ","), count, places,
                                   /*hasEffects=*/true)))
    result[layout.registerOf(coord).value_or(0)] = {
        word.bitcast(op.getType().getElementType())};
  thread.define(op.getResult(), std::move(result));
}

void lower(Thread &thread, WriteOperandOp op) {
  const Layout &layout = layoutOf(op.getValue());
  Type type = getElementTypeOrSelf(op.getValue());
  const Elements &held = thread.elementsOf(op.getValue());
  Expr place = placeOfWarp(thread, op.getPlace(), layout);
  thread.perform(kAfterWait);
  for (const Transfer &transfer : listTransfers(op.getValue(), /*run=*/1)) {
    Elements elements;
    for (const Coord &first : transfer.words)
      for (int64_t k = 0; k < kWordBits / elementBits(type); ++k)
        elements.push_back(
            held[layout.registerOf(first + along(3, 2, k)).value_or(0)]);
    SmallVector<Value> operands = {place + transfer.offset};
    llvm::append_range(operands, thread.pack(elements, type));
    thread.perform(
        llvm::formatv("tcgen05.st.sync.aligned.16x128b.x{0}.b32 [$0], {1};",
                      transfer.repeats, listOperands(1, transfer.words.size())),
        llvm::join(SmallVector<StringRef>(operands.size(), "r"), ","),
        operands);
  }
  thread.perform("tcgen05.wait::st.sync.aligned;\n\t" + kBeforeSignal);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static Expr descriptorOf(Expr start, uint64_t rest) {
  return start.unsignedTo(start.getBuilder().getI64Type()) +
         static_cast<int64_t>(rest | kDescriptorVersion);
}

/// One fence serves all that a thread issues between two waits.
static void fenceAfterWait(Thread &thread, Operation *op) {
  Operation *before = op->getPrevNode();
  while (before && isMemoryEffectFree(before))
    before = before->getPrevNode();
  if (!isa_and_present<CopyScalesOp, IssueMmaOp>(before))
    thread.perform(kAfterWait);
}

/// A chunk is 32 rows of 16 bytes, with no swizzle, and each warp's rows of
/// tensor memory get a copy.
void lower(Thread &thread, CopyScalesOp op) {
  constexpr uint64_t kEightRowsApart = uint64_t{8} << 32;
  SharedType type = op.getSource().getType();
  Expr start = describeStart(thread, op.getSource(), thread.b.i32(0));
  fenceAfterWait(thread, op);
  int64_t column = 0;
  for (int64_t scale = 0; scale < type.getShape()[2]; scale += kChunkScales)
    for (int64_t row = 0; row < type.getShape()[1];
         row += kChunkRows, column += 4)
      thread.perform(
          "tcgen05.cp.cta_group::1.32x128b.warpx4 [$0], $1;", "r,l",
          {thread.b(op.getPlace()) + column,
           descriptorOf(start,
                        kEightRowsApart |
                            type.getLayout().offsetOf({0, row, scale}).total() /
                                16)});
}

static int64_t codeOf(const MmaInstruction &row, MmaType type) {
  switch (type) {
  case MmaType::BF16:
  case MmaType::E5M2:
  case MmaType::S8:
    return 1;
  case MmaType::E2M3:
    return 3;
  case MmaType::E3M2:
    return 4;
  case MmaType::E2M1:
    return row.operandBits() == 4 ? 1 : 5;
  default:
    return 0;
  }
}

/// `byte` is where the scales start in their column.
static int64_t describeInstruction(IssueMmaOp op, const MmaInstruction &row,
                                   int64_t byte) {
  int64_t bits = codeOf(row, row.a) << 7 | codeOf(row, row.b) << 10 |
                 int64_t{op.getTransposed()} << 16 | op.getWidth() / 8 << 17 |
                 kTensorRows / 16 << 24;
  if (row.scaleBlock == 0)
    return bits | (row.acc == MmaType::S32 ? 2 : 1) << 4;
  return bits | byte << 4 | int64_t{row.scaleBlock == 32} << 23 | byte << 29;
}

void lower(Thread &thread, IssueMmaOp op) {
  Builder &b = thread.b;
  const MmaInstruction &row = *lookupMma(op.getInstruction());
  auto aBuffer = dyn_cast<SharedType>(op.getA().getType());
  Expr aStart =
      aBuffer ? describeStart(thread, op.getA(), b.i32(0)) : b(op.getA());
  Expr bStart = describeStart(thread, op.getB(), b.i32(0));
  std::string text = llvm::formatv(
      "tcgen05.mma.cta_group::1.{0} [$0], {1}, $2, $3, {2}$4;", row.spelling,
      aBuffer ? "$1" : "[$1]", row.scaleBlock ? "[$5], [$6], " : "");
  fenceAfterWait(thread, op);
  for (int64_t k = 0; k < op.getDepth(); k += row.k()) {
    Coord inA = along(3, 2, k) + op.getAOrigin();
    Coord inB = along(3, op.getTransposed() ? 1 : 2, k) + op.getBOrigin();
    int64_t scale = row.scaleBlock ? k / row.scaleBlock : 0;
    SmallVector<Value> operands = {
        op.getSums(),
        aBuffer ? descriptorOf(aStart, describeOperand(aBuffer, inA,
                                                       /*transposed=*/false))
                : aStart + inA[2] * row.operandBits() / kWordBits,
        descriptorOf(bStart, describeOperand(op.getB().getType(), inB,
                                             op.getTransposed())),
        b.i32(describeInstruction(op, row, scale % kChunkScales)),
        k == 0 ? b(op.getAdds()) : b.i1(true)};
    for (auto [first, step] :
         llvm::zip_equal(op.getScales(), op.getScaleSteps()))
      operands.push_back(b(first) + scale / kChunkScales * step);
    thread.perform(text,
                   Twine(aBuffer ? "r,l" : "r,r") + ",l,r,b" +
                       (row.scaleBlock ? ",r,r" : ""),
                   operands);
  }
}

} // namespace lowp::tile

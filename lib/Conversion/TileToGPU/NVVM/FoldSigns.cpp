//===- FoldSigns.cpp - Negative scales, which tensor cores lack -----------===//
//
// Hardly any tensor has one. So each lane only tests its share of the scales,
// and goes through them a byte at a time if it finds a sign.
//
//===----------------------------------------------------------------------===//

#include "../Thread.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace lowp::tile {

void lower(Thread &thread, FoldSignsOp op) {
  constexpr int64_t kBlock = 16, kLaneBytes = kChunkBytes / kWarpSize;
  Builder &b = thread.b;
  SharedType scales = op.getScales().getType();
  int64_t chunks = scales.getBytes() / kChunkBytes;
  Expr lane = thread.id() & (kWarpSize - 1);
  Expr own = thread.addressIn(op.getScales(), lane * kLaneBytes);
  Expr all = b.i32(0);
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    for (Expr word : thread.load(
             thread.sharedPointer({own, chunk * kChunkBytes}), 8 * kLaneBytes))
      all = all | word;

  auto fold = [&](Expr index) {
    // Or ptxas would make a thousand instructions of it.
    MLIRContext *context = b.getContext();
    auto never = LLVM::LoopUnrollAttr::get(
        context, /*disable=*/b.getBoolAttr(true), {}, {}, {}, {}, {}, {});
    b.getInsertionBlock()->getParentOp()->setDiscardableAttr(
        "loop_annotation",
        LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {},
                                      {}, {}, {}, {}, {}, {}, {}, {}));
    int64_t across = scales.getShape()[2] / kChunkScales;
    Expr chunk = index / kLaneBytes, byte = index % kLaneBytes;
    Expr pointer =
        thread.sharedPointer({own + chunk * kChunkBytes + (byte & -4)});
    Expr four = thread.load(pointer, kWordBits)[0];
    Expr sign = four & (b.i32(0x80) << (byte % 4 * 8));
    Expr row =
        chunk / across * kChunkRows + byte / kChunkScales * kWarpSize + lane;
    Expr k = (chunk % across * kChunkScales + byte % kChunkScales) * kBlock;
    SharedType codes = op.getCodes().getType();
    b.when(notEqual(sign, 0) & (row < codes.getShape()[1]), [&] {
      thread.store(pointer, kWordBits, four ^ sign);
      Expr block = thread.sharedPointer({thread.addressIn(
          op.getCodes(), b.locate(codes.getLayout(), {b.i32(0), row, k}) / 2)});
      Exprs words = thread.load(block, 4 * kBlock);
      thread.store(block, 4 * kBlock,
                   {words[0] ^ 0x88888888, words[1] ^ 0x88888888});
    });
  };
  // Lanes that branch together let ptxas keep the loop around this in uniform
  // registers.
  Value found = NVVM::VoteSyncOp::create(b, b.getI1Type(), b.i32(-1),
                                         notEqual(all & 0x80808080, 0),
                                         NVVM::VoteSyncKind::any);
  b.when(b(found), [&] {
    b.stride(b.i32(0), b.i32(chunks * kLaneBytes), b.i32(1), fold);
    thread.perform("fence.proxy.async.shared::cta;");
  });
  NVVM::SyncWarpOp::create(b, b.i32(-1));
}

} // namespace lowp::tile

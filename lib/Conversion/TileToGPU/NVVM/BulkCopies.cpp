//===- BulkCopies.cpp - TMA copies, and the barriers that they signal -----===//

#include "../Thread.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace lowp::tile {

static constexpr int64_t kBarrierBytes = 8;

static Expr barrierAt(Thread &thread, Value barriers, Value index) {
  return thread.addressIn(barriers, thread.b(index) * kBarrierBytes);
}

//===----------------------------------------------------------------------===//
// Barriers
//===----------------------------------------------------------------------===//

void lower(Thread &thread, InitPhasesOp op) {
  Builder &b = thread.b;
  bool inCluster = clusterAround(op) > 1;
  b.when(equal(thread.id(), 0), [&] {
    for (auto [index, count] : llvm::enumerate(op.getCounts()))
      thread.perform("mbarrier.init.shared.b64 [$0], " + Twine(count) + ";",
                     "r",
                     Value(barrierAt(thread, op.getBarriers(),
                                     b.i32(static_cast<int64_t>(index)))));
    thread.perform("fence.proxy.async.shared::cta;");
    if (inCluster)
      thread.perform("fence.mbarrier_init.release.cluster;");
  });
  if (!inCluster)
    return thread.isa->barrier();
  thread.perform("barrier.cluster.arrive.aligned;");
  thread.perform("barrier.cluster.wait.aligned;");
}

void lower(Thread &thread, AwaitPhaseOp op) {
  thread.perform(
      "{\n\t.reg .pred ended;\nAGAIN:\n"
      "\tmbarrier.try_wait.parity.shared.b64 ended, [$0], $1;\n"
      "\t@!ended bra AGAIN;\n\t}",
      "r,r",
      {barrierAt(thread, op.getBarriers(), op.getIndex()), op.getParity()});
}

void lower(Thread &thread, SignalOp op) {
  Builder &b = thread.b;
  Value barrier = barrierAt(thread, op.getBarriers(), op.getIndex());
  if (op.getKind() == Signal::Bytes)
    return thread.perform("mbarrier.arrive.expect_tx.shared.b64 _, [$0], " +
                              Twine(op.getBytes()) + ";",
                          "r", barrier);
  if (op.getKind() == Signal::Copies)
    return thread.perform("cp.async.mbarrier.arrive.noinc.shared.b64 [$0];",
                          "r", barrier);
  if (op.getKind() == Signal::Products ||
      op.getKind() == Signal::ClusterProducts) {
    std::string commit =
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster";
    if (op.getKind() == Signal::Products)
      return thread.perform(commit + ".b64 [$0];", "r", barrier);
    return thread.perform(
        commit + ".multicast::cluster.b64 [$0], $1;", "r,h",
        {barrier, b.integer(b.getI16Type(), (1 << clusterAround(op)) - 1)});
  }
  if (!op.getAfterMma())
    NVVM::SyncWarpOp::create(b, b.i32(-1));
  Expr lane = thread.id() & (kWarpSize - 1);
  int64_t blocks = op.getKind() == Signal::Cluster ? clusterAround(op) : 1;
  if (blocks == 1)
    return thread.perform("@$1 mbarrier.arrive.shared.b64 _, [$0];", "r,b",
                          {barrier, equal(lane, 0)});
  // Lane i signals block i.
  Expr remote =
      thread.assembly("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", 1,
                      {thread.sharedBase, lane & (blocks - 1)},
                      /*hasEffects=*/false)[0];
  thread.perform("@$1 mbarrier.arrive.shared::cluster.b64 _, [$0];", "r,b",
                 {remote + (b(barrier) - b(thread.sharedBase)), lane < blocks});
}

void lower(Thread &thread, PublishOp /*op*/) {
  thread.perform("fence.proxy.async.shared::cta;");
}

void lower(Thread &thread, AwaitLaunchesOp /*op*/) {
  thread.perform("griddepcontrol.wait;");
  thread.perform("griddepcontrol.launch_dependents;");
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

namespace {
/// One box of a buffer, as the last operands of a copy: the address in shared
/// memory, the map and the coordinates.
struct BoxOperands {
  std::string constraints() const {
    return "r,l" + llvm::join(SmallVector<StringRef>(rank(), ",r"), "");
  }
  /// If the address is operand `first`.
  std::string place(size_t first) const {
    SmallVector<std::string> coords;
    for (size_t axis = 0; axis < rank(); ++axis)
      coords.push_back("$" + std::to_string(first + 2 + axis));
    return "[$" + std::to_string(first + 1) + ", {" + llvm::join(coords, ", ") +
           "}]";
  }
  size_t rank() const { return values.size() - 2; }

  SmallVector<Value> values;
};
} // namespace

/// `coords` are those of the buffer's row `firstRow`.
static SmallVector<BoxOperands> listBoxes(Thread &thread,
                                          TypedValue<SharedType> buffer,
                                          Value map, ValueRange coords,
                                          Expr firstRow) {
  SharedType type = buffer.getType();
  int64_t bits = elementBits(type.getElementType());
  int64_t width = type.getLayout().extent()[2];
  SmallVector<BoxOperands> boxes;
  for (int64_t column = 0; column < type.getShape()[2]; column += width) {
    Expr bytes = firstRow * (width * bits / 8) +
                 type.getLayout().offsetOf({0, 0, column}).total() * bits / 8;
    SmallVector<Value> values = {thread.addressIn(buffer, bytes), map};
    llvm::append_range(values, coords);
    values[2] = thread.b(values[2]) + (bits < 8 ? column * bits / 8 : column);
    boxes.push_back({values});
  }
  return boxes;
}

/// Where a bulk copy goes. sm_120a copies narrow elements only to
/// a block's own shared memory.
static StringRef destination(const Thread &thread) {
  return thread.b.sm >= 120 ? "shared::cta" : "shared::cluster";
}

void lower(Thread &thread, CopyBoxOp op) {
  Builder &b = thread.b;
  int64_t blocks = op.getMulticast() ? clusterAround(op) : 1;
  int64_t pieces = op.getPieces();
  int64_t share = op.getTarget().getType().getShape()[1] / blocks / pieces;
  Expr rank = b(NVVM::BlockIdXOp::create(b, b.getI32Type())) % blocks;
  SmallVector<BoxOperands> boxes;
  size_t axes = op.getCoords().size() / pieces;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    SmallVector<Value> coords = op.getCoords().slice(piece * axes, axes);
    coords[1] = b(coords[1]) + rank * share;
    boxes.append(listBoxes(thread, op.getTarget(), op.getMap(), coords,
                           (rank + piece) * share));
  }
  for (const BoxOperands &box : boxes) {
    SmallVector<Value> operands = {
        barrierAt(thread, op.getBarriers(), op.getIndex()),
        b.integer(b.getI16Type(), (1 << blocks) - 1)};
    operands.append(box.values);
    thread.perform(
        llvm::formatv("cp.async.bulk.tensor.{0}d.{4}.global."
                      "mbarrier::complete_tx::bytes{1} [$2], {2}, [$0]{3};",
                      box.rank(), blocks > 1 ? ".multicast::cluster" : "",
                      box.place(2), blocks > 1 ? ", $1" : "",
                      destination(thread)),
        "r,h," + box.constraints(), operands);
  }
}

void lower(Thread &thread, CopyRunsOp op) {
  int64_t bytes =
      op.getTarget().getType().getBytes() / std::ssize(op.getStarts());
  int64_t offset = 0;
  for (Value start : op.getStarts())
    thread.perform(
        "cp.async.bulk." + destination(thread) +
            ".global.mbarrier::complete_tx::bytes [$0], [$1], " + Twine(bytes) +
            ", [$2];",
        "r,l,r",
        {thread.addressIn(op.getTarget(),
                          thread.b.i32(std::exchange(offset, offset + bytes))),
         start, barrierAt(thread, op.getBarriers(), op.getIndex())});
}

void lower(Thread &thread, SendBoxOp op) {
  thread.inOneThreadOf(0, [&] {
    for (const BoxOperands &box : listBoxes(thread, op.getSource(), op.getMap(),
                                            op.getCoords(), thread.b.i32(0)))
      thread.perform(
          llvm::formatv("cp.async.bulk.tensor.{0}d.global.shared::cta."
                        "bulk_group {1}, [$0];",
                        box.rank(), box.place(0)),
          box.constraints(), box.values);
    thread.perform("cp.async.bulk.commit_group;");
  });
}

void lower(Thread &thread, AwaitSentOp /*op*/) {
  // A thread that has sent nothing has nothing to wait for.
  thread.perform("cp.async.bulk.wait_group.read 0;");
}

} // namespace lowp::tile

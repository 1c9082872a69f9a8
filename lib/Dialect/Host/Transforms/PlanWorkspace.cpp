//===- PlanWorkspace.cpp - Shares workspace between buffers ---------------===//
//
// Slots are fixed here and sized on each call. A call that skips a buffer thus
// never needs more memory, which an allocator at run time could not promise.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <map>

namespace lowp::host {
#define GEN_PASS_DEF_PLANWORKSPACE
#include "lowp/Dialect/Host/Transforms/Passes.h.inc"
} // namespace lowp::host

using namespace mlir;
using namespace lowp::host;

/// What stands for a number that only a call knows.
static constexpr int64_t kNominalNumber = 1024;

namespace {
/// A buffer, and the first and the last op of `run` during which it is in use.
struct Lifetime {
  WorkspaceOp op;
  int64_t first, last, bytes;
};
} // namespace

/// A value for each integer of `run`, in a call of nominal sizes.
static DenseMap<Value, Attribute> guessIntegers(Block &run) {
  DenseMap<Value, Attribute> guesses;
  run.walk([&](Operation *op) {
    SmallVector<OpFoldResult> folded;
    if (isa<arith::ArithDialect>(op->getDialect())) {
      // Folding may change an op in place.
      OwningOpRef<Operation *> copy(op->clone());
      std::ignore = copy.get()->fold(
          llvm::map_to_vector(op->getOperands(),
                              [&](Value each) { return guesses.lookup(each); }),
          folded);
    }
    for (OpResult result : op->getResults()) {
      Attribute guess;
      if (auto branch = dyn_cast<scf::IfOp>(op))
        guess = guesses.lookup(
            branch.thenYield().getOperand(result.getResultNumber()));
      else if (folded.size() == op->getNumResults())
        guess =
            isa<Value>(folded[result.getResultNumber()])
                ? guesses.lookup(cast<Value>(folded[result.getResultNumber()]))
                : cast<Attribute>(folded[result.getResultNumber()]);
      if (result.getType().isInteger(64) &&
          !isa_and_present<IntegerAttr>(guess))
        guess = IntegerAttr::get(result.getType(), kNominalNumber);
      guesses[result] = guess;
    }
  });
  return guesses;
}

static SmallVector<Lifetime> findLifetimes(Block &run) {
  DenseMap<Operation *, int64_t> positions;
  for (auto [position, op] : llvm::enumerate(run))
    positions[&op] = static_cast<int64_t>(position);
  auto positionOf = [&](Operation *op) {
    return positions.at(run.findAncestorOpInBlock(*op));
  };
  DenseMap<Value, Attribute> guesses = guessIntegers(run);
  SmallVector<Lifetime> lifetimes;
  run.walk([&](WorkspaceOp op) {
    auto bytes =
        dyn_cast_if_present<IntegerAttr>(guesses.lookup(op.getBytes()));
    Lifetime life{op, positionOf(op), positionOf(op),
                  bytes ? bytes.getInt() : 0};
    // Pointers into the buffer, and tensor maps of it.
    SetVector<Value> aliases;
    auto add = [&](ValueRange values) {
      for (Value value : values)
        if (isa<LLVM::LLVMPointerType>(value.getType()))
          aliases.insert(value);
    };
    add(op.getPointer());
    for (size_t next = 0; next < aliases.size(); ++next)
      for (OpOperand &use : aliases[next].getUses()) {
        Operation *user = use.getOwner();
        life.last = std::max(life.last, positionOf(user));
        add(user->getResults());
        for (Region &region : user->getRegions())
          add(region.getArguments());
        if (isa<scf::YieldOp>(user))
          add(user->getParentOp()->getResult(use.getOperandNumber()));
      }
    lifetimes.push_back(life);
  });
  return lifetimes;
}

static void assignSlots(ArrayRef<Lifetime> lifetimes) {
  // The order of equal sizes is that of the function.
  std::multimap<int64_t, Lifetime, std::greater<>> largestFirst;
  for (const Lifetime &life : lifetimes)
    largestFirst.emplace(life.bytes, life);
  // For each slot, the last op of each of its buffers, by their first.
  std::vector<std::map<int64_t, int64_t>> slots;
  for (Lifetime &life : llvm::make_second_range(largestFirst)) {
    auto slot = llvm::find_if(slots, [&](const auto &busy) {
      auto later = busy.upper_bound(life.last);
      return later == busy.begin() || std::prev(later)->second < life.first;
    });
    if (slot == slots.end())
      slot = slots.emplace(slot);
    slot->emplace(life.first, life.last);
    life.op.setSlot(slot - slots.begin());
  }
}

namespace {
struct PlanWorkspace : lowp::host::impl::PlanWorkspaceBase<PlanWorkspace> {
  void runOnOperation() override {
    for (auto entry : getOperation().getOps<EntryOp>())
      assignSlots(findLifetimes(entry.getRun().front()));
  }
};
} // namespace

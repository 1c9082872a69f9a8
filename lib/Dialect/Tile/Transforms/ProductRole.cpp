//===- ProductRole.cpp - The code of the warp that issues products --------===//

#include "Products.h"
#include "Role.h"

#include "lowp/Dialect/Tile/IR/MmaTable.h"

using namespace mlir;

namespace lowp::tile {

/// The last op of its block in which the role uses a trip, or null.
static Operation *findLastProduct(const Trip &trip) {
  Operation *last = nullptr;
  for (Operation *fetch : trip.fetches)
    for (Operation *user :
         llvm::make_filter_range(fetch->getUsers(), isForProducts))
      if (Operation *outer = fetch->getBlock()->findAncestorOpInBlock(*user);
          !last || last->isBeforeInBlock(outer))
        last = outer;
  return last;
}

namespace {
class ProductRole : public Role {
public:
  ProductRole(Builder &b, Rings &rings, const Slice &slice,
              const ProductPlan &plan)
      : Role(b, rings, slice), plan(plan) {}

  /// For where the lanes must fold signs together.
  void emitInAllLanes(Block &compute) { visitAll(compute); }

  /// For where no sign is to be folded, which saves an election in each trip.
  void emitInOneLane(Block &compute) {
    inOneLane([&] {
      isAlone = true;
      visitAll(compute);
    });
  }

  /// Computes a value ahead of all loops. Null if it depends on one.
  Expr computeAhead(Value value, Block &compute) {
    if (copies.contains(value) ||
        !compute.getParent()->isAncestor(value.getParentRegion()))
      return copyOf(value);
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumRegions() != 0 ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return static_cast<bool>(computeAhead(operand, compute));
        }))
      return {};
    b.clone(*op, copies);
    return copyOf(value);
  }

private:
  /// Where a product's sums lie, and whether it adds to them.
  struct Target {
    Expr place;
    scf::ForOp startsIn;
    bool adds;
  };

  void visit(Operation *op) override {
    openSlots(op);
    if (slice.around.contains(op))
      copyControl(op);
    else if (slice.ops.contains(op) || (isa<FoldSignsOp>(op) && !isAlone))
      b.clone(*op, copies);
    else if (isa<GroupMmaOp>(op) && isForProducts(op))
      issue(cast<GroupMmaOp>(op));
    for (const std::function<void()> &close : closers.lookup(op))
      close();
    // The sums come last: once they are taken, the block may end.
    if (Expr full = filled.lookup(op))
      signal(Signal::Products, full);
  }

  /// Ops that follow one another share their branch.
  void inOneLane(function_ref<void()> body) {
    if (isAlone)
      return body();
    if (!elected || elected->getBlock() != b.getInsertionBlock() ||
        std::next(elected->getIterator()) != b.getInsertionPoint())
      elected =
          scf::IfOp::create(b, ElectOp::create(b), /*withElseRegion=*/false);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(elected.thenYield());
    body();
  }

  void signal(Signal kind, Expr barrier) {
    inOneLane([&] { SignalOp::create(b, kind, rings.barriers, barrier); });
  }

  void signalAfter(Operation *op, Signal kind, Expr barrier) {
    closers[op].emplace_back([=, this] { signal(kind, barrier); });
  }

  void openSlots(Operation *op) {
    if (const auto *found = plan.fillings.find(op);
        found != plan.fillings.end()) {
      const Filling &filling = found->second;
      Slot slot = rings.awaitEmpty(filling.sums->ring);
      for (const Chain &chain : filling.chains)
        for (GroupMmaOp product : chain.ops)
          targets[product] = {plan.placeOf(*filling.sums, slot) + chain.column,
                              dyn_cast<scf::ForOp>(op),
                              product != chain.ops.front()};
      filled[op] = slot.full;
    }
    for (const auto &[a, held] : plan.operands)
      if (held.first == op) {
        Slot slot = rings.awaitFull(held.slots->ring);
        copies.map(a, Value(plan.placeOf(*held.slots, slot)));
        signalAfter(held.last, Signal::Products, slot.empty);
      }

    Trip *trip = rings.tripOf(op);
    if (!trip || op != trip->fetches.front())
      return;
    const Ring &ring = trip->ring;
    if (!ring.isMultiplied && !ring.mended)
      return;
    Slot slot = take(*trip);
    Operation *last = findLastProduct(*trip);
    if (ring.isMultiplied)
      return signalAfter(last ? last : op,
                         ring.isShared() ? Signal::ClusterProducts
                                         : Signal::Products,
                         slot.empty);
    closers[last ? last : op].emplace_back([this, &ring] {
      SignalOp::create(b, Signal::Warp, rings.barriers,
                       rings.next(*ring.mended).full);
    });
  }

  void issue(GroupMmaOp op) {
    Target target = targets.lookup(op);
    int64_t width = op.getType().getDimSize(2);
    inOneLane([&] {
      Expr adds = b.i1(target.adds);
      if (scf::ForOp loop = target.startsIn; loop && !target.adds)
        adds = notEqual(copyOf(loop.getInductionVar()),
                        copyOf(loop.getLowerBound()));
      SmallVector<int64_t> steps;
      for (Value scales : op.getScales()) {
        steps.push_back(cast<SharedType>(scales.getType()).getShape()[1] /
                        kChunkRows * 4);
        if (copied.insert(scales).second)
          CopyScalesOp::create(b, copyOf(scales),
                               plan.base + plan.scales.at(scales));
      }
      int64_t slabs = op.getType().getDimSize(1) / kTensorRows;
      for (int64_t slab = 0; slab < slabs; ++slab) {
        Expr a = copyOf(op.getA());
        Coord origin(op.getAOrigin());
        if (isTile(op.getA().getType()))
          a = a + slab * columnsOf(op.getA()) / slabs;
        else
          origin[1] += slab * kTensorRows;
        SmallVector<Value> scales;
        for (Value each : op.getScales())
          scales.push_back(plan.base + plan.scales.at(each) +
                           (scales.empty() ? 4 * slab : 0));
        IssueMmaOp::create(b, op.getInstruction(), target.place + slab * width,
                           a, origin, copyOf(op.getB()), op.getBOrigin(), width,
                           op.getDepth(), adds, scales, steps,
                           op.getTransposed());
      }
    });
  }

  const ProductPlan &plan;
  DenseMap<Operation *, Target> targets;
  DenseMap<Operation *, SmallVector<std::function<void()>, 2>> closers;
  DenseMap<Operation *, Expr> filled;
  DenseSet<Value> copied;
  scf::IfOp elected;
  bool isAlone = false;
};
} // namespace

void emitProductRole(Builder &b, Rings &rings, const Slice &slice,
                     const ProductPlan &plan, Block &compute) {
  auto role = [&] { return ProductRole(b, rings, slice, plan); };
  // Whether any fold can run. With no products, the role has no use for one
  // lane.
  Expr folds = b.i1(false);
  compute.walk([&](FoldSignsOp op) {
    auto guard = dyn_cast<scf::IfOp>(op->getParentOp());
    Expr runs;
    if (guard && guard.thenBlock() == op->getBlock() && !plan.fillings.empty())
      runs = role().computeAhead(guard.getCondition(), compute);
    folds = folds | (runs ? runs : b.i1(true));
  });
  b.when(
      folds, [&] { role().emitInAllLanes(compute); },
      [&] { role().emitInOneLane(compute); });
}

} // namespace lowp::tile

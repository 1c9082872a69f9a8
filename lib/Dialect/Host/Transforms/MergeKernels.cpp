//===- MergeKernels.cpp - Compiles identical kernels once -----------------===//

#include "lowp/Conversion/LowpToTile/Explanation.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <unordered_map>

namespace lowp::host {
#define GEN_PASS_DEF_MERGEKERNELS
#include "lowp/Dialect/Host/Transforms/Passes.h.inc"
} // namespace lowp::host

using namespace mlir;
using namespace lowp::host;

/// All attributes but the name and the explanation.
static DictionaryAttr getMeaningfulAttributes(func::FuncOp kernel) {
  NamedAttrList attributes(kernel->getAttrDictionary());
  attributes.erase(kernel.getSymNameAttrName());
  attributes.erase(lowp::kExplainAttrName);
  return attributes.getDictionary(kernel.getContext());
}

static size_t hashKernel(func::FuncOp kernel) {
  llvm::hash_code hash = hash_value(getMeaningfulAttributes(kernel));
  kernel.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  return hash;
}

static bool areIdentical(func::FuncOp a, func::FuncOp b) {
  return getMeaningfulAttributes(a) == getMeaningfulAttributes(b) &&
         OperationEquivalence::isRegionEquivalentTo(
             &a.getBody(), &b.getBody(), OperationEquivalence::IgnoreLocations);
}

namespace {
struct MergeKernels : lowp::host::impl::MergeKernelsBase<MergeKernels> {
  void runOnOperation() override {
    ModuleOp kernels = getKernelsModule(getOperation());
    if (!kernels)
      return;
    std::unordered_map<size_t, SmallVector<func::FuncOp, 1>> kept;
    // By a repeated kernel's name, that kernel and the first like it.
    DenseMap<StringAttr, std::pair<func::FuncOp, func::FuncOp>> repeats;
    for (auto kernel : kernels.getOps<func::FuncOp>()) {
      auto &alike = kept[hashKernel(kernel)];
      auto *first = llvm::find_if(alike, [&](func::FuncOp other) {
        return areIdentical(kernel, other);
      });
      if (first == alike.end())
        alike.push_back(kernel);
      else
        repeats[kernel.getSymNameAttr()] = {kernel, *first};
    }
    for (auto entry : getOperation().getOps<EntryOp>())
      entry.walk([&](LaunchOp launch) {
        SymbolRefAttr name = launch.getKernel();
        auto [repeat, first] = repeats.lookup(name.getLeafReference());
        if (!repeat)
          return;
        launch.setKernelAttr(SymbolRefAttr::get(name.getRootReference(),
                                                FlatSymbolRefAttr::get(first)));
        launch->setLoc(repeat.getLoc());
        Attribute lines = repeat->getAttr(lowp::kExplainAttrName);
        launch->setAttr(lowp::kExplainAttrName,
                        lines ? lines : ArrayAttr::get(&getContext(), {}));
      });
    for (auto [repeat, first] : repeats.values())
      repeat.erase();
  }
};
} // namespace

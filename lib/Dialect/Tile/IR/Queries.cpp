//===- Queries.cpp - What passes ask of tiles and kernels -----------------===//

#include "lowp/Dialect/Tile/IR/TileDialect.h"

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace lowp::tile {

Type pointerType(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(context, /*addressSpace=*/1);
}

Type tensorMapType(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(context);
}

const TargetInfo *enclosingTarget(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto name = op->getAttrOfType<StringAttr>(host::kTargetAttrName))
      return lookupTarget(name);
  return nullptr;
}

int64_t clusterAround(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto size = op->getAttrOfType<IntegerAttr>(kClusterAttr))
      return size.getValue().getSExtValue();
  return 1;
}

int64_t producerRegisters(int64_t words, bool gathers) {
  // All of a thread's loads are in flight together, each with its address.
  int64_t each = llvm::divideCeilSigned(words, kStagingWarps * kWarpSize);
  if (each > 12)
    return each > 20 ? 168 : 104;
  return gathers || each > 5 ? 72 : 40;
}

int64_t registersBeside(int64_t kept, int64_t warps) {
  // A block starts with equal shares of an SM's registers, in units of 8.
  constexpr int64_t kRegistersPerLane = 2048, kMost = 255;
  int64_t all = warps + kGroupWarps, share = kRegistersPerLane / all / 8 * 8;
  if (share > kMost)
    return kMost;
  return (share * all - kept * kGroupWarps) / warps / 8 * 8;
}

RankedTensorType tileType(const Layout &layout, Type element) {
  return RankedTensorType::get(layout.shape(), element,
                               LayoutAttr::get(element.getContext(), layout));
}

bool isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto layout =
      tensor ? dyn_cast_if_present<LayoutAttr>(tensor.getEncoding()) : nullptr;
  return layout && tensor.getShape().equals(layout.getValue().shape());
}

const Layout &layoutOf(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding())
      .getValue();
}

Type withElement(Type like, Type element) {
  element = getElementTypeOrSelf(element);
  if (auto vector = dyn_cast<VectorType>(like))
    return vector.clone(element);
  auto tensor = dyn_cast<RankedTensorType>(like);
  return tensor ? RankedTensorType::get(tensor.getShape(), element,
                                        tensor.getEncoding())
                : element;
}

bool joinsHalves(const Layout &from, const Layout &to, int64_t bitsPerElement) {
  Layout joined = from;
  Coord half = std::exchange(joined.lanes.back(), Coord(from.rank(), 0));
  return bitsPerElement == 16 && !isZero(half) &&
         joined.threads() == to.threads() && to.registers.front() != half;
}

SmallVector<unsigned> contiguousRegisterBits(const Layout &layout,
                                             const MemoryLayout &memory,
                                             int64_t bitsPerElement) {
  // Every step that the tile can take. Repeats step by the extent.
  Bases steps = layout.registers;
  llvm::append_range(steps, layout.threads());
  for (int64_t reg = int64_t{1} << layout.registers.size();
       reg < layout.numRegisters();
       reg += int64_t{1} << layout.registers.size())
    steps.push_back(layout.coordOf(reg));
  SmallVector<Offset> offsets = llvm::map_to_vector(
      steps, [&](const Coord &step) { return memory.offsetOf(step); });

  // A vector may grow by a bit if one register basis is that bit alone and no
  // other step touches it.
  SmallVector<unsigned> bits;
  for (int64_t bit = 1; 2 * bit * bitsPerElement <= kMaxVectorBits; bit *= 2) {
    auto touches = [&](Offset offset) {
      return ((offset.swizzled | offset.strided) & bit) != 0;
    };
    size_t index = llvm::find_if(offsets, touches) - offsets.begin();
    if (index >= layout.registers.size() || offsets[index].total() != bit ||
        llvm::count_if(offsets, touches) != 1)
      break;
    bits.push_back(index);
  }
  return bits;
}

} // namespace lowp::tile

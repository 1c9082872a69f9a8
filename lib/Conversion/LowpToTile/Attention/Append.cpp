//===- Append.cpp - The kernel that writes tokens to a paged cache --------===//
//
// A block takes one token. It first looks for a later one with the same slot,
// so that no two blocks write the same row.
//
//===----------------------------------------------------------------------===//

#include "Operand.h"

#include "../Common/Diagnostics.h"
#include "../Ops.h"
#include "../Quantize/Rules.h"
#include "../Quantize/Variants.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

namespace {
class AppendKernel {
public:
  AppendKernel(AppendOp op, FunctionLowering &lowering)
      : op(op), b(lowering.run()) {
    SmallVector<LabelledValue> terms = op.getTerms();
    for (auto [term, operand] :
         llvm::zip_equal(terms, std::array{&tokens, &cache, &slots}))
      *operand = readOperand(term, "append", sizes, lowering);
    cache.parts =
        lowering.defineUpdate(op->getOpResult(0), /*overwrites=*/false);
  }

  void launchVariants(const std::string &name) {
    int64_t vector = std::gcd<int64_t>(
        depth(),
        kMaxVectorBits / std::max(tokens.buffer().bits, cache.buffer().bits));
    Expr hasVectors = quantize::holdsRuns(tokens.buffer(), 2, vector) &
                      quantize::holdsRuns(cache.buffer(), 3, vector);
    b.when(
        hasVectors, [&] { launch(name, vector); },
        [&] {
          noteSlowPath(
              b,
              "an append moves single elements, since the channels of its "
              "tokens or its cache are not contiguous and aligned to 16 bytes");
          launch(name + "_general", 1);
        });
  }

private:
  static constexpr int64_t kWarps = 4, kThreads = kWarps * kWarpSize;

  int64_t depth() const { return op.getTokens().getType().getShape().back(); }

  void launch(const Twine &name, int64_t vector) {
    auto channels = static_cast<int64_t>(llvm::PowerOf2Ceil(depth()));
    int64_t heads = std::max<int64_t>(kThreads * vector / channels, 1);
    Layout layout = Layout::blocked({heads, channels}, vector, kWarps);
    Expr room = min(sizes['p'] * sizes['r'], int64_t{1} << 31),
         rows = max(sizes['r'], 1).i32();
    b.launch(name, kWarps, sizes['t'], [&] {
      Expr token = b.blockId(), slot = slots.entry(token);
      b.when((slot >= 0) & (slot < room), [&] {
        Expr wins = b.convert(isLast(token, slot),
                              layout.resized(0, 1).resized(1, 1)) > 0;
        b.stride(b.i32(0), sizes['g'].i32(), b.i32(heads), [&](Expr head) {
          writeHeads({{'t', token}, {'p', slot / rows}, {'r', slot % rows}},
                     head, wins, layout, vector);
        });
      });
    });
  }

  /// As an i32 tile of one element, 1 or 0.
  Expr isLast(Expr token, Expr slot) const {
    constexpr int64_t kAtOnce = 4 * kThreads;
    Layout layout = Layout::blocked({1, kAtOnce}, 1, kWarps);
    Expr later = (sizes.at('t') - 1).i32() - token;
    Expr differs = b.loop(
        b.i32(0), ceilDiv(later.i64(), kAtOnce).i32(),
        b.broadcast(b.i32(1), layout), [&](Expr trip, Exprs carried) {
          Expr distance = b.iota(layout, 1) + trip * kAtOnce,
               exists = distance < later;
          Expr others = slots.load({{'t', distance.i64() + token + 1}}, exists);
          return Exprs{
              select(exists & equal(others, slot), b.i32(0), carried[0])};
        })[0];
    return b.reduce(Combiner::Min, differs, 1);
  }

  void writeHeads(Point point, Expr first, Expr wins, const Layout &layout,
                  int64_t vector) const {
    auto locate = [&](const Layout &own) {
      point['g'] = b.iota(own, 0).i64() + first;
      point['d'] = b.iota(own, 1);
      return b.broadcast(wins, own) & (point['g'] < sizes.at('g')) &
             (point['d'] < sizes.at('d'));
    };
    Expr inside = locate(layout);
    const Buffer &source = tokens.buffer(), &target = cache.buffer();
    Expr values = b.load(source.pointer, tokens.offsetAt(point), inside,
                         source.storageType(), vector)
                      .f32();
    Expr offsets = cache.offsetAt(point);
    auto type = dyn_cast<QTensorType>(op.getType());
    if (!type)
      return b.store(values.to(target.element), target.pointer, offsets, inside,
                     vector);

    quantize::Quantizer quantizer(type, op.getRule());
    quantize::Scaling scaling;
    if (op.getRule()) {
      Expr most = b.reduce(Combiner::Max, magnitudeBits(values), 1);
      scaling = quantize::applyRule(quantizer, Expr(), asF32(most), Expr());
      Expr hasScale = locate(most.layout());
      storeElements(b, cache.parts[1], cache.coordsOf(point), hasScale,
                    quantize::storedScale(type, scaling));
    } else {
      Expr hasScale = locate(
          cache.term.scalesVaryAlong("d") ? layout : layout.resized(1, 1));
      scaling = {
          loadBlockNumbers(type, cache.parts, cache.coordsOf(point), hasScale)};
    }
    b.store(quantize::computeCodes(quantizer, values, scaling,
                                   /*random=*/Expr(),
                                   quantize::ScalesAre::Shared),
            target.pointer, offsets, inside, vector);
  }

  mutable AppendOp op;
  Builder &b;
  Point sizes;
  Operand tokens, cache, slots;
};
} // namespace

} // namespace lowp::attention

LogicalResult lowp::lower(AppendOp op, FunctionLowering &lowering) {
  if (failed(attention::checkHeadSize(
          op, op.getTokens().getType().getShape().back())))
    return failure();
  attention::AppendKernel(op, lowering)
      .launchVariants(lowering.kernelName("append"));
  return success();
}

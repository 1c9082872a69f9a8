//===- Attention.cpp - The host code of an attention ----------------------===//

#include "Attention.h"

#include "../Ops.h"

using namespace mlir;

namespace lowp::attention {

static void defineOutput(Call &call, const LabelledValue &term,
                         FunctionLowering &lowering) {
  FusedResults fused(term.value, lowering,
                     sizesOfResult(call.b, term, "attention", call.sizes));
  call.output = {term, {fused.y}};
  call.storesOutput = fused.storesY;
  for (QuantizeOp op : fused.quantizes)
    call.quantizes.push_back(
        {op, {{"", op, term.labels}, lowering.buffers(op)}});
  for (plan::AmaxOp op : fused.amaxes) {
    std::string kept;
    for (int64_t axis : op.getKept())
      kept += term.labels[axis];
    call.amaxes.push_back({{"", op, kept}, lowering.buffers(op)});
  }
}

static void findSizes(Call &call, FunctionLowering &lowering) {
  Builder &b = call.b;
  std::map<StringRef, Operand *> slots = {{"q", &call.q},
                                          {"k", &call.k},
                                          {"v", &call.v},
                                          {"query_lengths", &call.queryLengths},
                                          {"key_lengths", &call.keyLengths},
                                          {"query_starts", &call.queryStarts},
                                          {"key_starts", &call.keyStarts},
                                          {"pages", &call.pages},
                                          {"bias", &call.bias},
                                          {"sinks", &call.sinks},
                                          {"the result", &call.output},
                                          {"lse", &call.lse}};
  Point &sizes = call.sizes;
  for (const AttentionOp::Term &term : call.op.getTerms()) {
    Operand &operand = *slots.at(term.name);
    if (term.value.getDefiningOp() != call.op)
      operand = readOperand(term, "attention", sizes, lowering);
    else if (&operand == &call.output)
      defineOutput(call, term, lowering);
    else
      operand = {term,
                 {lowering.defineResult(
                     term.value, sizesOfResult(b, term, "attention", sizes))}};
  }

  Expr heads = sizes['h'], keyHeads = max(sizes['g'], 1);
  require(sizes['g'] > 0,
          "an attention has no key heads; give it at least one");
  require(equal(heads % keyHeads, 0),
          "an attention has {0} query heads for {1} key heads; make them a "
          "multiple",
          {heads, sizes['g']});
  Expr group = max(heads / keyHeads, 1);
  Expr room = call.pages
                  ? select(sizes['p'] > 0, sizes['c'] * sizes['r'], b.i64(0))
                  : sizes['n'];
  require((sizes['s'] * group <= kMostTokens) & (room <= kMostTokens) &
              (sizes['b'] <= kMostTokens / 128),
          "an attention has more than 2^28 keys, 2^28 queries of one key head "
          "or 2^21 sequences; split it");
  call.group = group.i32();
  call.keyRoom = room.i32();
  for (Expr &size : llvm::make_second_range(sizes))
    size = size.i32();
}

/// As many as give each SM a few blocks, if each then has some steps to take.
static Parts allocateParts(const Call &call, Expr blocks,
                           FunctionLowering &lowering) {
  constexpr int64_t kBlocksPerSm = 4, kFewestKeys = 256;
  Builder &b = call.b;
  Expr most = min(call.keyRoom.i64() / kFewestKeys, kMostParts);
  if (most.constant().value_or(2) < 2)
    return {b.i32(1), {}, {}};
  Expr wanted =
      b(host::SmCountOp::create(b)).i64() * kBlocksPerSm / max(blocks, 1);
  Expr count = max(min(wanted, most), 1);
  auto allocate = [&](StringRef labels) {
    Exprs sizes = {select(count > 1, count, b.i64(0))};
    for (char label : labels)
      sizes.push_back(call.size(label).i64());
    return Operand{{"", {}, kPartLabel + labels.str()},
                   {lowering.allocate(b.getF32Type(), 32, sizes)}};
  };
  StringRef labels = call.output.term.labels;
  return {count.i32(), allocate(labels), allocate(labels.drop_back())};
}

static void launchTiles(const Call &call, const Tiling &tiling,
                        FunctionLowering &lowering) {
  Builder &b = call.b;
  Expr tiles = Place::countTiles(call, tiling);
  Expr blocks = select(call.size('h') > 0,
                       min(tiles, int64_t{1} << 31) * call.size('g'), b.i64(0));
  Parts parts = tiling.splitsKeys() ? allocateParts(call, blocks, lowering)
                                    : Parts{b.i32(1), {}, {}};
  std::string name =
      llvm::formatv("attention_{0}x{1}", tiling.rows, tiling.keys);
  func::FuncOp kernel = b.launch(
      lowering.kernelName(name), tiling.warps, blocks * parts.count, [&] {
        Place place(call, tiling, b.blockId(), tiles, parts.count);
        auto *emitLoop = call.recipe.byGroups ? emitGroupLoop : emitWarpLoop;
        Sums sums = (b.cpu ? emitCpuLoop : emitLoop)(call, tiling, place);
        // Finding the place again saves the loop registers.
        Expr block = b(tile::BlockIdOp::create(b, /*anew=*/true));
        emitResults(call, tiling,
                    Place(call, tiling, block, tiles, parts.count), parts,
                    sums);
      });
  // Without this, ptxas would trade registers for blocks that do not fit
  // anyway.
  kernel->setAttr(tile::kResidentAttr, b.getI64IntegerAttr(1));
  auto nameOf = [](const Product &product) {
    return product.instruction ? product.instruction->name : "cpu.fma";
  };
  std::string line =
      llvm::formatv("logits by {0}, output by {1}", nameOf(call.recipe.logits),
                    nameOf(call.recipe.output));
  kernel->setAttr(kExplainAttrName, b.getStrArrayAttr({line}));
  b.when(parts.count > 1, [&] {
    launchMerge(call, parts, lowering.kernelName("attention_merge"));
  });
}

/// Why a target that has warp groups cannot use them for this attention.
static StringRef findObstacle(const Recipe &recipe) {
  if (recipe.pageRows % 8 != 0)
    return "its pages do not have a static multiple of 8 rows";
  return recipe.splitsHalves() ? "one of q and k is f16 and the other bf16"
                               : "";
}

static void remarkOnSlowPaths(AttentionOp op, const Recipe &recipe,
                              bool hasTallTiles, const TargetInfo &target) {
  if (target.groupMacsPerClock != 0 && hasTallTiles &&
      !findObstacle(recipe).empty())
    emitRemark(op.getLoc())
        << "this attention uses mma.sync and not " << target.nameOfGroupMma()
        << ", and widens any FP8 operand to 16 bits, because "
        << findObstacle(recipe);
  else if (op.getAccumulate() != Accumulate::Exact &&
           target.sm < tile::kFirstSmWithFp8 &&
           (isNarrowFloat(recipe.value) ||
            (isNarrowFloat(recipe.query) && isNarrowFloat(recipe.key))))
    emitRemark(op.getLoc())
        << target.name
        << " has no FP8 tensor cores, so this attention "
           "widens its FP8 operands to 16 bits in registers";
  if (recipe.splitsHalves())
    emitRemark(op.getLoc())
        << "this attention splits f16 into two bf16, which doubles the work of "
           "its logits; give q and k one type to avoid that";
}

static void launchVariants(Call &call, FunctionLowering &lowering) {
  const TargetInfo &target = lowering.target();
  Expr rows = call.size('s') * call.group;
  if (call.queryStarts)
    rows = ceilDiv(rows, max(call.size('b'), 1));
  Expr isShort =
      rows <= (target.cpu ? Tiling::kMostSplitCpuRows : Tiling::kMostSplitRows);
  bool mayUseGroups =
      target.groupMacsPerClock != 0 && findObstacle(call.recipe).empty();
  // Groups take even a tile of few rows faster than its keys arrive, so they
  // serve a batch that has room for a long prompt.
  constexpr int64_t kLongPromptRows = 1024;
  if (call.queryStarts && mayUseGroups)
    isShort = isShort & ((call.size('s') - call.size('b')).i64() * call.group <
                         kLongPromptRows);
  bool hasTallTiles = isShort.constant() != 1;
  bool byGroups = mayUseGroups && hasTallTiles;
  if (!target.cpu)
    remarkOnSlowPaths(call.op, call.recipe, hasTallTiles, target);
  for (Operand *operand : {&call.q, &call.k, &call.v})
    operand->align(lowering, byGroups && operand != &call.q);

  auto launch = [&](const Call &variant, int64_t mostRows) {
    launchTiles(variant, Tiling(variant.recipe, mostRows, target), lowering);
  };
  // A CPU pays for each row of a tile, so its short one is one query's group.
  int64_t fewRows =
      target.cpu
          ? std::min(call.group.constant().value_or(Tiling::kUsualCpuRows),
                     Tiling::kMostSplitCpuRows)
          : Tiling::kFewestRows;
  call.b.when(
      isShort, [&] { launch(call, rows.constant().value_or(fewRows)); },
      [&] {
        Call tall = call;
        tall.recipe = Recipe(call.op, target, byGroups);
        launch(tall, target.cpu ? rows.constant().value_or(kMostTokens)
                                : kMostTokens);
      });
}

} // namespace lowp::attention

LogicalResult lowp::lower(AttentionOp op, FunctionLowering &lowering) {
  using namespace attention;
  Recipe recipe(op, lowering.target(), /*byGroups=*/false);
  for (int64_t size : {recipe.depth, recipe.width})
    if (failed(checkHeadSize(op, size)))
      return failure();
  Call call{.op = op, .b = lowering.run(), .recipe = recipe};
  findSizes(call, lowering);
  launchVariants(call, lowering);
  return success();
}

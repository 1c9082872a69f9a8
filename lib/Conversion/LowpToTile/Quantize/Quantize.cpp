//===- Quantize.cpp - The kernels of lowp.quantize ------------------------===//
//
// Where a box can hold whole blocks, one kernel finds their scales and their
// codes from one read, for every quantize of the same input. Otherwise the
// scales come first, and the codes are made as they are for given scales.
//
//===----------------------------------------------------------------------===//

#include "../Common/Diagnostics.h"
#include "../Function/Explain.h"
#include "../Ops.h"
#include "Producers.h"
#include "Ranges.h"
#include "Rules.h"
#include "Variants.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

static Ends endsFor(QuantizeOp op) {
  return op.getRule() == Rule::MinMax ? Ends::Both : Ends::Magnitude;
}

static ScalesAre scalesIn(const BoxRequest &request) {
  return request.vector > 1 ? ScalesAre::Shared : ScalesAre::PerElement;
}

namespace {
class QuantizeLowering {
public:
  QuantizeLowering(FunctionLowering &lowering, Jobs sharers,
                   Producers *producers = nullptr)
      : lowering(lowering), b(lowering.run()), jobs(std::move(sharers)),
        first(jobs.front()), producers(producers),
        input(producers ? producers->sample() : lowering.buffer(first.source)) {
  }

  void run() {
    AxisExchange exchange = findExchange(jobs, input);
    input = exchange.apply(input);
    if (producers)
      producers->exchange = exchange;
    for (Job &job : jobs) {
      job.exchange = exchange;
      job.define(lowering);
    }
    computeGlobals();
    // The kernel of a box copies given parts on its way, which saves a launch.
    Expr copied = emitKernels();
    copied = copied & hasElements(input);
    for (const Job &job : jobs)
      for (const Job::Copy &copy : job.copies)
        b.when(~copied, [&] {
          emitCopy(b, lowering.kernelName("copy"), copy.from, copy.to,
                   MapRuns::Rarely);
        });
  }

private:
  //===--------------------------------------------------------------------===//
  // The choice of kernels. Each `emit` returns whether the call takes a box.
  //===--------------------------------------------------------------------===//

  Expr emitKernels() {
    if (producers)
      return emitFused();
    if (!first.op.getRule())
      return emitCodes();
    if (makeRequest(/*wholeBlocks=*/true).fits())
      return emitOnePass();
    if (hasDynamicRows())
      return emitByRowSize([&] { readRowsTwice(); });
    if (llvm::count(first.block, QTensorType::kWholeAxis) < input.rank() &&
        !llvm::is_contained(first.type().getShape(), 0))
      emitRemark(first.op.getLoc())
          << "lowp.quantize reads its input twice, since a block of threads "
             "cannot hold these blocks whole; it can hold a row of 32768 "
             "elements, a column of 256, or 128 x 128, if packed codes do not "
             "share a byte across blocks";
    computeScales([&](RangeUser finish) {
      emitBlockRanges(lowering, input, first.block, endsFor(first.op), finish);
    });
    return emitCodes();
  }

  Expr emitOnePass() {
    BoxRequest request = makeRequest(/*wholeBlocks=*/true);
    emitEither(
        vectorize(request),
        [&](const std::string &name) { launchOnePass(name, request, jobs); },
        [&](const std::string &name) { launchWithScalars(name); });
    return b.i1(true);
  }

  /// Whether each block is one of many rows, whose size only the call knows.
  bool hasDynamicRows() {
    return first.op.getRule() && input.rank() > 1 &&
           first.block.back() == QTensorType::kWholeAxis &&
           makeRequest(/*wholeBlocks=*/true).longestRow() ==
               plan::kRowCapacities.back();
  }

  /// One kernel for each capacity of a row, and `otherwise` for the other
  /// calls.
  Expr emitByRowSize(function_ref<void()> otherwise) {
    bool hasRule = first.op.getRule().has_value();
    BoxRequest request = makeRequest(hasRule);
    Expr vectors = vectorize(request);
    auto launch = [&](const Twine &name, const BoxRequest &sized) {
      hasRule ? launchOnePass(name, sized, jobs) : launchCodes(name, sized);
    };
    emitForRowSizes(vectors, lowering.kernelName("quantize"), request, launch,
                    otherwise);
    return vectors;
  }

  void readRowsTwice() {
    Expr size = input.sizes.back();
    b.when(size > plan::kRowCapacities.back(), [&] {
      noteSlowPath(
          b,
          "lowp.quantize reads its input twice, since its rows have {0} "
          "elements and a block of threads can hold 32768",
          size);
    });
    computeScales([&](RangeUser finish) {
      launchRangeKernel(b, lowering.kernelName("scales"), input, first.block,
                        endsFor(first.op), finish);
    });
    emitCodes();
  }

  Expr emitFused() {
    bool hasRule = first.op.getRule().has_value();
    BoxRequest request = makeRequest(hasRule);
    if (request.fits())
      return hasRule ? emitOnePass() : emitCodes();
    return emitByRowSize([&] {
      producers->noteUnfused(request);
      withInputInMemory(
          [&] { hasDynamicRows() ? readRowsTwice() : (void)emitKernels(); });
    });
  }

  void withInputInMemory(function_ref<void()> emit) {
    if (!producers)
      return emit();
    llvm::SaveAndRestore stored(input, producers->emitUnfused());
    llvm::SaveAndRestore<Producers *> none(producers, nullptr);
    Location all = b.getLoc();
    b.setLoc(first.op.getLoc());
    emit();
    b.setLoc(all);
  }

  Expr emitCodes() {
    BoxRequest request = makeRequest(/*wholeBlocks=*/false);
    Expr vectors = vectorize(request);
    // With whole blocks, no two boxes load the same scale.
    BoxRequest scalars = makeRequest(/*wholeBlocks=*/true);
    scalars.wholeBlocks = scalars.fits();
    // A thread of so large a box would have no registers for its random bits.
    constexpr int64_t kMostRandomBits = 12;
    int64_t bits = 0;
    for (unsigned axis = 0; axis < input.rank(); ++axis)
      bits += scalars.bitsOfAllBlocks(axis);
    scalars.wholeBlocks &= !first.op.getSeed() || bits <= kMostRandomBits;
    Expr boxes = input.rank() == 0 ? b.i1(false) : ~packsAcross(first);
    emitEither(
        vectors, [&](const std::string &name) { launchCodes(name, request); },
        [&](const std::string &name) {
          b.when(
              boxes, [&] { launchCodes(name, scalars); },
              [&] {
                withInputInMemory([&] {
                  launchMap(boxes.constant() ? name : name + "_across");
                });
              });
        });
    return boxes;
  }

  /// Whether codes share bytes along another axis than their last.
  Expr packsAcross(Job &job) {
    Buffer result = lowering.buffer(job.op);
    return result.bits == 8 ? b.i1(false) : notEqual(result.strides.back(), 1);
  }

  void emitEither(Expr condition, Variant fast, Variant general) {
    Expr column;
    for (const Job &job : jobs)
      if (input.rank() > 0 && job.order.back() != input.rank() - 1)
        column = input.sizes[job.order.back()];
    emitVariants(condition, lowering.kernelName("quantize"), "lowp.quantize",
                 input, fast, general, column);
  }

  BoxRequest makeRequest(bool wholeBlocks) {
    BoxRequest request = requestFor(jobs, input, wholeBlocks);
    if (producers)
      producers->adapt(request);
    return request;
  }

  /// Lengthens the accesses of a request. Returns whether the call allows that.
  Expr vectorize(BoxRequest &request) {
    if (input.rank() == 0)
      return b.i1(false);
    Exprs conditions;
    auto lengthen = [&](const Buffer &buffer, unsigned axis) {
      int64_t run =
          longestRun(input.sizes[axis], buffer.bits, request.period(axis));
      conditions.push_back(hasVectors(buffer, axis, run));
      return run;
    };
    if (producers)
      conditions.push_back(producers->vectorize(request));
    else
      request.vector = lengthen(input, request.lastAxis());
    for (auto [job, use] : llvm::zip_equal(jobs, request.uses))
      use.run = lengthen(job.codes, use.axis);
    return allOf(conditions);
  }

  //===--------------------------------------------------------------------===//
  // Scales that take a pass of their own
  //===--------------------------------------------------------------------===//

  /// One pass serves all the jobs whose global scales have the same axes.
  void computeGlobals() {
    Jobs left = llvm::filter_to_vector<1>(
        jobs, [](const Job &job) { return job.computesGlobal(); });
    while (!left.empty()) {
      SmallVector<int64_t> block = left.front().globalBlock;
      auto isAlike = [&](const Job &job) { return job.globalBlock == block; };
      auto store = [&](const BlockRange &range) {
        for (const Job &job : llvm::make_filter_range(left, isAlike))
          storeElements(b, job.global, range.coords, range.mask,
                        globalScaleOf(range.hi));
      };
      emitBlockRanges(lowering, input, block, Ends::Magnitude, store);
      llvm::erase_if(left, isAlike);
    }
  }

  /// Stores the scales in the last kernel that `findRanges` launches.
  void computeScales(function_ref<void(RangeUser)> findRanges) {
    if (first.type().getOffsetType())
      lows = lowering.allocate(b.getF32Type(), 32, first.scale.sizes);
    findRanges([&](const BlockRange &range) {
      Expr global;
      if (first.type().getGlobalType())
        global = loadValues(b, first.global,
                            blockCoords(range.coords, first.globalBlock),
                            range.mask);
      Scaling scaling = storeScales(first, range, global);
      if (lows)
        storeElements(b, *lows, range.coords, range.mask, scaling.lo);
    });
  }

  //===--------------------------------------------------------------------===//
  // Kernels that make codes
  //===--------------------------------------------------------------------===//

  void launchOnePass(const Twine &name, const BoxRequest &request,
                     ArrayRef<Job> targets) {
    Box box(b, request);
    box.launch(name, [&] {
      Expr loaded = loadInput(box);
      for (auto [use, job] : llvm::enumerate(targets)) {
        Expr once, global;
        if (job.type().getGlobalType()) {
          once = box.loadOnce(job.global, job.globalBlock, box.layout(use));
          global = b.broadcast(once, box.perBlock(use, job.block));
        }
        Expr random = randomBitsIn(box, use);
        Expr x = box.toUse(loaded, use);
        Scaling scaling =
            storeScales(job, box.range(x, use, endsFor(job.op)), global);
        box.storeCodes(
            job.codes,
            computeCodes(job.op, x, scaling, random, scalesIn(request)), use);
        // A rule is given no other part.
        for (const Job::Copy &copy : job.copies)
          box.storeBlocks(copy.to, once, copy.block, use);
      }
    });
  }

  /// Codes that pack along another axis than their last go through workspace.
  void launchWithScalars(const std::string &name) {
    Jobs targets = jobs;
    Exprs staged;
    for (Job &job : targets) {
      Buffer result = lowering.buffer(job.op);
      staged.push_back(packsAcross(job));
      auto inWorkspace = [&] {
        return job.bySource(
            lowering.allocate(result.element, result.bits, result.sizes));
      };
      job.codes = chooseMemory(job.codes, staged.back(), inWorkspace,
                               [&] { return job.bySource(result); });
    }
    launchOnePass(name, makeRequest(/*wholeBlocks=*/true), targets);
    for (size_t i = 0; i < jobs.size(); ++i)
      b.when(staged[i], [&] {
        emitCopy(b, lowering.kernelName("repack"), targets[i].codes,
                 jobs[i].codes, MapRuns::Rarely);
      });
  }

  /// From scales in memory.
  void launchCodes(const Twine &name, const BoxRequest &request) {
    Box box(b, request);
    box.launch(name, [&] {
      Expr loaded = loadInput(box);
      // The parts after the codes, which are loaded in their order.
      Exprs parts;
      Scaling scaling =
          loadScaling([&](const Buffer &part, ArrayRef<int64_t> block) {
            parts.push_back(box.loadOnce(part, block, box.layout(0)));
            return b.broadcast(parts.back(), box.layout(0));
          });
      for (const Job::Copy &copy : first.copies)
        box.storeBlocks(copy.to, parts[copy.part - 1], copy.block, 0);
      Expr random = randomBitsIn(box, 0);
      box.storeCodes(first.codes,
                     computeCodes(first.op, box.toUse(loaded, 0), scaling,
                                  random, scalesIn(request)),
                     0);
    });
  }

  /// The same where no box can: for rank 0, or codes that pack along any axis.
  void launchMap(const Twine &name) {
    emitMap(b, name, first.codes, [&](Coords coords, Expr mask) {
      auto load = [&](const Buffer &part, ArrayRef<int64_t> block) {
        return loadValues(b, part, blockCoords(coords, block), mask);
      };
      Expr random;
      if (first.op.getSeed()) {
        Buffer dense = first.codes;
        dense.strides = first.indexStrides();
        Expr index = b.broadcast(offsetOf(b, dense, coords), mask.layout());
        auto [low, high] = loadSeed(first.op, load);
        random = randomBits(low, high, index / 8, index.i32() % 8);
      }
      return computeCodes(first.op, loadValues(b, input, coords, mask),
                          loadScaling(load), random, ScalesAre::PerElement);
    });
  }

  //===--------------------------------------------------------------------===//
  // Steps inside those kernels
  //===--------------------------------------------------------------------===//

  Expr loadInput(Box &box) {
    return producers ? producers->emit(box) : box.loadFloats(input);
  }

  /// Applies the rule, and stores the parts that it gives.
  Scaling storeScales(const Job &job, const BlockRange &range, Expr global) {
    Scaling scaling = applyRule(job.op, range.lo, range.hi, global);
    storeElements(b, job.scale, range.coords, range.mask,
                  storedScale(job.type(), scaling));
    if (scaling.shift)
      storeElements(b, job.shift, range.coords, range.mask,
                    storedShift(job.shift.element, scaling));
    return scaling;
  }

  Scaling loadScaling(BlockLoader load) {
    auto loadPart = [&](const Buffer &part, ArrayRef<int64_t> block) {
      return load(first.bySource(part), first.bySource(block));
    };
    return {loadBlockNumbers(first.type(), first.parts, loadPart),
            lows ? load(*lows, first.block) : Expr()};
  }

  /// The low and the high word.
  std::array<Expr, 2> loadSeed(QuantizeOp op, BlockLoader load) {
    auto word = [&](int64_t bytes) {
      return load(
          {b.advance(lowering.buffer(op.getSeed()).pointer, b.i64(bytes)),
           b.getI32Type(), 32, Exprs(input.rank(), b.i64(1)),
           Exprs(input.rank(), b.i64(0))},
          SmallVector<int64_t>(input.rank(), QTensorType::kWholeAxis));
    };
    return {word(0), word(4)};
  }

  Expr randomBitsIn(Box &box, unsigned use) {
    Job &job = jobs[use];
    if (!job.op.getSeed())
      return {};
    auto [low, high] =
        loadSeed(job.op, [&](const Buffer &part, ArrayRef<int64_t> block) {
          return box.loadBlocks(part, block, box.layout(use));
        });
    auto [eights, rest] = box.indexInEights(use, job.indexStrides());
    return randomBits(low, high, eights, rest);
  }

  FunctionLowering &lowering;
  Builder &b;
  Jobs jobs;
  /// The only job, unless all of them take one pass.
  Job &first;
  /// If set, they compute the input, of which only the sizes are then valid.
  Producers *producers;
  Buffer input;
  /// Each block's least element, where the codes are measured from that and
  /// have a kernel of their own.
  std::optional<Buffer> lows;
};
} // namespace

void lowerFused(QuantizeOp op, FunctionLowering &lowering,
                Producers &producers) {
  QuantizeLowering(lowering, {Job(op)}, &producers).run();
}

} // namespace lowp::quantize

LogicalResult lowp::lower(QuantizeOp op, FunctionLowering &lowering) {
  quantize::Jobs jobs = quantize::findSharers(op, lowering);
  if (jobs.front().op != op)
    return success();
  lowering.run().setLoc(locateOps(llvm::map_to_vector(
      jobs, [](quantize::Job &job) { return job.op.getOperation(); })));
  quantize::QuantizeLowering(lowering, std::move(jobs)).run();
  return success();
}

//===- Prepare.cpp - The kernels of lowp.prepare_attention ----------------===//
//
// Each launch serves q, k and v together, with a range of blocks for each. The
// first finds what depends on all tokens: the keys' mean, and the amaxes of
// blocks that hold whole sequences. The last rotates the tokens again and
// writes their codes. Only an amax of smoothed keys takes a launch between
// them.
//
//===----------------------------------------------------------------------===//

#include "TokenTile.h"

#include "../Common/Floats.h"
#include "../Ops.h"
#include "../Quantize/Rules.h"
#include "../Quantize/Variants.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

static constexpr int64_t kChunkTokens =
    PrepareAttentionOp::kRunKeys * PrepareAttentionOp::kChunkRuns;
static_assert(TokenTile::kRows == PrepareAttentionOp::kChunkRuns);

namespace {

/// A tensor that is quantized, as host values.
struct Job : Tokens {
  QTensorType type() const {
    return cast<QTensorType>(output.term.value.getType());
  }
  bool scalesEachToken() const {
    return type().getBlock()[input.tokenAxis()] == 1;
  }

  Operand output;
  /// Set for keys that are smoothed.
  Operand mean;
  /// Unless it scales each token: the bits of each block's amax.
  Buffer amaxes;
};

/// What one block does, from its sequence and head, and the first of its
/// tokens.
using Work = std::function<void(const Point &, Expr)>;
struct Task {
  const Job &job;
  int64_t tokens;
  Work work;
};

class Preparation {
public:
  Preparation(PrepareAttentionOp op, FunctionLowering &lowering)
      : op(op), lowering(lowering), b(lowering.run()) {
    SmallVector<LabelledValue> terms = op.getTerms();
    std::map<StringRef, Operand> read;
    for (const LabelledValue &term :
         ArrayRef(terms).take_front(op.getNumOperands()))
      read[term.name] = readOperand(term, kName, sizes, lowering);
    sizes.try_emplace('b', b.i64(1));
    require((sizes['s'] <= kMostTokens) & (sizes['n'] <= kMostTokens),
            "an attention's preparation has more than 2^28 queries or keys; "
            "split it");
    if (op.getCos()) {
      require(sizes['t'] > 0,
              "cos and sin have no rows; give one for each position");
      for (StringRef table : {"cos", "sin"})
        read[table].align(lowering, /*byBoxes=*/false);
    }
    ArrayRef<LabelledValue> results =
        ArrayRef(terms).drop_front(op.getNumOperands());
    constexpr int64_t kWidestOfFourWarps = 128;
    int64_t widest = std::max(getTensorShape(op.getQ().getType()).back(),
                              getTensorShape(op.getV().getType()).back());
    for (unsigned which : {0, 1, 2}) {
      Tokens tokens{read[terms[which].name],
                    read[which == 0 ? "query_positions" : "key_positions"]};
      if (which != 2)
        tokens = {tokens.input, tokens.positions,    read["cos"],
                  read["sin"],  op.getInterleaved(), op.getHadamard()};
      tokens.warps = widest > kWidestOfFourWarps ? 8 : 4;
      addJob(tokens, results[which]);
    }
    if (op.getMean())
      jobs[1].mean = {
          results.back(),
          {lowering.defineResult(
              op.getMean(), sizesOfResult(b, results.back(), kName, sizes))}};
  }

  void run() {
    allocateCounters();
    SmallVector<Task> first, second, last;
    for (const Job &job : jobs) {
      auto bind = [&](auto method) -> Work {
        return [this, method, &job](const Point &head, Expr start) {
          (this->*method)(job, head, start);
        };
      };
      if (job.mean)
        first.push_back({job, kChunkTokens, bind(&Preparation::sumChunk)});
      if (!job.scalesEachToken())
        (job.mean ? second : first)
            .push_back({job, kChunkTokens, bind(&Preparation::raiseAmaxes)});
      last.push_back({job, TokenTile::kRows, bind(&Preparation::writeCodes)});
    }
    launch("prepare_ranges", first);
    launch("prepare_smoothed_ranges", second);
    launch("prepare_codes", last);
    // A scale for all heads or sequences is there even if they are not.
    for (const Job &job : jobs)
      if (!job.scalesEachToken())
        b.when(equal(countHeads(job), 0), [&] {
          emitMap(
              b, lowering.kernelName("prepare_no_heads"), job.output.parts[1],
              [&](Coords, Expr) { return b.real(b.getF32Type(), 1); },
              MapRuns::Rarely);
        });
  }

private:
  static constexpr StringLiteral kName = "attention";

  //===--------------------------------------------------------------------===//
  // Host code
  //===--------------------------------------------------------------------===//

  void addJob(const Tokens &tokens, const LabelledValue &result) {
    auto type = dyn_cast<QTensorType>(result.value.getType());
    if (!type)
      return lowering.defineAlias(result.value, tokens.input.buffer());
    Buffer codes = lowering.defineResult(
        result.value, sizesOfResult(b, result, kName, sizes));
    Buffer scales = lowering.defineResult(
        result.value, countBlocks(b, codes.sizes, type.getBlock()));
    jobs.push_back({tokens, {result, {codes, scales}}, {}, {}});
    jobs.back().input.align(lowering, /*byBoxes=*/false);
  }

  Expr countHeads(const Job &job) const {
    return sizes.at('b') * sizes.at(job.headLabel());
  }
  /// A head without tokens still has a block, for its mean and its scales.
  Expr countTiles(const Job &job, int64_t tokens) const {
    return max(ceilDiv(sizes.at(job.tokenLabel()), tokens), 1);
  }

  /// All that starts from zero lies together, for one memset.
  void allocateCounters() {
    auto countOf = [&](const Job &job) {
      Expr count = b.i64(job.scalesEachToken() ? 0 : 1);
      for (Expr size : job.output.parts[1].sizes)
        count = count * size;
      return count;
    };
    Expr heads = op.getMean() ? countHeads(jobs[1]) : b.i64(0), total = heads;
    for (const Job &job : jobs)
      total = total + countOf(job);
    if (total.constant() != 0) {
      arrivals = lowering.allocate(b.getI32Type(), 32, total).pointer;
      host::MemsetOp::create(b, arrivals, total * 4, 0);
    }
    total = heads;
    for (Job &job : jobs) {
      if (!job.scalesEachToken() && arrivals)
        job.amaxes =
            Buffer::dense(b.advance(arrivals, total * 4), b.getI32Type(), 32,
                          job.output.parts[1].sizes);
      total = total + countOf(job);
    }
    // The last column has the number of tokens.
    if (op.getMean())
      chunkSums = lowering.allocate(
          b.getF32Type(), 32,
          {heads, countTiles(jobs[1], kChunkTokens), sizes['d'] + 1});
  }

  void launch(StringRef name, ArrayRef<Task> tasks) {
    Exprs starts = {b.i64(0)}, tiles;
    for (const Task &task : tasks) {
      tiles.push_back(countTiles(task.job, task.tokens));
      starts.push_back(starts.back() +
                       min(countHeads(task.job), int64_t{1} << 31) *
                           tiles.back());
    }
    if (starts.back().constant() == 0)
      return;
    b.launch(lowering.kernelName(name), jobs.front().warps, starts.back(), [&] {
      for (size_t i = 0; i < tasks.size(); ++i) {
        const Task &task = tasks[i];
        Expr index = b.blockId() - starts[i].i32();
        if ((starts[i + 1].constant() &&
             starts[i + 1].constant() == starts[i].constant()))
          continue;
        b.when((index >= 0) & (b.blockId() < starts[i + 1].i32()), [&] {
          Expr head = index / tiles[i].i32(),
               heads = max(sizes.at(task.job.headLabel()), 1).i32();
          task.work({{'b', head / heads}, {task.job.headLabel(), head % heads}},
                    index % tiles[i].i32() * task.tokens);
        });
      }
    });
  }

  //===--------------------------------------------------------------------===//
  // Inside kernels
  //===--------------------------------------------------------------------===//

  TokenTile tileAt(const Job &job, const Point &head, Expr first,
                   int64_t step = 1) const {
    return {job, head, first, step, sizes.at(job.tokenLabel()).i32()};
  }

  Expr loadSmoothed(const Job &job, const TokenTile &tile) const {
    Expr x = tile.load();
    if (!job.mean)
      return x;
    Layout perChannel = tile.layout.resized(0, 1);
    Expr mean = job.mean.load(tile.locate(perChannel),
                              b.iota(perChannel, 1) < job.channels());
    return select(b.broadcast(tile.isPresent, tile.layout),
                  x - b.broadcast(mean, tile.layout), x);
  }

  /// All rows of a channel in one thread's registers, in order.
  Layout byChannels(int64_t rows, int64_t channels) const {
    return Layout::blocked(
               {1, static_cast<int64_t>(llvm::PowerOf2Ceil(channels))}, 1,
               jobs.front().warps)
        .resized(0, rows);
  }

  Expr chunkOffsets(const Point &head, Expr chunk, Expr column) const {
    return offsetOf(
        b, chunkSums,
        {head.at('b') * sizes.at('g').i32() + head.at('g'), chunk, column});
  }

  /// A row of the tile walks over one run. The block that ends last adds up the
  /// chunks.
  void sumChunk(const Job &job, const Point &head, Expr first) const {
    Layout layout = TokenTile::layoutFor(job);
    Exprs sums = b.loop(
        b.i32(0), b.i32(PrepareAttentionOp::kRunKeys),
        {b.real(tileType(layout, b.getF32Type()), 0),
         b.real(tileType(layout.resized(1, 1), b.getF32Type()), 0)},
        [&](Expr index, const Exprs &carried) {
          TokenTile tile =
              tileAt(job, head, first + index, PrepareAttentionOp::kRunKeys);
          return Exprs{carried[0] + tile.load(),
                       carried[1] + tile.isPresent.unsignedTo(b.getF32Type())};
        });
    Layout columns = byChannels(TokenTile::kRows, layout.extent()[1])
                         .resized(1, layout.shape()[1]);
    Expr totals = b.reduce(Combiner::Add, b.convert(sums[0], columns), 0);
    Expr count = b.reduce(Combiner::Add, sums[1], 0);
    Expr chunk = first / kChunkTokens, channel = b.iota(totals.layout(), 1);
    b.store(totals, chunkSums.pointer, chunkOffsets(head, chunk, channel),
            channel < job.channels());
    b.store(
        count, chunkSums.pointer,
        chunkOffsets(head, chunk, b.iota(count.layout(), 1) + job.channels()),
        Expr());

    Expr chunks = countTiles(job, kChunkTokens).i32();
    Expr counter = b.advance(
        arrivals,
        (head.at('b') * sizes.at('g').i32() + head.at('g')).i64() * 4);
    b.when(equal(b.arrive(counter), chunks - 1),
           [&] { storeMean(job, head, chunks); });
  }

  void storeMean(const Job &job, Point head, Expr chunks) const {
    constexpr int64_t kAtOnce = 16;
    Layout layout = byChannels(kAtOnce, job.channels()),
           perChannel = layout.resized(0, 1);
    auto addChunks = [&](Expr trip, Exprs sums) {
      Expr chunk = b.iota(layout, 0) + trip * kAtOnce,
           channel = b.iota(layout, 1);
      auto load = [&](Expr column) {
        return b.load(chunkSums.pointer, chunkOffsets(head, chunk, column),
                      (chunk < chunks) & (channel < job.channels()),
                      b.getF32Type(), 1, /*coherent=*/true);
      };
      Expr totals = load(channel), counts = load(b.i32(job.channels()));
      for (int64_t row = 0; row < kAtOnce; ++row)
        sums[0] = sums[0] + b.slice(totals, 0, row, 1);
      return Exprs{sums[0], sums[1] + b.reduce(Combiner::Add, counts, 0).i32()};
    };
    Exprs sums = b.loop(b.i32(0), ceilDiv(chunks, kAtOnce),
                        {b.real(tileType(perChannel, b.getF32Type()), 0),
                         b.broadcast(b.i32(0), perChannel)},
                        addChunks);
    Expr mean = sums[0] / sums[1].f32();
    head['d'] = b.iota(perChannel, 1);
    storeElements(b, job.mean.buffer(), job.mean.coordsOf(head),
                  head['d'] < job.channels(),
                  select(equal(mean - mean, 0), mean, realLike(mean, 0)));
  }

  static bool scalesEachChannel(const Job &job) {
    return job.type().getBlock().back() == 1;
  }

  Exprs blocksOf(const Job &job, const Point &point) const {
    return blockCoords(job.output.coordsOf(point), job.type().getBlock());
  }

  void raiseAmaxes(const Job &job, Point head, Expr first) const {
    Layout layout = TokenTile::layoutFor(job);
    Expr most = b.loop(
        b.i32(0), b.i32(kChunkTokens / TokenTile::kRows),
        b.broadcast(b.i32(0), layout), [&](Expr trip, const Exprs &carried) {
          return Exprs{max(
              carried[0],
              magnitudeBits(loadSmoothed(
                  job, tileAt(job, head, first + trip * TokenTile::kRows))))};
        })[0];
    if (!scalesEachChannel(job))
      most = b.reduce(Combiner::Max, most, 1);
    most = b.reduce(Combiner::Max, most, 0);
    Expr channel = head[job.channelLabel()] = b.iota(most.layout(), 1);
    b.atomic(Combiner::Max, most, job.amaxes.pointer,
             b.broadcast(offsetOf(b, job.amaxes, blocksOf(job, head)),
                         most.layout()),
             channel < job.channels());
  }

  /// Whether this block of threads has the first element of blocks that hold
  /// whole sequences.
  Expr startsBlocks(const Job &job, const Point &head, Expr first) const {
    Expr starts = equal(first, 0);
    for (auto [label, block] :
         llvm::zip_equal(job.output.term.labels, job.type().getBlock()))
      if (head.contains(label))
        starts = starts & equal(head.at(label) % cappedBlock(block), 0);
    return starts;
  }

  void writeCodes(const Job &job, const Point &head, Expr first) const {
    TokenTile tile = tileAt(job, head, first);
    Expr x = loadSmoothed(job, tile), most, hasScale;
    if (job.scalesEachToken()) {
      most = b.reduce(Combiner::Max, magnitudeBits(x), 1);
      hasScale = tile.contains(most.layout());
    } else {
      Layout own = tile.layout.resized(0, 1).resized(
          1, scalesEachChannel(job) ? x.layout().shape()[1] : 1);
      Expr inside = b.iota(own, 1) < job.channels();
      most =
          loadElements(b, job.amaxes, blocksOf(job, tile.locate(own)), inside);
      hasScale = inside & startsBlocks(job, head, first);
    }
    quantize::Quantizer quantizer(job.type(), Rule::AbsMax);
    quantize::Scaling scaling =
        quantize::applyRule(quantizer, Expr(), asF32(most), Expr());
    storeElements(b, job.output.parts[1],
                  blocksOf(job, tile.locate(most.layout())), hasScale,
                  scaling.scale);
    Expr codes = quantize::computeCodes(
        quantizer, x, scaling, /*random=*/Expr(), quantize::ScalesAre::Shared);

    const Buffer &target = job.output.buffer();
    int64_t vector = std::gcd(job.channels(), TokenTile::kVector);
    auto store = [&](int64_t run) {
      b.store(codes, target.pointer,
              job.output.offsetAt(tile.locate(tile.layout)),
              tile.contains(tile.layout), run);
    };
    b.when(
        b.onHost([&] {
          return quantize::holdsRuns(target, target.rank() - 1, vector);
        }),
        [&] { store(vector); }, [&] { store(1); });
  }

  PrepareAttentionOp op;
  FunctionLowering &lowering;
  Builder &b;
  Point sizes;
  SmallVector<Job, 3> jobs;
  /// For the mean: how many of each head's chunks have been summed, and their
  /// sums.
  Expr arrivals;
  Buffer chunkSums;
};

} // namespace

} // namespace lowp::attention

LogicalResult lowp::lower(PrepareAttentionOp op, FunctionLowering &lowering) {
  for (Value operand : {op.getQ(), op.getV()})
    if (failed(attention::checkHeadSize(
            op, getTensorShape(operand.getType()).back())))
      return failure();
  attention::Preparation(op, lowering).run();
  return success();
}

//===- WeightLoop.cpp - The loop that decodes only weights ----------------===//
//
// The tensor cores multiply x by `code - pivot`, which is exact in 16 bits, and
// each group's scale multiplies the f32 sum that comes out. Scaling the weights
// instead would round them, could overflow f16, and at small M costs more.
// The exception is E2M1 codes with E4M3 scales, whose products are exact.
//
//===----------------------------------------------------------------------===//

#include "Matmul.h"

#include "../Common/Floats.h"
#include "lowp/Dialect/Tile/IR/FloatPacking.h"

using namespace mlir;

namespace lowp::matmul {

namespace {

/// What the rows of weights have for one group, as [warps along k, n, 1].
struct RowParameters {
  Expr pivot, scale, residual;
};

/// One span of a warp's weights, from `k` within its part of a step.
struct Decoded {
  int64_t k;
  Expr w;
  RowParameters row;
};

/// What the loop keeps of one weight.
struct Product {
  const Weights *weights;
  Expr rowFactors;
  /// With one group, its scale waits until the end, and so does the sum of x.
  RowParameters last;
  /// Where its sums start among those that the loop carries.
  int64_t first;
};

class WeightLoop {
public:
  explicit WeightLoop(const Work &work)
      : work(work), b(work.call.lowering.run()),
        format(work.call.weights.front()->getFormat()), place(work.place),
        tiling(format, work.schedule), chunks(tiling.size.m / tiling.chunk),
        scaleLast(format.scale && format.group == 0) {}

  Exprs emit() {
    Exprs sums;
    for (const Weights *weights : work.call.weights) {
      Product product{weights, Expr(), {}, std::ssize(sums)};
      if (format.hasRowFactor())
        product.rowFactors = weights->readRowFactors(tiling, place);
      if (scaleLast)
        product.last = derive(weights->readOnlyGroup(tiling, place), product);
      sums.append(product.last.residual ? 2 * chunks : chunks, zeros());
      products.push_back(product);
    }
    if (tiling.codes != tiling.w)
      allocateScratch();
    auto fetchX =
        work.call.x.codes.fetcher(tiling, place.xRows(tiling), tiling.x);
    sums = b.loop(
        work.begin, work.end, sums,
        [&](Expr step, Exprs carried) {
          emitStep(step, fetchX(step), carried);
          return carried;
        },
        work.schedule.getStages());
    if (int exponent = format.lateExponent())
      for (Expr &sum : sums)
        sum = sum * (int64_t{1} << exponent);
    return llvm::map_to_vector(products, [&](const Product &product) {
      return finish(product, MutableArrayRef(sums).drop_front(product.first));
    });
  }

private:
  Expr finish(const Product &product, MutableArrayRef<Expr> sums) {
    for (int64_t i = 0; i < chunks; ++i) {
      if (scaleLast)
        sums[i] = addGroup(zeros(), sums[i],
                           product.last.residual ? sums[chunks + i] : Expr(),
                           product.last);
      if (product.rowFactors && !foldsGlobal())
        sums[i] = sums[i] * b.broadcast(product.rowFactors, tiling.sums);
    }
    return b.concat(sums.take_front(chunks), 2);
  }

  /// A sum times an f32 scale could leave f32's range where the sum times both
  /// scales does not.
  bool foldsGlobal() const { return format.global && !format.scalesCodes(); }

  /// `length` weights from `k`, in the lanes that have their codes.
  Expr decodeOwn(ArrayRef<Expr> codes, int64_t k, int64_t length,
                 const RowParameters &row) {
    if (format.rearranged) {
      constexpr int64_t kCodes = tile::FloatPacking::kCodes;
      SmallVector<Value> words;
      for (Expr word : codes)
        words.push_back(b.slice(word, 2, k / kCodes, length / kCodes));
      Layout layout = tiling.codes.resized(2, length);
      Value factors = format.scalesCodes()
                          ? Value(b.broadcast(row.scale, layout))
                          : Value();
      return b(tile::DecodeFloatsOp::create(
          b, tileType(layout, format.compute), words, factors,
          cast<FloatType>(format.code), format.lateExponent() != 0));
    }
    Expr span = b.slice(codes.front(), 2, k, length);
    if (format.code == format.compute)
      return span;
    if (format.hasFloatCodes())
      return widenCodes(format, span, format.code, /*finite=*/false);
    Expr pivot = row.pivot ? row.pivot : b.integer(b.getI8Type(), 0);
    if (format.madeUnsigned)
      pivot = pivot ^ llvm::minIntN(format.codeBits());
    return b.decode(span, pivot, format.isSigned() && !format.madeUnsigned,
                    format.compute);
  }

  /// Each wave has rows of its own in it.
  void allocateScratch() {
    Layout from = tiling.codes.resized(2, plan::kSwappedDepth);
    MemoryLayout memory = MemoryLayout::conflictFree(
        from.shape(), 16, tile::basesAlong(3, 2, 1, 8), from.lanes,
        tiling.w.lanes);
    scratch = b(tile::AllocOp::create(
        b, tile::SharedType::get(from.shape(), format.compute, memory),
        IntegerAttr()));
  }

  void writeOwn(ArrayRef<Expr> codes, int64_t k, const RowParameters &row) {
    tile::WriteOp::create(b,
                          Value(decodeOwn(codes, k, plan::kSwappedDepth, row)),
                          Value(scratch));
  }

  Expr readSwapped() {
    Expr piece =
        b.read(scratch, tiling.w.resized(2, plan::kSwappedDepth), {0, 0, 0});
    tile::WarpBarrierOp::create(b);
    return piece;
  }

  /// `length` weights from `k`, as the MMA takes them.
  Expr decode(ArrayRef<Expr> codes, int64_t k, int64_t length,
              const RowParameters &row) {
    if (!scratch)
      return decodeOwn(codes, k, length, row);
    Exprs pieces;
    for (int64_t at = k; at < k + length; at += plan::kSwappedDepth) {
      writeOwn(codes, at, row);
      tile::WarpBarrierOp::create(b);
      pieces.push_back(readSwapped());
    }
    return b.concat(pieces, 2);
  }

  /// With one chunk of x, a span's weights are multiplied as they are swapped.
  void streamSpan(const Weights::Step &stored, int64_t k, Expr xs,
                  const RowParameters &row, MutableArrayRef<Expr> sums) {
    bool isScaled = format.scalesSums();
    Expr product = isScaled ? zeros() : sums[0];
    Expr sumOfX = !row.residual ? Expr() : isScaled ? zeros() : sums[1];
    Expr w;
    Exprs codes = stored.readPiece(k, tiling.run);
    // A piece is decoded while the one before it is on its way back.
    for (int64_t at = k; at <= k + tiling.span; at += tiling.run) {
      bool exists = at < k + tiling.span;
      if (exists)
        writeOwn(codes, 0, row);
      if (at + tiling.run < k + tiling.span)
        codes = stored.readPiece(at + tiling.run, tiling.run);
      Expr x = w ? b.read(xs, tiling.x, {0, 0, at - tiling.run}) : Expr();
      tile::WarpBarrierOp::create(b, /*waits=*/at != k);
      if (w)
        product = b.mma(tiling.instruction.name, w, x, product);
      if (w && sumOfX)
        sumOfX =
            b.mma(tiling.instruction.name, b.integer(w.type(), 1), x, sumOfX);
      if (exists)
        w = readSwapped();
    }
    sums[0] = isScaled ? addGroup(sums[0], product, sumOfX, row) : product;
    if (sumOfX && !isScaled)
      sums[1] = sumOfX;
  }

  RowParameters parametersAt(const Product &product,
                             const Weights::Step &stored, int64_t k) {
    return format.group ? derive(stored.parameters(k / tiling.span), product)
                        : product.last;
  }

  void emitStep(Expr step, Expr xs, Exprs &sums) {
    auto read = llvm::map_to_vector<2>(products, [&](const Product &product) {
      return product.weights->read(tiling, place, step);
    });
    if (scratch && !tiling.inBranches) {
      for (int64_t k = 0; k < tiling.depth; k += tiling.span)
        for (auto [product, stored] : llvm::zip_equal(products, read))
          streamSpan(stored, k, xs, parametersAt(product, stored, k),
                     MutableArrayRef(sums).drop_front(product.first));
      return;
    }
    for (int64_t start = 0; start < tiling.depth; start += tiling.run) {
      SmallVector<SmallVector<Decoded>, 2> weights(products.size());
      for (auto [product, stored, decoded] :
           llvm::zip_equal(products, read, weights))
        for (int64_t k = start; k < start + tiling.run; k += tiling.span) {
          RowParameters row = parametersAt(product, stored, k);
          decoded.push_back(
              {k, decode(stored.codes, k, tiling.span, row), row});
        }
      forEachChunk(tiling, place, sums, [&](int64_t m, Exprs all) {
        int64_t first = llvm::alignDown(start, tiling.x.shape()[2]);
        Expr x = tiling.instruction.byGroup()
                     ? xs
                     : b.read(xs, tiling.x, {0, m, first});
        for (auto [product, decoded] : llvm::zip_equal(products, weights))
          multiplyChunk(decoded, x, m, first,
                        MutableArrayRef(all).drop_front(product.first));
        return all;
      });
    }
  }

  /// Adds the product of a run of weights and the chunk of x from row `m`. That
  /// has been read from column `first`, unless groups read it themselves.
  void multiplyChunk(ArrayRef<Decoded> weights, Expr x, int64_t m,
                     int64_t first, MutableArrayRef<Expr> sums) {
    Expr &sum = sums[m / tiling.chunk];
    StringRef name = tiling.instruction.name;
    for (const auto &[k, w, row] : weights) {
      auto times = [&](Expr a, Expr acc) {
        if (tiling.instruction.byGroup())
          return b.groupMma(name, a, {0, 0, 0}, x, {0, m, k}, tiling.span,
                            sum.type(), acc);
        return b.mma(name, a, b.slice(x, 2, k - first, tiling.span),
                     acc ? acc : zeros());
      };
      Expr ones = row.residual ? b.integer(w.type(), 1) : Expr();
      if (format.scalesSums()) {
        Expr product = times(w, Expr());
        sum = addGroup(sum, product, ones ? times(ones, Expr()) : Expr(), row);
        continue;
      }
      sum = times(w, sum);
      if (ones) {
        Expr &sumOfX = sums[chunks + m / tiling.chunk];
        sumOfX = times(ones, sumOfX);
      }
    }
  }

  Expr zeros() { return b.integer(tileType(tiling.sums, b.getF32Type()), 0); }

  /// Adds a group to `total`, given its sums of `x * (code - pivot)` and of x.
  Expr addGroup(Expr total, Expr product, Expr sumOfX,
                const RowParameters &row) {
    auto addScaled = [&](Expr to, Expr sum, Expr perRow) {
      return multiplyAdd(sum, b.broadcast(perRow, tiling.sums), to);
    };
    if (format.hasScaledResidual())
      return addScaled(addScaled(total, product, row.scale), sumOfX,
                       row.residual);
    if (sumOfX)
      product = addScaled(product, sumOfX, row.residual);
    return addScaled(total, product, row.scale);
  }

  Expr widenScale(Expr stored, Expr rowFactors) {
    Type f32 = b.getF32Type();
    if (format.scalesCodes())
      return widenCodes(format, stored, format.scale, /*finite=*/true);
    // E8M0 is f32's exponent field, but its least value is subnormal there.
    Expr scale =
        format.trustsScales()
            ? max(stored.unsignedTo(b.getI32Type()) << 23, 1 << 22).bitcast(f32)
            : convertValues(stored, format.scale, f32);
    return foldsGlobal() ? scale * rowFactors : scale;
  }

  RowParameters derive(const Parameters<Expr> &stored, const Product &product) {
    RowParameters row{stored.pivot,
                      widenScale(stored.scale, product.rowFactors)};
    if (!stored.shift)
      return row;
    auto valueOf = [&](Expr bits, Type type) {
      return convertValues(bits, type, b.getF32Type());
    };
    Expr pivot = valueOf(row.pivot, format.code);
    row.residual = format.offset
                       ? multiplyAdd(pivot, row.scale, stored.shift.f32())
                       : pivot - valueOf(stored.shift, format.zero);
    if (format.zero && format.hasScaledResidual())
      row.residual = row.residual * row.scale;
    return row;
  }

  const Work &work;
  Builder &b;
  const plan::WeightFormat &format;
  const TilePlace &place;
  Tiling tiling;
  int64_t chunks;
  bool scaleLast;
  SmallVector<Product, 2> products;
  /// Where a wave's halves swap what they have decoded, if they do.
  Expr scratch;
};

} // namespace

Exprs emitWeightLoop(const Work &work) { return WeightLoop(work).emit(); }

} // namespace lowp::matmul

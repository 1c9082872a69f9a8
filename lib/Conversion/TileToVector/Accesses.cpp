//===- Accesses.cpp - Loads, stores and atomics ---------------------------===//
//
// A chunk is as many elements as may lie side by side. Where they do, and all
// are wanted, it takes one access. Otherwise a loop takes one run of the op's
// `vector` at a time.
//
//===----------------------------------------------------------------------===//

#include "Core.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace mlir;

namespace lowp::tile {

//===----------------------------------------------------------------------===//
// Elements that share bytes
//===----------------------------------------------------------------------===//

/// Gives each element the low bits of a byte.
static Expr spreadToBytes(Expr packed, int64_t bits) {
  Builder &b = packed.getBuilder();
  if (bits == 4) {
    Expr pairs = packed.unsignedTo(b.getI16Type());
    return reinterpret(pairs | (pairs << 4), b.getI8Type());
  }
  Expr words = reinterpret(
      shuffle(packed, llvm::map_to_vector(llvm::seq(lanesOf(packed) / 3 * 4),
                                          [](int64_t byte) {
                                            return byte / 4 * 3 + byte % 4 % 3;
                                          })),
      b.getI32Type());
  Expr spread = words & 63;
  for (int64_t index = 1; index < 4; ++index)
    spread = spread | ((words << (2 * index)) & (63 << (8 * index)));
  return reinterpret(spread, b.getI8Type());
}

static Expr packBytes(Expr bytes, int64_t bits) {
  Builder &b = bytes.getBuilder();
  if (bits == 4) {
    Expr pairs = reinterpret(bytes, b.getI16Type());
    return (pairs | (pairs >> 4)).to(b.getI8Type());
  }
  Expr words = reinterpret(bytes, b.getI32Type()), packed = words & 63;
  for (int64_t index = 1; index < 4; ++index)
    packed = packed | ((words >> (2 * index)) & (63 << (6 * index)));
  return shuffle(
      reinterpret(packed, b.getI8Type()),
      llvm::map_to_vector(llvm::seq(lanesOf(bytes) / 4 * 3), [](int64_t byte) {
        return byte / 3 * 4 + byte % 3;
      }));
}

namespace {

/// What a load and a store share. Their values are as a `TileBuffer` stores
/// them.
class Access {
public:
  template <typename Op>
  Access(Core &core, Op op, Value tile, int64_t width)
      : core(core), b(core.b), base(b(core.scalars.lookup(op.getBase()))),
        offsets(op.getOffsets()), mask(op.getMask()),
        element(getElementTypeOrSelf(tile)), bits(elementBits(element)),
        pack(8 / std::gcd(bits, 8)), run(op.getVector()),
        shape(core.varyingShape(
            {offsets, mask, isa<StoreOp>(op) ? tile : Value()})) {
    const Layout &layout = layoutOf(tile);
    lanes.assign(layout.registers.begin(),
                 layout.registers.begin() + llvm::Log2_64(run));
    for (const Coord &basis : lanes)
      shape[axisOf(basis)] = layout.shape()[axisOf(basis)];
    if (run == 1)
      chooseLanes(layout, width, isa<LoadOp>(op));
    else
      lanes = lengthen(lanes, axisOf(lanes.back()), width).first;
    if (run == 1 && form == Form::Scattered && isa<StoreOp>(op))
      lanes = lanesFrom(shape, shape.size() - 1, width);
  }

  void load(Value result) {
    TileBuffer target = core.allocate(element, shape);
    Expr zero = b.integer(target.storedType(), 0);
    core.forEachChunk(shape, lanes, [&](const Chunk &chunk) {
      auto whole = [&](Expr offset) {
        target.write(chunk, form == Form::Uniform
                                ? loadOne(offset)
                                : loadSeveral(offset, chunk.width()));
      };
      auto inRuns = [&](Expr any) {
        if (mask)
          target.write(chunk, zero);
        forEachRun(chunk, any, [&](const Chunk &own, Expr offset, Expr) {
          target.write(own, run == 1 ? loadOne(offset) : loadRun(own, offset));
        });
      };
      access(chunk, whole, inRuns);
    });
    core.buffers[result] = target;
  }

  void store(Value value) {
    TileBuffer held = core.allocate(element, {int64_t{1} << lanes.size()});
    core.forEachChunk(shape, lanes, [&](const Chunk &chunk) {
      core.when(core.coverageOf(mask, maskedBy(chunk)).any, [&] {
        Expr values = splat(core.evaluate(value, chunk), chunk.width())
                          .unsignedTo(held.storedType());
        auto inRuns = [&](Expr) {
          storeLanes(values, held.pointer);
          forEachRun(
              chunk, b.i1(true), [&](const Chunk &own, Expr offset, Expr lane) {
                Expr from = b.advance(
                    held.pointer, bytesOf(lane, elementBits(values.type())));
                storeRun(own, loadLanes(from, values.element(), run), offset);
              });
        };
        access(
            chunk, [&](Expr offset) { storeSeveral(values, offset); }, inRuns);
      });
    });
  }

private:
  /// How the runs of a chunk lie, from the worst to the best.
  enum class Form : uint8_t { Scattered, Uniform, Strided, Contiguous };

  static unsigned axisOf(const Coord &basis) {
    return llvm::max_element(basis) - basis.begin();
  }

  /// Only the first element of a run has an offset, and a mask.
  Chunk firstsOf(Chunk chunk) const {
    for (Coord &basis :
         MutableArrayRef(chunk.lanes).take_front(llvm::Log2_64(run)))
      llvm::fill(basis, 0);
    return chunk;
  }
  bool masksBytes() const { return bits == 6 && run == 4; }
  Chunk maskedBy(const Chunk &chunk) const {
    return masksBytes() ? chunk : firstsOf(chunk);
  }

  Form formOf(const Bases &wanted) {
    Chunk chunk = Chunk::first(b, shape.size(), wanted);
    for (const Digit &digit : digitsOf(shape, wanted))
      chunk.alignment[digit.axis] = digit.stride;
    std::optional<Core::Slope> slope;
    core.inScope([&] { slope = core.slopeOf(offsets, firstsOf(chunk)); });
    if (!slope)
      return Form::Scattered;
    if (slope->isFlat())
      return Form::Uniform;
    for (auto [bit, step] : llvm::enumerate(slope->steps))
      if ((1 << bit) >= run && step != 1 << bit)
        return Form::Scattered;
    return slope->scale ? Form::Strided : Form::Contiguous;
  }

  /// Adds bits from `axis` outwards while they keep the first one's form.
  std::pair<Bases, Form> lengthen(Bases chosen, unsigned axis, int64_t width) {
    std::optional<Form> kept;
    for (const Coord &basis : lanesFrom(shape, axis, kAnyAlignment)) {
      if (llvm::is_contained(chosen, basis))
        continue;
      chosen.push_back(basis);
      Form next = chosen.size() > llvm::Log2_64(width) ? Form::Scattered
                                                       : formOf(chosen);
      if (next == Form::Scattered || next != kept.value_or(next) ||
          (run > 1 && next == Form::Uniform)) {
        chosen.pop_back();
        break;
      }
      kept = next;
    }
    form = kept.value_or(Form::Scattered);
    return {chosen, form};
  }

  /// The layout's own lanes are the best guess at which stride is 1.
  void chooseLanes(const Layout &layout, int64_t width, bool isLoad) {
    SmallVector<unsigned> axes =
        llvm::to_vector(llvm::reverse(llvm::seq(layout.rank())));
    if (!isZero(layout.lanes.front()))
      axes.insert(axes.begin(), axisOf(layout.lanes.front()));
    std::pair<Bases, Form> best = {{}, Form::Scattered};
    for (unsigned axis : axes) {
      if (shape[axis] == 1)
        continue;
      auto [found, own] = lengthen({}, axis, width);
      bool suits = own == Form::Uniform ? isLoad : (1 << found.size()) >= pack;
      // Lanes that share an element fill the buffer as fast as any others.
      if (suits && own > best.second && best.second != Form::Uniform)
        best = {found, own};
    }
    std::tie(lanes, form) = best;
  }

  void access(const Chunk &chunk, function_ref<void(Expr)> whole,
              function_ref<void(Expr)> inRuns) {
    if (form == Form::Scattered)
      return inRuns(b.i1(true));
    auto [fits, any] = core.coverageOf(mask, maskedBy(chunk));
    Expr offset = core.evaluate(offsets, chunk.at(int64_t{0}));
    if (form == Form::Strided)
      fits = fits & equal(core.slopeOf(offsets, firstsOf(chunk))->scale, 1);
    if (form != Form::Uniform && run < pack)
      fits = fits & equal(offset & (pack - 1), 0);
    core.when(fits, [&] { whole(offset); }, [&] { inRuns(any); });
  }

  /// Calls `use` with each run that is wanted, its offset and its first lane.
  void forEachRun(const Chunk &chunk, Expr any,
                  function_ref<void(const Chunk &, Expr, Expr)> use) {
    core.loop(select(any, b.i32(chunk.width() / run), b.i32(0)), {},
              [&](Expr index, const Exprs &) {
                Chunk first = chunk.at(index * run), own = first;
                own.lanes.assign(lanes.begin(),
                                 lanes.begin() + llvm::Log2_64(run));
                core.when(mask ? core.evaluate(mask, first) : b.i1(true), [&] {
                  use(own, core.evaluate(offsets, first), index * run);
                });
                return Exprs();
              });
  }

  Expr addressOf(Expr offset) const {
    return b.advance(base, bytesOf(offset, bits));
  }

  Expr loadOne(Expr offset) const {
    if (bits >= 8)
      return loadLanes(addressOf(offset), element);
    // The second byte is read only if the element has bits there.
    Expr shift = (offset.i32() * bits) & 7, address = addressOf(offset);
    auto byteAt = [&](Expr distance) {
      return loadLanes(b.advance(address, distance), b.getI8Type())
          .unsignedTo(b.getI32Type());
    };
    Expr window = byteAt(b.i32(0));
    if (bits == 6)
      window = window | (byteAt((shift + (bits - 1)) >> 3) << 8);
    return (window >> shift).to(b.getI8Type());
  }

  Expr loadSeveral(Expr offset, int64_t count) const {
    if (bits >= 8)
      return loadLanes(addressOf(offset), element, count);
    return spreadToBytes(
        loadLanes(addressOf(offset), b.getI8Type(), count * bits / 8), bits);
  }

  void storeSeveral(Expr values, Expr offset) const {
    storeLanes(bits < 8 ? packBytes(values, bits) : values, addressOf(offset));
  }

  Expr loadRun(const Chunk &own, Expr offset) {
    if (!masksBytes() || !mask)
      return loadSeveral(offset, run);
    // A byte that is not wanted becomes 0, after a read of the first.
    Exprs bytes;
    for (int64_t byte : {0, 1, 2, 2}) {
      Expr isWanted = core.evaluate(mask, own.at(byte));
      Expr at =
          b.advance(addressOf(offset), select(isWanted, b.i32(byte), b.i32(0)));
      bytes.push_back(select(isWanted, loadLanes(at, b.getI8Type()),
                             b.integer(b.getI8Type(), 0)));
    }
    return spreadToBytes(takeLanes(joinLanes(bytes), 0, 3), bits);
  }

  void storeRun(const Chunk &own, Expr values, Expr offset) {
    if (!masksBytes() || !mask)
      return storeSeveral(values, offset);
    Expr bytes = packBytes(values, bits);
    for (int64_t byte = 0; byte < 3; ++byte)
      core.when(core.evaluate(mask, own.at(byte)), [&] {
        storeLanes(takeLane(bytes, byte),
                   b.advance(addressOf(offset), b.i32(byte)));
      });
  }

  Core &core;
  Builder &b;
  Expr base;
  Value offsets, mask;
  Type element;
  int64_t bits, pack, run;
  /// What there is to access, and the bits of it that a chunk takes.
  Coord shape;
  Bases lanes;
  Form form = Form::Scattered;
};

} // namespace

void lower(Core &core, LoadOp op) {
  // A copy may be wider than arithmetic, but a ragged end goes one by one.
  constexpr int64_t kWidest = 64;
  int64_t bytes = std::max<int64_t>(elementBits(op.getType()) / 8, 1);
  Access(core, op, op.getResult(), std::min(core.width() * 4 / bytes, kWidest))
      .load(op.getResult());
}

void lower(Core &core, StoreOp op) {
  Access(core, op, op.getValue(), core.width()).store(op.getValue());
}

void lower(Core &core, AtomicOp op) {
  Builder &b = core.b;
  LLVM::AtomicBinOp kind = LLVM::AtomicBinOp::add;
  if (op.getCombiner() != Combiner::Add)
    kind = op.getCombiner() == Combiner::Max ? LLVM::AtomicBinOp::max
                                             : LLVM::AtomicBinOp::min;
  Coord shape = shapeOf(op.getValue());
  TileBuffer olds = core.allocate(b.getI32Type(), shape);
  core.forEachChunk(shape, Bases(), [&](const Chunk &one) {
    olds.write(one, b.i32(0));
    core.when(core.coverageOf(op.getMask(), one).all, [&] {
      Value address =
          b.advance(b(core.scalars.lookup(op.getBase())),
                    bytesOf(core.evaluate(op.getOffsets(), one), 32));
      olds.write(one, b(LLVM::AtomicRMWOp::create(
                          b, kind, address, core.evaluate(op.getValue(), one),
                          LLVM::AtomicOrdering::monotonic)));
    });
  });
  core.buffers[op.getOld()] = olds;
}

} // namespace lowp::tile

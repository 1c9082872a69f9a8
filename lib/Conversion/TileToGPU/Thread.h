//===- Thread.h - One thread's view of a kernel -----------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_TILETOGPU_THREAD_H
#define LOWP_CONVERSION_TILETOGPU_THREAD_H

#include "Isa.h"

#include <unordered_map>

namespace lowp::tile {

/// One element of a tile. Narrow elements that arrive packed stay in their word
/// until an op needs them apart, so a load can feed a decode, an MMA or a store
/// with no instruction in between.
struct Element {
  /// The element itself, or the i32 that holds it from `bit` up.
  mlir::Value value;
  int bit = kUnpacked;

  static constexpr int kUnpacked = -1;
  bool isPacked() const { return bit != kUnpacked; }
  bool operator==(const Element &) const = default;
  bool operator<(const Element &other) const {
    return std::pair(value.getAsOpaquePointer(), bit) <
           std::pair(other.value.getAsOpaquePointer(), other.bit);
  }
};

/// A tile's elements in one thread, by register.
using Elements = std::vector<Element>;

/// An integer as three terms. The registers of a tile of offsets tend to share
/// `common`, while `scaled`, constants times values, is the same in all
/// threads.
struct Terms {
  Expr common, scaled;
  uint64_t constant;
};

/// Looks only through sums and products, which distribute even where they wrap.
Terms separateTerms(Expr expr, int depth = 8);

/// The state of lowering a kernel, and the steps that its ops have in common.
class Thread {
public:
  Thread(mlir::Operation *kernel, bool isAmd)
      : b(kernel->getLoc(), mlir::OpBuilder(kernel)),
        isa(isAmd ? createAmdIsa(*this) : createNvidiaIsa(*this)) {}

  const Elements &elementsOf(mlir::Value tile) { return tiles.at(tile); }
  void define(mlir::Value tile, Elements elements) {
    tiles[tile] = std::move(elements);
  }
  Expr scalar(Element element, mlir::Type type);
  Expr scalar(mlir::Value tile, int64_t reg);

  /// Packs elements into i32 words, low bits first. An i6 may straddle two.
  /// The unused bits of a partial word are unspecified.
  Exprs pack(llvm::ArrayRef<Element> elements, mlir::Type type);
  /// Appends the first `count` elements of `words`.
  void unpack(llvm::ArrayRef<Expr> words, int64_t count, mlir::Type type,
              Elements &into);

  Expr id() const { return currentId; }
  void refreshId() { currentId = isa->threadId(); }
  /// The sum of the `terms` that the bits of the thread's id pick.
  Expr sumOfBits(llvm::ArrayRef<int64_t> terms);
  /// True in one of each set of threads that hold the same elements.
  Expr isOwner(const Layout &layout);
  /// Runs `body` in one thread of a warp, which is the same one each time.
  void inOneThreadOf(int64_t warpIndex, llvm::function_ref<void()> body);

  Expr bitcast(mlir::Value value, mlir::Type type);
  Expr sharedPointer(const Address &address);
  /// As an i32.
  Expr addressIn(mlir::Value buffer, Expr bytes);
  /// An access of that many bits. Its words are i32.
  Exprs load(mlir::Value pointer, int64_t bits);
  void store(mlir::Value pointer, int64_t bits, llvm::ArrayRef<Expr> words);
  /// Inline assembly, for what the dialects have no op for. Its results are
  /// i32, or f32 by `=f`. No access to memory moves past one that has effects.
  Exprs assembly(const llvm::Twine &text, const llvm::Twine &constraints,
                 unsigned numResults, mlir::ValueRange operands,
                 bool hasEffects);
  /// The same, for its effects alone.
  void perform(const llvm::Twine &text, const llvm::Twine &constraints = "",
               mlir::ValueRange operands = {}) {
    assembly(text, constraints, 0, operands, /*hasEffects=*/true);
  }
  /// The fields of a struct, or else the value itself.
  Exprs fieldsOf(mlir::Value value);

  Builder b;
  std::unique_ptr<Isa> isa;
  mlir::Value sharedBase;
  Expr currentId;
  /// The warp's number, in a form that ptxas knows all its lanes to share. Only
  /// kernels with warp groups or bulk copies have it.
  Expr warp;
  /// How many threads a barrier waits for, if not the whole block's.
  int64_t barrierThreads = 0;
  /// How far past `sharedBase` each value of shared type starts.
  llvm::DenseMap<mlir::Value, Address> buffers;
  struct Product {
    /// What the names of the PTX registers of its sums start with.
    std::string sums;
    /// The registers of A that it reads, if it is async.
    llvm::SmallVector<mlir::Value> words;
  };
  /// For each `group_mma`.
  llvm::DenseMap<mlir::Operation *, Product> products;

private:
  /// Node-based, so that defining a tile leaves references to others valid.
  struct Hash {
    size_t operator()(mlir::Value value) const { return hash_value(value); }
  };
  std::unordered_map<mlir::Value, Elements, Hash> tiles;
};

// Checks.cpp
/// Checks all that the lowering takes for granted, before it changes anything.
mlir::LogicalResult checkKernel(mlir::func::FuncOp kernel, int64_t threads,
                                bool isAmd);
bool touchesTiles(mlir::Operation *op);

// GlobalMemory.cpp

void lower(Thread &thread, LoadOp op);
void lower(Thread &thread, StoreOp op);
void lower(Thread &thread, TrapOp op);
void lower(Thread &thread, AtomicOp op);
void lower(Thread &thread, ArriveOp op);
Address globalAddress(Thread &thread, mlir::Value base, Expr offset,
                      int64_t bitsPerElement);

// SharedMemory.cpp
void lower(Thread &thread, AllocOp op);
void lower(Thread &thread, ViewOp op);
void lower(Thread &thread, CopyAsyncOp op);
void lower(Thread &thread, CommitOp op);
void lower(Thread &thread, WaitOp op);
void lower(Thread &thread, BarrierOp op);
void lower(Thread &thread, WarpBarrierOp op);
void lower(Thread &thread, ReadOp op);
void lower(Thread &thread, WriteOp op);

// NVVM/BulkCopies.cpp
void lower(Thread &thread, InitPhasesOp op);
void lower(Thread &thread, AwaitPhaseOp op);
void lower(Thread &thread, SignalOp op);
void lower(Thread &thread, PublishOp op);
void lower(Thread &thread, AwaitLaunchesOp op);
void lower(Thread &thread, CopyBoxOp op);
void lower(Thread &thread, CopyRunsOp op);
void lower(Thread &thread, SendBoxOp op);
void lower(Thread &thread, AwaitSentOp op);

// NVVM/GroupMma.cpp
/// The descriptor of an operand that starts at `first` in a buffer is the sum
/// of these. `row` is where a group's rows start.
Expr describeStart(Thread &thread, mlir::Value buffer, Expr row);
uint64_t describeOperand(SharedType buffer, const Coord &first,
                         bool transposed);
/// Once, at the start of a kernel.
void declarePartialSums(Thread &thread, mlir::Block &kernel);
void lower(Thread &thread, GroupMmaOp op);
void lower(Thread &thread, AwaitMmaOp op);
void lower(Thread &thread, TurnOp op);

// NVVM/TensorMemory.cpp
void lower(Thread &thread, ReserveColumnsOp op);
void lower(Thread &thread, FreeColumnsOp op);
void lower(Thread &thread, ElectOp op);
void lower(Thread &thread, ReadSumsOp op);
void lower(Thread &thread, WriteOperandOp op);
void lower(Thread &thread, CopyScalesOp op);
void lower(Thread &thread, IssueMmaOp op);

// NVVM/FoldSigns.cpp
void lower(Thread &thread, FoldSignsOp op);

// Registers.cpp
void lower(Thread &thread, BlockIdOp op);
void lower(Thread &thread, IotaOp op);
void lower(Thread &thread, SliceOp op);
void lower(Thread &thread, ConcatOp op);
void lower(Thread &thread, BroadcastOp op);
void lower(Thread &thread, TransposeOp op);
void lower(Thread &thread, ReshapeOp op);
void lower(Thread &thread, RelabelOp op);
void lower(Thread &thread, ConvertOp op);
void lower(Thread &thread, SwapOp op);
void lower(Thread &thread, ReduceOp op);
void lower(Thread &thread, ToScalarOp op);
void lower(Thread &thread, PinOp op);
void lower(Thread &thread, Exp2Op op);
void lower(Thread &thread, MmaOp op);
void lowerElementwise(Thread &thread, mlir::Operation *op);

// NVVM/NarrowFloats.cpp
void lower(Thread &thread, WidenOp op);
void lower(Thread &thread, NarrowOp op);

// Decode.cpp
void lower(Thread &thread, DecodeOp op);

// DecodeBytes.cpp
void lower(Thread &thread, DecodeBytesOp op);

// DecodeFloats.cpp
void lower(Thread &thread, DecodeFloatsOp op);
void lower(Thread &thread, DecodeUnpackedOp op);

} // namespace lowp::tile

#endif // LOWP_CONVERSION_TILETOGPU_THREAD_H

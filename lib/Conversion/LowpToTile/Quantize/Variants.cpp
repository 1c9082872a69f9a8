//===- Variants.cpp - The host's choice among the kernels of boxes --------===//

#include "Variants.h"

#include "../Common/Diagnostics.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

/// Shorter runs gain too little to be worth a second kernel.
static constexpr int64_t kShortestRun = 4;
/// Rows of unknown size are taken to be a multiple of this.
static constexpr int64_t kLikelyMultiple = 32;

/// What the elements take in each of their accesses. Six-bit ones make three.
static int64_t bitsPerAccess(int64_t bits) { return bits == 6 ? 2 : bits; }

int64_t longestRun(Expr size, int64_t bits, int64_t period) {
  int64_t multiples = kMaxVectorBits / bitsPerAccess(bits) | period |
                      size.constant().value_or(kLikelyMultiple);
  return multiples & -multiples;
}

Expr isMadeOfRuns(Expr size, int64_t run) {
  return run < kShortestRun ? size.getBuilder().i1(false)
                            : equal(size % run, 0);
}

Expr hasVectors(const Buffer &buffer, unsigned axis, int64_t run) {
  return run < kShortestRun ? buffer.pointer.getBuilder().i1(false)
                            : holdsRuns(buffer, axis, run);
}

Expr holdsRuns(const Buffer &buffer, unsigned axis, int64_t run) {
  Builder &b = buffer.pointer.getBuilder();
  if (llvm::any_of(buffer.sizes, [](Expr s) { return s.constant() == 0; }))
    return b.i1(false);
  Expr multiples = buffer.sizes[axis];
  for (auto [other, size, stride] :
       llvm::enumerate(buffer.sizes, buffer.strides))
    if (other != axis)
      multiples = multiples | select(size > 1, stride, b.i64(0));
  Expr fits = equal(buffer.strides[axis], 1) & equal(multiples % run, 0);
  if (Value(buffer.pointer).getDefiningOp<host::WorkspaceOp>())
    return fits;
  Expr address = b(host::AddressOp::create(b, buffer.pointer));
  return equal(address % (run * bitsPerAccess(buffer.bits) / 8), 0) & fits;
}

Expr allOf(ArrayRef<Expr> conditions) {
  Expr all = conditions.front();
  for (Expr next : conditions.drop_front())
    all = all.constant() ? next & all : all & next;
  return all;
}

Expr hasElements(const Buffer &buffer) {
  Expr any = buffer.pointer.getBuilder().i1(true);
  for (Expr size : buffer.sizes)
    any = allOf({any, size > 0});
  return any;
}

void emitVariants(Expr condition, const std::string &name, StringRef op,
                  const Buffer &buffer, Variant fast, Variant general,
                  Expr column) {
  Builder &b = condition.getBuilder();
  auto note = [&] {
    Exprs numbers{buffer.strides.back(), buffer.sizes.back()};
    if (column)
      numbers.push_back(column);
    noteSlowPath(
        b,
        op +
            " takes a slower kernel: its input's last axis has stride {0} and "
            "size {1}" +
            (column ? ", and its transposed codes have rows of {2}" : "") +
            "; it is fastest if the input's and the result's rows are "
            "contiguous, aligned to 16 bytes and a multiple of 32 elements "
            "long",
        numbers);
  };
  b.when(
      condition, [&] { fast(name); },
      [&] {
        if (buffer.rank() > 0) {
          Expr row = buffer.sizes.back();
          Expr matters = ((column ? max(row, column) : row) > kLikelyMultiple) |
                         ((row > 1) & notEqual(buffer.strides.back(), 1));
          b.when(allOf({matters, hasElements(buffer)}), note);
        }
        general(condition.constant() ? name : name + "_general");
      });
}

/// Tries the capacities in turn. The last is known to have room.
static void launchByCapacity(ArrayRef<int64_t> capacities,
                             const std::string &name, BoxRequest request,
                             BoxLauncher launch) {
  Expr size = request.sizes.back();
  Builder &b = size.getBuilder();
  request.capacity = capacities.consume_front();
  b.when(
      capacities.empty() ? b.i1(true) : size <= request.capacity,
      [&] { launch(name + "_" + Twine(request.capacity), request); },
      [&] { launchByCapacity(capacities, name, request, launch); });
}

void emitForRowSizes(Expr hasVectors, const std::string &name,
                     BoxRequest request, BoxLauncher launch,
                     function_ref<void()> otherwise) {
  int64_t longest = request.longestRow();
  if (longest == 0)
    return otherwise();
  ArrayRef<int64_t> capacities =
      ArrayRef(plan::kRowCapacities).take_while([&](int64_t capacity) {
        return capacity <= longest;
      });
  hasVectors.getBuilder().when(
      allOf({hasVectors, request.sizes.back() <= longest}),
      [&] { launchByCapacity(capacities, name, request, launch); }, otherwise);
}

} // namespace lowp::quantize

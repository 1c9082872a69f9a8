//===- GroupMma.cpp - The matrix instructions of a warp group -------------===//
//
// An op is one piece of inline PTX, from its fence to its wait. So LLVM can put
// nothing between them that touches a register in flight, which would make
// ptxas run the instructions one at a time.
//
// All sums that start from zero pass through one set of PTX registers. Given
// sets of their own, ptxas would begin each before the last has been added on,
// and spill. Those of a uniform A have a second set, since they are needed
// together with a product in the first.
//
// An async op leaves its sums in a set of its own, which LLVM knows nothing of,
// until its wait moves them out.
//
//===----------------------------------------------------------------------===//

#include "../Thread.h"

#include "lowp/Dialect/Tile/IR/MmaTable.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;

namespace lowp::tile {

/// A descriptor counts in these, and holds 18 bits of an address.
constexpr int64_t kDescriptorUnit = 16, kDescriptorReach = 1 << 18;

static int64_t rowBytes(SharedType type) {
  return type.getLayout().extent()[2] * elementBits(type.getElementType()) / 8;
}

Expr describeStart(Thread &thread, Value buffer, Expr row) {
  Address start = thread.buffers.lookup(buffer);
  Expr fixed = (thread.b(thread.sharedBase) & (kDescriptorReach - 1)) +
               start.bytes + row * rowBytes(cast<SharedType>(buffer.getType()));
  return fixed / kDescriptorUnit + start.pointer / kDescriptorUnit;
}

/// The high word has the distance between eights of rows, and the swizzle. For
/// a transposed operand, the low one also has that between its boxes.
uint64_t describeOperand(SharedType buffer, const Coord &first,
                         bool transposed) {
  int64_t bytes = buffer.getLayout().offsetOf(first).total() *
                  elementBits(buffer.getElementType()) / 8;
  int64_t swizzle = llvm::Log2_64(256 / rowBytes(buffer));
  int64_t leading =
      transposed ? buffer.getShape()[1] * rowBytes(buffer) / kDescriptorUnit
                 : 0;
  uint64_t high = 8 * rowBytes(buffer) / kDescriptorUnit | swizzle << 30;
  return high << 32 | leading << 16 | bytes / kDescriptorUnit;
}

/// Whether A is one number, as it is for the sums of B's rows.
static bool hasUniformA(GroupMmaOp op) {
  SplatElementsAttr splat;
  return matchPattern(op.getA(), m_Constant(&splat));
}

/// Waits until only `pending` later ops are in flight, and defines `result`.
/// `sources` has the sum that each of its registers is.
static void finishSums(Thread &thread, GroupMmaOp op, Value result,
                       std::string code, size_t pending,
                       ArrayRef<int64_t> sources, ValueRange inputs,
                       SmallVector<std::string> constraints) {
  llvm::raw_string_ostream text(code);
  text << "\twgmma.wait_group.sync.aligned " << pending << ";\n";
  if (!op.getAcc())
    for (auto [reg, source] : llvm::enumerate(sources))
      text << "\tmov.b32 $" << reg << ", " << thread.products[op].sums << source
           << ";\n";
  text << "\t}";
  constraints.insert(constraints.begin(), sources.size(), "=r");
  Elements elements;
  for (Expr word : thread.assembly(code, llvm::join(constraints, ","),
                                   sources.size(), inputs,
                                   /*hasEffects=*/true))
    elements.push_back({word.bitcast(op.getType().getElementType())});
  thread.define(result, std::move(elements));
}

namespace {

class GroupMmaWriter {
public:
  GroupMmaWriter(Thread &thread, GroupMmaOp op)
      : thread(thread), b(thread.b), op(op),
        instruction(*lookupMma(op.getInstruction())),
        sums(layoutOf(op.getResult())), holdsA(isTile(op.getA().getType())) {}

  void write() {
    Type type = op.getType().getElementType();
    if (op.getAcc())
      for (Expr word : thread.pack(thread.elementsOf(op.getAcc()), type))
        addInput(word, std::to_string(inputs.size()));
    std::string aStart =
        holdsA ? "" : addInput(describeStart(thread, op.getA(), groupRow()));
    std::string bStart = addInput(describeStart(thread, op.getB(), b.i32(0)));
    std::vector<GroupIssue> issues =
        coverWithGroupMma(instruction, holdsA ? &layoutOf(op.getA()) : nullptr,
                          sums)
            .value_or(std::vector<GroupIssue>());
    SmallVector<int64_t> sources = mergeEqualIssues(issues);

    text << "{\n\t.reg .pred add, start;\n"
            "\t.reg .b64 a, b;\n\tsetp.eq.b32 add, 0, 0;\n"
            "\tsetp.ne.b32 start, 0, 0;\n\twgmma.fence.sync.aligned;\n";
    for (int64_t k = 0; k < op.getDepth(); k += instruction.k()) {
      Coord along = {0, 0, k};
      if (op.getTransposed())
        std::swap(along[1], along[2]);
      describe("b", bStart, op.getB(), along + op.getBOrigin(),
               op.getTransposed());
      for (const GroupIssue &issue : issues) {
        if (!holdsA)
          describe("a", aStart, op.getA(),
                   Coord{0, issue.row, k} + op.getAOrigin(),
                   /*transposed=*/false);
        multiply(issue, holdsA ? fragmentOfA(issue, k) : "a",
                 k == 0 && !op.getAcc() ? "start" : "add");
      }
    }
    text << "\twgmma.commit_group.sync.aligned;\n";
    if (!op.getAsync())
      return finishSums(thread, op, op.getResult(), code, 0, sources, inputs,
                        constraints);
    thread.assembly(code + "\t}", llvm::join(constraints, ","), 0, inputs,
                    /*hasEffects=*/true);
    thread.products[op].words.assign(inputs.begin() + (holdsA ? 1 : 2),
                                     inputs.end());
  }

private:
  /// With a uniform A, the first issue gives what the others would.
  /// Left to itself, ptxas merges them too, and then serializes the kernel.
  /// Returns the partial sum that each register of the result is.
  SmallVector<int64_t> mergeEqualIssues(std::vector<GroupIssue> &issues) {
    auto sources = llvm::to_vector(llvm::seq(sums.numRegisters()));
    if (op.getAcc() || op.getAsync() || !hasUniformA(op))
      return sources;
    for (; issues.size() > 1; issues.pop_back())
      for (auto [reg, first] : llvm::zip_equal(issues.back().c, issues[0].c))
        sources[reg] = first;
    return sources;
  }

  /// Returns its name in the text.
  std::string addInput(Value value, StringRef constraint = "r") {
    inputs.push_back(value);
    constraints.push_back(constraint.str());
    int64_t outputs = op.getAsync() ? 0 : sums.numRegisters();
    return "$" + std::to_string(outputs + std::ssize(inputs) - 1);
  }

  /// The first row of this thread's group.
  Expr groupRow() {
    return xorOfBits(
        thread.warp / kGroupWarps,
        llvm::map_to_vector(llvm::drop_begin(sums.warps, 2),
                            [](const Coord &basis) { return basis[1]; }));
  }

  /// Given the words apart, ptxas would set the high one again for each
  /// instruction.
  void describe(StringRef name, StringRef start, Value buffer,
                const Coord &first, bool transposed) {
    text << llvm::formatv(
        "\tcvt.u64.u32 {0}, {1};\n\tadd.s64 {0}, {0}, {2:x};\n", name, start,
        describeOperand(cast<SharedType>(buffer.getType()), first, transposed));
  }

  std::string fragmentOfA(const GroupIssue &issue, int64_t k) {
    const Layout &fragment = instruction.fragments.a;
    const Layout &layout = layoutOf(op.getA());
    Elements elements;
    for (int64_t reg = 0; reg < fragment.numRegisters(); ++reg) {
      Coord inner = fragment.coordOf(reg);
      Coord coord = {0, inner[0] ? issue.secondRow : issue.row, k + inner[1]};
      elements.push_back(thread.elementsOf(
          op.getA())[layout.registerOf(coord + op.getAOrigin()).value_or(0)]);
    }
    SmallVector<std::string> names;
    for (Expr word : thread.pack(elements, getElementTypeOrSelf(op.getA())))
      names.push_back(addInput(word));
    return "{" + llvm::join(names, ", ") + "}";
  }

  void multiply(const GroupIssue &issue, StringRef a, StringRef adds) {
    text << "\twgmma.mma_async.sync.aligned.m64n" << sums.shape()[2] << "k"
         << instruction.k() << "." << instruction.spelling << " {";
    llvm::interleaveComma(issue.c, text, [&](int64_t r) {
      text << thread.products[op].sums << r;
    });
    text << "}, " << a << ", b, " << adds;
    // Floats have signs to apply, and those of 16 bits may lie transposed.
    if (instruction.acc == MmaType::F32)
      text << ", 1, 1";
    if (instruction.a == MmaType::F16 || instruction.a == MmaType::BF16)
      text << (holdsA ? "" : ", 0") << (op.getTransposed() ? ", 1" : ", 0");
    text << ";\n";
  }

  Thread &thread;
  Builder &b;
  GroupMmaOp op;
  const MmaInstruction &instruction;
  const Layout &sums;
  bool holdsA;
  std::string code;
  llvm::raw_string_ostream text{code};
  SmallVector<Value> inputs;
  SmallVector<std::string> constraints;
};

} // namespace

void declarePartialSums(Thread &thread, Block &kernel) {
  std::map<std::string, int64_t> counts;
  int64_t started = 0;
  kernel.walk([&](GroupMmaOp op) {
    std::string &name = thread.products[op].sums;
    if (op.getAcc()) {
      name = "$";
      return;
    }
    name = op.getAsync()     ? "%lowp_async" + std::to_string(started++) + "_"
           : hasUniformA(op) ? "%lowp_uniform"
                             : "%lowp_partial";
    counts[name] =
        std::max(counts[name], layoutOf(op.getResult()).numRegisters());
  });
  for (const auto &[name, count] : counts)
    thread.perform(".reg .b32 " + name + "<" + Twine(count) + ">;");
}

void lower(Thread &thread, GroupMmaOp op) {
  GroupMmaWriter(thread, op).write();
}

/// ptxas moves no wait across a branch. This one is taken if the elements of
/// `tile` have a negative sum, so never.
static void branchOnAll(Thread &thread, Value tile) {
  Expr sum = thread.b.real(thread.b.getF32Type(), -0.0);
  for (int64_t reg = 1; reg < layoutOf(tile).numRegisters(); ++reg)
    sum = sum - thread.scalar(tile, reg);
  thread.assembly("{\n\t.reg .pred never;\n\tsetp.lt.f32 never, $0, $1;\n"
                  "\t@never bar.warp.sync -1;\n\t}",
                  "f,f", 0, {thread.scalar(tile, 0), sum}, /*hasEffects=*/true);
}

/// The words of A are operands here too, so that nothing overwrites them early.
void lower(Thread &thread, AwaitMmaOp op) {
  if (op.getAfter())
    branchOnAll(thread, op.getAfter());
  ArrayRef<Value> words = thread.products[op.getStart()].words;
  finishSums(
      thread, op.getStart(), op.getResult(), "{\n", op.getLater().size(),
      llvm::to_vector(llvm::seq(layoutOf(op.getResult()).numRegisters())),
      words, SmallVector<std::string>(words.size(), "r"));
}

/// Each group waits on a barrier of its own, at which the other only arrives.
void lower(Thread &thread, TurnOp op) {
  constexpr int64_t kFirstBarrier = 2, kThreads = 2 * kGroupWarps * kWarpSize;
  Expr group = thread.warp / kGroupWarps;
  Turn step = op.getStep();
  bool waits = step == Turn::Take || step == Turn::Close;
  // Only the second group opens, and only the first closes.
  Expr meets = step == Turn::Take || step == Turn::Pass ? thread.b.i1(true)
                                                        : equal(group, !waits);
  thread.assembly(Twine("@$0 bar.") + (waits ? "sync" : "arrive") + " $1, " +
                      Twine(kThreads) + ";",
                  "b,r", 0,
                  {meets, (waits ? group : group ^ 1) + kFirstBarrier},
                  /*hasEffects=*/true);
}

} // namespace lowp::tile

//===- Nvidia.cpp - A thread's common instructions, in PTX ----------------===//
//
// LLVM can only guard an access with a branch, and a tile has hundreds of them,
// so those to global memory are predicated PTX instructions.
//
//===----------------------------------------------------------------------===//

#include "../Thread.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace lowp::tile {

static void passMapByValue(LLVM::LLVMFuncOp function, unsigned index) {
  constexpr int64_t kMapBytes = 128, kMapAlignment = 64;
  OpBuilder b(function);
  function.setArgAttr(
      index, LLVM::LLVMDialect::getByValAttrName(),
      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), kMapBytes)));
  function.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kMapAlignment));
  function.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                      b.getUnitAttr());
}

namespace {
/// How PTX spells an access of some width, whose data is in 32-bit registers.
struct AccessForm {
  explicit AccessForm(int64_t bits)
      : words(llvm::divideCeil(bits, kWordBits)),
        suffix(words > 1 ? "v" + std::to_string(words) + ".b32"
                         : "b" + std::to_string(std::max<int64_t>(bits, 8))) {
    for (unsigned i = 0; i < words; ++i)
      data += (i == 0 ? "$" : ", $") + std::to_string(i);
    if (words > 1)
      data = "{" + data + "}";
  }

  std::string repeated(StringRef constraint) const {
    return llvm::join(SmallVector<StringRef>(words, constraint), ",");
  }
  /// The operands that follow the data are the address, then any predicate.
  std::string guard() const { return "@$" + std::to_string(words + 1) + " "; }

  unsigned words;
  std::string suffix, data;
};

class Nvidia : public Isa {
public:
  using Isa::Isa;

  void markKernel(LLVM::LLVMFuncOp kernel, int64_t threads) override {
    kernel->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                    b.getUnitAttr());
    for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes()))
      if (type == tensorMapType(b.getContext()))
        passMapByValue(kernel, index);
    kernel->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    b.getDenseI32ArrayAttr({static_cast<int32_t>(threads)}));
    if (auto resident = kernel->getAttrOfType<IntegerAttr>(kResidentAttr))
      kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), resident);
  }

  Expr threadId() override { return readAnew("tid"); }

  Expr blockId(bool anew) override {
    return anew ? readAnew("ctaid")
                : b(NVVM::BlockIdXOp::create(b, b.getI32Type()));
  }

  Expr uniform(Expr word) override {
    return shuffle(word, 0, NVVM::ShflKind::idx);
  }

  Expr swapLanes(Expr value, int64_t bit) override {
    return shuffle(value, bit, NVVM::ShflKind::bfly);
  }

  void warpBarrier(bool /*waits*/) override {
    NVVM::SyncWarpOp::create(b, b.i32(-1));
  }

  void barrier() override {
    if (thread.barrierThreads == 0)
      NVVM::Barrier0Op::create(b);
    else
      thread.perform("bar.sync 1, " + Twine(thread.barrierThreads) + ";");
  }

  Expr hide(Expr word) override {
    return thread.assembly("mov.b32 $0, $1;", "=r,r", 1, Value(word),
                           /*hasEffects=*/false)[0];
  }

  void pin(Expr word) override {
    thread.assembly("", "r", 0, Value(word), /*hasEffects=*/true);
  }

  Expr permute(Expr low, Expr high, int64_t selector) override {
    return permuteBy(low, high, b.i32(selector));
  }

  /// ptxas would move a constant to a new register before each use, so half of
  /// the table adds the high bits of the thread's id, which are 0.
  Expr lookUp(uint64_t table, Expr selectors) override {
    Expr low = b.i32(llvm::Lo_32(table)) + (thread.id() >> 16);
    return permuteBy(low, b.i32(llvm::Hi_32(table)), selectors);
  }

  /// ptxas would make two instructions of an AND and an XOR with two constants.
  Expr maskAndFlip(Expr word, int64_t mask, int64_t flips) override {
    return thread.assembly("lop3.b32 $0, $1, $2, $3, 0x6A;", "=r,r,n,n", 1,
                           {word, b.i32(mask), b.i32(flips)},
                           /*hasEffects=*/false)[0];
  }

  Expr maskInto(Expr word, int64_t mask, Expr into) override {
    return thread.assembly("lop3.b32 $0, $1, $2, $3, 0xEA;", "=r,r,n,r", 1,
                           {word, b.i32(mask), into}, /*hasEffects=*/false)[0];
  }

  bool flipsUnderMask() const override { return true; }
  bool computesOnBF16Pairs() const override { return true; }
  bool movesMatrices() const override { return true; }

  Expr exp2(Expr value) override {
    return call("llvm.nvvm.ex2.approx.ftz", b.getF32Type(), Value(value));
  }

  Exprs multiply(const MmaInstruction &row, MmaOperands given) override {
    if (row.scaleBlock != 0)
      return multiplyScaled(row, std::move(given));
    // The intrinsics take f16 as pairs, and other types as raw words.
    Type word = row.a == MmaType::F16 ? VectorType::get(2, b.getF16Type())
                                      : Type(b.getI32Type());
    SmallVector<Value> operands;
    for (Expr each : llvm::concat<Expr>(given.a, given.b))
      operands.push_back(thread.bitcast(each, word));
    llvm::append_range(operands, given.sums);
    Type sums = LLVM::LLVMStructType::getLiteral(
        b.getContext(),
        SmallVector<Type>(given.sums.size(), given.sums[0].type()));
    return thread.fieldsOf(call(row.spelling, sums, operands));
  }

  Exprs load(const Address &address, int64_t bits, Expr mask,
             bool coherent) override {
    AccessForm form(bits);
    std::string text = (coherent ? "ld.global.cg." : "ld.global.") +
                       form.suffix + " " + form.data + ", " +
                       address.asOperand(form.words) + ";";
    std::string constraints = form.repeated("=r") + ",l";
    SmallVector<Value> operands = {address.pointer};
    if (mask) {
      // Each result is tied to an operand of zero, which it keeps if masked.
      text = form.guard() + text;
      constraints += ",b";
      operands.push_back(mask);
      for (unsigned i = 0; i < form.words; ++i) {
        constraints += "," + std::to_string(i);
        operands.push_back(b.i32(0));
      }
    }
    return thread.assembly(text, constraints, form.words, operands, coherent);
  }

  void store(const Address &address, int64_t bits, ArrayRef<Expr> words,
             Expr mask) override {
    AccessForm form(bits);
    SmallVector<Value> operands(words.begin(), words.end());
    operands.append({address.pointer, mask});
    thread.assembly(form.guard() + "st.global." + form.suffix + " " +
                        address.asOperand(form.words) + ", " + form.data + ";",
                    form.repeated("r") + ",l,b", 0, operands,
                    /*hasEffects=*/true);
  }

  Expr combine(Combiner combiner, const Address &address, Expr word, Expr mask,
               bool isRead) override {
    std::string form =
        (".global." + stringifyCombiner(combiner) + ".s32 ").str();
    if (isRead)
      return thread.assembly(
          "@$3 atom" + form + "$0, " + address.asOperand(1) + ", $2;",
          "=r,l,r,b,0", 1, {address.pointer, word, mask, b.i32(0)},
          /*hasEffects=*/true)[0];
    thread.assembly("@$2 red" + form + address.asOperand(0) + ", $1;", "l,r,b",
                    0, {address.pointer, word, mask}, /*hasEffects=*/true);
    return word;
  }

  Expr countIn(Expr counter) override {
    return thread.assembly("atom.global.gpu.acq_rel.add.u32 $0, [$1], 1;",
                           "=r,l", 1, Value(counter), /*hasEffects=*/true)[0];
  }

  void trap(Expr mask) override {
    thread.assembly("@$0 trap;", "b", 0, Value(mask), /*hasEffects=*/true);
  }

private:
  Expr readAnew(StringRef special) {
    return thread.assembly("mov.u32 $0, %" + special + ".x;", "=r", 1, {},
                           /*hasEffects=*/true)[0];
  }

  Expr shuffle(Expr value, int64_t lane, NVVM::ShflKind kind) {
    return b(NVVM::ShflOp::create(b, value.type(), b.i32(-1), value,
                                  b.i32(lane), b.i32(kWarpSize - 1), kind,
                                  UnitAttr())
                 .getResult());
  }

  Expr permuteBy(Expr low, Expr high, Expr selectors) {
    return b(NVVM::PermuteOp::create(b, b.getI32Type(), low, high, selectors,
                                     NVVM::PermuteMode::DEFAULT));
  }

  Exprs multiplyScaled(const MmaInstruction &row, MmaOperands given) {
    // In a byte of its own, E2M1 lies where E2M3's high bits do.
    for (auto [type, words] :
         {std::pair(row.a, &given.a), std::pair(row.b, &given.b)})
      if (type == MmaType::E2M1 && row.operandBits() == 8)
        for (Expr &word : *words)
          word = word << 2;
    SmallVector<Value> operands;
    for (Expr each :
         llvm::concat<Expr>(given.a, given.b, given.scales, given.sums))
      operands.push_back(each);
    std::string byte = "{" + std::to_string(given.firstScale) + ", 0}";
    return thread.assembly("mma.sync.aligned.m16n8k" + Twine(row.k()) +
                               ".row.col." + row.spelling +
                               " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, "
                               "{$12, $13, $14, $15}, {$10}, " +
                               byte + ", {$11}, " + byte + ";",
                           "=f,=f,=f,=f,r,r,r,r,r,r,r,r,f,f,f,f", 4, operands,
                           /*hasEffects=*/false);
  }
};
} // namespace

std::unique_ptr<Isa> createNvidiaIsa(Thread &thread) {
  return std::make_unique<Nvidia>(thread);
}

} // namespace lowp::tile

//===- CheckTest.cpp - What the check passes, and what it fails -----------===//

#include "lowp/Reference/Check.h"

#include "lowp/Reference/Interpreter.h"
#include "lowp/Reference/Signature.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"
#include "gmock/gmock.h"

#include <cmath>

using namespace mlir;
using namespace lowp::reference;
using testing::HasSubstr;

static constexpr int kGroup = 128;

/// An f32 sum as a tensor core makes it: cut towards zero.
static float truncateToF32(double value) {
  auto nearest = static_cast<float>(value);
  return std::fabs(nearest) > std::fabs(value) ? std::nextafter(nearest, 0.0F)
                                               : nearest;
}

static double roundToBits(double value, int bits) {
  int exponent = 0;
  double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)),
                    exponent - bits);
}

namespace {

class Check : public testing::Test {
protected:
  Check() {
    context
        .loadDialect<lowp::LowpDialect, func::FuncDialect, math::MathDialect>();
  }

  void load(const std::string &source, uint64_t seed = 0) {
    module = parseSourceString<ModuleOp>(source, &context);
    ASSERT_TRUE(module);
    function = *module->getOps<func::FuncOp>().begin();
    inputs = llvm::cantFail(randomInputs(function.getArgumentTypes(), seed));
  }

  /// `epilogue` turns %y into %out. Both are of type !y.
  void loadMatmul(int rows, int columns, int depth, StringRef result = "f16",
                  StringRef zero = "ui4", StringRef epilogue = "",
                  uint64_t seed = 0) {
    m = rows, n = columns, k = depth;
    load(llvm::formatv(R"(
      !x = tensor<{0}x{2}xf16>
      !w = !lowp.qtensor<{1}x{2}xui4, block = [1, 128], scale = f16, zero = {4}>
      !y = tensor<{0}x{1}x{3}>
      !flags = tensor<{0}x{1}xi1>
      func.func @main(%x: !x, %w: !w) -> !y {{
        %y = lowp.einsum "mk,nk->mn" %x, %w : (!x, !w) -> !y
        {5}
        return {6} : !y
      })",
                       m, n, k, result, zero, epilogue,
                       epilogue.empty() ? "%y" : "%out"),
         seed);
  }

  /// A correct kernel, and the faults that can be planted in it.
  struct Kernel {
    /// If set, scales each weight and rounds it to this many bits.
    int weightBits = 0;
    /// The rows and columns below 8 leave out this group.
    int droppedGroup = -1;
    /// This column takes its last scale from the group before.
    int misplacedColumn = -1;
  };

  double runElement(const Kernel &kernel, int row, int column) const {
    int groups = (k + kGroup - 1) / kGroup;
    float total = 0;
    for (int group = 0; group < groups; ++group) {
      if (group == kernel.droppedGroup && row < 8 && column < 8)
        continue;
      int at = column * groups + group;
      bool misplaced = column == kernel.misplacedColumn && group == groups - 1;
      double scale = inputs[2].get(at - misplaced), zero = inputs[3].get(at);
      double pivot = std::nearbyint(zero);
      float products = 0, activations = 0;
      for (int i = group * kGroup; i < std::min(k, (group + 1) * kGroup); ++i) {
        double x = inputs[0].get(row * k + i);
        double code = inputs[1].get(column * k + i);
        if (kernel.weightBits)
          total = truncateToF32(total + x * roundToBits((code - zero) * scale,
                                                        kernel.weightBits));
        products = truncateToF32(products + x * (code - pivot));
        activations = truncateToF32(activations + x);
      }
      if (kernel.weightBits)
        continue;
      total = std::fma(products, static_cast<float>(scale), total);
      total = std::fma(activations, static_cast<float>((pivot - zero) * scale),
                       total);
    }
    return total;
  }

  Tensor makeResult() {
    auto type = cast<RankedTensorType>(function.getResultTypes().front());
    return llvm::cantFail(
        Tensor::create(type.getElementType(), type.getShape()));
  }

  Tensor run(const Kernel &kernel) {
    Tensor y = makeResult();
    for (int i = 0; i < m * n; ++i)
      y.set(i, runElement(kernel, i / n, i % n));
    return y;
  }

  Report judge(const Tensor &y, const std::vector<bool> &written = {}) {
    FailureOr<SmallVector<Report>> reports =
        check(function, inputs, DeviceResult{y, written});
    EXPECT_TRUE(succeeded(reports));
    return succeeded(reports) ? reports->back() : Report{.failing = -1};
  }

  Tensor expected() { return interpret(function, inputs)->front(); }

  MLIRContext context;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  SmallVector<Tensor> inputs;
  int m = 0, n = 0, k = 0;
};

TEST_F(Check, BothRecipesPass) {
  for (StringRef result : {"f16", "f32"}) {
    for (StringRef zero : {"ui4", "f16"}) {
      loadMatmul(9, 17, 1000, result, zero);
      for (int bits : {0, 11}) {
        Report report = judge(run({.weightBits = bits}));
        EXPECT_TRUE(report.passed()) << report.summary();
        EXPECT_EQ(report.checked, 9 * 17);
      }
    }
  }
}

TEST_F(Check, OneElementNeverFailsByChance) {
  for (int seed = 0; seed < 400; ++seed) {
    loadMatmul(1, 1, 1 + seed * seed % 1500, seed % 2 ? "f16" : "f32",
               seed % 4 < 2 ? "ui4" : "f32", "", seed);
    if (seed % 3 == 0) // As after a ReLU.
      for (int i = 0; i < k; ++i)
        inputs[0].set(i, std::fabs(inputs[0].get(i)));
    for (int bits : {0, 11}) {
      Report report = judge(run({.weightBits = bits}));
      ASSERT_TRUE(report.passed()) << seed << " " << report.summary();
    }
  }
}

TEST_F(Check, ZerosADroppedTileAndAMisplacedScaleFail) {
  loadMatmul(16, 24, 4096);
  EXPECT_FALSE(judge(makeResult()).passed());
  EXPECT_FALSE(judge(run({.droppedGroup = 5})).passed());
  Report report = judge(run({.misplacedColumn = 13}));
  EXPECT_FALSE(report.passed());
  EXPECT_GT(report.rms, report.rmsLimit);
}

TEST_F(Check, OnlyTheRmsLimitCatchesWeightsThatPassThroughBf16) {
  loadMatmul(8, 32, 4096);
  Report report = judge(run({.weightBits = 8}));
  EXPECT_EQ(report.failing, 0);
  EXPECT_FALSE(report.passed());
  EXPECT_THAT(report.summary(),
              HasSubstr("RMS error of 256 elements is above"));
}

TEST_F(Check, TheBoundIsThePublishedOne) {
  loadMatmul(1, 1, 128, "f32");
  for (int i = 0; i < k; ++i) {
    inputs[0].set(i, i % 2 ? 1 : -1);
    inputs[1].set(i, 9);
  }
  inputs[2].set(0, 1);
  inputs[3].set(0, 8);
  // The sum is 0 and its terms' magnitudes add up to 128.
  double bound = 128 * (0x1p-11 + (1 + 0x1p-11) * (1.25 * 128 + 16) * 0x1p-23);
  Tensor y = makeResult();
  y.set(0, bound * 0.999);
  EXPECT_EQ(judge(y).failing, 0);
  EXPECT_NEAR(judge(y).worstRatio, 0.999, 1e-5);
  y.set(0, bound * -1.001);
  EXPECT_EQ(judge(y).failing, 1);
}

TEST_F(Check, OnlyWrittenElementsCountOrCost) {
  // All of this product would take 7e10 multiplications.
  loadMatmul(4096, 4096, 4096);
  Tensor y = makeResult();
  std::vector<bool> written(y.size());
  for (int i : {0, 4097, 4096 * 4096 - 1}) {
    written[i] = true;
    y.set(i, runElement({}, i / n, i % n));
  }
  EXPECT_TRUE(judge(y, written).passed());
  written[3 * 4096 + 7] = true;
  y.set(3 * 4096 + 7, NAN);
  Report report = judge(y, written);
  EXPECT_EQ(report.checked, 4);
  EXPECT_EQ(report.failing, 1);
  EXPECT_THAT(report.summary(), HasSubstr("the first, [3, 7], is nan"));
}

TEST_F(Check, NonFiniteValuesMustStaySo) {
  loadMatmul(3, 1, 1);
  inputs[0].write(0, {NAN, INFINITY, 60000});
  inputs[1].set(0, 10);
  inputs[2].set(0, 1);
  inputs[3].set(0, 8);
  auto failing = [&](ArrayRef<double> values) {
    Tensor y = makeResult();
    y.write(0, values);
    return judge(y).failing;
  };
  EXPECT_EQ(failing({NAN, INFINITY, INFINITY}), 0);
  EXPECT_EQ(failing({NAN, NAN, INFINITY}), 0);
  EXPECT_EQ(failing({0, -INFINITY, 65504}), 3);
  EXPECT_EQ(failing({INFINITY, 1, NAN}), 3);
}

TEST_F(Check, BoundsFollowAnEpilogue) {
  struct Epilogue {
    const char *source;
    float (*apply)(float);
  };
  const Epilogue epilogues[] = {
      {R"(%one = arith.constant dense<1.0> : !y
          %minus = arith.negf %y : !y
          %e = math.exp %minus : !y
          %sum = arith.addf %e, %one : !y
          %out = arith.divf %y, %sum : !y)",
       [](float y) { return y / (std::exp(-y) + 1); }},
      {R"(%zero = arith.constant dense<0.0> : !y
          %positive = arith.cmpf ogt, %y, %zero : !y
          %out = arith.select %positive, %y, %zero : !flags, !y)",
       [](float y) { return y > 0 ? y : 0; }},
      {"%out = math.floor %y : !y", [](float y) { return std::floor(y); }},
      {"%out = math.cos %y : !y", [](float y) { return std::cos(y); }},
      {"%out = math.sqrt %y : !y", [](float y) { return std::sqrt(y); }}};
  for (const Epilogue &epilogue : epilogues) {
    loadMatmul(32, 64, 256, "f32", "ui4", epilogue.source);
    for (int dropped : {-1, 1}) {
      Tensor y = run({.weightBits = 11, .droppedGroup = dropped});
      for (int i = 0; i < m * n; ++i)
        y.set(i, epilogue.apply(static_cast<float>(y.get(i))));
      Report report = judge(y);
      EXPECT_EQ(report.passed(), dropped < 0) << epilogue.source << "\n"
                                              << report.summary();
      EXPECT_EQ(report.unbounded, 0);
    }
  }
}

TEST_F(Check, RandomInputsLookLikeALayer) {
  for (StringRef shift : {"zero = ui8", "zero = bf16", "offset = f32"}) {
    load(llvm::formatv(R"(
      !w = !lowp.qtensor<64x512xui8, block = [1, 32], scale = f16, {0}>
      func.func @main(%w: !w) -> tensor<64x512xf32> {{
        %y = lowp.dequantize %w : !w -> tensor<64x512xf32>
        return %y : tensor<64x512xf32>
      })",
                       shift));
    Tensor w = expected();
    double sum = 0, squares = 0;
    for (int i = 0; i < w.size(); ++i) {
      sum += w.get(i);
      squares += w.get(i) * w.get(i);
    }
    EXPECT_NEAR(sum / w.size(), 0, 0.005) << shift.str();
    EXPECT_NEAR(std::sqrt(squares / w.size()), 0.04, 0.01) << shift.str();
  }
}

TEST_F(Check, ExactOpsAllowNoError) {
  load(R"(
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = arith.mulf %x, %x : tensor<2xf32>
      return %y : tensor<2xf32>
    })");
  inputs[0].set(1, 0);
  Tensor y = expected();
  EXPECT_TRUE(judge(y).passed());
  y.set(0, std::nextafter(static_cast<float>(y.get(0)), 0.0F));
  y.set(1, -0.0);
  EXPECT_EQ(judge(y).failing, 2);
}

TEST_F(Check, AQuantizeIsJudgedOnWhatItReceived) {
  load(R"(
    !q = !lowp.qtensor<i4, block = [], scale = f32>
    func.func @main(%x: tensor<2xf32>, %s: tensor<f32>) -> !q {
      %y = lowp.einsum "k->" %x : (tensor<2xf32>) -> tensor<f32>
      %q = lowp.quantize %y scale(%s : tensor<f32>) : tensor<f32> -> !q
      return %q : !q
    })");
  inputs[0].write(0, {2, 0.5});
  inputs[1].set(0, 1);
  SmallVector<Value> needed = getNeededIntermediates(function);
  ASSERT_EQ(needed.size(), 1U);
  EXPECT_TRUE(needed[0].getDefiningOp<lowp::EinsumOp>());

  Tensor codes = expected();
  EXPECT_EQ(codes.get(0), 2);
  Tensor sum = llvm::cantFail(Tensor::create(Float32Type::get(&context), {}));
  auto verdicts = [&](double deviceSum, double deviceCode) {
    sum.set(0, deviceSum);
    codes.set(0, deviceCode);
    FailureOr<SmallVector<Report>> reports =
        check(function, inputs, {{codes}, {inputs[1]}}, {{needed[0], sum}});
    return std::pair((*reports)[0].passed(), (*reports)[1].passed());
  };
  // One step above the tie is within the bound, and must then round up.
  EXPECT_EQ(verdicts(2.5 + 0x1p-22, 3), std::pair(true, true));
  EXPECT_EQ(verdicts(2.5 + 0x1p-22, 2), std::pair(true, false));
  EXPECT_EQ(verdicts(4, 4), std::pair(false, true));

  std::string message;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });
  EXPECT_TRUE(failed(check(function, inputs, {{codes}, {inputs[1]}})));
  EXPECT_THAT(message, HasSubstr("needs the device's value"));
}

} // namespace

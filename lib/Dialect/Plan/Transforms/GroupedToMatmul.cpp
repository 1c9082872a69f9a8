//===- GroupedToMatmul.cpp - A grouped einsum as a matmul -----------------===//

#include "TensorCores.h"

#include "lowp/Dialect/Plan/IR/WeightFormat.h"

using namespace mlir;

namespace lowp::plan {

static std::string findObstacle(GroupedEinsumOp op, MatmulOp matmul,
                                bool onCpu) {
  if (std::string obstacle = suitsTensorCores(matmul, onCpu); !obstacle.empty())
    return obstacle + "; make x f16, bf16 or narrow, and any blocks along the "
                      "summed axis a multiple of 16";
  int64_t k = getTensorShape(op.getW().getType())[op.getWKAxis()];
  if (matmul.getSumType().isInteger() &&
      !op.getType().getElementType().isInteger() &&
      largestIntegerSum({op.getX().getType(), op.getW().getType()},
                        ShapedType::isStatic(k) ? static_cast<double>(k)
                                                : INT32_MAX) > INT32_MAX)
    return kSumsMayWrap.str();
  return "";
}

LogicalResult planGrouped(GroupedEinsumOp op, bool onCpu) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Grouping grouping = op.isMasked() ? Grouping::Masked : Grouping::Contiguous;
  if (op.getIds())
    grouping = Grouping::ById;
  int64_t k = std::ssize(getTensorShape(op.getX().getType())) - 1;
  int64_t n = op.getType().getRank() - 1, first = op.isMasked() ? 1 : 0;
  auto axes = [](int64_t begin, int64_t end) {
    return llvm::to_vector(llvm::seq(begin, end));
  };
  auto matmul = MatmulOp::create(
      b, op.getType(), op.getX(), op.getW(), /*second_w=*/Value(),
      op.getGroups(), ValueRange(), axes(0, first), axes(first, k), k,
      int64_t{0}, 3 - op.getWKAxis(), op.getWKAxis(), axes(0, first),
      axes(first, n), n, b.getAffineMapArrayAttr({}),
      GroupingAttr::get(b.getContext(), grouping), op.getAccumulateAttr(),
      op.getBatchInvariant());
  Attribute schedule = op->getAttr(kScheduleAttrName);
  std::string obstacle = findObstacle(op, matmul, onCpu);
  if (obstacle.empty()) {
    if (schedule)
      matmul->setAttr(kScheduleAttrName, schedule);
    beginEpilogue(matmul);
    op.replaceAllUsesWith(matmul.getResult());
    op.erase();
    return success();
  }
  matmul.erase();
  if (schedule)
    return emitError(op.getLoc())
           << "this einsum has a lowp.schedule, but no tensor-core kernel to "
              "apply it to; remove the schedule";
  emitRemark(op.getLoc()) << "this grouped"
                          << (onCpu ? StringRef(kRunsOnGeneralKernel)
                                    : " einsum runs on CUDA cores, which are "
                                      "much slower than tensor cores: ")
                          << obstacle;
  return success();
}

} // namespace lowp::plan

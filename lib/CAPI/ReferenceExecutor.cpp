//===- ReferenceExecutor.cpp - Calls the interpreter ----------------------===//

#include "Executor.h"

#include "lowp/Reference/Interpreter.h"
#include "lowp/Reference/Signature.h"

#include <mutex>

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;
using reference::Tensor;

Array capi::viewTensor(Tensor tensor) {
  return Array::rowMajor(tensor.data(), tensor.getShape(),
                         8 * tensor.getElementBytes());
}

namespace {

struct ReferenceWeights final : LowpWeights {
  /// One for each argument part, and empty for those of plain arguments.
  SmallVector<Tensor> tensors;
};

struct ReferenceResults final : LowpResults {
  LowpStatus read(int64_t part, const Array &to, Log) const override {
    copyElements(viewTensor(tensors[part]), to,
                 owner->signature.results.parts[part].bits);
    return LOWP_OK;
  }

  SmallVector<Tensor> tensors;
};

class ReferenceExecutor final : public Executor {
public:
  explicit ReferenceExecutor(Parsed source) : parsed(std::move(source)) {
    info.target = info.device = "ref";
  }

  LowpStatus prepare(ArrayRef<Array> arrays,
                     std::unique_ptr<LowpWeights> &weights,
                     Log log) const override {
    auto made = std::make_unique<ReferenceWeights>();
    made->tensors.resize(arrays.size());
    const std::scoped_lock lock(mutex);
    LOWP_TRY(gather(LOWP_USE_WEIGHT, arrays, made->tensors, log));
    weights = std::move(made);
    return LOWP_OK;
  }

  LowpStatus run(ArrayRef<Array> arrays, const LowpWeights &weights,
                 ArrayRef<Array> /*into*/,
                 std::unique_ptr<LowpResults> &results,
                 Log log) const override {
    SmallVector<Tensor> inputs =
        static_cast<const ReferenceWeights &>(weights).tensors;
    const std::scoped_lock lock(mutex);
    LOWP_TRY(gather(LOWP_USE_PLAIN, arrays, inputs, log));
    const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
    FailureOr<SmallVector<Tensor>> outputs =
        reference::interpret(parsed.function, inputs);
    if (failed(outputs))
      return LOWP_INVALID_ARGUMENT;
    auto made = std::make_unique<ReferenceResults>();
    made->tensors = std::move(*outputs);
    for (const Tensor &tensor : made->tensors)
      made->sizes.emplace_back(tensor.getShape());
    results = std::move(made);
    return LOWP_OK;
  }

private:
  LowpStatus gather(LowpUse use, ArrayRef<Array> arrays,
                    MutableArrayRef<Tensor> tensors, Log log) const {
    func::FuncOp function = parsed.function;
    const SmallVector<reference::Slot> slots =
        llvm::cantFail(reference::flatten(function.getArgumentTypes()));
    for (auto [part, slot, array, tensor] :
         llvm::zip_equal(signature.arguments.parts, slots, arrays, tensors)) {
      if (part.use != use)
        continue;
      if (llvm::Error error =
              Tensor::create(slot.type.getElementType(), array.sizes)
                  .moveInto(tensor))
        return log.fail(LOWP_OUT_OF_MEMORY, llvm::toString(std::move(error)));
      copyElements(array, viewTensor(tensor), part.bits, getExtension(part));
    }
    return LOWP_OK;
  }

  Parsed parsed;
  /// A context cannot tell which caller a diagnostic is for.
  mutable std::mutex mutex;
};

} // namespace

std::unique_ptr<Executor> capi::makeReferenceExecutor(Parsed parsed) {
  return std::make_unique<ReferenceExecutor>(std::move(parsed));
}

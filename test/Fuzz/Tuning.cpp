//===- Tuning.cpp - Fuzzes the reader of tuning files ---------------------===//

#include "lowp/Support/Tuning.h"

using namespace lowp;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::optional<Tuning> tuning =
      llvm::expectedToOptional(parseTuning({data, size}, "input"));
  if (!tuning)
    return 0;
  const Tuning again =
      llvm::cantFail(parseTuning(printTuning(*tuning), "again"));
  if (!llvm::equal(*tuning, again, [](const auto &one, const auto &other) {
        return one.isInSamePlaceAs(other) && one.schedule == other.schedule;
      }))
    llvm::report_fatal_error("the file changes when it is saved again");
  return 0;
}

//===- Tuning.h - Tuning files ----------------------------------*- C++ -*-===//
//
// docs/tuning.md has the format. Matmuls and schedules are only text here.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_SUPPORT_TUNING_H
#define LOWP_SUPPORT_TUNING_H

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace lowp {

/// Of a whole call, with the default schedule and with the tuned one.
struct TunedTime {
  std::string size;
  double defaultMicroseconds = 0, tunedMicroseconds = 0;
};

/// The verdict on one of a matmul's default schedules, which may be to keep it.
struct TunedSchedule {
  bool isInSamePlaceAs(const TunedSchedule &other) const {
    return target == other.target && device == other.device &&
           matmul == other.matmul && replaces == other.replaces;
  }

  std::string target, device, matmul, replaces, schedule;
  std::vector<TunedTime> times;
};

/// The latest come last.
using Tuning = std::vector<TunedSchedule>;

/// Each error begins with the file's name.
llvm::Expected<std::string> readTuningFile(llvm::StringRef path);
llvm::Expected<Tuning> parseTuning(llvm::StringRef bytes, llvm::StringRef path);

std::string printTuning(const Tuning &tuning);

} // namespace lowp

#endif // LOWP_SUPPORT_TUNING_H

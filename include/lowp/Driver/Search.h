//===- Search.h - Finds faster schedules by timing them ---------*- C++ -*-===//
//
// Two contenders always take turns, so that a drifting clock or a busy
// neighbour slows both. The best of many noisy times flatters its owner, so a
// winner must then win again in rounds of its own.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_DRIVER_SEARCH_H
#define LOWP_DRIVER_SEARCH_H

#include "lowp/Support/Tuning.h"
#include "llvm/ADT/ArrayRef.h"

#include <functional>
#include <memory>

namespace lowp {

/// A function that is compiled with some tuning. A size is a position in the
/// search's list.
class Contender {
public:
  virtual ~Contender() = default;
  /// The schedules that a call launches.
  virtual llvm::Expected<std::string> describe(size_t size) = 0;
  /// Fails unless its values are right.
  virtual llvm::Error check(size_t size) = 0;
  /// The mean seconds of a call, over one short turn.
  virtual llvm::Expected<double> time(size_t size) = 0;
  /// Only `time` may follow, which takes memory anew.
  virtual void freeMemory() = 0;
};

struct Search {
  /// A default schedule, with no times yet, and what might replace it.
  struct Place {
    TunedSchedule entry;
    std::vector<std::string> rivals;
  };

  /// Gives an entry for each place that some size reaches. It keeps the default
  /// unless a rival is clearly faster at one size, and slower at none.
  llvm::Expected<Tuning> run() const;

  std::vector<Place> places;
  std::vector<std::string> sizes;
  std::function<llvm::Expected<std::unique_ptr<Contender>>(const Tuning &)>
      compile;
  /// Hears of each step. The search fails if this returns false.
  std::function<bool(int64_t done, int64_t total, const llvm::Twine &)> report;
  std::function<void(const llvm::Twine &)> warn;
};

} // namespace lowp

#endif // LOWP_DRIVER_SEARCH_H

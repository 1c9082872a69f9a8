//===- Search.cpp - Finds faster schedules by timing them -----------------===//

#include "lowp/Driver/Search.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;
using namespace lowp;

static constexpr int kFirstRounds = 3;
/// Where a contender's memory happens to lie slows all its calls alike, so a
/// final has heats, in each of which both sides take memory anew.
static constexpr int kHeats = 7, kHeatRounds = 3;
static constexpr int kFinalRounds = kHeats * kHeatRounds;
/// One of two equals wins this many in 1 of 1,300 finals, or in 1 of 16 if a
/// whole heat always goes to one side.
static constexpr int kClearWins = 18;
static constexpr size_t kFinalists = 2;
/// Times that differ by a smaller factor count as equal.
static constexpr double kNoise = 1.02;

static double median(std::vector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

namespace {

/// The rounds of a rival against the holder, at one size.
struct Race {
  double holder() const { return median(seconds[0]); }
  double rival() const { return median(seconds[1]); }
  double ratio() const { return median(ratios); }
  int wins() const {
    return count_if(ratios, [](double ratio) { return ratio < 1; });
  }

  size_t size;
  std::array<std::vector<double>, 2> seconds;
  /// The rival's time is on top.
  std::vector<double> ratios;
};
using Races = std::vector<Race>;

/// The contest for one place.
class Contest {
public:
  Contest(const Search &search, const Search::Place &place, Tuning &settled,
          std::unique_ptr<Contender> &holder, int64_t &done, int64_t total)
      : search(search), place(place), settled(settled), holder(holder),
        done(done), total(total) {}

  Error run();

private:
  Error report(const Twine &text) const;
  Tuning with(StringRef schedule) const;
  Error findSizes(Contender &rival);
  /// Empty if it does not compile or gives wrong values, which gets a warning.
  Expected<Races> audition(StringRef schedule);
  Error settle(StringRef schedule, const Races &races);

  const Search &search;
  const Search::Place &place;
  Tuning &settled;
  std::unique_ptr<Contender> &holder;
  int64_t &done;
  int64_t total;
  /// The sizes that launch this place's schedule, once a rival has shown them.
  std::optional<std::vector<size_t>> sizes;
};

} // namespace

static double meanRatio(const Races &races) {
  double logs = 0;
  for (const Race &race : races)
    logs += std::log(race.ratio());
  return std::exp(logs / races.size());
}

static bool isClearWin(const Races &races) {
  return all_of(races,
                [](const Race &race) { return race.ratio() < kNoise; }) &&
         any_of(races, [](const Race &race) {
           return race.ratio() * kNoise < 1 && race.wins() >= kClearWins;
         });
}

static Races startRaces(ArrayRef<size_t> sizes) {
  Races races;
  for (const size_t size : sizes)
    races.push_back({size});
  return races;
}

static Error addRounds(Contender &holder, Contender &rival, int rounds,
                       Races &races) {
  for (Race &race : races)
    for ([[maybe_unused]] const int round : seq(rounds)) {
      const size_t first = race.ratios.size() % 2;
      for (const size_t side : {first, 1 - first})
        if (Error error = (side ? rival : holder)
                              .time(race.size)
                              .moveInto(race.seconds[side].emplace_back()))
          return error;
      race.ratios.push_back(race.seconds[1].back() / race.seconds[0].back());
    }
  return Error::success();
}

static Expected<Races> runFinal(const Search &search, const Tuning &holder,
                                const Tuning &rival, ArrayRef<size_t> sizes) {
  Races races = startRaces(sizes);
  std::array<std::unique_ptr<Contender>, 2> sides;
  for (const int side : {0, 1})
    if (Error error =
            search.compile(side ? rival : holder).moveInto(sides[side]))
      return error;
  // A heat's rounds are odd, so the sides take turns at being first to
  // allocate.
  static_assert(kHeatRounds % 2 == 1);
  for ([[maybe_unused]] const int heat : seq(kHeats)) {
    for (const std::unique_ptr<Contender> &side : sides)
      side->freeMemory();
    if (Error error = addRounds(*sides[0], *sides[1], kHeatRounds, races))
      return error;
  }
  return races;
}

Error Contest::report(const Twine &text) const {
  return search.report(done, total, text)
             ? Error::success()
             : createStringError("the tuning was stopped");
}

Tuning Contest::with(StringRef schedule) const {
  Tuning tuning = settled;
  tuning.push_back(place.entry);
  tuning.back().schedule = schedule;
  return tuning;
}

Error Contest::findSizes(Contender &rival) {
  sizes.emplace();
  for (const size_t size : seq(search.sizes.size())) {
    std::string before, after;
    if (Error error = holder->describe(size).moveInto(before))
      return error;
    if (Error error = rival.describe(size).moveInto(after))
      return error;
    if (before != after)
      sizes->push_back(size);
  }
  return Error::success();
}

Expected<Races> Contest::audition(StringRef schedule) {
  auto drop = [&](Error error) {
    search.warn(schedule + " is left out: " + toString(std::move(error)));
    return Races();
  };
  Expected<std::unique_ptr<Contender>> rival = search.compile(with(schedule));
  if (!rival)
    return drop(rival.takeError());
  if (!sizes)
    if (Error error = findSizes(**rival))
      return error;
  for (const size_t size : *sizes)
    if (Error error = (*rival)->check(size))
      return drop(std::move(error));
  Races races = startRaces(*sizes);
  if (Error error = addRounds(*holder, **rival, kFirstRounds, races))
    return error;
  return races;
}

Error Contest::settle(StringRef schedule, const Races &races) {
  TunedSchedule &entry = settled.emplace_back(place.entry);
  entry.schedule = schedule;
  const bool stays = schedule == entry.replaces;
  std::string text = stays ? "keeps the default" : "takes " + entry.schedule;
  for (const Race &race : races) {
    const double tuned = stays ? race.holder() : race.rival();
    entry.times.push_back(
        {search.sizes[race.size], race.holder() * 1e6, tuned * 1e6});
    text += formatv("; {0:f1} us{1}{2}", tuned * 1e6,
                    entry.times.back().size.empty() ? "" : " at size ",
                    entry.times.back().size);
    if (!stays)
      text += formatv(", {0:f2} of the default's", race.ratio());
  }
  return report(text);
}

Error Contest::run() {
  const int64_t end = done + place.rivals.size();
  if (Error error = report(place.entry.matmul + ": " + place.entry.replaces))
    return error;
  std::vector<std::pair<double, StringRef>> promising;
  Races latest;
  for (const std::string &schedule : place.rivals) {
    Expected<Races> races = audition(schedule);
    if (!races)
      return races.takeError();
    ++done;
    if (sizes && sizes->empty()) {
      done = end;
      return report("no size reaches it");
    }
    if (races->empty())
      continue;
    latest = std::move(*races);
    const double ratio = meanRatio(latest);
    if (ratio < 1)
      promising.emplace_back(ratio, schedule);
    if (Error error = report(
            formatv("{0:f2} of the default's time: {1}", ratio, schedule)))
      return error;
  }

  llvm::sort(promising);
  for (const auto &[ratio, schedule] :
       ArrayRef(promising).take_front(kFinalists)) {
    if (Error error =
            runFinal(search, settled, with(schedule), *sizes).moveInto(latest))
      return error;
    if (!isClearWin(latest))
      continue;
    if (Error error = search.compile(with(schedule)).moveInto(holder))
      return error;
    return settle(schedule, latest);
  }
  return settle(place.entry.replaces, latest);
}

/// Each winner may lose a little at some size, and that adds up. So the latest
/// give way until no size is clearly slower than with the defaults alone.
static Error undoSummedLosses(const Search &search, Tuning &settled) {
  auto isChanged = [](const TunedSchedule &entry) {
    return entry.schedule != entry.replaces;
  };
  while (count_if(settled, isChanged) > 1) {
    Expected<Races> races =
        runFinal(search, {}, settled, to_vector(seq(search.sizes.size())));
    if (!races)
      return races.takeError();
    if (none_of(*races, [](const Race &race) {
          return race.ratio() >= kNoise &&
                 race.wins() <= kFinalRounds - kClearWins;
        }))
      break;
    TunedSchedule &latest = *find_if(reverse(settled), isChanged);
    search.warn(latest.schedule + " is left out: with the other winners, it "
                                  "makes some size slower");
    latest.schedule = latest.replaces;
    for (TunedTime &time : latest.times)
      time.tunedMicroseconds = time.defaultMicroseconds;
  }
  return Error::success();
}

Expected<Tuning> Search::run() const {
  Tuning settled;
  Expected<std::unique_ptr<Contender>> holder = compile(settled);
  if (!holder)
    return holder.takeError();
  for (const size_t size : seq(sizes.size()))
    if (Error error = (*holder)->check(size))
      return error;
  int64_t done = 0, total = 0;
  for (const Place &place : places)
    total += place.rivals.size();
  for (const Place &place : places)
    if (Error error =
            Contest(*this, place, settled, *holder, done, total).run())
      return error;
  holder->reset();
  if (Error error = undoSummedLosses(*this, settled))
    return error;
  return settled;
}

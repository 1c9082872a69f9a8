//===- SearchTest.cpp - The search, on a made-up clock --------------------===//

#include "lowp/Driver/Search.h"

#include "gmock/gmock.h"

#include <map>
#include <random>

using namespace lowp;
using llvm::Error;
using llvm::Expected;
using testing::ElementsAre;
using testing::HasSubstr;

static double drawNormal() {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the tests must repeat.
  static std::mt19937_64 random(0);
  return std::normal_distribution<>()(random);
}

namespace {

/// Two sizes launch one schedule, whose times at them are known.
struct World {
  Expected<Tuning> search();

  std::map<std::string, std::array<double, 2>> seconds = {{"default", {1, 1}}};
  std::string wrong;
  /// The deviation of a time's logarithm, and how it rises with each turn.
  double noise = 0, drift = 0;
  /// The deviation of what a contender's memory does to all its times.
  double placement = 0;
  int64_t turns = 0, reportsLeft = INT64_MAX;
  std::vector<std::string> warnings;
  /// With several, a call's times are those of the winners' names in a row.
  size_t places = 1;
};

struct MadeUp final : Contender {
  MadeUp(World &world, std::string schedule)
      : world(world), schedule(std::move(schedule)) {}
  Expected<std::string> describe(size_t size) override {
    return size < 2 ? schedule : "another";
  }
  Error check(size_t) override {
    return schedule == world.wrong ? llvm::createStringError("wrong values")
                                   : Error::success();
  }
  Expected<double> time(size_t size) override {
    return (size < 2 ? world.seconds[schedule][size] : 1) *
           std::exp(bias + (world.noise * drawNormal()) +
                    (world.drift * static_cast<double>(world.turns++)));
  }
  void freeMemory() override { bias = world.placement * drawNormal(); }
  World &world;
  std::string schedule;
  double bias = world.placement * drawNormal();
};

} // namespace

Expected<Tuning> World::search() {
  Search search{.places = {{{.replaces = "default"}}},
                .sizes = {"1", "8", "4096"}};
  for (const std::string &name : llvm::make_first_range(seconds))
    if (name != "default" && (places == 1 || name.size() == 1))
      search.places[0].rivals.push_back(name);
  search.places.resize(places, Search::Place(search.places[0]));
  search.compile = [&](const Tuning &tuning) {
    std::string name;
    for (const TunedSchedule &entry : tuning)
      name += entry.schedule == "default" ? "" : entry.schedule;
    return std::make_unique<MadeUp>(*this, name.empty() ? "default" : name);
  };
  search.report = [&](const auto &...) { return reportsLeft-- > 0; };
  search.warn = [&](const llvm::Twine &text) {
    warnings.push_back(text.str());
  };
  return search.run();
}

static std::string findWinner(World &world) {
  return llvm::cantFail(world.search()).at(0).schedule;
}

/// In how many of 400 seeded searches the schedule `name` wins.
static int countWins(World world, llvm::StringRef name) {
  int wins = 0;
  for (int round = 0; round < 400; ++round)
    wins += findWinner(world) == name;
  return wins;
}

TEST(Search, TakesTheFastestAndRecordsItsTimes) {
  World world;
  world.seconds.insert({{"a", {0.9, 0.9}}, {"b", {0.5, 1}}, {"c", {2, 2}}});
  const TunedSchedule entry = llvm::cantFail(world.search()).at(0);
  EXPECT_EQ(entry.schedule, "b");
  ASSERT_EQ(entry.times.size(), 2U);
  EXPECT_EQ(entry.times[0].size, "1");
  EXPECT_EQ(entry.times[0].defaultMicroseconds, 1e6);
  EXPECT_EQ(entry.times[0].tunedMicroseconds, 5e5);
}

TEST(Search, AGainAtOneSizeDoesNotBuyALossAtAnother) {
  World world;
  world.seconds["a"] = {0.3, 1.05};
  EXPECT_EQ(findWinner(world), "default");
}

TEST(Search, NoiseDoesNotMakeASlowerScheduleWin) {
  World world{.noise = 0.2};
  for (const char *name : {"a", "b", "c", "d", "e", "f", "g", "h"})
    world.seconds[name] = {1.05, 1.05};
  // A round is won with p = 0.43, so 18 of 21 with 6e-5, in up to 1,600 races.
  EXPECT_GE(countWins(world, "default"), 398);
}

TEST(Search, LuckyMemoryDoesNotMakeASlowerScheduleWin) {
  World world{.placement = 0.05};
  world.seconds["a"] = {1.05, 1.05};
  // A heat is won with p = 0.25, so 6 of 7 with 1.3e-3, in some 100 finals.
  EXPECT_GE(countWins(world, "default"), 398);
}

TEST(Search, NoiseDoesNotHideAClearGain) {
  World world{.noise = 0.05};
  world.seconds.insert({{"a", {1, 1}}, {"b", {0.8, 0.8}}});
  EXPECT_GE(countWins(world, "b"), 398);
}

TEST(Search, AClockThatSpeedsUpFavoursNobody) {
  World world{.drift = -0.05};
  world.seconds["a"] = {1.01, 1.01};
  EXPECT_EQ(findWinner(world), "default");
}

TEST(Search, SmallLossesDoNotAddUp) {
  World world;
  world.places = 4;
  std::string name;
  for (const double losses : {1, 2, 3, 4})
    world.seconds[name += "a"] = {std::pow(0.5, losses),
                                  std::pow(1.015, losses)};
  const Tuning tuning = llvm::cantFail(world.search());
  ASSERT_EQ(tuning.size(), 4U);
  for (auto [index, entry] : llvm::enumerate(tuning))
    EXPECT_EQ(entry.schedule, index == 0 ? "a" : "default");
}

TEST(Search, WrongValuesNeverWin) {
  World world{.wrong = "a"};
  world.seconds.insert({{"a", {0.1, 0.1}}, {"b", {0.9, 0.9}}});
  EXPECT_EQ(findWinner(world), "b");
  EXPECT_THAT(world.warnings, ElementsAre("a is left out: wrong values"));
  world.wrong = "default";
  EXPECT_EQ(llvm::toString(world.search().takeError()), "wrong values");
}

TEST(Search, TheListenerCanStopIt) {
  World world{.reportsLeft = 1};
  world.seconds["a"] = {0.5, 0.5};
  EXPECT_THAT(llvm::toString(world.search().takeError()), HasSubstr("stopped"));
}

TEST(TuningFile, Version1OpensWhole) {
  const std::string bytes = llvm::cantFail(
      readTuningFile(LOWP_ROOT "/test/Driver/Inputs/tuning-version1.json"));
  const Tuning tuning = llvm::cantFail(parseTuning(bytes, "frozen"));
  ASSERT_EQ(tuning.size(), 1U);
  EXPECT_EQ(tuning[0].times.size(), 2U);
  EXPECT_EQ(printTuning(tuning), bytes);
}

//===- Options.h - The command line of lowp-run -----------------*- C++ -*-===//

#ifndef LOWP_TOOLS_LOWP_RUN_OPTIONS_H
#define LOWP_TOOLS_LOWP_RUN_OPTIONS_H

#include "Program.h"
#include "Tool.h"

#include "llvm/Support/CommandLine.h"

namespace lowp::run {

namespace cl = llvm::cl;

struct Options {
  /// Refuses flags that are wrong, or wrong together.
  mlir::LogicalResult verify() const;

  LoadOptions getLoadOptions() const;

  bool isReference() const { return target == "ref"; }
  /// Whether this processor is to play another CPU.
  bool emulatesCpu() const;

  cl::OptionCategory category{"Options"};
  cl::opt<std::string> source{cl::Positional, cl::Required,
                              cl::desc("<file.mlir>"), cl::cat(category)};
  cl::opt<std::string> target{
      "target", cl::value_desc("name"),
      cl::desc(
          "ref (the interpreter), cpu, or a GPU architecture such as sm_80"),
      cl::cat(category)};
  cl::opt<std::string> device{
      "device", cl::init("auto"), cl::value_desc("kind"),
      cl::desc("gpu, sim, or auto (default): a GPU that fits, else sim"),
      cl::cat(category)};
  cl::opt<std::string> entry{
      "entry", cl::value_desc("name"),
      cl::desc("The function to run (default: the only one, or else main)"),
      cl::cat(category)};
  cl::list<std::string> inputs{
      "input", cl::value_desc("file.npy"),
      cl::desc("One for each argument part (default: random values)"),
      cl::cat(category)};
  cl::list<std::string> outputs{"output", cl::value_desc("file.npy"),
                                cl::desc("One for each result part"),
                                cl::cat(category)};
  cl::opt<bool> check{"check",
                      cl::desc("Compare the results with the reference"),
                      cl::cat(category)};
  cl::opt<std::string> stats{
      "stats", cl::value_desc("file.json"),
      cl::desc("Write the simulator's counts for each launch"),
      cl::cat(category)};
  cl::opt<uint64_t> seed{
      "seed", cl::value_desc("n"),
      cl::desc("Seeds random inputs, samples and the shuffled order"),
      cl::cat(category)};
  cl::list<unsigned> sizes{
      "size", cl::CommaSeparated, cl::value_desc("n,..."),
      cl::desc("For random inputs, every dynamic size, or each in turn "
               "(default: 16)"),
      cl::cat(category)};
  cl::opt<bool> printSchedule{"print-schedule",
                              cl::desc("Print each launch and its schedule"),
                              cl::cat(category)};
  cl::opt<std::string> ptxas{"ptxas", cl::value_desc("path"),
                             cl::desc("The ptxas to use for a GPU"),
                             cl::cat(category)};
  cl::opt<std::string> tuning{"tuning", cl::value_desc("file"),
                              cl::desc("Schedules from `lowp tune`"),
                              cl::cat(category)};
  cl::opt<unsigned> sampleBlocks{
      "sample-blocks", cl::value_desc("n"),
      cl::desc("Simulate the first, the last and a seeded n blocks of each "
               "launch whose output no kernel reads"),
      cl::cat(category)};
  cl::opt<bool> countOnly{"count-only",
                          cl::desc("Simulate without the arithmetic of MMAs"),
                          cl::cat(category)};
  cl::opt<bool> idealDots{
      "ideal-dots",
      cl::desc(
          "Simulate gfx11's dot products with IEEE rounding, unlike a card"),
      cl::cat(category)};
  cl::opt<std::string> blockOrder{
      "block-order", cl::init("forward"), cl::value_desc("order"),
      cl::desc("Simulate blocks forward (default), reversed or shuffled"),
      cl::cat(category)};
  cl::opt<unsigned> smCount{"sm-count", cl::value_desc("n"),
                            cl::desc("Simulate a device with this many SMs"),
                            cl::cat(category)};
  RaiseFlags raise{category};
};

} // namespace lowp::run

#endif // LOWP_TOOLS_LOWP_RUN_OPTIONS_H

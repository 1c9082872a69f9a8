//===- Stats.cpp - Writes the simulator's counts as JSON ------------------===//

#include "Execute.h"

#include "lowp/Simulator/Simulator.h"

#include "llvm/Support/JSON.h"

using namespace lowp;
using namespace lowp::run;

static void writeLaunch(llvm::json::OStream &json, const Device &simulator,
                        size_t index, bool isPrepare) {
  LowpSimLaunch counts{};
  LOWP_SIMULATOR(simulator, lowpSimGetLaunch)(index, &counts);
  json.attribute("name", counts.name);
  json.attribute("prepare", isPrepare);
  json.attribute("blocks", counts.blocks);
  json.attribute("threads", counts.threads);
  json.attribute("instructions", counts.instructions);
  json.attribute("mma_instructions", counts.mmaInstructions);
  json.attribute("global_load_bytes", counts.globalLoadBytes);
  json.attribute("global_store_bytes", counts.globalStoreBytes);
  json.attribute("async_bytes_in_flight", counts.asyncBytesInFlight);
  json.attribute("shared_bank_conflicts", counts.sharedBankConflicts);
  json.attribute("shared_bytes", counts.sharedBytes);
  json.attribute("blocks_run", counts.blocksRun);
  json.attribute("extrapolated", counts.extrapolated != 0);
  json.attributeObject("forms", [&] {
    for (size_t position = 0; position < counts.forms; ++position) {
      const char *form = nullptr;
      uint64_t count = 0;
      LOWP_SIMULATOR(simulator, lowpSimGetForm)(index, position, &form, &count);
      json.attribute(form, count);
    }
  });
}

void run::writeStats(llvm::raw_ostream &stream, const Device &simulator,
                     llvm::ArrayRef<Launch> launches, bool countOnly) {
  llvm::json::OStream json(stream, /*IndentSize=*/2);
  json.object([&] {
    json.attribute("count_only", countOnly);
    json.attributeArray("kernels", [&] {
      for (size_t index = 0; index < launches.size(); ++index)
        json.object([&] {
          writeLaunch(json, simulator, index, launches[index].isPrepare);
        });
    });
  });
  stream << '\n';
}

//===- Ptx.cpp - Fuzzes the simulator's parser and decoder ----------------===//

#include "Fault.h"
#include "Kernel.h"

using namespace lowp::sim;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::string text(data, size);
  try {
    const Ptx ptx = parsePtx(text);
    GlobalAddresses globals;
    for (const Variable &variable : ptx.variables)
      globals[variable.name] = variable.bytes();
    for (const Function &function : ptx.functions)
      if (function.isKernel)
        decodeKernel(ptx, function, globals, /*hostSimd=*/true);
  } catch (const Fault &fault) {
    if (fault.message.empty())
      throw;
  }
  return 0;
}

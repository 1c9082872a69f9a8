//===- Parse.cpp - Reads a caller's source and options --------------------===//

#include "Parse.h"

#include "lowp/Driver/Steps.h"
#include "lowp/Pipeline/Registration.h"
#include "lowp/Support/Source.h"
#include "lowp/Target/Targets.h"
#include "llvm/Support/SourceMgr.h"

#include <cstring>

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

bool capi::isReadable(LowpBytes bytes) {
  return bytes.size == 0 || (bytes.size > 0 && bytes.data);
}

LowpStatus capi::completeOptions(const LowpCompileOptions &given,
                                 LowpCompileOptions &options, Log log) {
  // An older caller's struct ends sooner.
  options = {};
  std::memcpy(&options, &given,
              given.version < 5 ? offsetof(LowpCompileOptions, tuningFile)
                                : sizeof options);
  if (options.version < 1 || options.version > LOWP_API_VERSION)
    return log.fail(LOWP_INCOMPATIBLE,
                    "the options have version " + Twine(options.version) +
                        ", but this library has " + Twine(LOWP_API_VERSION) +
                        "; set it to LOWP_API_VERSION");
  if (options.placement < LOWP_ON_ANY || options.placement > LOWP_ON_NO_DEVICE)
    return log.refuse("the placement is not a LowpPlacement");
  if (!options.sourceName)
    options.sourceName = "<source>";
  if (!options.target)
    options.target = lowpDefaultTarget();
  if (StringRef(options.target) != "ref" && !lookupTarget(options.target))
    return log.refuse(explainUnknownTarget(options.target, "ref"));
  if (StringRef(options.target) == "ref" && options.placement != LOWP_ON_ANY)
    return log.refuse("target 'ref' is an interpreter, and uses no device; "
                      "name a GPU target");
  return LOWP_OK;
}

LowpStatus capi::parseEntry(StringRef source, const LowpCompileOptions &options,
                            Parsed &parsed, Log log) {
  auto text = cleanSource(
      llvm::MemoryBuffer::getMemBufferCopy(source, options.sourceName));
  if (!text)
    return log.refuse(text.takeError());
  DialectRegistry registry;
  registerDialects(registry);
  // Idle threads would outlast the call, and be missing after a fork.
  parsed.context =
      std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
  auto files = std::make_shared<llvm::SourceMgr>();
  files->AddNewSourceBuffer(std::move(*text), SMLoc());
  parsed.module = parseSource(files, *parsed.context);
  if (!parsed.module)
    return LOWP_INVALID_ARGUMENT;

  llvm::Expected<std::string> name =
      findEntry(*parsed.module, options.entry, "an entry");
  if (!name)
    return log.refuse(name.takeError());
  parsed.function = parsed.module->lookupSymbol<func::FuncOp>(*name);
  if (!parsed.function)
    return log.refuse("the module is already lowered; pass its source");
  return LOWP_OK;
}

LowpStatus capi::dropOtherFunctions(Parsed &parsed, Log log) {
  const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
  const StringRef name = parsed.function.getName();
  if (failed(isolateEntry(*parsed.module, name)))
    return LOWP_INVALID_ARGUMENT;
  parsed.function = parsed.module->lookupSymbol<func::FuncOp>(name);
  return LOWP_OK;
}

//===- lowp-opt.cpp - Runs passes on lowp's IR ----------------------------===//

#include "lowp/Dialect/Lowp/Transforms/Canonicalize.h"
#include "lowp/Pipeline/Registration.h"
#include "lowp/Support/Source.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"

#include "OutputFile.h"
#include "Tool.h"

using namespace mlir;

static int fail(llvm::Error error) {
  llvm::errs() << "error: " << llvm::toString(std::move(error)) << '\n';
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  lowp::registerToolDialects(registry);
  lowp::registerPasses();
  // Of two passes with one name, the first is kept.
  registerPass(lowp::createCanonicalizePass);
  registerAllPasses();

  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "lowp's optimizer driver\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(argc, argv, inputPath, outputPath, registry));

  llvm::InitLLVM init(argc, argv);
  lowp::exitOnFatalErrors();
  auto source = lowp::loadSource(inputPath);
  if (!source)
    return fail(source.takeError());
  if (failed(lowp::vetBytecode(**source, registry)))
    return EXIT_FAILURE;
  auto output = lowp::OutputFile::open(outputPath);
  if (!output)
    return fail(output.takeError());
  if (failed(MlirOptMain((*output)->stream(), std::move(*source), registry,
                         config)))
    return EXIT_FAILURE;
  if (llvm::Error error = (*output)->commit())
    return fail(std::move(error));
  return EXIT_SUCCESS;
}

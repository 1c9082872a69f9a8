//===- Registration.h - The dialects and passes of the tools ----*- C++ -*-===//

#ifndef LOWP_PIPELINE_REGISTRATION_H
#define LOWP_PIPELINE_REGISTRATION_H

#include "mlir/IR/DialectRegistry.h"

namespace lowp {

/// Adds lowp's dialects with their interfaces, and the upstream ones that it
/// reads or produces.
void registerDialects(mlir::DialectRegistry &registry);

/// Adds those, all of upstream's, and the stand-ins for front ends' own.
void registerToolDialects(mlir::DialectRegistry &registry);

/// Gives lowp's own passes and pipelines their command-line names.
void registerPasses();

} // namespace lowp

#endif // LOWP_PIPELINE_REGISTRATION_H

//===- Compiler.h - Compiles and calls lowp functions -------------*- C -*-===//
//
// The API of liblowp_compiler.so: compile MLIR for a target, read the
// function's signature, and call it on arrays in host memory. docs/c-api.md has
// an example.
//
// Every function is thread-safe, but a list of diagnostics serves one call at a
// time. Handles may be destroyed in any order, and destroying null does
// nothing.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_CAPI_COMPILER_H
#define LOWP_CAPI_COMPILER_H

#include "lowp/Runtime/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Rises when this file gains something. What a version has never changes.
#define LOWP_API_VERSION 5

/// The library's LOWP_API_VERSION.
int64_t lowpApiVersion(void);

/// The release, such as "0.1.0".
const char *lowpVersion(void);

/// Differs between any two builds of lowp, MLIR or LLVM.
const char *lowpBuildId(void);

//===----------------------------------------------------------------------===//
// Diagnostics
//===----------------------------------------------------------------------===//

enum LowpSeverity {
  LOWP_ERROR = 0,
  LOWP_WARNING = 1,
  /// A choice that the compiler made, or a slow path that it or a call took.
  LOWP_REMARK = 2,
  /// More about the diagnostic before it, often the remedy.
  LOWP_NOTE = 3
};

struct LowpDiagnostic {
  enum LowpSeverity severity;
  const char *message;
  /// "", 0 and 0 if it has no place in the source.
  const char *file;
  int64_t line;
  int64_t column;
};

/// A list that functions append to, or null to hear nothing. A function that
/// fails appends at least one error.
struct LowpDiagnostics;

struct LowpDiagnostics *lowpCreateDiagnostics(void);
void lowpDestroyDiagnostics(struct LowpDiagnostics *diagnostics);

/// Null past the end. Valid until the list is destroyed.
const struct LowpDiagnostic *
lowpGetDiagnostic(const struct LowpDiagnostics *diagnostics, int64_t index);

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

/// "ref", then each GPU architecture, then "cpu", then null.
const char *lowpGetTarget(int64_t index);

/// The newest target that the first GPU can run, or else "cpu".
const char *lowpDefaultTarget(void);

/// Where a GPU target runs. For a CPU target, the simulator is this processor,
/// with plain arithmetic in place of the instructions of that target.
enum LowpPlacement {
  /// On the first GPU if that can run it, or else on the simulator.
  LOWP_ON_ANY = 0,
  LOWP_ON_GPU = 1,
  LOWP_ON_SIMULATOR = 2,
  /// Nowhere: the program serves only for its descriptor, which the caller
  /// loads. No GPU is opened if the target is named. Since version 4.
  LOWP_ON_NO_DEVICE = 3
};

/// Zero it, then set `version` and whatever should not have its default.
struct LowpCompileOptions {
  /// LOWP_API_VERSION.
  int64_t version;
  /// By default lowpDefaultTarget(). If that is "cpu" and has no kernel for
  /// the function, it is "ref", with a remark.
  const char *target;
  /// By default the only function, else @main, else the only public one.
  const char *entry;
  enum LowpPlacement placement;
  /// What diagnostics call the source. By default "<source>".
  const char *sourceName;
  /// The folder that keeps compiled kernels. By default none does.
  const char *cacheFolder;
  /// The ptxas to use for a GPU. By default it is looked for, and without one
  /// the driver compiles the PTX.
  const char *ptxas;
  /// A file from lowpTune. One that is damaged or stale gets a warning, and is
  /// ignored. Since version 5.
  const char *tuningFile;
};

/// One function, ready to be called. It never changes.
struct LowpProgram;

/// Compiles MLIR text or bytecode. A source that is wrong, or that the target
/// cannot run, is a LOWP_INVALID_ARGUMENT.
enum LowpStatus lowpCompile(struct LowpBytes source,
                            const struct LowpCompileOptions *options,
                            struct LowpProgram **program,
                            struct LowpDiagnostics *diagnostics);

void lowpDestroyProgram(struct LowpProgram *program);

/// Gives the text of `lowp-compile --explain` for any target but "ref", and
/// needs no device. `diagnostics` must not be null, and owns the text. Since
/// version 2.
enum LowpStatus lowpExplain(struct LowpBytes source,
                            const struct LowpCompileOptions *options,
                            const char **text,
                            struct LowpDiagnostics *diagnostics);

/// One size for all the dynamic sizes of a function's arguments, or one for
/// each in turn.
struct LowpSizes {
  int64_t count;
  const int64_t *values;
};

struct LowpTuneOptions {
  /// The calls to time. With none, typical numbers of rows are.
  int64_t callCount;
  const struct LowpSizes *calls;
  /// The most schedules to try in the place of each default; 0 for 8.
  int64_t candidates;
  /// Hears of each step, unless it is null. Returning 0 stops the tuning.
  int (*progress)(void *user, int64_t done, int64_t total, const char *text);
  void *user;
};

/// Times the schedules of a function's matmuls on this processor or the first
/// GPU, and checks their values. Gives the text of a tuning file, which also
/// has what `options->tuningFile` says of other matmuls and devices.
/// `diagnostics` must not be null, and owns the text. Since version 5.
enum LowpStatus lowpTune(struct LowpBytes source,
                         const struct LowpCompileOptions *options,
                         const struct LowpTuneOptions *tuneOptions,
                         const char **text,
                         struct LowpDiagnostics *diagnostics);

/// The entry of `LowpValue.block` that MLIR writes as `*`.
#define LOWP_WHOLE_AXIS (-1)

/// An argument or result.
struct LowpValue {
  /// As MLIR spells it.
  const char *type;
  /// One for a tensor or a scalar, and several for a qtensor. Here a part's
  /// `bits` is the width of its type, but 8 for i1, and its `use` is
  /// LOWP_USE_PLAIN or LOWP_USE_WEIGHT.
  int64_t partCount;
  const struct LowpPart *parts;
  /// Of a qtensor: the block size along each axis, and its `global_axes`.
  const int64_t *block;
  int64_t globalAxisCount;
  const int64_t *globalAxes;
};

struct LowpProgramInfo {
  const char *name;
  int64_t argumentCount;
  const struct LowpValue *arguments;
  int64_t resultCount;
  const struct LowpValue *results;
  const char *target;
  /// "ref", "cpu", "gpu", "sim" or "none".
  const char *device;
  /// 1 if the kernels came from the cache folder.
  int64_t wasCached;
  /// For lowpLoad, if the caller's tensors are on a GPU. Null for "ref".
  const struct LowpDescriptor *descriptor;
};

/// Valid until the program is destroyed.
const struct LowpProgramInfo *
lowpGetProgramInfo(const struct LowpProgram *program);

//===----------------------------------------------------------------------===//
// Calling
//===----------------------------------------------------------------------===//

/// One part of an argument or result, in host memory of any alignment.
struct LowpArray {
  /// The element at index (0, ..., 0) starts at the lowest bit of this byte.
  void *data;
  int64_t rank;
  const int64_t *sizes;
  /// In bits, so that 4-bit elements may be packed (4) or take a byte each (8).
  /// Whole bytes for elements of 8 bits or more. Null means row-major and
  /// packed, low bits first, with each row padded until it fills whole bytes.
  const int64_t *bitStrides;
};

/// Copies elements of `bits` bits between arrays of one shape that do not
/// overlap, which packs or unpacks them. Other bits of `to` stay as they are.
enum LowpStatus lowpCopyArray(int64_t bits, const struct LowpArray *from,
                              const struct LowpArray *to,
                              struct LowpDiagnostics *diagnostics);

/// A copy of a program's `{lowp.weight}` arguments, in the place and the layout
/// in which it reads them. It never changes.
struct LowpWeights;

/// `parts` has those of all the arguments in a row, but only those of weights
/// are looked at.
enum LowpStatus lowpPrepareWeights(const struct LowpProgram *program,
                                   int64_t partCount,
                                   const struct LowpArray *parts,
                                   struct LowpWeights **weights,
                                   struct LowpDiagnostics *diagnostics);

void lowpDestroyWeights(struct LowpWeights *weights);

/// What a call returned: the parts of all its results in a row.
struct LowpResults;

/// Calls the function and waits for it. `parts` has those of all the arguments
/// in a row. Those of weights are looked at only if `weights` is null.
enum LowpStatus lowpInvoke(const struct LowpProgram *program,
                           const struct LowpWeights *weights, int64_t partCount,
                           const struct LowpArray *parts,
                           struct LowpResults **results,
                           struct LowpDiagnostics *diagnostics);

/// The same, but into an array for each result part, which has that part's
/// sizes and overlaps no other array. A CPU writes to it with no copy if it is
/// packed, row-major and aligned to 16 bytes. Since version 3.
enum LowpStatus lowpInvokeInto(const struct LowpProgram *program,
                               const struct LowpWeights *weights,
                               int64_t partCount, const struct LowpArray *parts,
                               int64_t resultCount,
                               const struct LowpArray *results,
                               struct LowpDiagnostics *diagnostics);

/// As many sizes as the part has axes, or null if there is no such part. Valid
/// until the results are destroyed.
const int64_t *lowpGetResultSizes(const struct LowpResults *results,
                                  int64_t part);

/// Copies a part into an array of its sizes, which may be an argument's memory.
enum LowpStatus lowpReadResult(const struct LowpResults *results, int64_t part,
                               const struct LowpArray *to,
                               struct LowpDiagnostics *diagnostics);

void lowpDestroyResults(struct LowpResults *results);

//===----------------------------------------------------------------------===//
// The rules that a front end needs to write an einsum
//===----------------------------------------------------------------------===//

/// The result type of an einsum of these types, under the mode "lowp", "aqt" or
/// "jax". Types go by NumPy's names, such as "int4" and "float8_e4m3fn", or
/// "qtensor". The name that comes back is static.
enum LowpStatus lowpPromoteTypes(int64_t count, const char *const *types,
                                 const char *mode, const char **result,
                                 struct LowpDiagnostics *diagnostics);

#define LOWP_MAX_OPERANDS 8
#define LOWP_MAX_RANK 8

/// A letter for each axis, or a digit for one that `...` stands for.
struct LowpLabels {
  char operands[LOWP_MAX_OPERANDS][LOWP_MAX_RANK + 1];
  char result[LOWP_MAX_RANK + 1];
};

/// Checks an equation against its operands' ranks and sizes, and labels every
/// axis. An equation that passes has only letters, spaces and `,.->`.
enum LowpStatus lowpLabelEinsum(struct LowpBytes equation, int64_t count,
                                const struct LowpArray *operands,
                                struct LowpLabels *labels,
                                struct LowpDiagnostics *diagnostics);

#ifdef __cplusplus
}
#endif

#endif // LOWP_CAPI_COMPILER_H

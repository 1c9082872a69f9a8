// Uses all of Compiler.h from C. Its argument is a cache folder, which is new.

#include "lowp/CAPI/Compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                       \
  ((condition) ? (void)0 : (printf("line %d failed\n", __LINE__), exit(1)))
/// The call must fail, with a message that holds `text`.
#define CHECK_REFUSED(call, text)                                              \
  do {                                                                         \
    struct LowpDiagnostics *log = lowpCreateDiagnostics();                     \
    CHECK((call) != LOWP_OK);                                                  \
    CHECK(lowpGetDiagnostic(log, 0)->severity == LOWP_ERROR);                  \
    CHECK(strstr(lowpGetDiagnostic(log, 0)->message, text));                   \
    lowpDestroyDiagnostics(log);                                               \
  } while (0)

static const char kSource[] =
    "!w = !lowp.qtensor<2x3xi4, block = [1, *], scale = f32>\n"
    "func.func @scale(%x: tensor<?x3xf32>, %w: !w {lowp.weight})\n"
    "    -> (tensor<?x2xf32>, !w) {\n"
    "  %y = lowp.einsum \"mk,nk->mn\" %x, %w\n"
    "      : (tensor<?x3xf32>, !w) -> tensor<?x2xf32>\n"
    "  return %y, %w : tensor<?x2xf32>, !w\n"
    "}\n";

static struct LowpBytes bytesOf(const char *text) {
  return (struct LowpBytes){text, (int64_t)strlen(text)};
}

static struct LowpProgram *compile(const char *target, const char *cache,
                                   struct LowpDiagnostics *log) {
  const struct LowpCompileOptions options = {
      .version = LOWP_API_VERSION,
      .target = target,
      .placement = strcmp(target, "ref") ? LOWP_ON_SIMULATOR : LOWP_ON_ANY,
      .sourceName = "scale.mlir",
      .cacheFolder = cache};
  struct LowpProgram *program;
  CHECK(lowpCompile(bytesOf(kSource), &options, &program, log) == LOWP_OK);
  return program;
}

static void checkSignature(const struct LowpProgramInfo *info) {
  CHECK(!strcmp(info->name, "scale"));
  CHECK(info->argumentCount == 2 && info->resultCount == 2);
  const struct LowpValue *x = &info->arguments[0], *w = &info->arguments[1];
  CHECK(!strcmp(x->type, "tensor<?x3xf32>") && x->partCount == 1);
  CHECK(x->parts->sizes[0] == LOWP_DYNAMIC && x->parts->use == LOWP_USE_PLAIN);
  CHECK(w->partCount == 2 && w->block[1] == LOWP_WHOLE_AXIS);
  CHECK(w->parts[0].bits == 4 && w->parts[0].use == LOWP_USE_WEIGHT);
  CHECK(!strcmp(w->parts[1].role, "scale") && w->parts[1].sizes[1] == 1);
}

static void checkInvokeInto(const struct LowpProgram *program,
                            const struct LowpWeights *weights,
                            const struct LowpArray *parts) {
  struct LowpResults *results;
  CHECK(lowpInvoke(program, weights, 3, parts, &results, NULL) == LOWP_OK);
  float *memory = calloc(12, sizeof *memory);
  struct LowpArray into[3];
  for (int64_t part = 0; part < 3; ++part)
    into[part] = (struct LowpArray){memory + (4 * part), 2,
                                    lowpGetResultSizes(results, part), NULL};
  CHECK(lowpInvokeInto(program, weights, 3, parts, 3, into, NULL) == LOWP_OK);
  CHECK(memory[0] == 321 && memory[1] == 341);
  CHECK_REFUSED(lowpInvokeInto(program, weights, 3, parts, 2, into, log),
                "each result part");
  into[0].sizes = into[1].sizes;
  CHECK_REFUSED(lowpInvokeInto(program, weights, 3, parts, 3, into, log),
                "shape");
  free(memory);
  lowpDestroyResults(results);
}

/// Destroys the program.
static void checkCalls(struct LowpProgram *program, struct LowpProgram *other) {
  float x[] = {100, 10, 1}, scale[] = {1, 0.5F};
  uint8_t codes[] = {0x21, 0x03, 0xF8, 0x07}; // 1 2 3 and -8 -1 7.
  const int64_t sizes[][2] = {{1, 3}, {2, 3}, {2, 1}}, backward[] = {0, -32};
  struct LowpArray parts[] = {{x + 2, 2, sizes[0], backward},
                              {codes, 2, sizes[1], NULL},
                              {scale, 2, sizes[2], NULL}};
  struct LowpWeights *weights;
  struct LowpResults *results;
  CHECK(lowpPrepareWeights(program, 3, parts, &weights, NULL) == LOWP_OK);
  parts[1] = parts[2] = (struct LowpArray){0};
  CHECK_REFUSED(lowpInvoke(program, NULL, 3, parts, &results, log),
                "the codes of argument 1");
  CHECK_REFUSED(lowpInvoke(program, weights, 2, parts, &results, log),
                "3 argument parts");
  CHECK_REFUSED(lowpInvoke(other, weights, 3, parts, &results, log),
                "another program");
  checkInvokeInto(program, weights, parts);
  CHECK(lowpInvoke(program, weights, 3, parts, &results, NULL) == LOWP_OK);
  lowpDestroyProgram(program);
  lowpDestroyWeights(weights);

  const int64_t *shape = lowpGetResultSizes(results, 0);
  CHECK(shape[0] == 1 && shape[1] == 2 && !lowpGetResultSizes(results, 3));
  const struct LowpArray y = {x, 2, shape, NULL};
  CHECK(lowpReadResult(results, 0, &y, NULL) == LOWP_OK);
  CHECK(x[0] == 321 && x[1] == 341 && x[2] == 1);
  CHECK_REFUSED(lowpReadResult(results, 1, &y, log), "needs [2, 3]");

  uint8_t spread[6] = {0}, packed[4] = {0};
  const int64_t byteEach[] = {24, 8};
  const struct LowpArray from = {spread, 2, sizes[1], byteEach};
  const struct LowpArray to = {packed, 2, sizes[1], NULL};
  CHECK(lowpReadResult(results, 1, &from, NULL) == LOWP_OK && spread[4] == 0xF);
  CHECK(lowpCopyArray(4, &from, &to, NULL) == LOWP_OK);
  CHECK(!memcmp(packed, codes, sizeof codes));
  CHECK_REFUSED(lowpCopyArray(12, &from, &to, log), "12 bits");
  lowpDestroyResults(results);
}

static void checkErrors(void) {
  struct LowpCompileOptions options = {0};
  struct LowpProgram *program;
  const struct LowpBytes bad = bytesOf("\n  nonsense");
  CHECK(lowpCompile(bad, &options, &program, NULL) == LOWP_INCOMPATIBLE);
  CHECK_REFUSED(lowpCompile(bad, NULL, &program, log), "options");
  options.version = LOWP_API_VERSION;
  struct LowpDiagnostics *heard = lowpCreateDiagnostics();
  CHECK(lowpCompile(bad, &options, &program, heard) == LOWP_INVALID_ARGUMENT);
  const struct LowpDiagnostic *error = lowpGetDiagnostic(heard, 0);
  CHECK(!program && error->line == 2 && error->column == 3);
  const char *text;
  CHECK_REFUSED(lowpExplain(bad, &options, NULL, log), "place for the text");
  options.target = "ref";
  CHECK_REFUSED(lowpExplain(bad, &options, &text, log), "interpreter");
  lowpDestroyDiagnostics(heard);
}

static void checkUnplaced(void) {
  const struct LowpCompileOptions options = {.version = LOWP_API_VERSION,
                                             .target = "sm_90a",
                                             .placement = LOWP_ON_NO_DEVICE};
  struct LowpProgram *program;
  struct LowpResults *results;
  CHECK(lowpCompile(bytesOf("func.func @main() { return }"), &options, &program,
                    NULL) == LOWP_OK);
  CHECK(!strcmp(lowpGetProgramInfo(program)->device, "none"));
  CHECK(!strcmp(lowpGetProgramInfo(program)->descriptor->target, "sm_90a"));
  CHECK_REFUSED(lowpInvoke(program, NULL, 0, NULL, &results, log), "no device");
  lowpDestroyProgram(program);
}

static int countStep(void *steps, int64_t done, int64_t total,
                     const char *text) {
  CHECK(done <= total && total == 1 && *text);
  return ++*(int *)steps;
}

static void checkTuning(void) {
  struct LowpCompileOptions options = {.version = LOWP_API_VERSION,
                                       .target = "cpu"};
  const struct LowpSizes call = {1, (int64_t[]){2}};
  int steps = 0;
  const struct LowpTuneOptions tuning = {1, &call, 1, countStep, &steps};
  const char *text;
  CHECK_REFUSED(lowpTune(bytesOf(kSource), &options, NULL, &text, log),
                "options");
  struct LowpDiagnostics *heard = lowpCreateDiagnostics();
  CHECK(lowpTune(bytesOf(kSource), &options, &tuning, &text, heard) == LOWP_OK);
  CHECK(steps == 3 && strstr(text, "lowp-tuning") && strstr(text, "2x3xi4"));
  lowpDestroyDiagnostics(heard);

  // The options of version 4 end before this field.
  options.tuningFile = "/dev/null";
  for (options.version = 4; options.version <= 5; ++options.version) {
    struct LowpProgram *program;
    heard = lowpCreateDiagnostics();
    CHECK(lowpCompile(bytesOf("func.func @main() { return }"), &options,
                      &program, heard) == LOWP_OK);
    CHECK(!lowpGetDiagnostic(heard, 0) == (options.version == 4));
    lowpDestroyProgram(program);
    lowpDestroyDiagnostics(heard);
  }
}

static void checkRules(void) {
  const char *types[] = {"int4", "float8_e4m3fn"}, *result;
  CHECK(lowpPromoteTypes(2, types, "lowp", &result, NULL) == LOWP_OK);
  CHECK(!strcmp(result, "float32"));
  CHECK_REFUSED(lowpPromoteTypes(2, types, "jax", &result, log), "JAX");
  CHECK_REFUSED(lowpPromoteTypes(2, types, "", &result, log), "unknown mode");

  const int64_t sizes[] = {2, 3, 4};
  const struct LowpArray operands[] = {{NULL, 3, sizes, NULL},
                                       {NULL, 2, sizes + 1, NULL}};
  struct LowpLabels labels;
  CHECK(lowpLabelEinsum(bytesOf("...k,nk"), 2, operands, &labels, NULL) ==
        LOWP_OK);
  CHECK(!strcmp(labels.operands[0], "01k") && !strcmp(labels.result, "01n"));
  CHECK_REFUSED(lowpLabelEinsum(bytesOf("...k,kn"), 2, operands, &labels, log),
                "label 'k'");
}

int main(int argc, char **argv) {
  CHECK(argc == 2 && lowpApiVersion() == LOWP_API_VERSION);
  CHECK(*lowpVersion() && *lowpBuildId() && *lowpDefaultTarget());
  CHECK(!strcmp(lowpGetTarget(0), "ref") && !lowpGetTarget(99));

  struct LowpDiagnostics *log = lowpCreateDiagnostics();
  struct LowpProgram *ref = compile("ref", NULL, log);
  CHECK(!lowpGetDiagnostic(log, 0) && !lowpGetProgramInfo(ref)->descriptor);
  struct LowpProgram *first = compile("sm_80", argv[1], NULL);
  struct LowpProgram *second = compile("sm_80", argv[1], log);
  const struct LowpProgramInfo *info = lowpGetProgramInfo(second);
  CHECK(!lowpGetProgramInfo(first)->wasCached && info->wasCached);
  CHECK(!strcmp(info->device, "sim") && info->descriptor->entryCount == 1);
  // No tensor core takes f32.
  const struct LowpDiagnostic *remark = lowpGetDiagnostic(log, 0);
  CHECK(remark && remark->severity == LOWP_REMARK && remark->line == 4);
  CHECK(!strcmp(remark->file, "scale.mlir"));
  lowpDestroyDiagnostics(log);

  checkSignature(lowpGetProgramInfo(ref));
  checkSignature(info);
  checkCalls(ref, first);
  checkCalls(second, first);
  checkCalls(compile("cpu", NULL, NULL), first);
  lowpDestroyProgram(first);
  checkErrors();
  checkRules();
  checkUnplaced();
  checkTuning();
  puts("all passed");
}

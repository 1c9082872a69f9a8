//===- Tuning.cpp - Tuning files ------------------------------------------===//

#include "lowp/Support/Tuning.h"

#include "lowp/Support/Source.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"

using namespace llvm;
using namespace lowp;

static constexpr StringLiteral kTuningFormat = "lowp-tuning";
static constexpr int64_t kTuningVersion = 1;
static constexpr uint64_t kMaxTuningBytes = 4 << 20;

namespace lowp {

static bool fromJSON(const json::Value &value, TunedTime &time,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("size", time.size) &&
         fields.map("default_us", time.defaultMicroseconds) &&
         fields.map("tuned_us", time.tunedMicroseconds);
}

static bool fromJSON(const json::Value &value, TunedSchedule &entry,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("target", entry.target) &&
         fields.map("device", entry.device) &&
         fields.map("matmul", entry.matmul) &&
         fields.map("replaces", entry.replaces) &&
         fields.map("schedule", entry.schedule) &&
         fields.map("times", entry.times);
}

} // namespace lowp

static Error refuseLargeTuning(StringRef path) {
  return createStringError(path + " is larger than the limit of " +
                           Twine(kMaxTuningBytes >> 20) + " MiB");
}

Expected<std::string> lowp::readTuningFile(StringRef path) {
  auto unreadable = [&](std::error_code error) {
    return createStringError(path + " cannot be read: " + error.message());
  };
  sys::fs::file_status status;
  if (const std::error_code error = sys::fs::status(path, status))
    return unreadable(error);
  if (!sys::fs::is_regular_file(status))
    return createStringError(path + " is not a regular file");
  if (status.getSize() > kMaxTuningBytes)
    return refuseLargeTuning(path);
  // A mapped file that someone truncates would end the process.
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false,
                                    /*RequiresNullTerminator=*/true,
                                    /*IsVolatile=*/true);
  if (!file)
    return unreadable(file.getError());
  return (*file)->getBuffer().str();
}

Expected<Tuning> lowp::parseTuning(StringRef bytes, StringRef path) {
  if (bytes.size() > kMaxTuningBytes)
    return refuseLargeTuning(path);
  Expected<std::string> text = cleanText(bytes, path, "not a tuning file");
  if (!text)
    return text.takeError();
  auto damaged = [&](Error error) {
    return createStringError(path +
                             " is damaged: " + toString(std::move(error)));
  };
  Expected<json::Value> value = json::parse(*text);
  if (!value)
    return damaged(value.takeError());
  const json::Object *top = value->getAsObject();
  if (!top || top->getString("format") != kTuningFormat)
    return createStringError(path + " is not a tuning file");

  int64_t version = 0;
  Tuning tuning;
  json::Path::Root root("file");
  json::ObjectMapper fields(*value, root);
  if (!fields.map("version", version))
    return damaged(root.getError());
  if (version != kTuningVersion)
    return createStringError(path + " has version " + Twine(version) +
                             ", but this lowp reads version " +
                             Twine(kTuningVersion));
  if (!fields.map("schedules", tuning))
    return damaged(root.getError());
  return tuning;
}

std::string lowp::printTuning(const Tuning &tuning) {
  std::string text;
  raw_string_ostream stream(text);
  json::OStream out(stream, /*IndentSize=*/2);
  auto number = [&](StringRef name, double value) {
    out.attributeBegin(name);
    out.rawValue(
        formatv("{0:f2}", std::clamp(value, 0.0, 1e18)).str()); // Never "inf".
    out.attributeEnd();
  };
  auto printEntry = [&](const TunedSchedule &entry) {
    out.attribute("target", entry.target);
    out.attribute("device", json::isUTF8(entry.device)
                                ? entry.device
                                : json::fixUTF8(entry.device));
    out.attribute("matmul", entry.matmul);
    out.attribute("replaces", entry.replaces);
    out.attribute("schedule", entry.schedule);
    out.attributeArray("times", [&] {
      for (const TunedTime &time : entry.times)
        out.object([&] {
          out.attribute("size", time.size);
          number("default_us", time.defaultMicroseconds);
          number("tuned_us", time.tunedMicroseconds);
        });
    });
  };
  out.object([&] {
    out.attribute("format", kTuningFormat);
    out.attribute("version", kTuningVersion);
    out.attributeArray("schedules", [&] {
      for (const TunedSchedule &entry : tuning)
        out.object([&] { printEntry(entry); });
    });
  });
  return text + '\n';
}

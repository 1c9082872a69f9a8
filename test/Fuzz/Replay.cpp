//===- Replay.cpp - Runs a fuzzer on files, without libFuzzer -------------===//

#include <fstream>
#include <iterator>
#include <span>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size);

int main(int argc, char **argv) {
  for (const char *path : std::span(argv, argc).subspan(1)) {
    std::ifstream file(path, std::ios::binary);
    if (!file)
      return 1;
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
  return 0;
}

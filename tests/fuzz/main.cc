// libFuzzer's entry points. The first argument is a corpus folder, whose name picks the target.

#include <cstdint>
#include <filesystem>
#include <fstream>

#include <absl/log/check.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>

#include "tests/fuzz/targets.h"

namespace {
deformd::fuzz::Target target;
}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = *argc > 1 ? (*argv)[1] : "";
  for (const deformd::fuzz::Target& known : deformd::fuzz::Targets()) {
    // A finding's file has the name of its target, then a dash.
    if (corpus.filename().string().starts_with(known.name)) target = known;
  }
  QCHECK(target.run) << corpus << " is named after no target";
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int index = 0; const std::string& seed : target.seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(index++))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

// The entry point of every test program. It prints failures, why tests were skipped, and a count.

#include <filesystem>
#include <iostream>
#include <map>
#include <string>

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace {

class Summary final : public testing::EmptyTestEventListener {
 public:
  explicit Summary(std::string program) : program_(std::move(program)) {}

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.skipped()) {
      ++skips_[result.message()];
    } else if (result.failed()) {
      std::cout << result << std::flush;
    }
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Failed()) {
      std::cout << "FAILED " << test.test_suite_name() << "." << test.name() << "\n" << std::flush;
    }
  }

  void OnTestProgramEnd(const testing::UnitTest& tests) override {
    std::cout << program_ << ": " << tests.successful_test_count() << " passed, "
              << tests.failed_test_count() << " failed, " << tests.skipped_test_count()
              << " skipped\n";
    for (const auto& [reason, count] : skips_) {
      std::cout << "  skipped " << count << ": " << reason.substr(0, reason.find('\n')) << "\n";
    }
  }

 private:
  std::string program_;
  std::map<std::string, int> skips_;
};

}  // namespace

int main(int argc, char** argv) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  GTEST_FLAG_SET(brief, true);
  testing::InitGoogleMock(&argc, argv);
  // --gtest_brief=0 brings back GoogleTest's line for each test.
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (GTEST_FLAG_GET(brief)) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Summary(std::filesystem::path(argv[0]).filename()));
  return RUN_ALL_TESTS();
}

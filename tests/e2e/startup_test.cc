// How the programs start, and how they fail to.

#include "kernels/core/version.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status_matchers.h"

namespace deformd {
namespace {

using testing::HasSubstr;

// Makes any machine one without a GPU.
constexpr char kHideGpus[] = "CUDA_VISIBLE_DEVICES=-1";

TEST(Startup, CudaWithoutAGpuIsAnError) {
  EXPECT_THAT(
      ServerProcess::Start({.device = "cuda", .environment = {kHideGpus}}).status().message(),
      testing::AllOf(HasSubstr("exited with status 1"), HasSubstr("GPU")));
}

TEST(Startup, AutoLogsWhyItTookTheCpu) {
  ASSERT_OK_AND_ASSIGN(const ServerProcess server,
                       ServerProcess::Start({.device = "auto", .environment = {kHideGpus}}));
  EXPECT_EQ(server.device, "cpu");
  ASSERT_OK_AND_ASSIGN(const std::string log, server.Stop());
  EXPECT_THAT(log, testing::ContainsRegex("took the CPU, because .*GPU"));
}

TEST(Startup, ProgramsHaveHelpAndAVersion) {
  for (const std::string program : {"deformd", "deformctl", "deformd-demo"}) {
    const auto run = [&](const char* flag) {
      return Process::Start(program, {flag}).value()->Wait();
    };
    EXPECT_EQ(run("--version").out, program + " " + std::string(Version()) + "\n");
    const Process::Exit help = run("--help");
    EXPECT_EQ(help.code, 0);
    EXPECT_THAT(help.out, HasSubstr("--version"));
    const Process::Exit misspelt = run("--verison");
    EXPECT_NE(misspelt.code, 0);
    EXPECT_THAT(misspelt.err, HasSubstr("--verison"));
  }
}

TEST(Startup, TheDemoChecksALayer) {
  ASSERT_OK_AND_ASSIGN(const auto demo,
                       Process::Start("deformd-demo", {"--workload=centernet-deep",
                                                       "--dtype=float16", "--seconds=0"}));
  const Process::Exit exit = demo->Wait();
  EXPECT_EQ(exit.code, 0) << exit.err;
  EXPECT_THAT(exit.out, HasSubstr("output float16[1, 256, 16, 16]\nCorrect"));
}

}  // namespace
}  // namespace deformd

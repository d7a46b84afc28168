#include "tests/support/program.h"

namespace npuscope::test {
namespace {

using Completion = ProgramTest;

TEST_F(Completion, OffersCommandsFlagsAndChoices) {
  EXPECT_EQ(output_of({"--complete", "comp"}), "compile\ncompare\n");
  EXPECT_EQ(output_of({"--complete", "--v"}), "--version\n");
  EXPECT_EQ(output_of({"--complete", "rewrite", "a.onnx", "--check", "--strip"}),
            "--strip-input-casts\n--strip-output-casts\n");
  EXPECT_EQ(output_of({"--complete", "run", "--bits", ""}), "8\n16\nauto\n");
}

TEST_F(Completion, LeavesFilesToTheShell) {
  EXPECT_EQ(output_of({"--complete", "run", ""}), "");
  EXPECT_EQ(output_of({"--complete", "run", "--json", "-"}), "");
  EXPECT_EQ(output_of({"--complete", "run", "--no-such-flag", ""}), "");
}

}  // namespace
}  // namespace npuscope::test

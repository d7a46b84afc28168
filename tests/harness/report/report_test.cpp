#include "npuscope/harness/report.h"

#include <sstream>

#include <nlohmann/json.hpp>

#include "graph/files.h"
#include "harness/report/table.h"
#include "tests/support/files.h"

namespace npuscope::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const std::string awkward_name = "a\"b\\c\n</script>=1+1, 头部";

Profile sample_profile() {
  Profile profile{.network = "net",
                  .device = "host://",
                  .simulated = true,
                  .frames = 2,
                  .wall_ms = {.mean = 10}};
  profile.phases = {1, 5, 0.5, 3.497, 0, 0.003};
  profile.ops = {{0, "Cast", "", OpKind::cast, {}, 0, 3, 0, 0, 3},
                 {1, "Conv", awkward_name, OpKind::hard, {{4, "conv"}}, 9'000'000, 6, 1, 4.5, 0.5},
                 {2, "Cast", "", OpKind::cast, {}, 0, 0.997, 0.5, 0, 0.497}};
  return profile;
}

/// The op lines of a classic log.
Profile read_op_lines(const std::string& log) {
  Profile profile;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line) && line.starts_with("op_id: ");) {
    const auto between = [&](const std::string& before, const char* after) {
      const std::size_t begin = line.find(before) + before.size();
      return line.substr(begin, line.find(after, begin) - begin);
    };
    const auto time = [&](const char* name) {
      return std::stod(between(name + std::string("_time: "), ","));
    };
    const bool custom = line.find("op_type: customop::") != std::string::npos;
    const std::string type = between(custom ? "customop::" : "xir::", "Node,");
    const OpKind kind = custom             ? OpKind::fpga
                        : type == "HardOp" ? OpKind::hard
                        : type == "Cast"   ? OpKind::cast
                                           : OpKind::cpu;
    profile.ops.push_back({std::stoi(between("op_id: ", ",")),
                           type,
                           between("op_name: ", ", total_time"),
                           kind,
                           {},
                           0,
                           time("total"),
                           time("memcpy"),
                           time("hard"),
                           time("other")});
  }
  return profile;
}

TEST(ClassicLog, ReproducesLogsFromRealBoardsByteForByte) {
  SKIP_WITHOUT_TEST_DATA();
  int logs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(data_path("time-logs"))) {
    const std::string log = read_file(entry.path());
    EXPECT_EQ(classic_log(read_op_lines(log)), log) << entry.path();
    ++logs;
  }
  EXPECT_GE(logs, 5);
}

TEST(ClassicLog, KeepsEachOpOnOneLineAndMovesCopiesOutOfTheNpuAndCpu) {
  EXPECT_THAT(
      classic_log(sample_profile()),
      AllOf(HasSubstr("\nop_id: 1, op_type: icraft::xir::HardOpNode, op_name: "
                      "a\"b\\c\\n</script>=1+1, 头部, "
                      "total_time: 6, memcpy_time: 1, hard_time: 4.5, other_time: 0.5\n"),
            HasSubstr("Hardop_Total_Time: 5 ms, Hardop_Hard_Time : 4.5 ms."),
            HasSubstr("Time(ms):1     Device:cdma"), HasSubstr("Time(ms):0.5     Device:cdma"),
            HasSubstr("Time(ms):3.497     Device:Null")));
}

TEST(ProfileJson, KeepsNamesAsTextAndUnknownTimesAsNull) {
  Profile profile = sample_profile();
  profile.ops[0].hard_ms.reset();
  const auto json = nlohmann::json::parse(profile_json(profile));
  EXPECT_EQ(json["format"], "npuscope.profile/1");
  EXPECT_EQ(json["ops"][1]["name"], awkward_name);
  EXPECT_EQ(json["ops"][1]["origins"][0]["name"], "conv");
  EXPECT_TRUE(json["ops"][0].at("hard_ms").is_null());
  EXPECT_EQ(json["phases"]["unattributed"], 0.003);
  EXPECT_EQ(json["classic_phases"]["input"], (nlohmann::json{{"ms", 1}, {"device", "cdma"}}));
}

TEST(ProfileJson, StillHasEveryKeyOfTheSampleOfVersion1) {
  Profile profile = sample_profile();
  profile.pipeline = {"frame", 1, {}, {{"load"}}};
  const auto now = nlohmann::json::parse(profile_json(profile));
  const std::function<void(const nlohmann::json&, const nlohmann::json&)> expect_keys =
      [&](const auto& old, const auto& current) {
        if (old.is_array() && !old.empty() && !current.empty()) expect_keys(old[0], current[0]);
        if (!old.is_object()) return;
        for (const auto& item : old.items()) {
          ASSERT_TRUE(current.contains(item.key())) << item.key();
          if (item.key() != "versions") expect_keys(item.value(), current[item.key()]);
        }
      };
  expect_keys(nlohmann::json::parse(read_file(source_path("tests/samples/profile_v1.json"))), now);
}

TEST(TextReport, ShowsPhasesWithBars) {
  EXPECT_EQ(phase_table(sample_profile()),
            "  phase             ms  share\n"
            "  input          1.000  10.0%  ███▎\n"
            "  npu            5.000  50.0%  ████████████████\n"
            "  output         0.500   5.0%  █▋\n"
            "  cpu            3.497  35.0%  ███████████▎\n"
            "  unattributed  0.0030  <0.1%  ▏\n");
  EXPECT_THAT(text_report(sample_profile()),
              AllOf(HasSubstr("this machine's times"), HasSubstr("Total_TotalTime: 9.997")));
}

TEST(TextReport, ListsTheSlowestOpsFirst) {
  EXPECT_EQ(
      op_table(sample_profile(), 2),
      "  id  op    name                        total  memcpy   hard  other  share  GMAC/s\n"
      "   1  Conv  a\"b\\c\\n</script>=1+1, 头部  6.000   1.000  4.500  0.500  60.0%       2\n"
      "   0  Cast                              3.000       0      0  3.000  30.0%\n");
}

TEST(TextReport, NeverPrintsATimeAboveZeroAsZero) {
  EXPECT_EQ(format_ms(0.003), "0.0030");
  EXPECT_EQ(format_ms(0.00000042), "0.00000042");
  EXPECT_EQ(format_ms(1234.5), "1234.500");
  EXPECT_EQ(format_ms(std::nullopt), "?");
}

TEST(Reports, OfAnEmptyProfileHoldNoNan) {
  Profile profile;
  profile.phases.emplace();
  EXPECT_THAT(text_report(profile) + classic_log(profile), Not(HasSubstr("nan")));
  EXPECT_EQ(nlohmann::json::parse(profile_json(profile))["wall_ms"]["mean"], 0);
}

}  // namespace
}  // namespace npuscope::test

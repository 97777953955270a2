// symmctl bench and tune.

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "client/src/session/group/tuning_file.h"
#include "tests/client/fixture.h"
#include "tools/symmctl/bench/pattern.h"
#include "tools/symmctl/bench/workload.h"

namespace symm::test {
namespace {

using nlohmann::json;
using ::testing::ContainsRegex;

using BenchFlags = HostTest;

TEST_F(BenchFlags, AreRefusedWithTheValidRange) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> refusals = {
      {{"bench", "all_reduce", "--device", "host", "--blocks", "99"}, "allows 1 to 4"},
      {{"bench", "allgather"}, "all_gather"},
      {{"bench", "all_reduce", "--ranks", "0"}, "1 to 72"},
      {{"bench", "all_reduce", "-d", "int7"}, "bfloat16"},
      {{"bench", "all_reduce", "-o", "xor"}, "takes integers"},
      {{"bench", "all_reduce", "-f", "1"}, "2 to 1024"},
      {{"bench", "all_reduce", "-b", "1X"}, "\"1X\" is not a size"},
      {{"bench", "all_reduce", "-b", "2M", "-e", "1M"}, "use -b <= -e"},
      {{"bench", "all_reduce", "--device", "host", "-G", "1"}, "-G needs a GPU"},
      {{"bench", "reduce", "-r", "2"}, "use 0 to 1"},
      {{"bench", "all_to_all", "--algorithm", "two_shot"}, "has no two_shot algorithm"},
      {{"tune", "barrier"}, "all_reduce"},
      {{"tune", "--output", "/dev/null"}, "not a regular file"},
  };
  for (const auto& [arguments, text] : refusals) {
    const Outcome outcome = daemon_.Ctl(arguments);
    EXPECT_EQ(outcome.exit_code, 2) << text;
    EXPECT_THAT(outcome.errors, HasSubstr(text));
  }
}

TEST(BenchPattern, CountsWrongElements) {
  for (const auto type : {abi::DataType::kFloat64, abi::DataType::kFloat16, abi::DataType::kInt8}) {
    const auto sum = ctl::Pattern::Reduced({type, abi::Reduction::kSum, 4, 0}, 1);
    Bytes message(200'000);
    sum.Fill(message);
    EXPECT_EQ(sum.CountWrong(message, 0), 0U);
    EXPECT_EQ(sum.CountWrong(std::span(message).subspan(80'000), 80'000), 0U);
    EXPECT_GT(sum.CountWrong(message, 8), 10'000U);
    EXPECT_GT(ctl::Pattern::Reduced({type, abi::Reduction::kSum, 3, 0}, 1).CountWrong(message, 0),
              10'000U);
    message[1] ^= std::byte{1};
    message.back() ^= std::byte{1};
    EXPECT_EQ(sum.CountWrong(message, 0), 2U);
  }
}

TEST(BenchPattern, ShowsAnUntouchedOutputOfAnyOperation) {
  for (const auto& [name, operation] : ctl::OperationNames()) {
    const ctl::Workload work{.operation = operation, .ranks = 3, .most_bytes = 480};
    EXPECT_EQ(work.CountWrong(0, 1, Bytes(work.output_bytes(), std::byte{0x7f})),
              work.output_bytes() / 4)
        << name;
  }
}

class Bench : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(Bench);

TEST_P(Bench, ReportsEverySizeInTextAndJson) {
  const auto bench = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "bench");
    arguments.insert(arguments.end(), {"--ranks", "3", "-n", "2", "-w", "1", "--device",
                                       on_gpu() ? "cuda" : "host"});
    if (on_gpu()) arguments.insert(arguments.end(), {"--mps", "-G", "2"});
    const Outcome outcome = daemon_.Ctl(arguments);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
    return outcome.output;
  };
  const json results = json::parse(bench({"all_reduce", "-b", "7", "-e", "64K", "-f", "64", "-d",
                                          "half", "--memory", "pointer", "--json"}))["results"];
  ASSERT_EQ(results.size(), 3U);
  EXPECT_EQ(results[0]["bytes"], 6);
  for (const json& result : results) {
    const double algbw = result["bytes"].get<double>() / result["time_us"].get<double>() / 1000;
    EXPECT_EQ(result["wrong"], 0);
    EXPECT_DOUBLE_EQ(result["algbw_gbps"].get<double>(), algbw);
    EXPECT_DOUBLE_EQ(result["busbw_gbps"].get<double>(), algbw * 4 / 3);
  }
  EXPECT_THAT(bench({"all_reduce", "-b", "4K", "-e", "4K"}),
              ContainsRegex(" 4096 +1024 +float +sum +-1 .*0 OK"));
  EXPECT_THAT(bench({"barrier"}), HasSubstr("barrier: 3 ranks"));
}

TEST_P(Bench, ChecksEveryOperation) {
  const std::vector<std::pair<std::vector<std::string>, double>> runs = {
      {{"reduce", "-r", "2", "-d", "int64", "-o", "prod"}, 1},
      {{"broadcast", "-r", "1", "-d", "f8e4m3"}, 1},
      {{"all_gather", "--algorithm", "push,one_shot,copy_engine"}, 2.0 / 3},
      {{"reduce_scatter", "-d", "double", "-o", "avg"}, 2.0 / 3},
      {{"all_to_all", "--memory", "pointer"}, 2.0 / 3},
      {{"gather", "-r", "1"}, 2.0 / 3},
      {{"scatter", "-r", "2"}, 2.0 / 3},
      {{"send_recv"}, 1},
      {{"all_gather_v"}, 2.0 / 3},
      {{"reduce_scatter_v", "-o", "mulsum"}, 2.0 / 3},
      {{"all_to_all_v"}, 2.0 / 3},
  };
  for (auto [arguments, factor] : runs) {
    SCOPED_TRACE(arguments[0]);
    // Each run on a GPU starts three contexts.
    if (on_gpu() && arguments[0] != "all_gather" && arguments[0] != "send_recv") continue;
    arguments.insert(arguments.begin(), "bench");
    arguments.insert(arguments.end(),
                     {"--ranks", "3", "-n", "2", "-w", "0", "-b", "3K", "-e", "192K", "-f", "64",
                      "--json", "--device", on_gpu() ? "cuda" : "host"});
    const Outcome outcome = daemon_.Ctl(arguments);
    ASSERT_EQ(outcome.exit_code, 0) << outcome.errors;
    const json last = json::parse(outcome.output)["results"].back();
    EXPECT_EQ(last["bytes"], 192 << 10);
    EXPECT_EQ(last["wrong"], 0);
    EXPECT_DOUBLE_EQ(last["busbw_gbps"].get<double>(), last["algbw_gbps"].get<double>() * factor);
  }
}

using Tune = HostTest;

TEST_F(Tune, ShowsProgressAndReplacesOnlyItsOwnRules) {
  const TempDir dir;
  const std::string path = dir.path() + "/table";
  const std::string kept =
      "format = 1\n# Mine.\nhost, 3, broadcast, window, 1K, push, 1\nhost, 2, gather, window, 1K, "
      "push, 1\n";
  std::ofstream(path) << kept << "host, 2, broadcast, window, 7 KiB, push, 1\n";
  std::filesystem::create_symlink(path, dir.path() + "/link");
  const Outcome outcome =
      daemon_.Ctl({"tune", "broadcast", "--device", "host", "-b", "1K", "-e", "16K", "-f", "4",
                   "-n", "2", "--output", dir.path() + "/link"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.errors;
  EXPECT_THAT(outcome.errors,
              ContainsRegex(" 50%. broadcast, window, 16 KiB: .*chose.*100%. broadcast, pointer"));
  EXPECT_THAT(ReadFile(path), ::testing::AllOf(::testing::StartsWith(kept), Not(HasSubstr("7 KiB")),
                                               HasSubstr("host, 2, broadcast, pointer, 24 KiB")));
  EXPECT_TRUE(client::TuningFile::Read(path).ok());
}

TEST_F(Tune, LeavesABrokenTableAloneAndSaysWhereItCannotWrite) {
  const TempDir dir;
  std::ofstream(dir.path() + "/notes") << "not a table\n";
  EXPECT_THAT(daemon_.Ctl({"tune", "--output", dir.path() + "/notes"}).errors, HasSubstr("line 1"));
  EXPECT_EQ(ReadFile(dir.path() + "/notes"), "not a table\n");
  EXPECT_THAT(daemon_.Ctl({"tune", "--output", "/proc/symm/table"}).errors,
              HasSubstr("name another file with --output"));
}

}  // namespace
}  // namespace symm::test

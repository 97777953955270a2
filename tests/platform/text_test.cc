#include "platform/text.h"

#include "tests/support/matchers.h"

namespace symm {
namespace {

using test::Fails;
using test::Must;

TEST(Text, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"67108864", "64M", "64m", " 64 MiB ", "64MB", "0.0625g", "65536K"}) {
    EXPECT_EQ(Must(ParseBytes(text)), 64U << 20) << text;
  }
  for (const char* text :
       {"", "M", "-1", "1.5", "1e3", "1,024", "1..2k", "64X", "nan", "99999999T"}) {
    EXPECT_THAT(ParseBytes(text), Fails(absl::StatusCode::kInvalidArgument, "not a size")) << text;
  }
}

TEST(Text, DurationsAreReadAsPeopleTypeThem) {
  for (const char* text : {"90", "90s", "90 s", "1.5 min", "1m30s", "90000MS"}) {
    EXPECT_EQ(Must(ParseDuration("it", text)), absl::Seconds(90)) << text;
  }
  for (const char* text : {"2d", "2 Days", "48 h", "1d 23hrs 60 minutes", "172800 sec"}) {
    EXPECT_EQ(Must(ParseDuration("it", text)), absl::Hours(48)) << text;
  }
  for (const char* text :
       {"", "0", "-1s", "inf", "1us", "9000h", "1 0s", "1h30", "1,5s", "1 month", "1:30", "s"}) {
    EXPECT_FALSE(ParseDuration("it", text).ok()) << text;
  }
}

TEST(Text, IsWrittenForPeople) {
  EXPECT_EQ(HumanBytes(0), "0 B");
  EXPECT_EQ(HumanBytes(1536), "1.5 KiB");
  EXPECT_EQ(HumanBytes(64 << 20), "64 MiB");
  EXPECT_EQ(HumanBytes(~uint64_t{0}), "16 EiB");
  EXPECT_EQ(HumanDuration(absl::Milliseconds(250)), "250 ms");
  EXPECT_EQ(HumanDuration(absl::Minutes(5)), "5 min");
  EXPECT_EQ(RankList({2}), "rank 2");
  EXPECT_EQ(RankList({0, 1, 4, 5, 6, 9}), "ranks 0, 1, 4-6, 9");
}

TEST(Text, ControlBytesNeverGetThrough) {
  EXPECT_EQ(Quote(std::string_view("a\0\n\x9b", 4)), R"("a\x00\x0a\x9b")");
  EXPECT_EQ(Printable(std::string(100, 'x'), 4), "xxxx...");
}

}  // namespace
}  // namespace symm

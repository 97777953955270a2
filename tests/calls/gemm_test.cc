// libsymm_gemm on host streams. tests/python covers it on a GPU, with a process for each rank.

#include <deque>

#include "tests/client/fixture.h"
#include "tests/support/products.h"

namespace symm::test {
namespace {

class Gemms : public HostTest {
 protected:
  std::vector<Gemm> GemmsFor(const Team& team, uint64_t bytes) {
    std::vector<Window> windows = ShareAll(client_, team.groups, bytes);
    std::vector<Gemm> gemms;
    gemms.reserve(windows.size());
    for (size_t rank = 0; rank < windows.size(); ++rank)
      gemms.emplace_back(team.groups[rank], std::move(windows[rank]));
    return gemms;
  }
};

TEST_F(Gemms, EveryScheduleAndSplitIsExactInJustTheWorkspaceItAsksFor) {
  for (const int ranks : {1, 2, 3, 5}) {
    const Team team(client_, Options(ranks), 1 << 20);
    for (const symm_algorithm_t algorithm : {SYMM_ALGORITHM_COPY_ENGINE, SYMM_ALGORITHM_AUTO}) {
      for (int form = 0; form < ProductCase::kForms; ++form) {
        SCOPED_TRACE(testing::Message()
                     << ranks << " ranks, algorithm " << algorithm << ", form " << form);
        std::deque<ProductCase> cases;
        for (int rank = 0; rank < ranks; ++rank) cases.emplace_back(team[rank], form, algorithm);
        const std::vector<Gemm> gemms = GemmsFor(team, cases[0].Workspace());
        for (int rank = 0; rank < ranks; ++rank) cases[rank].Launch(gemms[rank]);
        for (const ProductCase& each : cases) ASSERT_EQ(each.Verify(), "");
      }
    }
  }
}

TEST_F(Gemms, BadArgumentsAreRefusedWithWhatIsExpected) {
  const Team team(client_, Options(2), 1 << 20);
  const std::vector<Gemm> gemms = GemmsFor(team, 4096);
  Arena arena(team[0]);
  const auto room = [&] { return arena.Add(DataType::kFloat32, 4096).data<float>(); };
  const symm_product_t good{
      .struct_size = sizeof(good), .b = room(), .columns = 16, .output = room()};
  const symm_matmul_t plain{.struct_size = sizeof(plain),
                            .a = Operand(room()),
                            .rows = 4,
                            .columns = 16,
                            .dtype = SYMM_FLOAT32,
                            .product_count = 1,
                            .reduction = SYMM_SUM};
  using Spoil = std::function<void(symm_matmul_t&, symm_product_t&)>;
  const auto narrow = [&](symm_matmul_t& call, symm_product_t& product) {
    call.dtype = SYMM_FLOAT8_E4M3;
    call.scaling = SYMM_SCALE_TENSOR;
    product.flags = SYMM_PRODUCT_COLUMN_MAJOR;
  };
  const auto refuses = [&](auto function, const char* text, const Spoil& spoil) {
    symm_matmul_t call = plain;
    symm_product_t product = good;
    call.products = &product;
    spoil(call, product);
    EXPECT_THAT(Said(function(gemms[0].get(), &call, team.streams[0].get())),
                IsError(SYMM_ERROR_INVALID_ARGUMENT, text));
  };
  const auto gather = symm_all_gather_matmul;
  const auto scatter = symm_matmul_reduce_scatter;
  refuses(gather, "the workspace has 4096 bytes, and this call needs 10752",
          [](auto& call, auto&) { call.rows = 64; });
  refuses(scatter, "the workspace has 4096 bytes, and this call needs 8192",
          [](auto& call, auto&) { call.rows = 64; });
  refuses(scatter, "5 rows do not divide among 2 ranks", [](auto& call, auto&) { call.rows = 5; });
  refuses(scatter, "has one product, not 0", [](auto& call, auto&) { call.product_count = 0; });
  refuses(scatter, "use SYMM_SUM or SYMM_AVERAGE",
          [](auto& call, auto&) { call.reduction = SYMM_MAX; });
  refuses(gather, "is too large", [](auto& call, auto&) { call.rows = ~0ULL; });
  refuses(gather, "a product is NULL", [](auto& call, auto&) { call.products = nullptr; });
  refuses(gather, "struct_size is 0", [](auto&, auto& product) { product.struct_size = 0; });
  refuses(gather, "it must be at least 16", [](auto&, auto& product) { product.b_stride = 8; });
  refuses(gather, "both must be float32",
          [](auto&, auto& product) { product.output_dtype = SYMM_FLOAT16; });
  refuses(gather, "B is NULL", [](auto&, auto& product) { product.b = nullptr; });
  refuses(gather, "A and the output overlap",
          [](auto& call, auto& product) { call.a = Operand(product.output); });
  refuses(gather, "float32 takes no scales",
          [](auto& call, auto&) { call.scaling = SYMM_SCALE_ROWS; });
  refuses(gather, "a_scale is NULL", narrow);
  refuses(gather, "must be column-major",
          [&](auto& call, auto& product) { narrow(call, product), product.flags = 0; });
  refuses(gather, "need a multiple of 16",
          [&](auto& call, auto& product) { narrow(call, product), call.columns = 8; });
  refuses(scatter, "must be 1 to 2", [&](auto& call, auto& product) {
    narrow(call, product), call.scaling = SYMM_SCALE_SHARDED_ROWS;
  });
  EXPECT_THAT(Said(gather(nullptr, &plain, nullptr)), HasSubstr("the gemm is NULL"));
  EXPECT_EQ(team.Run({.count = 100}), "");
}

}  // namespace
}  // namespace symm::test

// libsymm_gemm on host streams. tests/python covers it on a GPU, with a process for each rank.

#include <symm/gemm.hpp>

#include "tests/client/fixture.h"
#include "tests/support/numbers.h"

namespace symm::test {
namespace {

using detail::ToC;

struct Matrix {
  Matrix(uint64_t height, uint64_t width, uint64_t seed = 0, int most = 0)
      : rows(height), columns(width), values(WholeNumbers(seed, height * width, most)) {}

  double& at(uint64_t row, uint64_t column) { return values[row * columns + column]; }
  double at(uint64_t row, uint64_t column) const { return values[row * columns + column]; }

  Matrix Part(bool by_rows, int rank, int ranks) const {
    Matrix part(by_rows ? rows / ranks : rows, by_rows ? columns : columns / ranks);
    part.ForEach([&](uint64_t i, uint64_t j) {
      return by_rows ? at(rank * part.rows + i, j) : at(i, rank * part.columns + j);
    });
    return part;
  }
  Matrix Transposed() const {
    Matrix other(columns, rows);
    other.ForEach([&](uint64_t i, uint64_t j) { return at(j, i); });
    return other;
  }
  void ForEach(const std::function<double(uint64_t, uint64_t)>& value) {
    for (uint64_t i = 0; i < values.size(); ++i) values[i] = value(i / columns, i % columns);
  }

  uint64_t rows;
  uint64_t columns;
  Numbers values;
};

// One rank's factors, and their product with scales and a bias.
struct Factors {
  Factors(uint64_t m, uint64_t n, uint64_t k, uint64_t a_seed, uint64_t b_seed, bool scaled)
      : a(m, k, a_seed, 2),
        b(k, n, b_seed, 2),
        a_scale(m, 1, a_seed, 3),
        b_scale(1, n, b_seed, 3),
        bias(1, n, b_seed + 1, 5),
        product(m, n) {
    product.ForEach([&](uint64_t i, uint64_t j) {
      double sum = 0;
      for (uint64_t step = 0; step < k; ++step) sum += a.at(i, step) * b.at(step, j);
      return sum * (scaled ? a_scale.at(i, 0) * b_scale.at(0, j) : 1) + bias.at(0, j);
    });
  }

  Matrix a, b, a_scale, b_scale, bias, product;
};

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
    for (int form = 0; form < 32; ++form) {
      SCOPED_TRACE(testing::Message() << ranks << " ranks, form " << form);
      const bool gathers = (form & 1) != 0;
      const bool by_rows = (form & 2) != 0;
      const bool scaled = (form & 4) != 0;
      const bool variant = (form & 8) != 0;
      const bool by_columns = scaled || variant;
      const DataType type = scaled ? DataType::kFloat8E4M3 : DataType::kFloat32;
      const uint64_t unit = scaled ? 16 : 5;

      std::vector<Factors> all;
      std::vector<std::array<Array, 2>> results;
      std::vector<symm_product_t> products(ranks);
      std::vector<symm_matmul_t> calls;
      for (int rank = 0; rank < ranks; ++rank) {
        const Factors& own = all.emplace_back(3 * ranks, unit * ranks, unit * ranks,
                                              gathers ? 0 : rank, 10 + 2 * rank, scaled);
        const Matrix a = gathers ? own.a.Part(by_rows, rank, ranks) : own.a;
        const bool sharded = gathers && variant;
        Arena arena(team[rank]);
        const Operand input = arena.Add(type, a.values).operand(variant);
        const auto floats = [&](const Matrix& each) {
          return scaled ? arena.Add(DataType::kFloat32, each.values).data<float>() : nullptr;
        };
        results.push_back(
            {arena.Add(DataType::kFloat32, own.product.values.size() / (gathers ? 1 : ranks)),
             arena.Add(type, own.a.values.size())});
        products[rank] = {
            .struct_size = sizeof(symm_product_t),
            .b = arena.Add(type, (by_columns ? own.b.Transposed() : own.b).values).data(),
            .columns = own.b.columns,
            .b_scale = floats(own.b_scale),
            .bias = arena.Add(scaled ? DataType::kBfloat16 : type, own.bias.values).data(),
            .output = results[rank][0].data(),
            .output_dtype = SYMM_FLOAT32,
            .flags = by_columns ? uint32_t{SYMM_PRODUCT_COLUMN_MAJOR} : 0};
        calls.push_back(
            {.a = input,
             .rows = a.rows,
             .columns = a.columns,
             .dtype = ToC(type),
             .scaling = !scaled   ? SYMM_SCALE_NONE
                        : sharded ? SYMM_SCALE_SHARDED_ROWS
                                  : SYMM_SCALE_ROWS,
             .a_scale =
                 floats(sharded && by_rows ? own.a_scale.Part(true, rank, ranks) : own.a_scale),
             .products = &products[rank],
             .product_count = 1,
             .split = by_rows ? SYMM_SPLIT_ROWS : SYMM_SPLIT_COLUMNS,
             .gathered = gathers && !variant ? results[rank][1].data() : nullptr,
             .reduction = SYMM_SUM,
             .algorithm = form < 16 ? SYMM_ALGORITHM_COPY_ENGINE : SYMM_ALGORITHM_AUTO});
      }
      const std::vector<Gemm> gemms =
          GemmsFor(team, (gathers ? Gemm::AllGatherWorkspace : Gemm::ReduceScatterWorkspace)(
                             team.groups[0], calls[0]));
      for (int rank = 0; rank < ranks; ++rank)
        (gemms[rank].*(gathers ? &Gemm::AllGatherMatmul : &Gemm::MatmulReduceScatter))(
            calls[rank], team.streams[rank].get());

      Matrix total = all[0].product;
      for (int rank = 1; rank < ranks; ++rank)
        total.ForEach(
            [&](uint64_t i, uint64_t j) { return total.at(i, j) + all[rank].product.at(i, j); });
      Numbers shards;
      for (int rank = 0; rank < ranks; ++rank)
        std::ranges::copy(all[0].a.Part(by_rows, rank, ranks).values, std::back_inserter(shards));
      for (int rank = 0; rank < ranks; ++rank) {
        team.groups[rank].Synchronize(team.streams[rank].get());
        ASSERT_EQ(results[rank][0].Get(),
                  (gathers ? all[rank].product : total.Part(by_rows, rank, ranks)).values);
        ASSERT_EQ(results[rank][1].Get(),
                  calls[rank].gathered != nullptr ? shards : Numbers(shards.size()));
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

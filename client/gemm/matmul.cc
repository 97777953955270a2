#include "client/gemm/matmul.h"

#include <symm/abi/limits.h>

#include <algorithm>

#include "client/gemm/errors.h"
#include "proto/abi/names.h"

namespace symm::gemm {
namespace {

using abi::DataType;

constexpr uint32_t kMaxProducts = 64;
constexpr uint64_t kMaxExtent = INT32_MAX;
// With fewer rows a product is bound by reading B, which each shard's would do again.
constexpr uint64_t kRowsWorthAStage = 256;
// Ranks that share a GPU already fill each other's gaps, so stages have less to gain. Those of a
// reduce-scatter must also pay for one more copy through the same memory.
constexpr uint64_t kRowsWorthGatheringInStagesOnASharedGpu = 1024;
constexpr uint64_t kRowsWorthScatteringInStagesOnASharedGpu = 4096;

// Structs only grow, and these have not yet.
template <typename Struct>
Struct Read(const char* name, const void* user) {
  Require(user != nullptr, "%s is NULL", name);
  const size_t size = *static_cast<const size_t*>(user);
  Require(size >= sizeof(Struct) && size <= 4096,
          "%s.struct_size is %d: set it to sizeof the struct (%d to 4096)", name, size,
          sizeof(Struct));
  const auto* bytes = static_cast<const char*>(user);
  if (std::any_of(bytes + sizeof(Struct), bytes + size, [](char each) { return each != 0; }))
    Throw(SYMM_ERROR_UNSUPPORTED, "%s sets a field that symm %s does not have", name,
          symm_version());
  return *static_cast<const Struct*>(user);
}

DataType ReadType(const char* role, symm_dtype_t given) {
  Require(given >= SYMM_FLOAT32 && given <= SYMM_FLOAT8_E5M2 && given != SYMM_FLOAT64,
          "%s %d is not one for a product: use float32, float16, bfloat16 or an 8-bit float", role,
          given);
  return static_cast<DataType>(given);
}

bool IsFloat8(DataType type) { return ElementBytes(type) == 1; }

void CheckExtents(const char* role, uint64_t rows, uint64_t columns) {
  Require(rows <= kMaxExtent && columns <= kMaxExtent && rows * columns <= abi::kMaxBytes / 4,
          "%s, %d x %d, is too large: each may be %d, and their product %d", role, rows, columns,
          kMaxExtent, abi::kMaxBytes / 4);
}

void CheckTypes(const Shape& shape) {
  if (IsFloat8(shape.a_type)) {
    Require(IsFloat8(shape.b_type) &&
                (shape.a_type == DataType::kFloat8E4M3 || shape.b_type == DataType::kFloat8E4M3),
            "A is %s and B %s: both must be 8-bit floats, and at least one E4M3",
            NameOf(shape.a_type), NameOf(shape.b_type));
    Require((shape.flags & SYMM_PRODUCT_COLUMN_MAJOR) != 0,
            "a B of 8-bit floats must be column-major");
    return;
  }
  Require(shape.b_type == shape.a_type && shape.output_type == shape.a_type,
          "B is %s and the output %s: both must be %s, like A", NameOf(shape.b_type),
          NameOf(shape.output_type), NameOf(shape.a_type));
}

void CheckAddress(const char* role, const void* address, bool needed, uint64_t alignment) {
  Require(address != nullptr || !needed, "%s is NULL", role);
  Require(reinterpret_cast<uintptr_t>(address) % alignment == 0,
          "%s %p is misaligned: it must be a multiple of %d", role, address, alignment);
}

// Moves B on by that many rows and columns.
void Advance(Product& part, uint64_t rows, uint64_t columns) {
  const Shape& shape = part.shape;
  if ((shape.flags & SYMM_PRODUCT_COLUMN_MAJOR) != 0) std::swap(rows, columns);
  part.b += (rows * shape.b_stride + columns) * ElementBytes(shape.b_type);
}

}  // namespace

Matmul::Matmul(Collective collective, const symm_matmul_t* call, const symm_group_info_t& group)
    : collective_(collective),
      ranks_(group.size),
      shares_gpu_(group.shares_devices != 0 && group.device != SYMM_DEVICE_HOST),
      call_(Read<symm_matmul_t>("the call", call)) {
  const DataType type = ReadType("dtype", call_.dtype);
  Require(by_rows() || call_.split == SYMM_SPLIT_COLUMNS,
          "split %d is not known: use SYMM_SPLIT_ROWS or SYMM_SPLIT_COLUMNS", call_.split);
  CheckExtents("A", call_.rows, call_.columns);
  Require(call_.columns > 0, "A needs at least one column");
  const symm_scaling_t last = gathers() ? SYMM_SCALE_SHARDED_ROWS : SYMM_SCALE_ROWS;
  if (IsFloat8(type)) {
    Require(call_.scaling >= SYMM_SCALE_TENSOR && call_.scaling <= last,
            "8-bit floats need scales: scaling is %d, and must be %d to %d", call_.scaling,
            int{SYMM_SCALE_TENSOR}, last);
    Require(call_.columns % 16 == 0, "A has %d columns: 8-bit floats need a multiple of 16",
            call_.columns);
  } else {
    Require(call_.scaling == SYMM_SCALE_NONE, "%s takes no scales: use SYMM_SCALE_NONE",
            NameOf(type));
  }
  if (!gathers()) {
    Require(call_.product_count == 1, "a reduce-scatter has one product, not %d",
            call_.product_count);
    Require(call_.reduction == SYMM_SUM || call_.reduction == SYMM_AVERAGE,
            "reduction %d is not one for a product: use SYMM_SUM or SYMM_AVERAGE", call_.reduction);
    Require(call_.gathered == nullptr, "a reduce-scatter gathers nothing: leave `gathered` NULL");
    Require(!by_rows() || call_.rows % ranks_ == 0,
            "%d rows do not divide among %d ranks: use a multiple of %d", call_.rows, ranks_,
            ranks_);
  }
  Require(call_.product_count <= kMaxProducts, "%d products are too many: use up to %d",
          call_.product_count, kMaxProducts);
  const auto* next = reinterpret_cast<const std::byte*>(call_.products);
  for (uint32_t i = 0; i < call_.product_count; ++i) {
    const auto given = Read<symm_product_t>("a product", next);
    wholes_.push_back(Describe(given));
    next += given.struct_size;
  }
}

Product Matmul::Describe(const symm_product_t& given) const {
  constexpr uint32_t kFlags =
      SYMM_PRODUCT_COLUMN_MAJOR | SYMM_PRODUCT_TF32 | SYMM_PRODUCT_FAST_ACCUMULATE;
  Require((given.flags & ~kFlags) == 0, "flags 0x%x are not known: the valid bits are 0x%x",
          given.flags, kFlags);
  Shape shape{.m = call_.rows * (gathers() && by_rows() ? ranks_ : 1),
              .n = given.columns,
              .k = call_.columns * (gathers() && !by_rows() ? ranks_ : 1),
              .a_type = ReadType("dtype", call_.dtype),
              .b_type = ReadType("b_dtype", given.b_dtype != 0 ? given.b_dtype : call_.dtype),
              .output_type = ReadType("output_dtype",
                                      given.output_dtype != 0 ? given.output_dtype : call_.dtype),
              .flags = given.flags,
              .scales_by_row = call_.scaling >= SYMM_SCALE_ROWS};
  CheckTypes(shape);
  const bool by_columns = (given.flags & SYMM_PRODUCT_COLUMN_MAJOR) != 0;
  const uint64_t packed = by_columns ? shape.k : shape.n;
  shape.b_stride = given.b_stride != 0 ? given.b_stride : packed;
  Require(shape.b_stride >= packed, "B's stride is %d: it must be at least %d", shape.b_stride,
          packed);
  CheckExtents("B", by_columns ? shape.n : shape.k, shape.b_stride);
  CheckExtents("the product", shape.m, shape.n);

  const bool float8 = IsFloat8(shape.a_type);
  const uint64_t parts = gathers() || by_rows() ? 1 : ranks_;
  Require(shape.n % (parts * (float8 ? 16 : 1)) == 0, "B has %d columns: use a multiple of %d",
          shape.n, parts * (float8 ? 16 : 1));
  Require(!float8 || shape.b_stride % 16 == 0,
          "B's stride is %d: 8-bit floats need a multiple of 16", shape.b_stride);
  Require(!gathers() || by_rows() || !IsFloat8(shape.output_type),
          "products cannot be added up in %s: use a wider output", NameOf(shape.output_type));
  Require(given.output_scale == nullptr || IsFloat8(shape.output_type),
          "only an output of 8-bit floats takes a scale, not %s", NameOf(shape.output_type));
  if (given.bias != nullptr)
    shape.bias_type =
        float8 && ElementBytes(shape.output_type) != 2 ? DataType::kBfloat16 : shape.output_type;
  return {.shape = shape,
          .b = static_cast<const std::byte*>(given.b),
          .output = static_cast<std::byte*>(given.output),
          .bias = static_cast<const std::byte*>(given.bias),
          .a_scale = call_.a_scale,
          .b_scale = given.b_scale,
          .output_scale = given.output_scale};
}

void Matmul::Locate() {
  const auto* a = reinterpret_cast<const std::byte*>(call_.a.at);
  const auto type = static_cast<DataType>(call_.dtype);
  const uint64_t bytes = call_.rows * call_.columns * ElementBytes(type);
  if (call_.a.window != nullptr) {
    const auto window = detail::GetInfo(symm_window_get_info, call_.a.window);
    Require(call_.a.at <= window.bytes && bytes <= window.bytes - call_.a.at,
            "A, of %d bytes at offset %d, does not fit its window of %d", bytes, call_.a.at,
            window.bytes);
    a = static_cast<const std::byte*>(window.data) + call_.a.at;
  }
  const bool scaled = IsFloat8(type);
  const auto alignment = [&](DataType of) { return scaled ? 16 : ElementBytes(of); };
  CheckAddress("A", a, bytes != 0, alignment(type));
  CheckAddress("gathered", call_.gathered, false, alignment(type));
  CheckAddress("a_scale", call_.a_scale, scaled && bytes != 0, sizeof(float));
  for (Product& whole : wholes_) {
    const Shape& shape = whole.shape;
    const bool any = shape.m * shape.n != 0;
    whole.a = a;
    CheckAddress("B", whole.b, any, alignment(shape.b_type));
    CheckAddress("the output", whole.output, any, alignment(shape.output_type));
    CheckAddress("the bias", whole.bias, false, alignment(shape.bias_type));
    CheckAddress("b_scale", whole.b_scale, scaled && any, shape.scales_by_row ? 16 : sizeof(float));
    CheckAddress("output_scale", whole.output_scale, false, sizeof(float));
    Require(scaled || (whole.a_scale == nullptr && whole.b_scale == nullptr),
            "%s takes no scales: leave them NULL", NameOf(type));
    // A reduce-scatter writes its output only once every product is made.
    const std::byte* end = whole.output + shape.m * shape.n * ElementBytes(shape.output_type);
    Require(!gathers() || !any || std::less_equal()(end, a) ||
                std::less_equal()(a + bytes, whole.output),
            "A and the output overlap: keep them apart");
  }
}

symm_pipelined_call_t Matmul::Pipelined() const {
  symm_pipelined_call_t call{
      .struct_size = sizeof(call), .rows = call_.rows, .algorithm = call_.algorithm};
  if (gathers()) {
    call.columns = call_.columns;
    call.dtype = call_.dtype;
    call.flags = by_rows() ? 0 : SYMM_PIPELINE_ONE_LANE;
    call.input = call_.a;
    call.scales = call_.scaling == SYMM_SCALE_SHARDED_ROWS ? call_.a_scale : nullptr;
    call.output = call_.gathered;
  } else {
    const Product& whole = wholes_.front();
    call.columns = whole.shape.n;
    (by_rows() ? call.rows : call.columns) /= ranks_;
    call.dtype = static_cast<symm_dtype_t>(whole.shape.output_type);
    call.reduction = call_.reduction;
    call.flags = shares_gpu_ ? SYMM_PIPELINE_ONE_LANE : 0;
    call.output = whole.output;
  }
  const uint64_t if_shared = gathers() ? kRowsWorthGatheringInStagesOnASharedGpu
                                       : kRowsWorthScatteringInStagesOnASharedGpu;
  if (call.algorithm == SYMM_ALGORITHM_AUTO &&
      call.rows >= (shares_gpu_ ? if_shared : kRowsWorthAStage))
    call.algorithm = SYMM_ALGORITHM_COPY_ENGINE;
  return call;
}

uint64_t Matmul::MostScales() const {
  return call_.scaling < SYMM_SCALE_ROWS ? 0 : call_.rows * (gathers() ? ranks_ : 1);
}

// `shard` counts from the stage's first.
void Matmul::Gathered(const symm_stage_t& stage, int shard, Product& part) const {
  Shape& shape = part.shape;
  part.a = static_cast<const std::byte*>(stage.data) +
           shard * call_.rows * call_.columns * ElementBytes(shape.a_type);
  if (by_rows()) {
    shape.m = stage.count * call_.rows;
    part.output += stage.first * call_.rows * shape.n * ElementBytes(shape.output_type);
    if (call_.scaling == SYMM_SCALE_ROWS) part.a_scale += stage.first * call_.rows;
  } else {
    shape.k = call_.columns;
    Advance(part, (stage.first + shard) * call_.columns, 0);
  }
  if (call_.scaling == SYMM_SCALE_SHARDED_ROWS) part.a_scale = stage.scales + shard * call_.rows;
}

void Matmul::Scattered(const symm_stage_t& stage, int shard, Product& part) const {
  Shape& shape = part.shape;
  if (by_rows()) {
    const uint64_t rows = shape.m / ranks_;
    shape.m = stage.count * rows;
    part.a += stage.first * rows * shape.k * ElementBytes(shape.a_type);
    if (shape.scales_by_row) part.a_scale += stage.first * rows;
  } else {
    shape.n /= ranks_;
    const uint64_t column = (stage.first + shard) * shape.n;
    Advance(part, 0, column);
    if (part.bias != nullptr) part.bias += column * ElementBytes(shape.bias_type);
    if (shape.scales_by_row) part.b_scale += column;
  }
  part.output = static_cast<std::byte*>(stage.data) +
                shard * shape.m * shape.n * ElementBytes(shape.output_type);
}

// Shards of rows adjoin, so one product takes all that a stage has.
void Matmul::ForEachProduct(const symm_stage_t& stage, bool first_stage,
                            absl::FunctionRef<void(const Product&)> visit) const {
  for (const Product& whole : wholes_) {
    if (whole.shape.m * whole.shape.n == 0) continue;
    for (int shard = 0; shard < (by_rows() ? 1 : stage.count); ++shard) {
      Product part = whole;
      gathers() ? Gathered(stage, shard, part) : Scattered(stage, shard, part);
      if (gathers() && !by_rows() && (shard > 0 || !first_stage)) {
        part.shape.accumulates = true;
        part.shape.bias_type = DataType::kNone;
        part.bias = nullptr;
      }
      visit(part);
    }
  }
}

}  // namespace symm::gemm

#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/ops/deform_conv/cpu/product.h"

namespace deformd::conv::cpu {
namespace {

// oneDNN plans for, and runs on, as many threads as OpenMP offers the caller.
class SingleThreaded {
 public:
  SingleThreaded() { omp_set_num_threads(1); }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() { omp_set_num_threads(threads_); }

 private:
  int threads_ = omp_get_max_threads();
};

const dnnl::engine& Engine() {
  static const absl::NoDestructor<dnnl::engine> kEngine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

absl::Status StatusOf(const dnnl::error& error) {
  return {error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN: ", error.what())};
}

dnnl::memory::desc RowMajor(int64_t rows, int64_t columns, int64_t stride) {
  return {{rows, columns}, dnnl::memory::data_type::f32, {stride, 1}};
}

// Weights no wider than a panel are already in the order that oneDNN's kernels read, so it
// multiplies them where they lie. Its primitive cache keeps the generated code between requests.
class DnnlProduct final : public Product<float> {
 public:
  explicit DnnlProduct(const ProductShape& shape)
      : columns_(RowMajor(shape.rows, shape.depth, shape.column_stride)),
        weights_(RowMajor(shape.depth, shape.width, shape.width)),
        sums_(RowMajor(shape.rows, shape.width, shape.width)) {
    dnnl::post_ops accumulate;
    accumulate.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(accumulate);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    const SingleThreaded single_threaded;
    const dnnl::matmul::primitive_desc plan(Engine(), columns_, weights_, sums_, attributes);
    scratch_ = plan.scratchpad_desc();
    matmul_ = dnnl::matmul(plan);
  }

  int64_t scratch_bytes() const override { return static_cast<int64_t>(scratch_.get_size()); }

  absl::Status Accumulate(const ProductMemory<float>& memory) const override try {
    const auto wrap = [](const dnnl::memory::desc& layout, const void* data) {
      return dnnl::memory(layout, Engine(), const_cast<void*>(data));
    };
    const SingleThreaded single_threaded;
    matmul_.execute(dnnl::stream(Engine()),
                    {{DNNL_ARG_SRC, wrap(columns_, memory.columns)},
                     {DNNL_ARG_WEIGHTS, wrap(weights_, memory.weights)},
                     {DNNL_ARG_DST, wrap(sums_, memory.sums)},
                     {DNNL_ARG_SCRATCHPAD, wrap(scratch_, memory.scratch)}});
    return absl::OkStatus();
  } catch (const dnnl::error& error) {
    return StatusOf(error);
  }

 private:
  dnnl::memory::desc columns_;
  dnnl::memory::desc weights_;
  dnnl::memory::desc sums_;
  dnnl::memory::desc scratch_;
  dnnl::matmul matmul_;
};

}  // namespace

template <>
absl::StatusOr<std::unique_ptr<const Product<float>>> Product<float>::Create(
    const ProductShape& shape) try {
  return std::make_unique<DnnlProduct>(shape);
} catch (const dnnl::error& error) {
  return StatusOf(error);
}

}  // namespace deformd::conv::cpu

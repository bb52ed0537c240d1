#include <array>
#include <deque>
#include <mutex>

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

// One thread's handles for calling a product. Making them takes longer than a small product does.
class Caller {
 public:
  explicit Caller(const dnnl::matmul::primitive_desc& plan) : stream_(Engine()) {
    for (size_t index = 0; index < kRoles.size(); ++index) {
      const dnnl::memory::desc layout = plan.query_md(dnnl::query::exec_arg_md, kRoles[index]);
      operands_[index] = dnnl::memory(layout, Engine(), DNNL_MEMORY_NONE);
    }
  }

  void Call(const dnnl::matmul& matmul, const ProductMemory<float>& memory) const {
    const std::array<const void*, 4> data = {memory.left, memory.right, memory.sums,
                                             memory.scratch};
    std::array<dnnl_exec_arg_t, 4> arguments{};
    const std::scoped_lock lock(mutex_);
    for (size_t index = 0; index < kRoles.size(); ++index) {
      operands_[index].set_data_handle(const_cast<void*>(data[index]));
      arguments[index] = {kRoles[index], operands_[index].get()};
    }
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(matmul.get(), stream_.get(), arguments.size(), arguments.data()),
        "could not run a product");
  }

 private:
  static constexpr std::array kRoles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                        DNNL_ARG_SCRATCHPAD};

  mutable std::mutex mutex_;  // One launch may be run by several teams of threads at once.
  dnnl::stream stream_;
  std::array<dnnl::memory, 4> operands_;
};

// Weights no wider than a panel are already in the order that oneDNN's kernels read, so it
// multiplies them where they lie. Its primitive cache keeps the generated code between requests.
class DnnlProduct final : public Product<float> {
 public:
  DnnlProduct(const ProductShape& shape, int threads) {
    dnnl::post_ops accumulate;
    if (shape.accumulate) accumulate.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(accumulate);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    const SingleThreaded single_threaded;
    const dnnl::matmul::primitive_desc plan(
        Engine(), RowMajor(shape.rows, shape.depth, shape.left_stride),
        RowMajor(shape.depth, shape.width, shape.right_stride),
        RowMajor(shape.rows, shape.width, shape.sum_stride), attributes);
    scratch_bytes_ = static_cast<int64_t>(plan.scratchpad_desc().get_size());
    matmul_ = dnnl::matmul(plan);
    for (int thread = 0; thread < threads; ++thread) callers_.emplace_back(plan);
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

  absl::Status Multiply(const ProductMemory<float>& memory, int thread) const override try {
    const SingleThreaded single_threaded;
    callers_[thread].Call(matmul_, memory);
    return absl::OkStatus();
  } catch (const dnnl::error& error) {
    return StatusOf(error);
  }

 private:
  int64_t scratch_bytes_ = 0;
  dnnl::matmul matmul_;
  std::deque<Caller> callers_;
};

}  // namespace

template <>
absl::StatusOr<std::unique_ptr<const Product<float>>> Product<float>::Create(
    const ProductShape& shape, int threads) try {
  return std::make_unique<DnnlProduct>(shape, threads);
} catch (const dnnl::error& error) {
  return StatusOf(error);
}

}  // namespace deformd::conv::cpu

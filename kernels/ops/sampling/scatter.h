#pragma once

// A scatter builds each plane of a gradient from terms, each of which adds to a few of its pixels.
// An operator describes one with a View that has
//
//   ScatterShape scatter_shape() const;
//   void* grad_input;
//   static constexpr int kMaxScatterThreads;          // What its registers allow in a GPU block.
//   static constexpr int kUsualAdds;                  // Few terms call add more often.
//   template <typename T> using Terms = ...;
//
// where Terms<T>(view, plane) has
//
//   int64_t count() const;
//   Wide<T> Gradient(int64_t term) const;                // The value that the term shares out.
//   Term Load(int64_t term) const;                       // What can be read a term ahead.
//   void Visit(int64_t term, Term, const Add&) const;    // Calls add(pixel, value).
//
// A term adds to one pixel at most kMaxAddsPerTerm times.

#include <cstdint>

namespace deformd::sampling {

inline constexpr int kMaxAddsPerTerm = 4;

struct ScatterShape {
  int64_t planes;
  int32_t pixels;
  int64_t max_terms;  // Of any one plane.
};

}  // namespace deformd::sampling

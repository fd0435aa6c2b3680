// From a model's output to its answers, by the rules of cogo_engine/target.py.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstddef>
#include <optional>
#include <vector>

namespace cogo {

class Scores {
 public:
  // `output` must hold `width` scores for each of `images`.
  Scores(const Ort::Value& output, std::size_t images, std::size_t width);

  // The first of the highest scores, counted from `class_offset`.
  // Nothing if the image has a NaN score, or if its highest is infinite.
  std::optional<std::size_t> top_class(std::size_t image, std::size_t class_offset) const;

 private:
  std::size_t width_;
  std::vector<double> values_;
};

}  // namespace cogo

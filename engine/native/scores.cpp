#include "scores.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "error.h"

namespace cogo {
namespace {

template <typename Element>
std::vector<double> widen(const Ort::Value& output, std::size_t count) {
  const Element* const first = output.GetTensorData<Element>();
  std::vector<double> values(count);
  std::transform(first, first + count, values.begin(), [](Element value) {
    if constexpr (std::is_arithmetic_v<Element>) {
      return static_cast<double>(value);
    } else {
      return static_cast<double>(value.ToFloat());
    }
  });
  return values;
}

// Quantised scores need no scale or zero point: neither changes their order.
std::vector<double> as_doubles(const Ort::Value& output, std::size_t count) {
  switch (const auto type = output.GetTensorTypeAndShapeInfo().GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return widen<float>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return widen<double>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return widen<Ort::Float16_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return widen<std::uint8_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return widen<std::int8_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: return widen<std::uint16_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: return widen<std::int16_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return widen<std::int32_t>(output, count);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return widen<std::int64_t>(output, count);
    default:
      fail("The model's scores have ONNX type ", type, ". Export it with float or integer scores.");
  }
}

}  // namespace

Scores::Scores(const Ort::Value& output, std::size_t images, std::size_t width) : width_(width) {
  const auto tensor = output.GetTensorTypeAndShapeInfo();
  const auto shape = tensor.GetShape();
  const std::size_t count = tensor.GetElementCount();
  if (shape.size() < 2 || static_cast<std::size_t>(shape[0]) != images || count != images * width) {
    fail("The model did not return ", width, " scores for each of ", images,
         " images. Try --batch-size 1.");
  }
  values_ = as_doubles(output, count);
}

std::optional<std::size_t> Scores::top_class(std::size_t image, std::size_t class_offset) const {
  const double* const first = values_.data() + image * width_;
  const double* const last = first + width_;
  const bool has_nan = std::any_of(first, last, [](double score) { return std::isnan(score); });
  if (has_nan || std::isinf(*std::max_element(first, last))) return std::nullopt;
  const double* const first_class = first + class_offset;
  return static_cast<std::size_t>(std::max_element(first_class, last) - first_class);
}

}  // namespace cogo

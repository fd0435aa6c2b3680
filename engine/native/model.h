// The ONNX Runtime session.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstddef>
#include <string>
#include <vector>

#include "bundle.h"
#include "options.h"

namespace cogo {

// ONNX Runtime's version and execution providers, for people to read.
std::string describe_runtime();

class Model {
 public:
  Model(const Options& options, const Header& header);

  // ONNX Runtime's own name for the provider in use.
  const std::string& provider() const { return provider_; }

  // The output that holds the class scores, for the first `images` tensors.
  Ort::Value run(std::vector<char>& tensors, std::size_t images);

 private:
  const Header& header_;
  std::string path_;
  std::string provider_;
  Ort::Env environment_;
  Ort::Session session_{nullptr};
};

}  // namespace cogo

// Reads what `cogo bundle` wrote. docs/replay.md describes the format.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace cogo {

// What a file held when the bundle was made.
struct FileRecord {
  std::uint64_t bytes;
  std::uint64_t checksum;
  std::string name;
};

struct Header {
  std::uint64_t images;
  std::string input;
  ONNXTensorElementDataType type;
  std::vector<std::int64_t> image_shape;
  std::size_t image_bytes;
  std::size_t fixed_batch;  // 0 if the model takes any
  std::string output;
  std::size_t classes;  // without the leading scores that class_offset drops
  std::size_t class_offset;
  FileRecord model;
  std::vector<FileRecord> external_weights;
  FileRecord tensors;
  FileRecord rows;
  std::string target;  // passed on, unread, to `cogo score`
};

// Both are passed on as they are: `image` is already quoted for CSV.
struct Row {
  std::string image;
  std::string check;
};

class Bundle {
 public:
  explicit Bundle(const std::filesystem::path& folder);

  const Header& header() const { return header_; }

  // The predictions are reported as those of the bundle's model, so no other may make them.
  void check_model(const std::filesystem::path& model) const;

  // Puts the next image's tensor in `tensor`, which has room for header().image_bytes.
  Row read(char* tensor);

  // Once every image is read: that they were the bytes that were written.
  void check_intact() const;

 private:
  std::ifstream open(const FileRecord& file) const;

  std::filesystem::path folder_;
  Header header_;
  std::ifstream tensors_;
  std::ifstream rows_;
  std::uint32_t tensors_checksum_ = 0;
  std::uint32_t rows_checksum_;
};

}  // namespace cogo

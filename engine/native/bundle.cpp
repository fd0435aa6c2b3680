#include "bundle.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>
#include <tuple>
#include <utility>

#include "checksum.h"
#include "error.h"
#include "numbers.h"

namespace cogo {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kFormat = 1;
constexpr std::uintmax_t kLargestHeader = 1 << 20;

template <typename... Parts>
[[noreturn]] void damaged(const fs::path& path, const Parts&... cause) {
  fail(path.string(), " is damaged: ", cause..., ". Copy the bundle again, or make a new one.");
}

// The `key value` lines of bundle.txt.
class Fields {
 public:
  explicit Fields(fs::path path) : path_(std::move(path)) {
    std::ifstream file(path_, std::ios::binary);
    if (!file || !fs::is_regular_file(path_)) {
      fail(path_.string(), ": cannot be read. Give the folder that 'cogo bundle' wrote.");
    }
    if (fs::file_size(path_) > kLargestHeader) damaged(path_, "it is over 1 MiB");
    const std::string content(std::istreambuf_iterator<char>(file), {});
    std::istringstream lines(content);
    for (std::string key, value; lines >> key && lines.ignore() && std::getline(lines, value);) {
      values_[key].push_back(value);
    }
    if (number("cogo-bundle") != kFormat) {
      fail(path_.string(), " has format ", text("cogo-bundle"), ", and this program reads ",
           kFormat, ". Build cogo-replay from the release that made the bundle.");
    }
    if (number("checksum") != checksum(content.substr(0, content.rfind("checksum ")))) {
      damaged(path_, "it was cut short or edited");
    }
  }

  const std::string& text(const std::string& key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) damaged(path_, "it has no '", key, "'");
    return found->second.front();
  }

  std::uint64_t number(const std::string& key) const {
    const auto value = whole_number(text(key));
    if (!value) damaged(path_, "its '", key, "' is not a whole number");
    return *value;
  }

  std::size_t size(const std::string& key) const { return static_cast<std::size_t>(number(key)); }

  FileRecord file(const std::string& key) const { return as_file(text(key)); }

  std::vector<FileRecord> files(const std::string& key) const {
    std::vector<FileRecord> records;
    if (const auto found = values_.find(key); found != values_.end()) {
      for (const std::string& value : found->second) records.push_back(as_file(value));
    }
    return records;
  }

 private:
  FileRecord as_file(const std::string& value) const {
    FileRecord record{};
    std::istringstream words(value);
    words >> record.bytes >> record.checksum;
    if (!std::getline(words.ignore(), record.name)) damaged(path_, "'", value, "' names no file");
    return record;
  }

  fs::path path_;
  std::map<std::string, std::vector<std::string>> values_;
};

Header read_header(const fs::path& path) {
  static const std::map<std::string, std::pair<ONNXTensorElementDataType, std::size_t>> kTypes = {
      {"float32", {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 4}},
      {"float16", {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 2}},
      {"uint8", {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1}},
  };
  const Fields fields(path);
  const auto type = kTypes.find(fields.text("type"));
  if (type == kTypes.end()) damaged(path, "its type '", fields.text("type"), "' is unknown");

  Header header{};
  header.images = fields.number("images");
  header.input = fields.text("input");
  std::tie(header.type, header.image_bytes) = type->second;
  std::istringstream shape(fields.text("shape"));
  for (std::int64_t length = 0; shape >> length;) {
    header.image_shape.push_back(length);
    header.image_bytes *= static_cast<std::size_t>(length);
  }
  header.fixed_batch = fields.size("batch");
  header.output = fields.text("output");
  header.classes = fields.size("classes");
  header.class_offset = fields.size("class_offset");
  header.model = fields.file("model");
  header.external_weights = fields.files("weights");
  header.tensors = fields.file("tensors");
  header.rows = fields.file("rows");
  header.target = fields.text("target");
  if (header.images * header.image_bytes != header.tensors.bytes) {
    damaged(path, "its images and shape do not add up to the size of its tensors");
  }
  return header;
}

void check_model_file(const fs::path& path, const FileRecord& expected) {
  if (!fs::is_regular_file(path)) {
    fail(path.string(), ": no such file. The bundle needs the model's ", expected.name, ".");
  }
  if (fs::file_size(path) != expected.bytes || file_checksum(path) != expected.checksum) {
    fail(path.string(), " is not the ", expected.name, " that the bundle was made for. ",
         "Copy that file again, or run 'cogo bundle' for this model.");
  }
}

}  // namespace

Bundle::Bundle(const fs::path& folder)
    : folder_(folder),
      header_(read_header(folder / "bundle.txt")),
      tensors_(open(header_.tensors)),
      rows_(open(header_.rows)) {
  std::string column_names;
  std::getline(rows_, column_names);
  rows_checksum_ = checksum(column_names + '\n');
}

std::ifstream Bundle::open(const FileRecord& file) const {
  const fs::path path = folder_ / fs::u8path(file.name);
  std::ifstream stream(path, std::ios::binary);
  if (!stream) fail(path.string(), ": cannot be read. Copy the whole bundle.");
  if (const auto bytes = fs::file_size(path); bytes != file.bytes) {
    damaged(path, "it has ", bytes, " bytes instead of ", file.bytes);
  }
  return stream;
}

void Bundle::check_model(const fs::path& model) const {
  check_model_file(model, header_.model);
  for (const FileRecord& weights : header_.external_weights) {
    check_model_file(model.parent_path() / fs::u8path(weights.name), weights);
  }
}

Row Bundle::read(char* tensor) {
  if (!tensors_.read(tensor, static_cast<std::streamsize>(header_.image_bytes))) {
    damaged(folder_ / header_.tensors.name, "it ends early");
  }
  tensors_checksum_ = checksum({tensor, header_.image_bytes}, tensors_checksum_);

  std::string record;
  do {  // a quoted file name may hold line breaks
    std::string line;
    if (!std::getline(rows_, line)) damaged(folder_ / header_.rows.name, "it ends early");
    record += line + '\n';
  } while (std::count(record.begin(), record.end(), '"') % 2 != 0);
  rows_checksum_ = checksum(record, rows_checksum_);
  record.pop_back();
  const auto comma = record.rfind(',');
  return {record.substr(0, comma), record.substr(comma + 1)};
}

void Bundle::check_intact() const {
  if (tensors_checksum_ != header_.tensors.checksum) {
    damaged(folder_ / header_.tensors.name, "its checksum is wrong");
  }
  if (rows_checksum_ != header_.rows.checksum) {
    damaged(folder_ / header_.rows.name, "its checksum is wrong");
  }
}

}  // namespace cogo

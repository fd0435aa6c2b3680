#include "predictions.h"

#include <iomanip>
#include <random>
#include <sstream>

#include "error.h"

namespace cogo {

namespace fs = std::filesystem;

PredictionFile::PredictionFile(const fs::path& path, const std::string& target,
                               const std::string& runtime)
    : path_(path),
      partial_(path.parent_path() / ("." + std::to_string(std::random_device()()) + ".partial")) {
  check_unused();
  std::ostringstream columns;
  columns << std::quoted(target, '"', '"') << ',' << std::quoted(runtime, '"', '"');
  last_columns_ = columns.str();

  std::error_code shown_by_the_write;
  fs::create_directories(path.parent_path(), shown_by_the_write);
  file_.open(partial_, std::ios::binary);
  file_ << "image,prediction,cogo_check,cogo_target,cogo_runtime\n";
  check_written();
}

PredictionFile::~PredictionFile() {
  file_.close();
  std::error_code ignored;
  fs::remove(partial_, ignored);
}

void PredictionFile::add(const Row& row, std::size_t prediction) {
  file_ << row.image << ',' << prediction << ',' << row.check << ',' << last_columns_ << '\n';
  last_columns_ = ",";
  check_written();
}

void PredictionFile::finish() {
  file_.close();
  check_written();
  check_unused();
  fs::rename(partial_, path_);
}

void PredictionFile::check_unused() const {
  if (!path_.has_filename() || fs::is_directory(path_)) {
    fail(path_.string(), " is a folder. Give --out a file, such as predictions.csv.");
  }
  if (fs::exists(fs::symlink_status(path_))) {
    fail(path_.string(), " exists. Choose another --out, or remove it.");
  }
}

void PredictionFile::check_written() const {
  if (!file_) {
    fail(path_.string(), ": cannot be written. Check its folder's permissions and free space.");
  }
}

}  // namespace cogo

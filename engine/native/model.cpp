#include "model.h"

#include <cctype>
#include <cstdint>
#include <memory>

#include "error.h"

namespace cogo {
namespace {

std::string lower_case(std::string text) {
  for (char& each : text) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return text;
}

std::string short_name(const std::string& provider) {
  const std::string name = lower_case(provider);
  return name.substr(0, name.find("executionprovider"));
}

std::string find_provider(const std::string& wanted) {
  for (const std::string& provider : Ort::GetAvailableProviders()) {
    if (short_name(provider) == short_name(wanted)) return provider;
  }
  fail("There is no provider '", wanted, "' in ", describe_runtime(),
       ". Choose one of those, or build against an ONNX Runtime that has it.");
}

void add_cuda(Ort::SessionOptions& session, std::unordered_map<std::string, std::string> settings) {
  settings.emplace("use_tf32", "0");  // as Python scores, unless the user says otherwise
  std::vector<const char*> keys, values;
  for (const auto& [key, value] : settings) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  const OrtApi& api = Ort::GetApi();
  OrtCUDAProviderOptionsV2* cuda = nullptr;
  Ort::ThrowOnError(api.CreateCUDAProviderOptions(&cuda));
  const std::shared_ptr<OrtCUDAProviderOptionsV2> owner(cuda, api.ReleaseCUDAProviderOptions);
  Ort::ThrowOnError(api.UpdateCUDAProviderOptions(cuda, keys.data(), values.data(), keys.size()));
  session.AppendExecutionProvider_CUDA_V2(*cuda);
}

Ort::SessionOptions session_options(const Options& options, const std::string& provider) {
  Ort::SessionOptions session;
  if (options.threads) session.SetIntraOpNumThreads(static_cast<int>(*options.threads));
  try {
    if (short_name(provider) == "cuda") {
      add_cuda(session, options.provider_options);
    } else if (short_name(provider) != "cpu") {
      session.AppendExecutionProvider(provider, options.provider_options);
    } else if (!options.provider_options.empty()) {
      fail("The cpu provider has no settings. Remove --provider-option, or add --provider.");
    }
  } catch (const Ort::Exception& error) {
    fail("ONNX Runtime cannot start its ", provider, ": ", error.what(),
         "\nCheck its libraries and settings, or choose another --provider.");
  }
  return session;
}

}  // namespace

std::string describe_runtime() {
  std::string providers;
  for (const std::string& provider : Ort::GetAvailableProviders()) {
    providers += (providers.empty() ? "" : ", ") + short_name(provider);
  }
  return "ONNX Runtime " + Ort::GetVersionString() + " (providers: " + providers + ")";
}

Model::Model(const Options& options, const Header& header)
    : header_(header),
      path_(options.model.string()),
      provider_(find_provider(options.provider)),
      // Failures reach us as exceptions; the log would only repeat them.
      environment_(ORT_LOGGING_LEVEL_FATAL, "cogo-replay") {
  const Ort::SessionOptions settings = session_options(options, provider_);
  try {
    session_ = Ort::Session(environment_, options.model.c_str(), settings);
  } catch (const Ort::Exception& error) {
    fail(path_, ": ONNX Runtime ", Ort::GetVersionString(), " cannot load it: ", error.what(),
         "\nBuild against a newer ONNX Runtime, or export the model for this one.");
  }
}

Ort::Value Model::run(std::vector<char>& tensors, std::size_t images) {
  std::vector<std::int64_t> shape = header_.image_shape;
  shape.insert(shape.begin(), static_cast<std::int64_t>(images));
  const char* const input_name = header_.input.c_str();
  const char* const output_name = header_.output.c_str();
  try {
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    const std::size_t bytes = images * header_.image_bytes;
    const auto input = Ort::Value::CreateTensor(memory, tensors.data(), bytes, shape.data(),
                                                shape.size(), header_.type);
    return std::move(session_.Run({}, &input_name, &input, 1, &output_name, 1).front());
  } catch (const Ort::Exception& error) {
    fail(path_, ": the model failed on a batch of ", images, ": ", error.what(),
         "\nTry a smaller --batch-size or another --provider.");
  }
}

}  // namespace cogo

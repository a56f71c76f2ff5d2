#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "text/json.hpp"

namespace pumice::text {

/// One stage on the way from tokens to text. It holds back what later tokens could still change.
class DecoderStage {
 public:
  using Output = std::vector<std::string>;

  virtual ~DecoderStage() = default;
  virtual void push(const std::string& token, Output& output) = 0;
  virtual void finish(Output&) {}
};

/// One sequence of tokens being decoded.
class Decoding {
 public:
  explicit Decoding(std::vector<std::unique_ptr<DecoderStage>> stages)
      : stages_(std::move(stages)) {}

  /// Both return the text that has become final.
  std::string push(const std::string& token) { return pass({token}, false); }
  std::string finish() { return pass({}, true); }

 private:
  std::string pass(std::vector<std::string> tokens, bool last);

  std::vector<std::unique_ptr<DecoderStage>> stages_;
};

class Decoder {
 public:
  explicit Decoder(const Json& json);

  Decoding start() const;

 private:
  std::vector<std::function<std::unique_ptr<DecoderStage>()>> stages_;
};

}  // namespace pumice::text

#pragma once

#include <memory>
#include <string>

#include "formats/pt2/pickle.hpp"
#include "ir/graph/aten.hpp"

namespace pumice::formats::pt2 {

/// A weight that `torch.save` wrote, since it is of a tensor subclass, or a tensor within one.
///
/// A subclass such as torchao's only wraps plain tensors: integers, scales and zero points. The
/// graph takes those out by name and has all the arithmetic, so the class itself need not be known.
class PickledTensor {
 public:
  PickledTensor(const Bytes& saved, std::string name);

  const std::string& name() const { return name_; }
  /// It has no elements of its own.
  bool is_wrapper() const;
  PickledTensor inner(const std::string& attribute) const;
  /// Of one that is no wrapper. `dtype` is that of its elements.
  aten::Weight weight(DType dtype) const;

 private:
  struct File;

  /// The callee and the arguments that would rebuild it, and its attributes if it has any.
  struct Recipe {
    std::string_view callee;
    const Pickle::Object* arguments = nullptr;
    const Pickle::Object* attributes = nullptr;
  };
  Recipe recipe_of(const Pickle::Object& object) const;

  std::shared_ptr<File> file_;
  std::string name_;
  Recipe recipe_;
};

}  // namespace pumice::formats::pt2

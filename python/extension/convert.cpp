#include "convert.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string>

#include "ir/dtype.hpp"
#include "ir/fail.hpp"
#include "runtime/device/convert.hpp"

namespace pumice::python {
namespace {

constexpr std::array all_dtypes = {DType::float32, DType::float16,   DType::bfloat16,
                                   DType::float64, DType::int64,     DType::int32,
                                   DType::int16,   DType::int8,      DType::uint8,
                                   DType::boolean, DType::complex64, DType::complex128};

// Handles into modules that stay loaded. The references are never dropped, as the interpreter is
// gone by the time statics are destroyed.
nb::handle keep(nb::object object) { return object.release(); }

struct Torch {
  nb::handle tensor_type;
  nb::handle from_numpy;
  nb::handle strided;
  std::array<nb::handle, all_dtypes.size()> dtypes;

  nb::handle dtype(DType dtype) const {
    return dtypes[std::ranges::find(all_dtypes, dtype) - all_dtypes.begin()];
  }
};

// Null until the program itself has imported torch.
const Torch* loaded_torch() {
  static std::optional<Torch> found;
  if (found) return &*found;
  nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid() || !nb::hasattr(module, "from_numpy")) return nullptr;
  Torch torch{keep(module.attr("Tensor")), keep(module.attr("from_numpy")),
              keep(module.attr("strided"))};
  for (size_t i = 0; i < all_dtypes.size(); ++i) {
    torch.dtypes[i] = keep(module.attr(std::string(name_of(all_dtypes[i])).c_str()));
  }
  return &found.emplace(torch);
}

nb::handle loaded_numpy() {
  static nb::handle numpy;
  if (!numpy.is_valid()) numpy = keep(nb::module_::import_("numpy"));
  return numpy;
}

template <class Number>
Tensor scalar(DType dtype, Number value) {
  Tensor tensor(dtype, {});
  std::memcpy(tensor.mutable_data(), &value, sizeof value);
  return tensor;
}

// From the format characters of the buffer protocol. Other byte orders have none.
std::optional<DType> buffer_dtype(std::string_view format, Py_ssize_t size) {
  if (format.starts_with('=') || format.starts_with('@')) format.remove_prefix(1);
  if (format == "f") return DType::float32;
  if (format == "e") return DType::float16;
  if (format == "d") return DType::float64;
  if (format == "i" || format == "l" || format == "q") {
    return size == 8 ? DType::int64 : DType::int32;
  }
  if (format == "Zf") return DType::complex64;
  if (format == "Zd") return DType::complex128;
  if (format == "h") return DType::int16;
  if (format == "b") return DType::int8;
  if (format == "B") return DType::uint8;
  if (format == "?") return DType::boolean;
  return std::nullopt;
}

// Nothing, unless the array is dense and of a dtype that Pumice has.
std::optional<Tensor> view_buffer(nb::handle array, std::vector<nb::object>& alive) {
  // A memoryview also stops the array from being resized while the GIL is released.
  nb::object view = nb::steal(PyMemoryView_FromObject(array.ptr()));
  if (!view.is_valid()) {
    PyErr_Clear();
    return std::nullopt;
  }
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  const std::optional<DType> dtype = buffer_dtype(buffer.format, buffer.itemsize);
  if (!dtype || !PyBuffer_IsContiguous(&buffer, 'C')) return std::nullopt;
  alive.push_back(view);
  return Tensor::borrow(*dtype, {buffer.shape, buffer.shape + buffer.ndim}, buffer.buf);
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Int;  // bfloat16 too, which travels as its bits
  if (dtype == DType::float16 || dtype == DType::float32 || dtype == DType::float64) {
    code = Code::Float;
  }
  if (is_complex(dtype)) code = Code::Complex;
  if (dtype == DType::uint8) code = Code::UInt;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

nb::object share_with_numpy(const Tensor& host) {
  nb::capsule owner(new Tensor(host), [](void* p) noexcept { delete static_cast<Tensor*>(p); });
  const std::vector<size_t> shape(host.shape().begin(), host.shape().end());
  // An empty array still needs an address.
  void* data = host.bytes() > 0 ? const_cast<void*>(host.data()) : owner.data();
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr,
                                dlpack_dtype(host.dtype()))
      .cast(nb::rv_policy::reference);
}

}  // namespace

Tensor Borrower::borrow(nb::handle object, std::string_view name) {
  if (nb::isinstance<Tensor>(object)) {
    kind_ = Kind::resident;
    return nb::cast<Tensor>(object);
  }
  if (PyBool_Check(object.ptr())) return scalar(DType::boolean, object.is(Py_True));
  if (PyFloat_Check(object.ptr())) return scalar(DType::float64, nb::cast<double>(object));
  if (PyLong_Check(object.ptr())) {
    int64_t value = 0;
    if (!nb::try_cast(object, value)) {
      fail<InputError>("input '{}': {} does not fit in 64 bits", name, nb::str(object).c_str());
    }
    return scalar(DType::int64, value);
  }
  const Torch* torch = loaded_torch();
  if (torch && nb::isinstance(object, torch->tensor_type)) {
    kind_ = std::max(kind_, Kind::torch);
    return borrow_torch(object, name);
  }
  const nb::handle numpy = loaded_numpy();
  if (nb::isinstance(object, numpy.attr("ndarray")) ||
      nb::isinstance(object, numpy.attr("generic"))) {
    return borrow_numpy(object, name);
  }
  if (nb::hasattr(object, "__dlpack__")) return borrow_dlpack(object, name);
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    fail<InputError>("input '{}': got a {}, but takes an array, a tensor or a number", name,
                     nb::inst_name(object).c_str());
  }
  const nb::object view = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!view.is_valid()) throw nb::python_error();
  return borrow_numpy(numpy.attr("asarray")(view), name);
}

Tensor Borrower::borrow_dlpack(nb::handle array, std::string_view name) {
  const int device = nb::cast<int>(nb::int_(array.attr("__dlpack_device__")()[0]));
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value &&
      device != nb::device::rocm_host::value) {
    fail<InputError>(
        "input '{}': the array is on a device, of DLPack type {}; bring it to the host", name,
        device);
  }
  nb::ndarray<nb::ro> given;
  if (!nb::try_cast(array, given, false)) {
    fail<InputError>("input '{}': the {} could not be read through DLPack", name,
                     nb::inst_name(array).c_str());
  }
  const nb::dlpack::dtype dtype = given.dtype();
  using Code = nb::dlpack::dtype_code;
  const bool bfloat16 = Code(dtype.code) == Code::Bfloat && dtype.bits == 16;
  if (dtype.lanes != 1 || dtype.bits < 8 || dtype.code > uint8_t(Code::Bool)) {
    fail<InputError>("input '{}': DLPack's dtype {} of {} bits is not supported", name, dtype.code,
                     dtype.bits);
  }
  // NumPy takes care of strides. It has no bfloat16, which it is shown as bits.
  const std::vector<size_t> shape(given.shape_ptr(), given.shape_ptr() + given.ndim());
  const nb::capsule owner(new nb::ndarray<nb::ro>(given),
                          [](void* p) noexcept { delete static_cast<nb::ndarray<nb::ro>*>(p); });
  nb::ndarray<nb::numpy, nb::ro> view(given.size() > 0 ? given.data() : owner.data(), shape.size(),
                                      shape.data(), owner, given.stride_ptr(),
                                      bfloat16 ? dlpack_dtype(DType::bfloat16) : dtype);
  const Tensor tensor = borrow_numpy(view.cast(nb::rv_policy::reference), name);
  return bfloat16 ? Tensor::borrow(DType::bfloat16, tensor.shape(), tensor.data()) : tensor;
}

// Plain attribute reads take a tenth of the time of PyTorch's DLPack export.
Tensor Borrower::borrow_torch(nb::handle tensor, std::string_view name) {
  const Torch& torch = *loaded_torch();
  const auto is_true = [](const nb::object& value) { return value.is(Py_True); };
  if (!is_true(tensor.attr("is_cpu"))) {
    const nb::object device = tensor.attr("device");
    fail<InputError>("input '{}': the tensor is on '{}'; bring it to the CPU with .cpu()", name,
                     nb::str(device).c_str());
  }
  if (!tensor.attr("layout").is(torch.strided) || is_true(tensor.attr("is_nested"))) {
    fail<InputError>("input '{}': the tensor is sparse or nested, but must be dense", name);
  }
  const nb::object torch_dtype = tensor.attr("dtype");
  const auto dtype =
      std::ranges::find_if(all_dtypes, [&](DType d) { return torch_dtype.is(torch.dtype(d)); });
  if (dtype == all_dtypes.end()) {
    fail<InputError>("input '{}': dtype {} is not supported", name, nb::str(torch_dtype).c_str());
  }
  nb::object dense = tensor.attr("contiguous")();
  if (is_true(dense.attr("is_neg")())) dense = dense.attr("resolve_neg")();
  if (is_complex(*dtype)) dense = dense.attr("resolve_conj")();
  alive_.push_back(dense);

  std::vector<int64_t> shape;
  for (nb::handle size : nb::borrow<nb::tuple>(dense.attr("shape"))) {
    shape.push_back(nb::cast<int64_t>(size));
  }
  const void* data = PyLong_AsVoidPtr(dense.attr("data_ptr")().ptr());
  if (!data && std::ranges::count(shape, 0) == 0) {
    fail<InputError>("input '{}': the tensor has no memory of its own", name);
  }
  return Tensor::borrow(*dtype, std::move(shape), data);
}

Tensor Borrower::borrow_numpy(nb::handle array, std::string_view name) {
  const nb::handle numpy = loaded_numpy();
  const nb::object dtype = array.attr("dtype");
  const char family = nb::str(dtype.attr("kind")).c_str()[0];
  if (std::string_view("fiubc").find(family) != std::string_view::npos) {
    if (auto tensor = view_buffer(array, alive_)) return *tensor;
    // Strided, byte-swapped, or unsigned with a signed type that holds it.
    const int size = nb::cast<int>(dtype.attr("itemsize"));
    const bool widen = family == 'u' && size > 1;
    if (widen && size == 8 &&
        nb::cast<uint64_t>(nb::int_(array.attr("max")(nb::arg("initial") = 0))) > INT64_MAX) {
      fail<InputError>("input '{}': a uint64 value does not fit int64", name);
    }
    const nb::object native = widen ? nb::str("int64") : dtype.attr("newbyteorder")("=");
    if (auto tensor = view_buffer(numpy.attr("asarray")(array, native, "C"), alive_))
      return *tensor;
  }
  fail<InputError>("input '{}': dtype {} is not supported", name, nb::str(dtype).c_str());
}

nb::object to_python(const Tensor& tensor, Kind kind) {
  if (kind == Kind::resident) return nb::cast(tensor, nb::rv_policy::copy);
  const bool bfloat16 = tensor.dtype() == DType::bfloat16;
  if (kind == Kind::numpy)
    return share_with_numpy(bfloat16 ? runtime::convert(tensor, DType::float32, {}) : tensor);
  const Torch& torch = *loaded_torch();
  nb::object result = torch.from_numpy(share_with_numpy(tensor));
  return bfloat16 ? result.attr("view")(torch.dtype(DType::bfloat16)) : result;
}

}  // namespace pumice::python

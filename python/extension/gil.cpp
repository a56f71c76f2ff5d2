#include "gil.hpp"

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "runtime/internal.hpp"

namespace pumice::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Polling for Ctrl-C takes the GIL, for which it may wait 5 ms.
constexpr auto poll_interval = 100ms;
constexpr auto patience_at_exit = 10s;

/// One run of the work given to `without_gil`, which starts again after a Ctrl-C that raises
/// nothing.
struct Attempt {
  PyThreadState* state = nullptr;
  Clock::time_point next_poll;
  bool interrupted = false;
};

unsigned long main_thread = 0;
/// Null on other threads, as only the main one is given signals.
thread_local Attempt* watched = nullptr;
std::atomic<int> running = 0;
std::atomic<bool> exiting = false;

// Only notes a Ctrl-C. Python's handler runs later, as it might call the model whose lock is held.
bool should_stop() {
  if (watched == nullptr) return exiting;
  if (watched->interrupted || Clock::now() < watched->next_poll) return watched->interrupted;
  PyEval_RestoreThread(watched->state);
  watched->interrupted = PyOS_InterruptOccurred() != 0;
  PyEval_SaveThread();
  watched->next_poll = Clock::now() + poll_interval;
  return watched->interrupted;
}

// Daemon threads must be out of the driver before the process tears it down.
void wait_for_daemons() {
  exiting = true;
  const auto end = Clock::now() + patience_at_exit;
  while (running > 0 && Clock::now() < end) std::this_thread::sleep_for(1ms);
}

// Before 3.14, a daemon thread that asks for the GIL during exit is ended by unwinding its stack,
// which would abort the process. It sleeps instead, as it does from 3.14 on.
void take_gil(PyThreadState* state) {
  struct Trap {
    bool armed = true;
    ~Trap() {
      if (!armed) return;
      for (;;) std::this_thread::sleep_for(1h);
    }
  } trap;
  PyEval_RestoreThread(state);
  trap.armed = false;
}

void call_interrupt_handler() {
  const nb::object handler = nb::module_::import_("signal").attr("getsignal")(SIGINT);
  if (PyCallable_Check(handler.ptr()) != 0) handler(SIGINT, nb::none());
}

}  // namespace

void watch_for_interrupts() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  internal::set_interrupt_check(&should_stop);
  Py_AtExit(&wait_for_daemons);
  // A fork has none of its parent's other threads to wait for.
  const nb::module_ os = nb::module_::import_("os");
  if (nb::hasattr(os, "register_at_fork")) {
    os.attr("register_at_fork")(nb::arg("after_in_child") = nb::cpp_function([] { running = 0; }));
  }
}

void run_without_gil(const std::function<void()>& work) {
  for (;;) {
    ++running;
    Attempt attempt{PyEval_SaveThread(), Clock::now() + poll_interval};
    if (PyThread_get_thread_ident() == main_thread) watched = &attempt;
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    watched = nullptr;
    --running;
    take_gil(attempt.state);
    if (attempt.interrupted) call_interrupt_handler();
    if (!failure) return;
    if (!attempt.interrupted) std::rethrow_exception(failure);
  }
}

}  // namespace pumice::python

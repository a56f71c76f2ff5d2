#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <new>
#include <sstream>

#include "commands.hpp"
#include "platform/console.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

constexpr int bad_request = 2;
constexpr int device_failure = 3;

CLI::App& add_command(CLI::App& app, Request& request, void (*command)(const Request&),
                      const char* name, const char* summary, const char* example) {
  CLI::App& parser = *app.add_subcommand(name, summary);
  parser.footer(fmt::format("Example:\n  pumice {} {}", name, example));
  parser.add_flag("--json", request.json, "Print the report as JSON");
  parser.callback([&request, command] { command(request); });
  return parser;
}

std::string option_of(std::string flag) {
  std::ranges::replace(flag, '-', '_');
  return flag;
}

CLI::Option* add_model(CLI::App& parser, Request& request) {
  const auto add = [&](const char* name, const char* values, const char* help) {
    parser
        .add_option_function<std::string>(
            fmt::format("--{}", name),
            [&request, name](const std::string& value) {
              request.options.set(option_of(name), value);
              request.precision_is_given |= option_of(name) == "precision";
            },
            help)
        ->type_name(values)
        ->group("Model options (the first value is the default)");
  };
  add("device", "auto|INDEX|NAME", "The best device, or one by index or part of its name");
  add("precision", "model|fp16|fast", "fp16 stores floats in 16 bits; fast also computes in fewer");
  add("storage", "auto|buffer|texture", "Where activations lie");
  add("packing", "auto|width|height|channels", "The dimension in a texel, or innermost");
  add("tier", "auto|baseline|subgroup|matrix|matrix2", "The highest family of kernels to use");
  add("limits", "device|minimum", "minimum acts as the weakest Vulkan 1.1 device");
  add("method", "forward|NAME", "Which of the file's methods to run");
  add("shaders", "DIR", "Take the shaders from a folder that `pumice shaders` wrote");
  add("cache", "auto|DIR|off", "Where compiled shaders and tunings are kept");
  add("guards", "warn|strict", "What a size that fails a guard of unknown origin leads to");
  add("seed", "fresh|INTEGER", "For a model that draws random numbers");
  parser.add_flag("--fuse,!--no-fuse", request.options.fuse, "Merge operators into one kernel")
      ->group("Model options (the first value is the default)");
  parser.add_flag("--tune", request.options.tune, "Tune the kernels first, as `pumice tune` does")
      ->group("Model options (the first value is the default)");
  add("tune-seconds", "50|SECONDS", "About how long tuning may take");
  return parser.add_option("MODEL", request.model, "A .pt2 or .pte file")->type_name("");
}

void add_inputs(CLI::App& parser, Request& request) {
  parser
      .add_option("-i,--input", request.inputs,
                  "An .npy file by position or name, an .npz file of named arrays, or NAME=INTEGER")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
}

void add_runs(CLI::App& parser, Request& request, const char* help) {
  parser.add_option("--runs", request.runs, help)->check(CLI::Range(1, 1'000'000));
}

void add_generation(CLI::App& parser, Request& request) {
  const auto add = [&](const char* name, const char* value, const char* help) {
    parser
        .add_option_function<std::string>(
            fmt::format("--{}", name),
            [&request, name](const std::string& text) {
              request.generation.set(option_of(name), text);
            },
            help)
        ->type_name(value);
  };
  add("max-new-tokens", "COUNT", "The longest answer; by default until the cache is full");
  add("temperature", "NUMBER",
      "0, the default, takes the likeliest token; above that they are drawn");
  add("top-k", "COUNT", "Draw from so many of the likeliest tokens");
  add("top-p", "SHARE", "Draw from the fewest that make up this share of the probability");
  add("min-p", "SHARE", "Draw from those with this share of the likeliest one's probability");
  add("repetition-penalty", "NUMBER", "Above 1, makes tokens less likely to come again");
  parser.add_option("--stop", request.generation.stop_strings, "End an answer before this text")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  add_model(parser, request)->required()->description("A .pt2 file of pumice.llm.export");
}

void add_language_commands(CLI::App& app, Request& request) {
  CLI::App& writer =
      add_command(app, request, generate, "generate", "Continue a text with a language model",
                  "smollm2.pt2 --prompt 'Once upon a time' --max-new-tokens 20");
  writer.add_option("--prompt", request.prompt, "The text to continue, or for an encoder to read")
      ->type_name("TEXT");
  writer
      .add_option("-i,--input", request.inputs, "An array for the model's encoder, or an .npz file")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  add_generation(writer, request);

  CLI::App& talker = add_command(app, request, chat, "chat",
                                 "Talk with a language model: a line in, an answer out",
                                 "smollm2.pt2 --temperature 0.7 --top-p 0.9");
  talker.add_option("--system", request.system, "The system prompt")->type_name("TEXT");
  add_generation(talker, request);
}

void add_commands(CLI::App& app, Request& request) {
  add_command(app, request, devices, "devices", "List the Vulkan devices", "--json");

  CLI::App& checker = add_command(app, request, check, "check",
                                  "Show inputs, outputs, memory and every unsupported operator",
                                  "model.pt2 --storage texture");
  add_model(checker, request)->required();

  CLI::App& runner = add_command(app, request, run, "run", "Run a model on arrays from files",
                                 "model.pt2 --input x.npy --output out.npz");
  add_model(runner, request)->required();
  add_inputs(runner, request);
  runner
      .add_option("-o,--output", request.output,
                  "Write the outputs here; an .npy file takes only one")
      ->type_name("FILE.npz|FILE.npy");

  add_language_commands(app, request);

  CLI::App& timer = add_command(app, request, bench, "bench",
                                "Measure load time and latency, on random inputs unless given",
                                "model.pt2 --precision fp16");
  add_model(timer, request)->required();
  add_inputs(timer, request);
  add_runs(timer, request, "Calls to time; by default as many as fit in a second");

  CLI::App& profiler = add_command(app, request, profile, "profile",
                                   "Show each kernel's GPU time beside its source nodes",
                                   "model.pt2 --trace trace.json");
  add_model(profiler, request)->required();
  add_inputs(profiler, request);
  add_runs(profiler, request, "Calls to take the median of; by default 10");
  profiler.add_option("--trace", request.trace, "Write a trace that ui.perfetto.dev opens")
      ->type_name("FILE.json");

  CLI::App& tuner =
      add_command(app, request, tune, "tune",
                  "Time a model's candidate kernels, and keep the fastest for later loads",
                  "model.pt2 --precision fp16 --tune-seconds 5");
  add_model(tuner, request)->required();

  CLI::App& dumper = add_command(app, request, shaders, "shaders",
                                 "Compile a model's shaders ahead of time, or every template",
                                 "model.pt2 --limits minimum --output shaders");
  add_model(dumper, request);
  dumper.get_option("MODEL")->required(false);
  dumper.add_option("-o,--output", request.output, "The folder to write into")
      ->type_name("DIR")
      ->required();
}

void tell(const std::string& message) { platform::write_text(stderr, "pumice: " + message + "\n"); }

int report(const char* message, int status) {
  tell(message);
  return status;
}

int execute(int argc, char** argv) {
  CLI::App app("Runs PyTorch models on any Vulkan GPU.", "pumice");
  app.set_version_flag("--version", std::string(internal::version()));
  app.footer("Exit status: 0 done; 2 bad usage, file, input or model; 3 device failure.");
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  platform::use_binary_streams();
  internal::show_progress();
  Request request;
  request.options.on_warning = [](const std::string& message) { tell("warning: " + message); };
  add_commands(app, request);
  try {
    app.parse(argc, app.ensure_utf8(argv));
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int status = app.exit(error, std::cout, complaint);
    platform::write_text(stderr, complaint.str());
    return status == 0 ? 0 : bad_request;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return bad_request;
  }
  return std::fflush(stdout) == 0 ? 0 : report("cannot write to standard output", bad_request);
}

}  // namespace
}  // namespace pumice::cli

int main(int argc, char** argv) {
  using namespace pumice::cli;
  try {
    return execute(argc, argv);
  } catch (const pumice::DeviceError& error) {
    return report(error.what(), device_failure);
  } catch (const std::bad_alloc&) {
    return report("out of memory", device_failure);
  } catch (const std::exception& error) {
    return report(error.what(), bad_request);
  }
}

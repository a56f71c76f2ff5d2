"""The lint that keeps each folder to what docs/architecture.md lets it use."""

import shutil

import pytest

from manual import ROOT
from scripts.folders import faults


@pytest.mark.parametrize(
    ("file", "line", "fault"),
    [
        ("src/ops/a.cpp", '#include "ir/symbolic/expr.hpp"', None),
        ("src/ops/a.cpp", '#include "gpu/context.hpp"', "src/ops may not use src/gpu/context.hpp"),
        ("src/ops/a.cpp", '#include "../gpu/context.hpp"', "may not use src/gpu/context.hpp"),
        ("src/runtime/a.cpp", '#include "gpu/context.hpp"', None),
        ("cli/a.cpp", '#include "runtime/internal.hpp"', None),
        (
            "cli/a.cpp",
            '#include "runtime/call/method.hpp"',
            "cli may not use src/runtime/call/method.hpp",
        ),
        (
            "include/pumice/a.hpp",
            '#include "ir/symbolic/expr.hpp"',
            "may not use src/ir/symbolic/expr.hpp",
        ),
        ("include/pumice/a.hpp", "#include <fmt/format.h>", "public header may not use fmt"),
        ("src/runtime/a.cpp", "#include <vulkan/vulkan.h>", "only src/gpu"),
        ("include/pumice/vulkan.h", "#include <vulkan/vulkan_core.h>", None),
        ("include/pumice/a.hpp", '#include "pumice/vulkan.h"', "may not use"),
        ("src/ops/a.cpp", '#include "pumice/vulkan.h"', "may not use"),
        ("examples/a.cpp", "#include <pumice/vulkan.h>", None),
        ("src/gpu/a.cpp", "#if defined(_WIN32)", "only src/platform"),
        ("src/new/a.cpp", "", "not in the table"),
        ("src/ops/new/a.cpp", "", "not in the table"),
        ("src/formats/new/a.cpp", "", None),
        ("src/ops/nn/a.cpp", '#include "ir/symbolic/expr.hpp"', None),
        ("src/ops/nn/a.cpp", '#include "ops/lower/table.hpp"', None),
        ("src/ops/lower/a.cpp", '#include "ops/nn/window.hpp"', "src/ops/lower may not use"),
        ("src/runtime/plan/a.cpp", '#include "runtime/internal.hpp"', None),
        ("src/runtime/plan/a.cpp", '#include "runtime/call/method.hpp"', "may not use"),
        ("src/runtime/a.cpp", '#include "runtime/call/method.hpp"', "may not use"),
    ],
)
def test_a_line(tmp_path, file, line, fault):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    headers = [
        "ir/symbolic/expr.hpp",
        "gpu/context.hpp",
        "runtime/internal.hpp",
        "runtime/call/method.hpp",
    ]
    headers += ["ops/lower/table.hpp", "ops/nn/window.hpp"]
    names = [*(f"src/{header}" for header in headers), "include/pumice/vulkan.h"]
    for name, text in [*((name, "") for name in names), (file, line)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [fault in found for found in faults(tmp_path)] == ([True] if fault else [])

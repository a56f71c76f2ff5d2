"""The lint that keeps out what MSVC cannot compile."""

import pytest

from scripts.msvc import faults_of_shader, faults_of_source


@pytest.mark.parametrize(
    "code",
    [
        "if (__builtin_mul_overflow(a, b, &c)) return;",
        "__int128 wide = 0;",
        "ssize_t count = 0;",
        "[[gnu::always_inline]] void f();",
        "x = a ?: b;",
        "return 2 * M_PI;",
        "long size = 0;",
        "x = 1L << 40;",
        "const auto* row = std::ranges::find(table, name);",
        "const Row* row =\n    std::lower_bound(a, b, c);",
        "const char* first = text.begin();",
        "print(path.string());",
        f'auto text = R"x({"a" * 17000})x";',
    ],
    ids=lambda code: code[:30],
)
def test_a_fault_is_found_on_its_line(code):
    assert [line for line, _ in faults_of_source(f"/* one\ntwo */ int a = 1'000;\n{code}\n")] == [3]


def test_words_in_comments_and_literals_are_no_faults():
    code = """
        // A long time, and path.string().
        fail("too long: {}", '"', R"(__builtin_x ")", 1'000'000, "a \\" long");
        const auto row = std::ranges::find(table, name);
        long long a = 1LL; Py_ssize_t b = 0;
    """
    assert not list(faults_of_source(code))


def test_a_shader_must_fit_one_literal():
    assert not list(faults_of_shader("a" * 16000))
    assert list(faults_of_shader("é" * 9000))

"""Text in and out: from Python, from the command line, and from C."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import tokenizers
import transformers

import pumice
import pumice.llm
from decoders import greedy, random_decoder

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
HELLO = [{"role": "user", "content": "Grüß dich 👋"}]


def byte_tokenizer():
    """A token for each byte, so that a random model splits characters and spoils some."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<|start|>", "<|end|>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE)


TOKENIZER = byte_tokenizer()
MODEL = random_decoder("llama", vocab_size=len(TOKENIZER))
END = TOKENIZER.convert_tokens_to_ids("<|end|>")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("chat") / "modèle.pt2"
    pumice.llm.export(MODEL, path, max_tokens=200, weights="fp32", tokenizer=TOKENIZER)
    return path


@pytest.fixture(scope="module")
def generator(path):
    return pumice.llm.Generator(path)


def answer_to(messages, count):
    prompt = TOKENIZER.apply_chat_template(messages, add_generation_prompt=True).input_ids
    ids = [*greedy(MODEL, prompt, count), END]
    return TOKENIZER.decode(ids[: ids.index(END)], skip_special_tokens=True)


def answers_to(questions, count, messages=()):
    messages = list(messages)
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer_to(messages, count)})
    return [message["content"] for message in messages if message["role"] == "assistant"]


def command(*arguments, feed=b""):
    return subprocess.run(["pumice", *map(str, arguments)], input=feed, capture_output=True)


def test_text_and_ids_are_the_tokenizers(generator):
    text = "a\0é <|end|>👩‍🔬"
    ids = TOKENIZER.encode(text)
    assert generator.encode(text) == ids
    assert generator.decode(ids) == text
    assert generator.decode(ids, skip_special_tokens=True) == text.replace("<|end|>", "")
    assert generator.decode(ids[0]) == "a"


def test_a_chat_streams_what_transformers_decodes(generator):
    pieces = list(generator.chat(HELLO, 150))
    assert "".join(pieces) == answer_to(HELLO, 150)
    assert all(pieces) and len(pieces) > 10
    parts = [{"role": "user", "content": [{"type": "text", "text": HELLO[0]["content"]}]}]
    assert list(generator.chat(parts, 150)) == pieces


def test_a_chat_ends_with_its_turn(generator):
    answers = [generator.chat(HELLO, temperature=1e6, seed=seed) for seed in range(8)]
    reasons = {(list(answer), answer.stop_reason)[1] for answer in answers}
    assert reasons == {"stop_id", "length"}


def test_stop_strings(generator):
    whole = answer_to(HELLO, 60)
    for stop in (whole[9:13], whole[:1], whole[-3:]):
        answer = generator.chat(HELLO, 60, stop_strings=[whole[2:6] + "never", stop])
        assert "".join(answer) == whole[: whole.index(stop)]
        assert answer.stop_reason == "stop_string"
    # What was held back as the start of one comes out in the end.
    assert "".join(generator.chat(HELLO, 60, stop_strings=whole[-2:] + "never")) == whole

    ids = greedy(MODEL, [5, 6], 30)
    last = next(i for i in range(5, 30) if ids[i] < 90 and ids[i] not in ids[:i])
    stop = TOKENIZER.decode(ids[last])
    assert list(generator.generate([5, 6], 30, stop_strings=stop)) == ids[: last + 1]


def test_a_stop_string_may_be_a_special_token(generator):
    draw = lambda seed, **more: generator.generate([5], temperature=1e6, seed=seed, **more)
    seed, ids = next((seed, ids) for seed in range(20) if END in (ids := list(draw(seed))))
    answer = draw(seed, stop_strings=["never", "<|end|>"])
    assert (list(answer), answer.stop_reason) == (ids[: ids.index(END) + 1], "stop_string")


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ("Hello", "must be a list"),
        ([], "at least one turn"),
        ([{"role": "user"}], '"content"'),
        ([{"role": "user", "content": 3}], "must be a str"),
        ([{"role": "user", "content": "\ud800"}], "surrogate"),
        ([{"role": "user", "content": [{"type": "image"}]}], "more than text"),
        ([{"role": "narrator", "content": "Hello"}], "narrator"),
        ([{"role": "user", "content": "x" * 200}], "max_tokens=200"),
    ],
)
def test_bad_messages_are_refused_at_once(generator, messages, complaint):
    with pytest.raises(pumice.InputError, match=complaint):
        generator.chat(messages)


def test_generate_from_the_command_line_and_from_c(path):
    expected = TOKENIZER.decode(greedy(MODEL, TOKENIZER.encode("Où"), 20), skip_special_tokens=True)
    flags = ["generate", path, "--prompt", "Où", "--max-new-tokens", 20]
    assert command(*flags).stdout.decode() == expected + "\n"
    assert subprocess.check_output(["complete", path, "Où", "20"]).decode() == expected + "\n"
    assert json.loads(command(*flags, "--json").stdout) == {
        "text": expected,
        "stop_reason": "length",
    }
    drawn = [command(*flags, "--temperature", 2, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.parametrize("feed", [b"Hi\nAnd?\n", b"\xef\xbb\xbfHi\r\n\r\nAnd?"])
def test_chat_on_a_pipe(path, feed):
    system = {"role": "system", "content": "Be brief."}
    done = command("chat", path, "--max-new-tokens", 8, "--system", system["content"], feed=feed)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.decode() == "\n".join(answers_to(["Hi", "And?"], 8, [system])) + "\n"


@pytest.mark.parametrize("name", ["generate", "chat"])
def test_the_example_of_help(path, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(path, "smollm2.pt2")
    example = re.search(r"Example:\n +pumice (.*)", command(name, "--help").stdout.decode())[1]
    assert command(*shlex.split(example)).returncode == 0


def test_a_long_chat_drops_its_oldest_turns(path):
    questions = [letter * 70 for letter in "abc"]
    done = command("chat", path, "--max-new-tokens=4", "--json", feed="\n".join(questions).encode())
    texts = [json.loads(line)["text"] for line in done.stdout.splitlines()]
    assert (texts[0], texts[2]) == tuple(answers_to([q], 4)[0] for q in questions[::2])
    assert done.returncode == 0 and b"oldest turns" in done.stderr


def test_the_commands_say_what_is_wrong(path):
    ids_only = "tests/data/llm_1_fp32.pt2"
    for arguments, feed, complaint in [
        (["chat", path], "Hi\n".encode("utf-16"), "UTF-16"),
        (["chat", path], "café\n".encode("latin-1"), "UTF-8"),
        (["chat", path], b"x" * 300, "max_tokens=200"),
        (["chat", ids_only], b"", "no tokenizer"),
        (["chat", "tests/data/counter.pt2"], b"", "not from pumice.llm.export"),
        (["generate", path], b"", "--prompt"),
        (["generate", path, "--prompt", "a", "--top-p", "2"], b"", "top_p"),
        (["generate", path, "--prompt", "a", "--top-k", "1.5"], b"", "top_k"),
    ]:
        done = command(*arguments, feed=feed)
        assert (done.returncode, done.stdout) == (2, b""), arguments
        assert complaint in done.stderr.decode()


def test_on_a_terminal_an_error_or_ctrl_c_ends_only_the_answer(path):
    ours, theirs = pty.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["pumice", "chat", path], stdin=theirs, **pipes) as process:
        os.write(ours, b"x" * 300 + b"\n" + HELLO[0]["content"].encode() + b"\n")
        start = os.read(process.stdout.fileno(), 1)
        process.send_signal(signal.SIGINT)
        os.write(ours, b"\x04")
        rest, messages = process.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0 and b"max_tokens=200" in messages
    assert answer_to(HELLO, 150).startswith((start + rest).decode()[:-1])


@pytest.mark.slow
def test_shipped_shaders_include_the_samplers(path, generator, tmp_path):
    assert command("shaders", path, "--output", tmp_path).returncode == 0
    shipped = pumice.llm.Generator(path, shaders=tmp_path)
    drawing = [{"temperature": 1} | more for more in ({}, {"top_k": 9}, {"top_p": 0.9})]
    for settings in [{}, {"repetition_penalty": 2}, *drawing]:
        expected = list(generator.generate([1, 2], 5, seed=1, **settings))
        assert list(shipped.generate([1, 2], 5, seed=1, **settings)) == expected


@pytest.mark.slow
def test_from_a_folder_to_a_conversation_in_two_commands(tmp_path):
    MODEL.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    export = [sys.executable, "-m", "pumice.llm", tmp_path, tmp_path / "m.pt2", "--weights=fp32"]
    subprocess.run(export, check=True)
    done = command("chat", tmp_path / "m.pt2", "--max-new-tokens=8", feed=b"Hi")
    assert done.stdout.decode() == answers_to(["Hi"], 8)[0] + "\n"

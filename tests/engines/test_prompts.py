"""Every field of a prompts file is honoured, refused or named."""

import json
import shutil

import pytest
import toy

from countermark import CountermarkError, Profile, detect, generate, load_model
from countermark.generation.prompts import bundled_prompts, read_prompts, read_text_prompts

EVERY_MESSAGE = "{% for it in messages %}{{ it.content }}{% endfor %} no"
SYSTEM, USER = {"role": "system", "content": " café"}, {"role": "user", "content": " yes"}
ANSWER = {"role": "assistant", "content": " end."}


@pytest.fixture
def with_template(toy_folder, tmp_path):
    def copy(template):
        folder = shutil.copytree(toy_folder, tmp_path / "model", dirs_exist_ok=True)
        (folder / "chat_template.jinja").write_text(template)
        return str(folder)

    return copy


@pytest.fixture
def key(with_template, keyring):
    made = Profile.create("chat", model=with_template(EVERY_MESSAGE)).with_payload_bits(16)
    keyring.add(made)
    return made


@pytest.fixture
def saved(tmp_path):
    def save(*lines):
        path = tmp_path / "prompts.jsonl"
        path.write_text("\n".join(it if isinstance(it, str) else json.dumps(it) for it in lines))
        return path

    return save


@pytest.fixture
def run(cli, key, saved):
    def run(*lines, options=("--json", "--max-tokens", 20)):
        return cli("generate", "chat", "--prompts", saved(*lines), "--seed", 0, *options)

    return run


@pytest.mark.parametrize(
    ("line", "seen"),
    [
        ({"prompt": " yes", "system": " café"}, " café yes"),
        ({"messages": [SYSTEM, USER, ANSWER, USER]}, " café yes end. yes"),
        ({"prompt": [SYSTEM, USER]}, " café yes"),
        ({"system": " café", "messages": [USER]}, " café yes"),
        ({"messages": [SYSTEM, USER | {"content": [{"type": "text", "text": " no"}]}]}, " café no"),
    ],
)
def test_the_model_sees_every_message(run, line, seen):
    [reply] = toy.json_lines(run(line).out)
    assert line.items() <= reply.items()
    assert reply["text"] == json.loads(run({"prompt": seen}).out)["text"]
    assert reply["text"] != json.loads(run({"prompt": " yes"}).out)["text"]


def test_each_line_gets_its_own_payload_or_else_the_commands(run, key):
    lines = [{"prompt": " yes", "payload": it} for it in ("c0de", "0xBEEF", None)]
    length = "--min-tokens", 150, "--max-tokens", 150
    replies = toy.json_lines(run(*lines, options=("--json", "--payload", "002a", *length)).out)
    assert [detect(it["text"], key).payload for it in replies] == ["c0de", "beef", "002a"]
    assert [it["note"] for it in replies] == [None] * 3


@pytest.mark.parametrize("options", [{}, {"within": 20}, {"within": 20, "temperature": 0}])
def test_a_batch_of_many_payloads_writes_what_each_would_alone(key, options):
    options = options | {"model": load_model(key.model), "seed": 0, "max_tokens": 30}
    prompts, payloads = [" yes", [SYSTEM, USER], " no"], ["c0de", "beef", None]
    together = generate(key, prompts, payload=payloads, **options)
    assert together == generate(key, prompts, payload=payloads, batch_size=1, **options)
    with pytest.raises(CountermarkError, match="3 payloads for 2 prompts"):
        generate(key, prompts[:2], payload=payloads, **options)


def test_ids_and_labels_come_back_with_their_replies(run):
    lines = {"prompt": " yes", "ID": 0, "text": "mine"}, {"prompt": " no", "id": "b"}
    result = run(*lines)
    first, second = toy.json_lines(result.out)
    assert (first["id"], first["metadata"], second["id"]) == (0, {"text": "mine"}, "b")
    assert "not given to the model: text." in result.err
    assert "reply 2, id b:" in run(*lines, options=("--max-tokens", 5)).err


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ({"prompt": "a", "messages": [USER]}, "either"),
        ({"system": "a"}, "either"),
        ({"messages": "a"}, "list of messages"),
        ({"messages": []}, "list of messages"),
        ({"messages": [USER, ANSWER]}, "the user's"),
        ({"messages": [{"role": "tool", "content": "a"}, USER]}, "role"),
        ({"messages": [ANSWER | {"tool_calls": [{}]}, USER]}, "tool_calls"),
        ({"messages": [USER | {"content": [{"type": "image_url"}]}]}, "must be text"),
        ({"messages": [SYSTEM, USER], "system": "a"}, "not both"),
        ({"prompt": "a", "system": ["a"]}, "must be a string"),
        ({"prompt": "a", "payload": 42}, "string of hex digits"),
        ({"prompt": "a", "payload": ""}, "hex digits"),
        ({"prompt": "a", "payload": "c0ffee"}, "24-bit"),
        ({"prompt": "a", "paylod": "c0de"}, "write 'payload'"),
        ({"prompt": "a", "system_prompt": "a"}, "write 'system'"),
        ({"prompt": "a", "max_tokens": 5}, "cannot be set for one line"),
        ({"prompt": "a", "Prompt": "b"}, "twice"),
        ('{"prompt": "a", "payload": "c0de", "payload": "beef"}', "twice"),
        ('{"prompt": "a", "id": NaN}', "'id' holds NaN"),
        ('{"prompt": "a", "score": [1e999]}', "'score' holds NaN or infinity"),
        ({"prompt": "a", "systemPrompt": "a"}, "write 'system'"),
        ({"prompt": "a", "sytem": "a"}, "write 'system'"),
        ([USER], 'write {"messages"'),
        ({"prompt": " "}, "empty"),
    ],
)
def test_a_line_that_cannot_be_honoured_stops_the_run_before_any_reply(run, line, reason):
    result = run({"prompt": " yes"}, "", line)
    assert (result.status, result.out) == (2, "")
    assert "prompts.jsonl, line 3: " in result.err and reason in result.err


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ messages[-1].content }}", "leaves out a message of the role 'system'"),
        ("{{ raise_exception('No system role') }}", "refuses these messages: No system role"),
    ],
)
def test_a_template_may_not_lose_a_message(with_template, template, reason):
    with pytest.raises(CountermarkError, match=reason):
        load_model(with_template(template)).encode_prompt([SYSTEM, USER])


def test_a_base_model_takes_no_conversation(tmp_path):
    base = load_model(toy.save_model(tmp_path, chat=False))
    assert base.encode_prompt([USER]) == base.encode_prompt(" yes")
    with pytest.raises(CountermarkError, match="no chat template"):
        base.encode_prompt([SYSTEM, USER])


def test_other_commands_refuse_or_name_what_they_cannot_use(saved):
    said, chat = [], saved({"prompt": " yes", "system": " café", "id": 1, "kind": "news"})
    assert read_prompts(chat, said.append) == [[SYSTEM, USER]]
    assert said == ["These fields of the prompts are not given to the model: kind."]
    with pytest.raises(CountermarkError, match="sends only"):
        read_text_prompts(chat, said.append)
    with pytest.raises(CountermarkError, match="line 1: only generate"):
        read_prompts(saved({"prompt": "a", "payload": "c0de"}), said.append)
    assert len(set(bundled_prompts())) == 1000


@pytest.mark.parametrize("label", ["stem", "ecosystem", "upload", "style", "pay", "item"])
def test_a_label_is_not_taken_for_a_misspelling(saved, label):
    assert read_prompts(saved({"prompt": "a", label: "b"}), print) == ["a"]


@pytest.mark.parametrize(
    "line", [{"prompt": "a", "system": "b"}, {"Payload": "2a"}, {"messages": [USER]}, [USER]]
)
def test_a_request_among_plain_prompts_is_refused(tmp_path, line):
    plain = ["{name} wants a poem", '{"colour": "red"}', "[1, 2]"]
    (path := tmp_path / "prompts.txt").write_text("\n".join(plain))
    assert read_prompts(path, print) == plain
    path.write_text("\n".join([*plain, json.dumps(line)]))
    with pytest.raises(CountermarkError, match="line 4 is JSON in a file of plain prompts"):
        read_prompts(path, print)


def test_eval_writes_and_scores_replies_to_whole_conversations(cli, key, saved, tmp_path):
    def evaluated(line):
        call = "eval", "-o", tmp_path / "out", "--prompts", saved(line), "--length", 20
        models = "--second-model", key.model, "--entropy-model", key.model, "--judge", key.model
        assert cli(*call, *models, "--with-prompt").status == 0
        return json.loads((tmp_path / "out/report.json").read_text())["arms"][-1]["samples"][0]

    chat = evaluated({"prompt": " yes", "system": " café"})
    assert chat["prompt"] == "system:  café\n\nuser:  yes"
    assert chat["text"] == evaluated({"prompt": " café yes"})["text"]
    assert chat["text"] != evaluated({"prompt": " yes"})["text"]

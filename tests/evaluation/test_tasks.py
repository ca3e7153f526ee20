"""`evaluate --tasks`: each form's prompt, written out by hand, is scored in transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from capture_files import json_lines
from harness import assert_close, assert_equal, assert_says
from tokenizers.processors import TemplateProcessing

import released

LABELLED = {"choices": {"text": ["hay", "mud", "an egg"], "label": ["A", "B", "C"]}}
ASKED = "Question: Which?\nAnswer:"
# A row; its question, or one for each choice; its choices; and the right one.
FORMS = {
    "plain": ({"query": "1 + 2 =", "choices": ["3", "42"], "gold": 0}, "1 + 2 =", ["3", "42"], 0),
    "arc": (
        {"question": "Which?", "answerKey": "C"} | LABELLED,
        ASKED,
        ["hay", "mud", "an egg"],
        2,
    ),
    "openbookqa": (
        {"question_stem": "Hens eat", "answerKey": "B"} | LABELLED,
        "Hens eat",
        ["hay", "mud", "an egg"],
        1,
    ),
    "commonsense_qa": (
        {"question": "Which? ", "question_concept": "hen", "answerKey": "B"} | LABELLED,
        "Question: Which?\nA. hay\nB. mud\nC. an egg\nAnswer:",
        ["A", "B", "C"],
        1,
    ),
    "hellaswag": (
        {"activity_label": "Farm", "ctx_a": "[header] Feed [title] a hen.", "ctx_b": "the COW"}
        | {"endings": ["eats [step] hay.", " sails."], "label": "1"},
        "Farm: Feed. a hen. The cow",
        ["eats hay.", "sails."],
        1,
    ),
    "winogrande": (
        {"sentence": "The _ laid an egg.", "option1": "cow", "option2": "hen", "answer": "2"},
        ["The cow", "The hen"],
        ["laid an egg."] * 2,
        1,
    ),
    "piqa": (
        {"goal": "Which?", "sol1": "hay", "sol2": "mud", "label": 1},
        ASKED,
        ["hay", "mud"],
        1,
    ),
    "social_iqa": (
        {"context": "It rains.", "question": "Which?", "label": "3"}
        | {"answerA": "hay", "answerB": "mud", "answerC": "oat"},
        "Q: It rains. Which?\nA:",
        ["hay", "mud", "oat"],
        2,
    ),
    "sciq": (
        {"support": " Hens lay.", "question": "Which?", "correct_answer": "egg"}
        | {"distractor1": "hay", "distractor2": "mud", "distractor3": "oat"},
        "Hens lay.\n" + ASKED,
        ["hay", "mud", "oat", "egg"],
        3,
    ),
    "boolq": (
        {"passage": "Hens lay.", "question": "Which", "answer": True},
        "Hens lay.\n" + ASKED,
        ["no", "yes"],
        1,
    ),
    "mmlu": (
        {"subject": "farm_life", "question": "Which?", "choices": ["hay", "mud"], "answer": 1},
        "The following are multiple choice questions (with answers) about farm life.\n\n"
        "Which?\nA. hay\nB. mud\nAnswer:",
        ["A", "B"],
        1,
    ),
}
CHOICES = ["hen", "Ship KELP", "2", "barn hay egg naïve"]
ITEMS = [
    {"query": f"{n} + {word} =", "choices": CHOICES[n % 2 :], "gold": n % 3}
    for n, word in enumerate(["pi", "oat", "Fog", "cow", "Tide", "sum", "mud", "Gull", "42", "egg"])
]


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks") / "model"
    return folder, released.save(folder, "granitemoe")


@pytest.fixture
def scored(switchyard, granite):
    def score(rows, *more, **options):
        switchyard.write("task.jsonl", rows if isinstance(rows, str) else json_lines(rows))
        words = ("evaluate", granite[0], "--tasks=task.jsonl", "--json")
        return json.loads(switchyard(*words, *more, **options).stdout)

    return score


@torch.no_grad()
def likelihood(model, question, choice):
    tokenizer = released.tokenizer()
    given = len(tokenizer.encode(question).ids)
    ids = torch.tensor(tokenizer.encode(f"{question} {choice}").ids)
    logs = model(ids[None, :-1]).logits[0].log_softmax(-1)
    return logs[torch.arange(given - 1, len(ids) - 1), ids[given:]].sum().item()


def solved(item):
    return f"{item['query']} {item['choices'][item['gold']]}"


def likelihoods(model, shots, items):
    before = "".join(solved(shot) + "\n\n" for shot in shots)
    return [[likelihood(model, before + i["query"], c) for c in i["choices"]] for i in items]


@pytest.mark.parametrize("form", FORMS)
def test_a_form_has_its_prompt(scored, granite, form):
    row, question, choices, answer = FORMS[form]
    found = scored([row])
    questions = [question] * len(choices) if isinstance(question, str) else question
    expected = [likelihood(granite[1], *pair) for pair in zip(questions, choices, strict=True)]
    assert (found["form"], found["by_item"][0]["answer"]) == (form, answer)
    assert_close(found["by_item"][0]["log_likelihoods"], expected, 1e-5)


def test_accuracy_with_shots_is_transformers_on_any_ranks(switchyard, scored, granite):
    found = scored(ITEMS, "--shots=2")
    items = ITEMS[2:]
    expected = likelihoods(granite[1], ITEMS[:2], items)
    assert [item["line"] for item in found["by_item"]] == list(range(3, 11))
    for item, own in zip(found["by_item"], expected, strict=True):
        assert_close(item["log_likelihoods"], own, 1e-5)
    for name, divisor in (("accuracy", lambda text: 1), ("normalized_accuracy", len)):
        right = [
            np.argmax(np.divide(own, [divisor(c) for c in item["choices"]])) == item["gold"]
            for item, own in zip(items, expected, strict=True)
        ]
        assert 0 < found[name] == np.mean(right)
        assert_close(found[name + "_error"], np.std(right, ddof=1) / np.sqrt(8), 1e-12)
    assert scored(ITEMS, "--shots=2", ranks=3) == found

    switchyard.write("train.jsonl", json_lines(ITEMS[:3]))
    apart = scored(items, "--shots=2", "--shots-from=train.jsonl", "--items=3")["by_item"]
    assert [i["log_likelihoods"] for i in apart] == [
        i["log_likelihoods"] for i in found["by_item"][:3]
    ]


def test_a_subset_is_chosen_on_the_shots(switchyard, scored, granite):
    found = scored(ITEMS, "--shots=3", "--keep=0.67", "-o", "cut.ckpt")
    merit = 0
    for shot in ITEMS[:3]:
        ids = torch.tensor([released.tokenizer().encode(solved(shot)).ids])
        logits = granite[1](ids, output_router_logits=True).router_logits
        merit += torch.stack(logits).softmax(-1).sum(1).detach().numpy()
    assert_equal(found["experts"], np.sort(np.argsort(-merit)[:, :4]))
    assert found["whole_accuracy"] == scored(ITEMS, "--shots=3")["accuracy"]
    switchyard("export", "cut.ckpt", "--as=transformers", "-o", "cut")
    expected = likelihoods(released.load(switchyard.folder / "cut"), ITEMS[:3], ITEMS[3:])
    for item, own in zip(found["by_item"], expected, strict=True):
        assert_close(item["log_likelihoods"], own, 1e-5)


def test_a_question_is_cut_to_the_context_and_gets_no_end_token(switchyard, granite):
    folder = switchyard.folder / "model"
    shutil.copytree(granite[0], folder)
    released.configure(folder, max_position_embeddings=8)
    tokenizer = released.tokenizer()
    ids = tokenizer.encode("hen cow barn hay egg mud oat Tide Gull Fog pi").ids
    tokenizer.post_processor = TemplateProcessing("$A <end>", special_tokens=[("<end>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    item = {
        "query": "hen cow barn hay egg mud oat Tide Gull Fog",
        "choices": ["pi", "3"],
        "gold": 0,
    }
    switchyard.write("task.jsonl", json_lines([item]))
    found = json.loads(switchyard("evaluate", "model", "--tasks=task.jsonl", "--json").stdout)
    count = len(released.tokenizer().encode(" pi").ids)
    logs = granite[1](torch.tensor([ids[-9:-1]])).logits[0, -count:].log_softmax(-1)
    expected = logs[torch.arange(count), ids[-count:]].sum().item()
    assert found["shortened_items"] == 1
    assert_close(found["by_item"][0]["log_likelihoods"][0], expected, 1e-5)


def test_line_ends_typed_spaces_and_decimal_points_change_no_score(scored):
    items = [item | {"gold": float(item["gold"])} for item in ITEMS]
    items[0]["query"] += " "
    items[1]["choices"] = [" " + choice for choice in items[1]["choices"]]
    found = scored("\ufeff" + json_lines(items).replace("\n", "\r\n\r\n"))
    for ours, clean in zip(found["by_item"], scored(ITEMS)["by_item"], strict=True):
        assert ours | {"line": 0} == clean | {"line": 0}


@pytest.mark.parametrize(
    ("text", "more", "words"),
    [
        (json_lines([ITEMS[0], ITEMS[1] | {"gold": 3}]), (), ["task.jsonl:2", "from 0 to 2"]),
        (json_lines([FORMS["hellaswag"][0] | {"label": ""}]), (), ["label", "validation split"]),
        (json_lines([ITEMS[0], FORMS["arc"][0]]), (), ["task.jsonl:2", "arc", "plain"]),
        (json_lines([{"text": "hen"}]), (), ["task.jsonl:1", "no multiple-choice item"]),
        (json.dumps(ITEMS, indent=1), (), ["task.jsonl:1", "JSON Lines"]),
        (json_lines([ITEMS[0] | {"choices": ["4", "0"], "gold": "0"}]), (), ["without quotes"]),
        ("\n", (), ["has no items"]),
        (json_lines(ITEMS[:2]), ("--shots=2",), ["all of its items are shots"]),
        (json_lines(ITEMS), ("--keep=0.5",), ["--shots"]),
        (json_lines(ITEMS), ("--shots=1", "--shots-from=./task.jsonl"), ["the task itself"]),
    ],
)
def test_a_bad_task_is_refused(switchyard, granite, text, more, words):
    switchyard.write("task.jsonl", text)
    assert_says(switchyard.refused("evaluate", granite[0], "--tasks=task.jsonl", *more), *words)

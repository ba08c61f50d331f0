import pytest

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.validators import check, code_block
from tests.samples import completion, feedback_of

CODE = 'def f():\n    return "`a`"\n\nprint(f())'
python = code_block("python")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "form",
    [
        "@",
        "\ufeff\n@\n\n",
        "```python\n@\n```",
        "Here you go:\n\n```Py\n@\n```\nRun it with `python f.py`.",
        "Here you go: ```python\n@```",
        "```\n@\n```",
        "~~~python\n@\n~~~",
        '````python title="f.py"\n@\n````',
        "<think>\n```python\ndraft()\n```\n</think>\n```python\n@\n```",
        "Perhaps\n```python\ndraft()\n```\nNo.</think>```python\n@\n```",
        "<think>Easy.</think>\n@",
        "```python\n@\n```\nAgain:\n```python\n@\n```",
    ],
)
def test_code_is_found_as_models_write_it(form, line_end):
    answer = form.replace("@", CODE).replace("\n", line_end)
    assert code_block()(answer) == python(completion(answer)) == CODE


def test_a_block_in_a_list_loses_its_indent():
    assert python("1. Do this:\n   ```python\n   if a:\n       b()\n   ```") == "if a:\n    b()"


@pytest.mark.parametrize("form", ["@", "```python\n@\n```"])
@pytest.mark.parametrize(
    "code",
    [
        'def f():\n    """Use:\n\n    ```\n    f()\n    ```\n    """',
        'HELP = """\n```python\nf()\n```\n"""',
        'text = re.sub(r"<think>.*?</think>", "", text)',
        "import re\n# drop all up to </think>\nf()",
        "f()  # fences start with ```",
        "rf'\\{x}' + f'\\N{EM DASH}'",
        '"""Größe."""\nsize: int = 1\ngröße("é").show()',
        'LIMIT = 3\n"""How many to try."""',
        "lambda row: row[1]",
        "df[df.price > 10].shape",
        "len(rows) / 2",
        "price * 1.2",
        "[n * n for n in numbers]",
        "[row.name for row in rows]",
        "    return re.findall('\\d\\'', text)",
    ],
)
def test_fences_and_tags_inside_code_are_kept(form, code):
    assert python(form.replace("@", code)) == code


def test_the_language_picks_the_block():
    answer = "```sh\npip install x\n```\n```python\nimport x\n```\n```\noutput\n```"
    assert python(answer) == "import x"
    assert code_block("bash")(answer) == "pip install x"
    assert "3 code blocks" in feedback_of(code_block(), answer)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("```python\na()\n```\nor\n```py\nb()\n```", "2 code blocks"),
        ("```js\na()\n```", 'wrong language: "js"'),
        ("```python\na(", "never closed"),
        ("```python\n\n```", "no code"),
        ("<think>Let me see", "no code"),
        ("Sorry, I cannot help with that.", "is not Python"),
        ("print(\\n)", "is not Python"),
        ("Here it is:\nprint(1)", "in line 1"),
        ("f(" * 500 + ")" * 500, "is not Python"),
        (completion("a()", finish="length"), "cut off"),
    ],
)
def test_feedback_names_the_cause_and_what_is_wanted(answer, cause):
    feedback = feedback_of(python, answer)
    assert cause in feedback and feedback.endswith("one block, between ```python and ```.")


@pytest.mark.parametrize(
    "text",
    [
        "Sorry, no",
        "This is impossible",
        "this is not JSON",
        "Yes if possible else no",
        "Error: timeout",
        "Error: 404",
        "Answer: print(1)",
        "N/A",
        "n/a",
        "Q&A",
        "Failed (timeout)",
        "Échec (timeout)",
        "(sorry for errors in advance)",
        '"I cannot help with that."',
        "# No answer",
        "...",
        "Sure\nprint(1)",
        "抱歉",
    ],
)
def test_what_parses_but_may_be_prose_needs_a_fence(text):
    assert "may be prose" in feedback_of(python, text)
    assert python(f"```python\n{text}\n```") == text


def test_validators_get_the_code(mode):
    options = {"extract": python, "validators": [check(str.isidentifier, "Give a name.")]}
    model, ask, _ = mode.decorated("```\na\n```\n```\nb\n```", "So:\n```\nb\n```", **options)
    assert ask() == "b" and "2 code blocks" in model.requests[1]


def test_mistakes_name_the_mend():
    with pytest.raises(ConfigurationError, match="goes in extract="):
        with_feedback(validators=[python])(str)
    with pytest.raises(ConfigurationError, match="one word"):
        code_block(["python"])
    with pytest.raises(ConfigurationError, match="not a dict"):
        python({"code": "a()"})

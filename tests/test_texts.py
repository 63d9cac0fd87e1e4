"""Labelled texts read the same however they were saved, or get a message that names the cause."""

import csv
import io
import json
import subprocess
import sys

import pytest

from elver.recipes.errors import BadData
from elver.recipes.finding import find_reader
from elver.recipes.hf.rows import MAX_LINE_CHARACTERS, MAX_TEXT_CHARACTERS
from elver.recipes.hf.texts import Text
from support.real import SHARED_DATA

TEXTS = [Text('a, b; "c"\td | e', "odd one"), Text("two\nlines", "café"), Text("NA", "7")]


def read(folder, content, **options):
    path = folder / "texts"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(find_reader("classifier", options).read(path))


def table(header=("text", "label"), row=lambda text: text[:2], **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows([header, *map(row, TEXTS)])
    return out.getvalue()


def json_lines(text="text", label="label", **others):
    return "".join(json.dumps({text: one.text, label: one.label} | others) + "\n" for one in TEXTS)


SAME = {
    "plain": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "pipes": table(delimiter="|"),
    "all quoted, with a byte-order mark": "\ufeff" + table(quoting=csv.QUOTE_ALL),
    "CRLF, also inside quotes": table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "no final newline": table().rstrip(),
    "header case and spaces": table((" TEXT ", "Label")),
    "other usual names": table(("Utterance", "category")),
    "the first name wins": table(("category", "text", "label"), lambda text: ("x", *text[:2])),
    "other order and columns": table(("", "label", "note", "text"), lambda t: (0, t.label, "", t.text)),
    "empty rows": "\n,\n" + table().replace("\nNA", "\n\n,\n , \nNA") + ",\n\n",
    "titles": "sep=;\nTickets, by kind;\n;\n" + table(delimiter=";"),
    "a delimiter after each row": table(row=lambda text: (*text[:2], "")),
    "spaces after delimiters": 'text, label\n"a, b; ""c""\td | e", "odd one"\n"two\nlines", café \nNA, 7\n',
    "decomposed accents in a label": table().replace("é", "e\u0301"),
    "a no-break space in a label": table().replace("odd one", "odd\xa0one"),
    "JSON Lines": json_lines(),
    "JSON Lines from Windows": "\ufeff\r\n" + json_lines("Text", "LABEL", n=[1]).replace("\n", "\r\n\r\n"),
    "a number as a label": json_lines().replace('"7"', "7"),
    "a whole float as a label": json_lines().replace('"7"', "7.0"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_texts_are_read_from(tmp_path, form):
    assert read(tmp_path, SAME[form]) == TEXTS


def test_joined_files_repeat_their_header(tmp_path):
    assert read(tmp_path, 2 * ("\ufeff" + table())) == 2 * TEXTS


def test_options_name_the_columns(tmp_path):
    options = {"text_column": "Body", "label_column": 2024, "id_column": "key", "encoder": "unused"}
    content = "key;text;body;2024\nk1;no;yes;a\n;no;too;b\n"
    assert read(tmp_path, content, **options) == [Text("yes", "a", "k1"), Text("too", "b")]


BAD = {
    "no label column": (
        "Title\nbody;text;kind\na;b;c\n",
        2,
        "no column 'label' among 'body', 'text', 'kind'",
    ),
    "no header": ("hello,greeting\nbye,farewell\n", 1, "--option text_column=NAME"),
    "two that could be the label": ("text,intent,category\na,b,c\n", 1, "'intent' and 'category' could"),
    "one name twice": ("text,label,Text\na,b,c\n", 1, "'text' and 'Text' could"),
    "an unquoted comma": ('text,label\n"a\nb",x\nyes, please,y\n', 4, "3 cells and the header 2"),
    "an unquoted comma and an empty cell": ("text,label,note\na,x,\nyes, please,y,\n", 3, "4 cells"),
    "an unquoted line break": ("text,label\nfirst\nsecond,x\n", 2, "only 1 of the header's 2"),
    "an open quote": ('text,label\na,x\n"b,y\nc,z\n', 3, "do not pair up"),
    "a quote inside quotes": ('text,label\n"say "hi" now",x\n', 2, "do not pair up"),
    "an empty label": ("text,label\na,x\nb, \n", 3, "the label is empty"),
    "an empty text": ("text,label\n,x\n", 2, "the text is empty"),
    "labels that differ in case": ("text,label\na,spam\nb,Spam\n", 3, "'Spam' is 'spam' on line 2"),
    "swapped columns": ("text,label\nx," + "word " * 50, 2, "swapped"),
    "Windows-1252": ("text,label\na,x\ncafé,y\n".encode("cp1252"), 3, "CSV UTF-8"),
    "UTF-16": (table().encode("utf-16"), 1, "CSV UTF-8"),
    "UTF-16 without a mark": ("text,label\na,x\n".encode("utf-16-le"), 1, "CSV UTF-8"),
    "a long text": (f"text,label\n{'a' * (MAX_TEXT_CHARACTERS + 1)},x\n", 2, "limit of 100,000"),
    "a very long text": (f"text,label\n{'a' * 3 * MAX_TEXT_CHARACTERS},x\n", 2, "limit of 100,000"),
    "an endless line": ("a" * (MAX_LINE_CHARACTERS + 1), 1, "limit of 2,000,000"),
    "a JSON array": (json.dumps([{"text": "a", "label": "x"}], indent=1), 1, "JSON array"),
    "indented JSON": (json.dumps({"text": "a", "label": "x"}, indent=1), 1, "one whole JSON object"),
    "a comment": ("# tickets\n" + json_lines(), 1, "one whole JSON object"),
    "a cut line": (json_lines()[:-9], 3, "one whole JSON object"),
    "deep nesting": ('{"text":' + "[" * 100_000, 1, "one whole JSON object"),
    "a line that is no object": (json_lines() + "[1]\n", 4, "one JSON object"),
    "a missing key": (json_lines() + '{"text": "a"}\n', 4, "no column 'label'"),
    "null": ('{"text": "a", "label": null}', 1, "the label is empty"),
    "NaN": ('{"text": "a", "label": NaN}', 1, "one string or number"),
    "several labels": ('{"text": "a", "label": ["x", "y"]}', 1, "one string or number"),
    "half an emoji": ('{"text": "a\\ud83d", "label": "x"}', 1, "surrogate"),
}


@pytest.mark.parametrize("fault", BAD)
def test_the_line_and_the_cause_are_named_for(tmp_path, fault):
    content, line, cause = BAD[fault]
    with pytest.raises(BadData) as caught:
        read(tmp_path, content)
    assert (caught.value.line, cause in caught.value.problem) == (line, True), caught.value


def test_a_text_is_the_same_input_whatever_its_case_and_label():
    reader, one, other = find_reader("classifier"), Text("Lost  card", "a"), Text("lost card", "b")
    assert reader.input_key(one) == reader.input_key(other)
    assert reader.supervision(one) != reader.supervision(one._replace(label="b"))
    assert reader.supervision(one) == reader.supervision(one._replace(id="renamed"))


def test_the_reader_loads_neither_torch_nor_transformers():
    code = (
        "import sys; from elver.recipes.finding import find_reader; find_reader('classifier'); "
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True, timeout=120)


@pytest.mark.skipif(not (SHARED_DATA / "banking77").is_dir(), reason="needs banking77")
def test_banking77_needs_no_options():
    texts = list(find_reader("classifier").read(SHARED_DATA / "banking77" / "train.csv"))
    assert (len(texts), len({text.label for text in texts})) == (10_003, 77)

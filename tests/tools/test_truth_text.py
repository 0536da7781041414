"""True classes in text, as NumPy, pandas and spreadsheets save them."""

import io

import numpy as np
import pytest

from tests.support.feeding import identity, saved
from tflparse import InputError
from tflrun import evaluate, load_model
from tflrun.cli import main

TRUTH = [2, 0, 1, 1]
SCORES = np.eye(3, dtype=np.float32)[TRUTH]
ECHO = load_model(identity([1, 3]), backend="numpy")


def savetxt(array, **options):
    file = io.StringIO()
    np.savetxt(file, array, **options)
    return file.getvalue()


def evaluated(folder, text, labels="cat\nsea lion, eared\nlabel\n"):
    (folder / "y.csv").write_bytes(text.encode())
    (folder / "labels.txt").write_text(labels)
    return evaluate(ECHO, SCORES, folder / "y.csv", labels=folder / "labels.txt")


SPELLINGS = {
    "savetxt": savetxt(TRUTH),
    "comments": savetxt(TRUTH, header="run 2\nof 3", footer="4"),
    "one-hot": savetxt(SCORES),
    "one-hot under names": "a,b,c\n" + savetxt(SCORES, fmt="%d", delimiter=","),
    "header": "y\n2\n0\n1\n1",
    "windows": '\ufeff"Class"\r\n"2.0"\r\n"0.0"\r\n"1.0"\r\n"1.0"\r\n\r\n',
    "titled": "Results;;\n;;\nkind;;\n2;;\n0;;\n1;;\n1;;\n",
    "pandas": ",0\n0,2\n1,0\n2,1\n3,1\n",
    "shuffled index": ",kind\n17,2.0\n1,0.0\n9,1.0\n0,1.0\n",
    "index alone": "0,2\n1,0\n2,1\n3,1\n",
    "index from 1": '"x"\n"1" 2\n"2" 0\n"3" 1\n"4" 1\n',
    "named column": "id\ttarget\tweight\n7\t2\t1\n3\t0\t1\n5\t1\t1\n1\t1\t1\n",
    "beside files": "file,class\na b.png,2\nc.png,0\nd.png,1\ne.png,1\n",
    "names": "label\ncat\nsea lion, eared\nSea_Lion\n",
    "names under a header": 'kind\nlabel\ncat\n"sea lion, eared"\nsea lion\n',
    "names beside an index": ',kind\n0,label\n1,cat\n2,"sea lion, eared"\n3,sea lion\n',
    "commented header": savetxt(np.c_[[7, 3, 5, 9], TRUTH], header="run 2\nid,y", delimiter=","),
    "unnamed last column": "id,y,\n7,2,1\n8,0,1\n9,1,0\n4,1,2\n",
    "separator after each row": "id,y\n7,2,\n8,0,\n9,1,\n4,1,\n",
    "after file names": "a.jpg 2\nb.jpg 0\nc.jpg 1\nd.jpg 1\n",
    "any header over file names": "ClassId,Path\n2,a.jpg\n0,b.jpg\n1,c.jpg\n1,d.jpg\n",
    "one line": "2,0,1,1",
    "one line under a header": "y\n" + savetxt(TRUTH, newline=" "),
    "one-hot under prose": savetxt(SCORES, header="labels as vectors"),
    "one-hot under prose that has a class": savetxt(SCORES, header="not a cat"),
    "one-hot under a comment of labels": savetxt(SCORES[:, [2, 0, 1]], header="label cat sea_lion"),
    "a header that is a label": "label\n2\n0\n1\n1\n",
    "one-hot under numbers": "0,1,2\n" + savetxt(SCORES, delimiter=","),
    "one-hot with a y": ",n,y,u\n0,0,0,1\n1,1,0,0\n2,0,1,0\n3,0,1,0\n",
    "one-hot under labels": "label,cat,sea lion\n1,0,0\n0,1,0\n0,0,1\n0,0,1\n",
    "one-hot under labels, indexed": ",label,cat,sea lion\n0,1,0,0\n1,0,1,0\n2,0,0,1\n3,0,0,1\n",
    "dummies": "a_b_label,a_b_cat,a_b_sea_lion\nTrue,False,False\nFalse,True,False\n"
    + "False,False,True\n" * 2,
    "beside scores": "y,a,b,c\n2,1,0,0\n0,1,0,0\n1,1,0,0\n1,1,0,0\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_classes(tmp_path, spelling):
    result = evaluated(tmp_path, SPELLINGS[spelling])
    assert (result.samples, result.top1) == (4, 1)


def test_a_header_may_call_its_column_by_the_name_of_a_class(tmp_path):
    assert evaluated(tmp_path, ",label\n0,2\n1,0\n2,1\n3,1\n").top1 == 1


def test_a_float_means_what_the_whole_number_does(tmp_path):
    assert evaluated(tmp_path, savetxt([3, 1, 2, 2]), labels="1\n2\n3\n").top1 == 1


@pytest.mark.parametrize(
    "text", ["y\n2\n#N/A\n1\n1\n", 'y\n2.0\n""\n1.0\n1.0\n', ",y\n0,2\n1,\n2,1\n3,1\n", "2\n0.5\n1\n1\n"]
)
def test_a_missing_class_keeps_the_rest_in_place(tmp_path, text):
    result = evaluated(tmp_path, text)
    assert (result.top1, [sample for sample, _ in result.problems]) == (1, ["1"])


@pytest.mark.parametrize("unknown", ["fox", "nan", "?"])
def test_an_unknown_first_class_is_skipped_with_a_note(tmp_path, unknown):
    result = evaluated(tmp_path, f"{unknown}\ncat\n1\n1\n")
    assert (result.samples, result.top1, result.problems[0][0]) == (3, 1, "0")
    assert "if it is a header" in result.notes[0]


def test_unknown_names_of_several_words_are_no_table(tmp_path):
    result = evaluated(tmp_path, "big cat\ncat\nbig cat\nwild cat\n")
    assert (result.samples, result.top1, len(result.problems)) == (1, 1, 3)


@pytest.mark.parametrize("mark", ',;"#')
def test_a_label_may_be_punctuation(tmp_path, mark):
    result = evaluated(tmp_path, f"{mark}\na\n\nb\nb\n", labels=f"a\nb\n{mark}\n")
    assert (result.samples, result.top1) == (4, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y\n2\n0\n1\n", "line 1, 'y', is a header, with 3 rows for 4 samples"),
        ("2\n2\n0\n1\n1\n", "5 true classes for 4 samples; if line 1, '2', is a header"),
        ("0\n2\n0\n1\n1\n", "5 true classes for 4 samples; if line 1, '0', is a header"),
        ("kind,fold\neel,0\nfox,1\ndog,0\nowl,1\n", "several columns"),
        ("0\n0\n2\n0\n1\n1\n", "6 true classes for 4 samples"),
        ("cat\nlabel\ncat\ncat\ncat\n", "5 true classes for 4 samples"),
        ("y\n2,0\n0,0\n1,0\n1,0\n", "line 2, '2,0', may have a decimal comma"),
        ("0,0\n1,0\n2,0\n3,0\n", "decimal comma"),
        ("y\n2,1\n0,0\n1,0\n1,0\n", "several columns"),
        ("id,y,note\n10,2,a\n11,0,0,c\n12,1,d\n13,1,e\n", "line 3, .* has 4 cells, and line 2, .* has 3"),
        ("file,kind,fold\na,eel,0\nb,fox,1\nc,dog,0\nd,dog,1\n", "several columns"),
        ("id,n,y,u\n7,0,0,1\n3,1,0,0\n5,0,1,0\n9,0,1,0\n", "several columns"),
        ("2\n\n1\n1\n", "3 true classes for 4 samples"),
        ("# nothing\n", "0 true classes for 4 samples"),
        ("7,2\n3,0\n5,1\n1,1\n", "line 1, '7,2', has several columns"),
        ("1,2,0\n1,0,0\n1,1,0\n1,1,0\n", "several columns"),
    ],
)
def test_doubts_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"y.csv: .*{cause}"):
        evaluated(tmp_path, text)


@pytest.mark.parametrize("header", ["id,y", ",kind"])
def test_an_index_never_stands_in_for_an_empty_column(tmp_path, header):
    with pytest.raises(InputError, match="no sample could be evaluated"):
        evaluated(tmp_path, f"{header}\n0,\n1,\n2,\n3,\n")


def test_the_command_says_what_it_took_for_a_header(tmp_path, capsys):
    np.save(tmp_path / "x.npy", SCORES)
    (tmp_path / "y.csv").write_text(SPELLINGS["header"])
    files = saved(ECHO.ir, tmp_path / "m.tflite"), tmp_path / "x.npy", "--truth", tmp_path / "y.csv"
    assert main(["eval", *map(str, files), "--backend", "numpy"]) == 0
    output = capsys.readouterr()
    assert "100.00%" in output.out and "line 1, 'y', is taken for a header" in output.err

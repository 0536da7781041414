"""Chat templates in both dialects, and hostile ones."""

import sys

import pytest

from tests.support.platforms import UNDER_WINE
from tflparse import InputError, UnsupportedError
from tflrun.tools.generation import template
from tflrun.tools.generation.template import started_template


def apply_template(source, *arguments):
    with started_template(source) as render:
        return render(*arguments)


def test_what_transformers_and_minijinja_add():
    source = """{{ bos_token }}
    {% for message in messages %}
        {% generation %}{{ message['content'].strip() }}{%- endgeneration %}|{% break %}
    {% endfor %}
{{ {'é': '<'} | tojson }} {{ 'a,b' | split(',') | last }} {{ ' c ' | lstrip | rstrip }} {{ tools is none }}
{{ 'ab' is startingwith 'a' }} {{ 'ab' is endingwith 'a' }} {{ strftime_now('%%') }}
"""
    text = apply_template(source, " {{ 東京 }} ", {"bos_token": "<s>"}, 100)
    assert text == '<s>\n{{ 東京 }}|{"é": "<"} b c True\nTrue False %\n'


def test_a_template_that_takes_only_parts():
    assert (
        apply_template("[{% for x in messages[0].content %}{{ x.text }}{% endfor %}]", "Hi", {}, 9) == "[Hi]"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{% if %}", "line 2: Expected an expression"),
        ("{{ raise_exception('a system turn is needed') }}", "a system turn is needed"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for x in range(99999) %}{% for y in range(99999) %}{% endfor %}{% endfor %}", "within 1 s"),
        pytest.param(
            "{{ messages[0].role | center(4000000000) }}",
            "more than 512 MiB",
            marks=pytest.mark.skipif(UNDER_WINE, reason="Windows has no memory limits under Wine"),
        ),
    ],
)
def test_a_bad_template_ends_in_an_error(source, message, monkeypatch):
    monkeypatch.setattr(template, "_CPU_SECONDS", 1)
    if UNDER_WINE and message == "within 1 s":  # which leaves it to the clock
        monkeypatch.setattr(template, "_SECONDS", 3)
    with pytest.raises(InputError, match=f"chat template failed: .*{message}.*--raw"):
        apply_template(source, "Hi", {}, 100)


def test_a_process_that_is_not_needed_ends():
    with pytest.raises(KeyError), started_template("") as render:
        raise KeyError
    assert render.args[0].returncode is not None


def test_a_frozen_program_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(UnsupportedError, match="a Python that can be started"):
        apply_template("", "Hi", {}, 100)

import pytest

from resolvent.variables import Variable, VariableRequest, Variables


def test_a_resolved_variable_says_what_it_is(variables, call):
    @variables.variable("Greeting", description="Says hello")
    def greeting(request, context):
        return request, context

    result = call(variables.resolve, "gREETING", {"user": "ann"}, arg="Formal")
    assert result.value == (VariableRequest("Greeting", "Formal"), {"user": "ann"})
    assert (result.variable, result.arg, result.dependencies) == (Variable("Greeting", "Says hello"), "Formal", ())
    assert greeting(1, 2) == (1, 2)


def test_unknown_and_valueless_variables_give_none(variables, call):
    variables.variable("nothing")(lambda request, context: None)
    variables.variable("empty")(lambda request, context: "")
    assert call(variables.resolve, "unknown") is None
    assert call(variables.resolve, "nothing") is None
    assert call(variables.resolve, "empty").value == ""


def test_the_best_score_wins_and_of_equals_the_latest(variables, call):
    def score(kind):
        return lambda request, context: context.get(kind)

    for kind in ("a", "b", "c"):
        variables.variable("file", can_resolve=score(kind))(lambda request, context, *, kind=kind: kind)
    assert call(variables.resolve, "file", {"a": 1, "b": 2.5, "c": True}).value == "b"
    assert call(variables.resolve, "file", {"a": 1, "b": 1}).value == "b"
    assert call(variables.resolve, "file", {"a": 0, "b": -1, "c": False}) is None


def test_variables_are_listed_and_unregistered(variables):
    variables.variable("One", description="First")(lambda request, context: 1)
    variables.variable("one")(lambda request, context: 1.0)
    variables.variable("two")(lambda request, context: 2)
    assert list(variables) == [Variable("One", "First"), Variable("two")]
    assert "ONE" in variables
    assert variables.unregister("ONE")
    assert not variables.unregister("one")
    assert "one" not in variables
    assert variables.resolve("one") is None
    assert list(variables) == [Variable("two")]


async def async_score(request, context):
    return 1


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("a b", {}, ValueError, "a letter"),
        ("a:b", {}, ValueError, "a letter"),
        (len, {}, TypeError, "must be str"),
        ("a", {"ttl": 5}, TypeError, "shared_by"),
        ("a", {"shared_by": ["user"]}, TypeError, "needs ttl"),
        ("a", {"shared_by": "user", "ttl": 5}, TypeError, "list of field names"),
        ("a", {"shared_by": [], "ttl": -1}, ValueError, "ttl"),
        ("a", {"shared_by": [], "ttl": 5, "queue": "q"}, TypeError, "needs timeout"),
        ("a", {"tll": 5}, TypeError, "Unknown variable option 'tll'"),
        ("a", {"can_resolve": async_score}, TypeError, "plain function"),
    ],
)
def test_bad_options_are_refused(variables, name, options, error, message):
    with pytest.raises(error, match=message):
        variables.variable(name, **options)(lambda request, context: 1)
    assert not list(variables)


def test_misuse_is_named(variables):
    variables.variable("score", can_resolve=lambda request, context: "yes")(lambda request, context: 1)
    variables.variable("wrapped")(lambda request, context: async_score(request, context))
    for message, misuse in {
        "takes a Broker": lambda: Variables("redis://"),
        r"must take \(request, context\)": lambda: variables.variable("a")(lambda: 1),
        "must return a number": lambda: variables.resolve("score"),
        "returned a coroutine": lambda: variables.resolve("wrapped"),
        "must be a str or None": lambda: variables.resolve("a", arg=1),
        "cache must be a dict": lambda: variables.resolve("a", cache=True),
        "template must be a str": lambda: variables.render(b"{{a}}"),
    }.items():
        with pytest.raises(TypeError, match=message):
            misuse()

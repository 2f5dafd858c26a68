"""The ways to damage a function. Each takes a csyntax.Function and gives its file's new text.
They find their place by the names of what is called, tested or stored. If several places fit,
"having" asks for more names in it, and "nth" picks one, from 0."""

from typing import Callable, NamedTuple

from csyntax import Function


class Plant(NamedTuple):
    name: str
    function: str
    mutation: Callable[[Function], str]
    test: str  # a kind of run from mutants.py, then the test that has to fail

    def applied(self):
        """Gives the file, under src/, and its text with the fault in it."""
        function = Function(self.function)
        try:
            return function.file, self.mutation(function)
        except LookupError as error:
            raise LookupError(f"{self.function}() has changed: {error}") from None


def one(places, what, nth):
    if len(places) == 1 and nth is None:
        return places[0]
    if nth is None or not -len(places) <= nth < len(places):
        raise LookupError(f"it has {len(places)} {what}")
    return places[nth]


def find_call(function, callee, having, nth):
    calls = [call for call in function.calls(callee) if function.mentions(call, having.split())]
    return one(calls, f"calls of {callee} {having}".strip(), nth)


def replace(function, span, becomes):
    """becomes is True, False or an expression, in which @ stands for what it replaces."""
    text = str(int(becomes) if isinstance(becomes, bool) else becomes)
    return function.replaced(span, f"({text.replace('@', f'({function.source(span)})')})")


def call(callee, becomes="(void)0", having="", nth=None):
    """Drops a call, or puts an expression in its place."""
    def mutate(function):
        span = find_call(function, callee, having, nth)
        return replace(function, span, becomes)
    return mutate


def argument(callee, index, becomes, having="", nth=None):
    def mutate(function):
        span = one(function.arguments(find_call(function, callee, having, nth)), "arguments", index)
        return replace(function, span, becomes)
    return mutate


def condition(names, becomes, nth=None):
    """Replaces the smallest condition that has all of the names."""
    def mutate(function):
        first, *others = names.split()
        spans = [span for span in function.conditions(first) if function.mentions(span, others)]
        span = one(spans, f"conditions on {names}", nth)
        return replace(function, span, becomes)
    return mutate


def store(name, becomes=None, having="", nth=None):
    """Drops a store to a variable or field, or has it store something else."""
    def mutate(function):
        stores = [pair for pair in function.stores(name)
                  if function.mentions(pair[0], having.split())]
        whole, stored = one(stores, f"stores to {name}", nth)
        if becomes is None:
            return function.replaced(whole, "(void)0")
        return replace(function, stored, becomes)
    return mutate


def value(name, becomes, nth=None):
    """Puts something else in place of one use of a constant or a variable."""
    def mutate(function):
        at = one(function.places(name), f"uses of {name}", nth)
        return replace(function, range(at, at + 1), becomes)
    return mutate


def begins(statements):
    """Has the function do this first."""
    return lambda function: function.replaced(function.body[:1], f"{{\n{statements}")


def returns(result=""):
    return begins(f"return {result};")

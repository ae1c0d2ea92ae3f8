"""The patterns of a `match` statement."""

import ast
from collections.abc import Callable
from functools import partial

from fetchadd._frontend.calls import Calls
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.sequences import Steps
from fetchadd._frontend.values import Listed, Maybe, Rejected, Value


def matches(walker: Calls, pattern: ast.pattern, subject: Value) -> Value:
    """Tests the subject, and binds the pattern's names."""
    if isinstance(pattern, ast.MatchAs):
        fits = matches(walker, pattern.pattern, subject) if pattern.pattern else True
        if pattern.name:
            walker.bind(pattern.name, subject)
        return fits
    if isinstance(pattern, ast.MatchOr):
        return walker.short_circuit(ast.Or(), [partial(matches, walker, each, subject) for each in pattern.patterns])
    if isinstance(pattern, ast.MatchSingleton) and pattern.value is None:
        return walker.compare(ast.Is(), subject, None)
    if isinstance(subject, Maybe):
        return walker.either(subject.present.expr, partial(matches, walker, pattern, subject.value), lambda: False)
    if isinstance(pattern, ast.MatchValue):
        return walker.as_bool(walker.compare(ast.Eq(), subject, walker.visit(pattern.value)))
    if isinstance(pattern, ast.MatchSingleton):
        return walker.apply(isinstance, subject, bool) and walker.compare(ast.Eq(), subject, pattern.value)
    if isinstance(pattern, ast.MatchSequence) and not isinstance(subject, Growing | Steps | range):
        return isinstance(subject, tuple) and _sequence_matches(walker, pattern.patterns, subject)
    if isinstance(pattern, ast.MatchClass):
        return _class_matches(walker, pattern, subject)
    raise Rejected("this pattern is not supported in a kernel", "Match numbers, tuples and classes, or use `if`.")


def _all(walker: Calls, pairs: list[tuple[ast.pattern, Callable[[], Value]]]) -> Value:
    tests = [lambda pattern=pattern, part=part: matches(walker, pattern, part()) for pattern, part in pairs]
    return walker.short_circuit(ast.And(), [lambda: True, *tests])


def _sequence_matches(walker: Calls, patterns: list[ast.pattern], subject: tuple[Value, ...]) -> Value:
    items, patterns = list(subject), list(patterns)
    for at, each in enumerate(patterns):
        if isinstance(each, ast.MatchStar) and (end := len(items) - len(patterns) + at + 1) >= at:
            rest = Listed(items[at:end])
            rest.makers = frozenset()
            items[at:end], patterns[at] = [rest], ast.MatchAs(None, each.name)
    pairs = zip(patterns, (partial(items.__getitem__, k) for k in range(len(items))), strict=False)
    return len(items) == len(patterns) and _all(walker, [*pairs])


def _class_matches(walker: Calls, pattern: ast.MatchClass, subject: Value) -> Value:
    kind = walker.visit(pattern.cls)
    if not walker.apply(isinstance, subject, kind):
        return False
    if kind in (bool, int, float, str, tuple) and len(pattern.patterns) == 1:
        return matches(walker, pattern.patterns[0], subject)
    names = [*getattr(kind, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
    if len(names) < len(parts := [*pattern.patterns, *pattern.kwd_patterns]):
        raise Rejected(f"'{kind.__name__}' takes fewer patterns by position", "Name its fields.")
    return _all(
        walker, [(each, partial(walker.attribute, subject, name)) for each, name in zip(parts, names, strict=True)]
    )

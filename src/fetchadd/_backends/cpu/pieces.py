"""Cuts long code into functions. LLVM's time grows with the square of a function's size, in its back end too."""

import re

from fetchadd._codegen.lowering import Lowering, type_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Var
from fetchadd._ir.rewrite import assigned, find, read, size

LONG = 1000  # statements; a body with more is cut
_PIECE = 200


class InPieces(Lowering):
    def __init__(self, program: s.Program) -> None:
        super().__init__(program)
        self.long = size(program.body) > LONG
        self.reads = read(program.body) if self.long else None
        self.types: dict[str, str] = {}  # of the values that a piece may take from outside

    def assign(self, var: Var, value: str) -> None:
        self.types[value] = type_of(var.dtype)
        super().assign(var, value)

    def body(self, body: s.Body) -> None:
        if not self.long or size(body) <= LONG or self._is_hot(body):
            return super().body(body)
        piece: list[s.Statement] = []
        weight = 0
        for statement in body:
            own = size((statement,))
            if weight + own > _PIECE and piece:
                self._outline(tuple(piece))
                piece, weight = [], 0
            if own > LONG:
                self.statement(statement)
            else:
                piece.append(statement)
                weight += own
        return super().body(tuple(piece))

    def _is_hot(self, body: s.Body) -> bool:
        """Code that has been tuned was short to begin with."""
        return any(loop.hint.startswith(("cold", "lanes")) for loop in find(body, s.For))

    def _outline(self, piece: s.Body) -> None:
        """What the piece uses but does not define becomes a parameter, and where it jumps to becomes its result."""
        assert self.reads is not None
        inside = read(piece)
        self.direct -= {var for var in assigned(piece) if inside[var] < self.reads[var]}
        outer, ended, self.lines, self.ended = self.lines, self.ended, [], False
        super().body(piece)
        self.emit("ret i32 0")
        text, self.lines, self.ended = "\n".join(self.lines), outer, ended
        defined = {*re.findall(r"(?m)^ *(%\w+) =", text), *("%" + each for each in re.findall(r"(?m)^(\w+):", text))}
        exits = [each for each in dict.fromkeys(re.findall(r"label (%\w+)", text)) if each not in defined]
        free = [each for each in dict.fromkeys(re.findall(r"%\w+", text)) if each not in defined and each not in exits]
        name, parameters = self.fresh("@piece"), ", ".join(f"{self.type_of_name(each)} {each}" for each in free)
        stubs = "".join(f"\n{label[1:]}:\n  ret i32 {k}" for k, label in enumerate(exits, 1))
        self.globals[f"define internal i32 {name}({parameters}) noinline nounwind {{\n{text}{stubs}\n}}"] = None
        taken, onward = self.value(f"call i32 {name}({parameters})"), self.fresh("onward")
        cases = " ".join(f"i32 {k}, label {label}" for k, label in enumerate(exits, 1))
        self.emit(f"switch i32 {taken}, label %{onward} [{cases}]")
        self.start(onward)

    def type_of_name(self, name: str) -> str:
        return self.types.get(name, "ptr")

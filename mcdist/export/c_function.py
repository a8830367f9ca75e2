"""The body of a C function under construction, to which emitters add statements."""

import textwrap
from collections.abc import Iterable


class CFunction:
    """The statements that compute one column's `features` from its `cell`."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._variables: dict[str, str] = {"cell": "cell"}

    def add_variable(self, expression: str) -> str:
        """Return the name of a variable that holds `expression`."""
        if expression not in self._variables:
            name = self._variables[expression] = f"value{len(self.statements)}"
            # Volatile, so that a compiler cannot fuse one transform's product with the next's sum.
            self.statements.append(f"const volatile double {name} = {expression};")
        return self._variables[expression]

    def add_table(self, values: Iterable[float]) -> str:
        """Return the name of a constant array of the finite `values`."""
        name = f"table{len(self.statements)}"
        self.statements.append(f"static const double {name}[] = {format_array(values)};")
        return name


def format_array(values: Iterable[object]) -> str:
    text = ", ".join(map(str, values))
    return "{" + "\n     ".join(textwrap.wrap(text, 92, break_on_hyphens=False)) + "}"
